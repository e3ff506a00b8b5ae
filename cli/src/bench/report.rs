//! A sweep's results, as nccl-tests' table or as JSON.

use std::fmt;
use std::io::Write;

use anyhow::Result;
use serde::Serialize;

use crate::harness::{Finding, Team, Timing};
use crate::names::{by_name, nccl_name};
use crate::reference::Collective;

#[derive(Serialize)]
pub struct Report {
    #[serde(with = "by_name")]
    collective: Collective,
    backend: String,
    ranks: usize,
    /// As in the table's head.
    setup: String,
    /// By rank.
    devices: Vec<String>,
    results: Vec<Row>,
}

#[derive(Serialize)]
pub struct Row {
    size: usize,
    count: usize,
    #[serde(rename = "type")]
    data_type: &'static str,
    redop: String,
    root: Option<usize>,
    iterations: usize,
    out_of_place: Measurement,
    in_place: Option<Measurement>,
}

/// Bandwidths are in GB/s.
#[derive(Serialize)]
struct Measurement {
    /// The slowest rank's.
    time_us: f64,
    algbw: f64,
    busbw: f64,
    /// `None` if nothing was checked.
    wrong: Option<usize>,
}

impl Report {
    pub fn new(collective: Collective, team: &Team, devices: Vec<String>) -> Self {
        Self {
            collective,
            backend: team.backends.to_string(),
            ranks: team.ranks,
            setup: team.to_string(),
            devices,
            results: Vec::new(),
        }
    }

    /// `halves` are the ranks' findings out of place and, if there are any, in place.
    pub fn add(&mut self, timing: &Timing, halves: &[Vec<Finding>]) -> &Row {
        let (trial, collective) = (timing.trial, self.collective);
        let size = collective.blocks(self.ranks) * trial.count * trial.data_type.bytes();
        let measurement = |findings: &Vec<Finding>| {
            let seconds = findings.iter().map(|finding| finding.seconds).fold(0.0, f64::max);
            let algbw = size as f64 / seconds / 1e9;
            let wrong = (timing.checks > 0).then(|| findings.iter().map(|finding| finding.wrong).sum());
            Measurement { time_us: seconds * 1e6, algbw, busbw: algbw * bus_factor(collective, self.ranks), wrong }
        };
        self.results.push_mut(Row {
            size,
            count: trial.count,
            data_type: nccl_name(trial.data_type),
            redop: if collective.reduces() { trial.operator.to_string() } else { "none".into() },
            root: collective.has_root().then_some(trial.root),
            iterations: timing.iterations,
            out_of_place: measurement(&halves[0]),
            in_place: halves.get(1).map(measurement),
        })
    }

    pub fn write_head(&self, out: &mut impl Write) -> Result<()> {
        writeln!(out, "# {}: {}", self.collective, self.setup)?;
        for (rank, device) in self.devices.iter().enumerate() {
            writeln!(out, "#  Rank {rank:2} on {device}")?;
        }
        writeln!(out, "#\n#{:52}{:^34}{:>21}", "", "out-of-place", "in-place")?;
        let lines = [
            (["size", "count", "type", "redop", "root"], ["time", "algbw", "busbw", "#wrong"]),
            (["(B)", "(elements)", "", "", ""], ["(us)", "(GB/s)", "(GB/s)", ""]),
        ];
        for ([size, count, data_type, op, root], [time, algbw, busbw, wrong]) in lines {
            let half = format!(" {time:>10} {algbw:>7} {busbw:>7} {wrong:>6}");
            writeln!(out, "#{size:>11} {count:>13} {data_type:>10} {op:>9} {root:>5}{half}{}", half.trim_end())?;
        }
        Ok(())
    }

    pub fn write_foot(&self, out: &mut impl Write) -> Result<()> {
        let all = || self.results.iter().flat_map(|row| [&row.out_of_place].into_iter().chain(&row.in_place));
        match all().map(|measurement| measurement.wrong).sum::<Option<usize>>() {
            Some(0) => writeln!(out, "# Out of bounds values : 0 OK")?,
            Some(wrong) => writeln!(out, "# Out of bounds values : {wrong} FAILED")?,
            None => writeln!(out, "# Out of bounds values : not checked")?,
        }
        let mean = all().map(|measurement| measurement.busbw).sum::<f64>() / all().count() as f64;
        Ok(writeln!(out, "# Avg bus bandwidth    : {mean:.3}")?)
    }
}

/// How many bytes cross a rank's link for each byte of a call, as nccl-tests counts them.
fn bus_factor(collective: Collective, ranks: usize) -> f64 {
    anyccl_profile::bus_factor(&collective.to_string(), ranks)
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { size, count, data_type, redop, root, out_of_place, in_place, .. } = self;
        let root = root.map_or(-1, |root| root as isize);
        write!(f, "{size:>12} {count:>13} {data_type:>10} {redop:>9} {root:>5}{out_of_place}")?;
        match in_place {
            Some(in_place) => in_place.fmt(f),
            None => write!(f, " {0:>10} {0:>7} {0:>7} {0:>6}", "N/A"),
        }
    }
}

impl fmt::Display for Measurement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { time_us, algbw, busbw, wrong } = self;
        let decimals = if *time_us < 100.0 { 3 } else { 1 };
        let wrong = wrong.map_or("N/A".into(), |wrong| wrong.to_string());
        write!(f, " {time_us:>10.decimals$} {algbw:>7.2} {busbw:>7.2} {wrong:>6}")
    }
}
