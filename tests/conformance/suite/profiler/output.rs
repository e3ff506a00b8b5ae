//! Reads what the profiler prints and writes.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use anyhow::Result;
use itertools::Itertools;
use serde_json::Value;

/// The rows of the table under a title, each by the heads of its columns.
#[track_caller]
pub fn table<'a>(summary: &'a str, title: &str) -> Vec<HashMap<&'a str, &'a str>> {
    let lines = summary.lines().skip_while(|line| !line.starts_with(title)).skip(2).take_while(|line| !line.is_empty());
    let mut rows = lines.map(|line| line.split('|').map(str::trim).collect_vec());
    let heads = rows.next().unwrap_or_else(|| panic!("no table `{title}` in\n{summary}"));
    rows.map(|cells| heads.iter().copied().zip(cells).collect()).collect()
}

#[track_caller]
pub fn cell<'a>(summary: &'a str, title: &str, name: &str, column: &str) -> &'a str {
    let row = table(summary, title).into_iter().find(|row| row["Name"] == name);
    row.unwrap_or_else(|| panic!("no `{name}` under `{title}` in\n{summary}"))[column]
}

/// A time in seconds, or a number of bytes.
pub fn amount(text: &str) -> f64 {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap());
    let units = [("ns", 1e-9), ("us", 1e-6), ("ms", 1e-3), ("min", 60.0), ("kB", 1e3), ("MB", 1e6), ("GB", 1e9)];
    number.parse::<f64>().unwrap() * units.iter().find(|it| unit.starts_with(it.0)).map_or(1.0, |it| it.1)
}

#[derive(Debug)]
pub struct Slice {
    pub category: String,
    pub name: String,
    pub rank: Option<u64>,
    /// In nanoseconds.
    pub start: i64,
    pub end: i64,
}

/// By their start. Holds the file to the trace-event format: each slice is a complete event on a named row of a named
/// process, and none overlaps another there.
pub fn slices(path: &Path) -> Result<Vec<Slice>> {
    let trace: Value = serde_json::from_slice(&fs::read(path)?)?;
    let (mut processes, mut rows, mut slices) = (Vec::new(), HashMap::new(), Vec::new());
    for event in trace["traceEvents"].as_array().unwrap() {
        let (text, row) = (|key| event[key].as_str().unwrap(), ["pid", "tid"].map(|key| event[key].as_u64().unwrap()));
        match (text("ph"), text("name")) {
            ("M", "process_sort_index" | "thread_sort_index") => assert!(event["args"]["sort_index"].is_u64()),
            ("M", "process_name") if event["args"]["name"].is_string() => processes.push(row[0]),
            ("M", "thread_name") if event["args"]["name"].is_string() => assert!(rows.insert(row, i64::MIN).is_none()),
            ("X", name) => {
                let [start, length] = ["ts", "dur"].map(|key| (event[key].as_f64().unwrap() * 1e3).round() as i64);
                let last_end = rows.insert(row, start + length).unwrap();
                assert!(processes.contains(&row[0]) && start >= last_end.max(0) && length >= 0, "{event}");
                let (category, rank) = (text("cat").into(), event["args"]["rank"].as_u64());
                slices.push(Slice { category, name: name.into(), rank, start, end: start + length });
            }
            _ => panic!("{event} is not in the format"),
        }
    }
    slices.sort_by_key(|slice| slice.start);
    Ok(slices)
}

pub fn of<'a>(slices: &'a [Slice], category: &str, name: &str, rank: u64) -> Vec<&'a Slice> {
    slices.iter().filter(|it| it.category == category && it.name == name && it.rank == Some(rank)).collect()
}
