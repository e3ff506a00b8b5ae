//! Gives a thread a CPU of its own, as MPI launchers do.

use anyhow::Result;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// Binds the calling thread, the `index`th of `threads`. False, and nothing is done, if there are too few CPUs.
pub fn bind(index: usize, threads: usize) -> Result<bool> {
    let allowed = sched_getaffinity(None)?;
    let cpus: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect();
    if cpus.len() < threads.max(index + 1) {
        return Ok(false);
    }
    let mut own = CpuSet::new();
    own.set(cpus[index]);
    sched_setaffinity(None, &own)?;
    Ok(true)
}
