//! Finalizing, destroying and aborting communicators.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::comm::Phase;
use crate::errands::Errand;
use crate::group;
use crate::handles::Handle;
use crate::outcome::{Code, Result, invalid};

pub fn finalize(handle: Handle) -> Result<Code> {
    if handle == Handle::NULL {
        return Ok(Code::Success);
    }
    group::defer_errand(handle, |comm| {
        match comm.settled_phase()? {
            Phase::Finalized => return Err(invalid("the communicator has already been finalized")),
            Phase::Revoked => return Err(anyccl::Error::Revoked.into()),
            _ => {}
        }
        Ok(Some(Errand::new(comm, |comm, _| {
            comm.enter(Phase::Finalized);
            Ok(comm.live().map_or(Ok(()), |live| live.communicator.finish())?)
        })))
    })
}

pub fn destroy(handle: Handle) -> Result<Code> {
    if handle == Handle::NULL {
        return Ok(Code::Success);
    }
    group::defer_errand(handle, |comm| {
        comm.settled()?;
        let errand = Errand::new(comm, |comm, _| {
            // While the handle still serves for an abort. A communicator that has failed is destroyed all the same.
            let _ = comm.live().map(|live| live.communicator.finish());
            comm.end();
            Ok(())
        });
        Ok(Some(errand.blocking()))
    })
}

/// Stops its calls at once. In a group it is freed only at the end, since that waits for its kernels, which may stand
/// behind those of a communicator that the group aborts next.
pub fn abort(handle: Handle) -> Result<()> {
    /// A group that holds the communicator may be waiting for others as well, and then frees it when it ends.
    const PATIENCE: Duration = Duration::from_secs(1);

    if handle == Handle::NULL {
        return Ok(());
    }
    let comm = handle.comm()?;
    let shortcut = comm.end().inspect(|shortcut| shortcut.0.communicator.abort());
    group::after_group(move || {
        let (live, started) = (shortcut.map(|shortcut| shortcut.0.clone()), Instant::now());
        let is_in_use = || comm.is_busy() || live.as_ref().is_some_and(|live| Arc::strong_count(live) > 1);
        while is_in_use() && started.elapsed() < PATIENCE {
            std::thread::sleep(Duration::from_micros(200));
        }
    });
    Ok(())
}
