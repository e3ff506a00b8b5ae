//! A worker's side of `anyccl bench startup`.

use std::fs;
use std::slice;
use std::time::SystemTime;

use anyccl::{Communicator, Stream, UniqueId};
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::crew::{Crew, submit};
use super::stage::Stage;
use super::{Finding, Team};
use crate::reference::Trial;

/// One rank's view of a communicator's start.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Startup {
    pub began: SystemTime,
    pub joined: SystemTime,
    /// This rank's share of what its process has gained, once the trials are over and their buffers are gone.
    pub host_bytes: u64,
    pub gpu_bytes: u64,
}

pub(super) fn measure(team: &Team, id: UniqueId, ranks: &[usize], trials: &[Trial]) -> Result<Vec<Finding>> {
    // An application has started its GPU before it makes a communicator.
    for gpu in ranks.iter().map(|&rank| team.device(rank)) {
        let gpu = gpu?;
        if gpu.description().is_some() {
            let stream = Stream::new(gpu)?;
            stream.launch_empty().and(stream.synchronize())?;
        }
    }
    let (before, began) = (resident_bytes()?, SystemTime::now());
    let crew = Crew::join(team, id, ranks)?;
    let joined = SystemTime::now();

    let mut stage = Stage::new(&crew, trials.iter().map(slice::from_ref))?;
    for calls in trials.iter().map(|&trial| stage.calls(&[trial]).remove(0)) {
        // SAFETY: the stage holds the buffers, and is left alone while `complete` runs this.
        crew.complete(|| unsafe { submit(&crew.submissions(&calls), 1) })?;
    }
    drop(stage);
    // A share of a page depends on who else maps it, so all ranks look at the same time.
    crew.complete(|| crew.barrier())?;
    let gained = resident_bytes()?.saturating_sub(before);
    crew.complete(|| crew.barrier())?;

    let process = team.ranks_by_process().find(|process| process.contains(&ranks[0])).context("no such rank")?;
    let finding = |communicator: &Communicator| {
        let (host_bytes, gpu_bytes) = (gained / process.len() as u64, communicator.gpu_memory().bytes as u64);
        let startup = Some(Startup { began, joined, host_bytes, gpu_bytes });
        Finding { rank: communicator.rank(), startup, ..Finding::default() }
    };
    Ok(crew.communicators.iter().map(finding).collect())
}

/// This process's private memory and its share of shared memory. Code does not count.
fn resident_bytes() -> Result<u64> {
    const SOURCE: &str = "/proc/self/smaps_rollup";
    let text = fs::read_to_string(SOURCE).with_context(|| format!("cannot read {SOURCE}"))?;
    let kibibytes = text.lines().filter_map(|line| {
        let rest = line.strip_prefix("Pss_Anon:").or_else(|| line.strip_prefix("Pss_Shmem:"))?;
        rest.split_whitespace().next()?.parse::<u64>().ok()
    });
    let total: u64 = kibibytes.sum();
    ensure!(total > 0, "{SOURCE} does not list Pss_Anon");
    Ok(total << 10)
}
