//! `anyccl bench startup`

use std::fmt;
use std::io::Write;

use anyccl::DataType;
use anyhow::{Context, Result};
use itertools::Itertools;

use super::ranks::Ranks;
use crate::harness::{Job, Launcher, Startup, Task, Team};
use crate::names::{at_least, size};
use crate::reference::{Collective, Trial};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    ranks: Ranks,
    /// The size at which every collective runs before the memory is measured
    #[arg(short = 'e', long, default_value = "32M", value_parser = size)]
    maxbytes: usize,
    /// How often to start, each time in new processes
    #[arg(short = 'n', long, default_value = "9", value_parser = at_least(1))]
    iters: usize,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(options: &Options, out: &mut impl Write) -> Result<()> {
    let team = options.ranks.team()?;
    let start = |trials| startups(&team, Task::Start(trials));
    let large = |&collective| Trial::of_size(collective, options.maxbytes, DataType::F32, team.ranks);
    let first = start(Collective::ALL.iter().map(large).collect())?;
    let mean = |bytes: fn(&Startup) -> u64| first.iter().map(bytes).sum::<u64>() / team.ranks as u64;
    let (host_bytes, gpu_bytes) = (mean(|startup| startup.host_bytes), mean(|startup| startup.gpu_bytes));
    let times = Times::of([Ok(first)].into_iter().chain((1..options.iters).map(|_| start(Vec::new()))))?;

    if options.json {
        let report = serde_json::json!({
            "setup": team.to_string(),
            "start_ms": times,
            "host_bytes_per_rank": host_bytes,
            "gpu_bytes_per_rank": gpu_bytes,
        });
        return Ok(writeln!(out, "{report}")?);
    }
    writeln!(out, "# startup: {team}")?;
    writeln!(out, "start                {times}")?;
    let mebibytes = |bytes| bytes as f64 / f64::from(1 << 20);
    writeln!(out, "host memory per rank {:>9.3} MiB", mebibytes(host_bytes))?;
    if team.backends.has_gpu() {
        writeln!(out, "GPU memory per rank  {:>9.3} MiB", mebibytes(gpu_bytes))?;
    }
    Ok(())
}

/// Each rank's, in new processes.
pub(super) fn startups(team: &Team, task: Task) -> Result<Vec<Startup>> {
    let (mut startups, mut launcher) = (Vec::new(), Launcher::of_this_program(None)?);
    // Each survivor would report the loss.
    if matches!(task, Task::Shrink) && std::env::var_os("NCCL_DEBUG").is_none() {
        launcher.environment.push(("NCCL_DEBUG".into(), "NONE".into()));
    }
    super::run_job(&launcher, &Job { team: team.clone(), task }, |findings| {
        startups.extend(findings.iter().filter_map(|finding| finding.startup));
        Ok(())
    })?;
    Ok(startups)
}

/// In milliseconds.
#[derive(serde::Serialize)]
pub(super) struct Times {
    least: f64,
    median: f64,
    most: f64,
    #[serde(skip)]
    count: usize,
}

impl Times {
    pub fn of(runs: impl Iterator<Item = Result<Vec<Startup>>>) -> Result<Self> {
        let mut times: Vec<_> = runs.map(|startups| milliseconds(&startups?)).try_collect()?;
        times.sort_by(f64::total_cmp);
        let count = times.len();
        Ok(Self { least: times[0], median: times[count / 2], most: times[count - 1], count })
    }
}

impl fmt::Display for Times {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { least, median, most, count } = self;
        write!(f, "{median:>9.3} ms  (median of {count}; {least:.3} to {most:.3})")
    }
}

/// From when the last rank begins until all have joined, so that the start of their processes does not count.
fn milliseconds(startups: &[Startup]) -> Result<f64> {
    let latest = |moment: fn(&Startup) -> _| startups.iter().map(moment).max().context("no rank has reported");
    Ok(latest(|startup| startup.joined)?.duration_since(latest(|startup| startup.began)?)?.as_secs_f64() * 1e3)
}
