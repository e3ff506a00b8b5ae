//! The benchmarks that time a communicator's start, each time in new processes.

use std::fmt;

use anyhow::{Context, Result};
use itertools::Itertools;

use super::ranks::Ranks;
use crate::harness::{Job, Launcher, Startup, Task, Team};
use crate::names::at_least;

#[derive(clap::Args)]
pub struct Starts {
    #[command(flatten)]
    pub ranks: Ranks,
    /// How often to measure, each time in new processes
    #[arg(short = 'n', long, default_value = "9", value_parser = at_least(1))]
    pub iters: usize,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

/// Each rank's, in new processes.
pub fn startups(team: &Team, task: Task) -> Result<Vec<Startup>> {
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
pub struct Times {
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
