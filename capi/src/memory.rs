//! The library's allocator, and registrations.

use std::collections::BTreeMap;

use anyccl::raw::Registration;
use anyccl::{Buffer, Device};
use parking_lot::Mutex;

use crate::comm::Live;
use crate::fork;
use crate::handles::Handle;
use crate::outcome::{Result, invalid};
use crate::values::{Out, required};

struct Registered {
    comm: Handle,
    address: usize,
    bytes: usize,
    /// `None` once its memory has been freed.
    registration: Option<Registration>,
}

struct Registrations {
    last_handle: usize,
    by_handle: BTreeMap<usize, Registered>,
}

/// By address.
static BUFFERS: Mutex<BTreeMap<usize, Buffer<u8>>> = Mutex::new(BTreeMap::new());
/// Nothing is dropped under this lock, since that waits for peers.
static REGISTRATIONS: Mutex<Registrations> = Mutex::new(Registrations { last_handle: 0, by_handle: BTreeMap::new() });

pub fn allocate(pointer: Out<'_, usize>, bytes: usize) -> Result<()> {
    let (result, usage) = (required(pointer, "ptr")?.write(0), fork::Use::begin()?);
    let device = Device::current()?;
    usage.extend_to(device);
    let buffer = Buffer::zeroed(device, bytes)?;
    *result = buffer.address();
    BUFFERS.lock().insert(*result, buffer);
    Ok(())
}

pub fn free(address: usize) -> Result<()> {
    if address == 0 {
        return Ok(());
    }
    let _usage = fork::Use::begin()?;
    let buffer = BUFFERS.lock().remove(&address);
    let buffer = buffer.ok_or_else(|| invalid(format_args!("{address:#x} is not from ncclMemAlloc, or is free")))?;
    // Otherwise peers would go on using the old memory for a new buffer at this address.
    let is_inside = |registered: &&mut Registered| (address..address + buffer.len()).contains(&registered.address);
    let end = |registered: &mut Registered| registered.registration.take();
    let ended: Vec<_> = REGISTRATIONS.lock().by_handle.values_mut().filter(is_inside).map(end).collect();
    drop(ended);
    Ok(())
}

/// # Safety
/// The memory must be deregistered before it is freed, unless `ncclMemFree` frees it.
pub unsafe fn register(comm: Handle, address: usize, bytes: usize, handle: Out<'_, usize>) -> Result<()> {
    let result = required(handle, "handle")?.write(0);
    // SAFETY: passed on from the caller.
    let registration = Some(unsafe { comm.comm()?.ready()?.communicator.register_raw(address, bytes) }?);
    let mut registrations = REGISTRATIONS.lock();
    registrations.last_handle += 1;
    *result = registrations.last_handle;
    registrations.by_handle.insert(*result, Registered { comm, address, bytes, registration });
    Ok(())
}

pub fn deregister(comm: Handle, handle: usize) -> Result<()> {
    comm.comm()?;
    let is_its_own = |_: &usize, registered: &mut Registered| registered.comm == comm;
    let ended = REGISTRATIONS.lock().by_handle.extract_if(handle..=handle, is_its_own).next();
    if ended.is_none() && handle != 0 {
        return Err(invalid(format_args!("{handle:#x} is not a registration of this communicator")));
    }
    Ok(())
}

/// For a communicator that has been made anew.
pub fn renew_registrations(live: &Live) -> Result<()> {
    let is_due = |registered: &Registered| registered.comm == live.handle && registered.registration.is_some();
    let describe = |(&handle, registered): (_, &Registered)| {
        is_due(registered).then_some((handle, registered.address, registered.bytes))
    };
    let due: Vec<_> = REGISTRATIONS.lock().by_handle.iter().filter_map(describe).collect();
    for (handle, address, bytes) in due {
        // SAFETY: promised to `register`.
        let mut spare = Some(unsafe { live.communicator.register_raw(address, bytes) }?);
        if let Some(registered) = REGISTRATIONS.lock().by_handle.get_mut(&handle).filter(|it| is_due(it)) {
            std::mem::swap(&mut registered.registration, &mut spare);
        }
    }
    Ok(())
}

/// For a communicator that has ended, and taken its mappings with it.
pub fn forget_registrations(comm: Handle) {
    let ended: Vec<_> =
        REGISTRATIONS.lock().by_handle.extract_if(.., |_, registered| registered.comm == comm).collect();
    drop(ended);
}
