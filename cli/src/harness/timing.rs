//! A worker's side of `anyccl bench`.

use std::slice;
use std::time::Instant;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Finding;
use super::crew::{Crew, submit};
use super::stage::Stage;
use crate::reference::Trial;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Timing {
    pub trial: Trial,
    pub checks: usize,
    pub warmups: usize,
    pub iterations: usize,
    /// How often a graph of all the iterations is replayed. Zero for eager calls.
    pub replays: usize,
}

pub(super) fn perform(
    crew: &Crew,
    timings: &[Timing],
    mut report: impl FnMut(Vec<Finding>) -> Result<()>,
) -> Result<()> {
    let mut stage = Stage::new(crew, timings.iter().map(|timing| slice::from_ref(&timing.trial)))?;
    timings.iter().try_for_each(|timing| report(measure(crew, &mut stage, timing)?))
}

pub(super) fn measure(crew: &Crew, stage: &mut Stage, timing: &Timing) -> Result<Vec<Finding>> {
    let &Timing { trial, checks, warmups, iterations, replays } = timing;
    let calls = stage.calls(&[trial]).remove(0);
    let group = crew.submissions(&calls);
    // SAFETY: the stage holds the buffers, and is left alone while `complete` runs this.
    let call = |times| unsafe { submit(&group, times) };
    // SAFETY: likewise.
    let replay = |graphs: &[_], times| (0..times).try_for_each(|_| unsafe { crew.replay(graphs) });

    // Checking comes first: it gives the launcher time to print the last row and leave the CPUs to the ranks.
    let mut findings = stage.blank_findings();
    let single = (replays > 0 && checks > 0).then(|| crew.capture(|| call(1))).transpose()?;
    for round in 0..checks {
        let trials = [trial.reseeded(round)];
        stage.load(&trials)?;
        crew.complete(|| single.as_ref().map_or_else(|| call(1), |graphs| replay(graphs, 1)))?;
        stage.inspect(&trials, &mut findings)?;
    }

    let graphs = (replays > 0).then(|| crew.capture(|| call(iterations))).transpose()?;
    // A graph is uploaded when it first runs.
    let warm_up = || call(warmups).and_then(|()| graphs.iter().try_for_each(|graphs| replay(graphs, 1)));
    let timed = || graphs.as_ref().map_or_else(|| call(iterations), |graphs| replay(graphs, replays));
    let seconds = clock(crew, warm_up, timed)? / (iterations * replays.max(1)).max(1) as f64;
    Ok(findings.into_iter().map(|finding| Finding { seconds, ..finding }).collect())
}

/// The seconds that `timed` takes, once all ranks have warmed up.
pub(super) fn clock(
    crew: &Crew,
    warm_up: impl FnOnce() -> anyccl::Result<()>,
    timed: impl FnOnce() -> anyccl::Result<()>,
) -> Result<f64> {
    crew.complete(|| warm_up().and_then(|()| crew.barrier()))?;
    let start = Instant::now();
    crew.complete(timed)?;
    Ok(start.elapsed().as_secs_f64())
}
