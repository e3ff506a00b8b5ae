//! A worker's side of `anyccl bench shrink`.

use std::thread;
use std::time::{Duration, SystemTime};

use anyccl::{Operation, UniqueId};
use anyhow::{Result, ensure};

use super::crew::Crew;
use super::{Finding, Startup, Team};

/// Lets the others get into their next call.
const LAST_MOMENTS: Duration = Duration::from_millis(20);

/// Rank 0 dies, which is when the new communicator's start begins. It ends with that communicator's first call.
pub(super) fn measure(
    team: &Team,
    id: UniqueId,
    rank: usize,
    report: impl Fn(Vec<Finding>) -> Result<()>,
) -> Result<()> {
    let crew = Crew::join(team, id, &[rank])?;
    let report = |began| {
        let startup = Startup { began, joined: SystemTime::now(), host_bytes: 0, gpu_bytes: 0 };
        report(vec![Finding { rank, startup: Some(startup), ..Finding::default() }])
    };
    let communicator = &crew.communicators[0];
    let first = communicator.run(Operation::barrier());
    if rank == 0 {
        first?;
        thread::sleep(LAST_MOMENTS);
        report(SystemTime::now())?;
        // SAFETY: like a kill, it ends the process with no word to the peers.
        unsafe { libc::_exit(0) };
    }
    ensure!(communicator.run(Operation::barrier()).is_err(), "a barrier has ended without rank 0");
    let survivors = communicator.shrink_to_survivors(None)?.communicator;
    survivors.run(Operation::barrier())?;
    ensure!(survivors.ranks() == team.ranks - 1, "only {} ranks are left", survivors.ranks());
    report(SystemTime::UNIX_EPOCH)?;
    // The end of a process would take time from those that are not done.
    Ok(survivors.run(Operation::barrier())?)
}
