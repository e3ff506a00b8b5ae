//! Suspending frees a communicator, and resuming makes another behind the same handle.

use std::ffi::c_int;
use std::sync::Arc;

use anyccl::Error;

use crate::comm::Phase;
use crate::errands::Errand;
use crate::handles::Handle;
use crate::outcome::{Code, Result, invalid, misuse};
use crate::values::{Out, answer};
use crate::{group, memory};

pub fn suspend(handle: Handle, flags: c_int) -> Result<Code> {
    const MEMORY: c_int = 1;

    group::defer_errand(handle, |comm| {
        let live = comm.ready()?;
        if flags & !MEMORY != 0 {
            return Err(invalid(format_args!("there are no suspension flags {flags:#x}")));
        }
        let errand = Errand::new(comm, move |comm, _| {
            let next = live.communicator.prepare_release()?;
            comm.enter(Phase::Suspended);
            drop(live);
            if let Some(live) = next.and_then(|next| comm.vacate(next)).and_then(Arc::into_inner) {
                live.communicator.release();
            }
            Ok(())
        });
        Ok((flags == MEMORY).then_some(errand))
    })
}

pub fn resume(handle: Handle) -> Result<Code> {
    group::defer_errand(handle, |comm| {
        if comm.settled_phase()? != Phase::Suspended {
            return Err(misuse("the communicator is not suspended"));
        }
        let seat = comm.seat()?;
        Ok(Some(Errand::new(comm, move |comm, give_up| {
            let is_released = comm.live().is_none();
            if is_released {
                comm.join(seat, give_up)?;
            }
            comm.enter(Phase::Ready);
            let live = comm.live().ok_or(Error::Aborted)?;
            if is_released { memory::renew_registrations(&live) } else { Ok(()) }
        })))
    })
}

pub fn memory_statistic(handle: Handle, statistic: c_int, value: Out<'_, u64>) -> Result<()> {
    let comm = handle.comm()?;
    let is_suspended = comm.settled_phase()? == Phase::Suspended;
    let memory = comm.live().map(|live| live.communicator.gpu_memory()).unwrap_or_default();
    let persistent = if memory.is_in_graph || is_suspended { memory.bytes } else { 0 };
    let statistics = [memory.bytes - persistent, is_suspended.into(), persistent, memory.bytes];
    let unknown = || invalid(format_args!("there is no memory statistic {statistic}"));
    answer(value, *statistics.get(statistic as usize).ok_or_else(unknown)? as u64)
}
