//! The timeline, in the JSON trace-event format. A process has a row for each thread, and for each of its ranks a row
//! of calls and one for each lane.

use std::io::{self, Write};

use anyccl_profile::format::Layer;
use anyccl_profile::{Profile, Slice, Summary, Timeline};
use itertools::Itertools;
use serde::Serialize;
use serde_json::json;

/// Of the rows, categories and arguments, for the scripts that read them. Later releases only add to those.
const FORMAT: u32 = 1;

#[derive(Serialize)]
struct Event<'a> {
    ph: char,
    name: &'a str,
    cat: &'a str,
    pid: usize,
    tid: usize,
    /// In microseconds.
    ts: f64,
    dur: f64,
    args: Arguments,
}

#[derive(Serialize)]
struct Arguments {
    bytes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    rank: Option<u32>,
    /// From 1, as `anyccl status` counts.
    #[serde(skip_serializing_if = "Option::is_none")]
    collective: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    root: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    peer: Option<u16>,
}

struct Writer<W> {
    out: W,
    /// Events so far.
    count: usize,
    /// Perfetto takes a row whose id is a process's for its main thread, so rows count on from the processes.
    last_id: usize,
}

/// Returns how many calls and steps it has written. Only one process's are in memory at a time.
pub fn write(profiles: &[Profile], summary: &Summary<'_>, mut out: impl Write) -> io::Result<usize> {
    write!(out, r#"{{"displayTimeUnit":"ns","otherData":{{"anyccl_format":{FORMAT}}},"traceEvents":["#)?;
    let (timeline, mut total) = (Timeline::new(profiles), 0);
    let mut writer = Writer { out, count: 0, last_id: profiles.len() };
    let first_rank = |profile: &&Profile| profile.ranks.first().map(|rank| rank.info.rank);
    for (pid, profile) in (1..).zip(profiles.iter().sorted_by_key(first_rank)) {
        let name = format!("{} on {}:{}", profile.info.program, profile.info.host, profile.info.pid);
        writer.name("process", pid, pid, &name)?;
        let mut slices = timeline.slices(profile)?;
        slices.sort_unstable_by_key(|slice| (row_of(slice), slice.start));
        for row in slices.chunk_by(|a, b| row_of(a) == row_of(b)) {
            writer.row(pid, profile, &title(&row[0], profile, summary), row)?;
        }
        total += slices.len();
    }
    writer.out.write_all(b"\n]}\n")?;
    writer.out.flush().map(|()| total)
}

fn row_of(slice: &Slice<'_>) -> (Option<usize>, Layer, u32) {
    match slice.layer {
        Layer::Api => (None, slice.layer, slice.detail),
        Layer::Device => (slice.rank, slice.layer, 0),
        Layer::Step => (slice.rank, slice.layer, slice.detail),
    }
}

fn title(slice: &Slice<'_>, profile: &Profile, summary: &Summary<'_>) -> String {
    let Some(rank) = row_of(slice).0.map(|rank| &profile.ranks[rank].info) else {
        return format!("thread {}", slice.detail);
    };
    let part = match (slice.layer, rank.gpu) {
        (Layer::Step, None) => format!("lane {}", slice.detail),
        (Layer::Step, Some(_)) => format!("block {}", slice.detail),
        _ => format!("on {}", rank.backend),
    };
    format!("communicator {}, rank {}, {part}", summary.number_of(rank.communicator), rank.rank)
}

impl<W: Write> Writer<W> {
    fn event(&mut self, event: &impl Serialize) -> io::Result<()> {
        self.out.write_all(if self.count == 0 { b"\n" } else { b",\n" })?;
        self.count += 1;
        Ok(serde_json::to_writer(&mut self.out, event)?)
    }

    fn name(&mut self, kind: &str, pid: usize, tid: usize, name: &str) -> io::Result<()> {
        let about =
            |what, args| json!({"ph": "M", "name": format!("{kind}_{what}"), "pid": pid, "tid": tid, "args": args});
        self.event(&about("name", json!({"name": name})))?;
        self.event(&about("sort_index", json!({"sort_index": tid})))
    }

    /// The format lets no two slices of a row overlap partly, so what runs side by side spills into further rows.
    fn row(&mut self, pid: usize, profile: &Profile, title: &str, slices: &[Slice<'_>]) -> io::Result<()> {
        const MOST_ROWS: usize = 4096;
        let mut ends: Vec<i64> = Vec::new();
        for slice in slices {
            let at = ends.iter().position(|&end| end <= slice.start).unwrap_or(ends.len().min(MOST_ROWS - 1));
            let tid = self.last_id + 1 + at;
            if at == ends.len() {
                ends.push(0);
                self.name("thread", pid, tid, &if at == 0 { title.into() } else { format!("{title} ({})", at + 1) })?;
            }
            ends[at] = slice.end;
            let root_of =
                |names: &[&str]| (slice.layer != Layer::Step && names.contains(&slice.name)).then_some(slice.root);
            let args = Arguments {
                bytes: slice.bytes,
                rank: slice.rank.map(|rank| profile.ranks[rank].info.rank),
                collective: slice.detail.checked_add(1).filter(|_| slice.layer == Layer::Device),
                root: root_of(&["broadcast", "reduce", "gather", "scatter"]),
                peer: root_of(&["send", "recv"]),
            };
            let cat = ["api", "device", "primitive"][slice.layer as usize - 1];
            let (ts, dur) = (slice.start as f64 / 1e3, slice.end.abs_diff(slice.start) as f64 / 1e3);
            self.event(&Event { ph: 'X', name: slice.name, cat, pid, tid, ts, dur, args })?;
        }
        self.last_id += ends.len();
        Ok(())
    }
}
