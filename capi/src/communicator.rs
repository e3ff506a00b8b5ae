//! Making, asking and ending communicators.

use std::ffi::c_int;

use anyccl::{Communicator, Config, Device, Result, UniqueId};

use crate::handles::Handle;
use crate::outcome::{Code, guard, place};
use crate::values::natural;
use crate::{group, memory, operations};

/// The version of NCCL whose ABI this is.
const VERSION: c_int = 23007;

#[repr(C)]
pub struct RawId([u8; UniqueId::BYTES]);

/// A rank that has yet to join.
pub struct Join {
    device: Device,
    id: UniqueId,
    rank: usize,
    ranks: usize,
    result: &'static mut Handle,
}

impl Join {
    pub fn run(self) -> Result<()> {
        *self.result = Handle::new(Communicator::new(self.device, self.id, self.rank, self.ranks)?)?;
        Ok(())
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ncclGetVersion(version: *mut c_int) -> Code {
    guard("ncclGetVersion", || {
        // SAFETY: the caller's pointer.
        unsafe { place(version, "version") }?.write(VERSION);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ncclGetUniqueId(id: *mut RawId) -> Code {
    guard("ncclGetUniqueId", || {
        // SAFETY: the caller's pointer.
        unsafe { place(id, "uniqueId") }?.write(RawId(UniqueId::new()?.to_bytes()));
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ncclCommInitRank(comm: *mut Handle, ranks: c_int, id: RawId, rank: c_int) -> Code {
    guard("ncclCommInitRank", || {
        group::join(Join {
            // SAFETY: the caller's pointer, which in a group stays valid until the group ends.
            result: unsafe { place(comm, "comm") }?.write(Handle::NULL),
            rank: natural(rank, "the rank")?,
            ranks: natural(ranks, "the number of ranks")?,
            id: UniqueId::from_bytes(&id.0)?,
            device: Device::current()?,
        })
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ncclCommInitAll(comms: *mut Handle, count: c_int, ordinals: *const c_int) -> Code {
    guard("ncclCommInitAll", || {
        // SAFETY: the caller's pointer.
        unsafe { place(comms, "comm") }?;
        let current = Device::current()?;
        let device = |rank: usize| {
            // SAFETY: the list has an entry for each rank.
            let listed = (!ordinals.is_null()).then(|| natural(unsafe { *ordinals.add(rank) }, "a device number"));
            let ordinal = listed.transpose()?.unwrap_or(rank);
            if current == Device::HOST { Ok(current) } else { Device::new(current.backend(), ordinal) }
        };
        // One more than can be, so that too many are refused.
        let ranks = natural(count, "the number of devices")?.min(anyccl::MAX_RANKS + 1);
        let devices = (0..ranks).map(device).collect::<Result<Vec<_>>>()?;
        for (rank, communicator) in Communicator::all(&devices, &Config::from_env()?)?.into_iter().enumerate() {
            // SAFETY: the array has an entry for each rank.
            unsafe { comms.add(rank).write(Handle::new(communicator)?) };
        }
        Ok(())
    })
}

fn destroy(comm: Handle) -> Result<()> {
    drop(comm.take()?);
    memory::forget_registrations(comm);
    operations::forget(comm);
    Ok(())
}

#[unsafe(no_mangle)]
pub extern "C" fn ncclCommDestroy(comm: Handle) -> Code {
    guard("ncclCommDestroy", || if comm == Handle::NULL { Ok(()) } else { destroy(comm) })
}

#[unsafe(no_mangle)]
pub extern "C" fn ncclCommAbort(comm: Handle) -> Code {
    guard("ncclCommAbort", || {
        if comm == Handle::NULL {
            return Ok(());
        }
        comm.with(|communicator| {
            communicator.abort();
            Ok(())
        })?;
        destroy(comm)
    })
}

unsafe fn answer(comm: Handle, result: *mut c_int, question: fn(&Communicator) -> usize) -> Result<()> {
    let value = comm.with(|communicator| Ok(question(communicator)))?;
    // SAFETY: the caller's pointer.
    unsafe { place(result, "the place for the result") }?.write(value as c_int);
    Ok(())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ncclCommCount(comm: Handle, count: *mut c_int) -> Code {
    // SAFETY: the caller's pointer.
    guard("ncclCommCount", || unsafe { answer(comm, count, Communicator::ranks) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ncclCommUserRank(comm: Handle, rank: *mut c_int) -> Code {
    // SAFETY: the caller's pointer.
    guard("ncclCommUserRank", || unsafe { answer(comm, rank, Communicator::rank) })
}
