//! The library's allocator, and registrations.

use std::collections::BTreeMap;

use anyccl::raw::Registration;
use anyccl::{Buffer, Device};
use parking_lot::Mutex;

use crate::handles::Handle;
use crate::outcome::{Code, guard, invalid, place};

struct Registered {
    comm: Handle,
    address: usize,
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

/// For a communicator that has ended, and taken its mappings with it.
pub fn forget_registrations(comm: Handle) {
    let ended: Vec<_> =
        REGISTRATIONS.lock().by_handle.extract_if(.., |_, registered| registered.comm == comm).collect();
    drop(ended);
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ncclMemAlloc(pointer: *mut usize, bytes: usize) -> Code {
    guard("ncclMemAlloc", || {
        // SAFETY: the caller's pointer.
        let result = unsafe { place(pointer, "ptr") }?.write(0);
        let buffer = Buffer::zeroed(Device::current()?, bytes)?;
        *result = buffer.address();
        BUFFERS.lock().insert(*result, buffer);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ncclMemFree(address: usize) -> Code {
    guard("ncclMemFree", || {
        if address == 0 {
            return Ok(());
        }
        let buffer = BUFFERS.lock().remove(&address);
        let buffer = buffer.ok_or_else(|| invalid(format!("{address:#x} is not from ncclMemAlloc, or is free")))?;
        // Otherwise peers would go on using the old memory for a new buffer at this address.
        let is_inside = |registered: &&mut Registered| (address..address + buffer.len()).contains(&registered.address);
        let end = |registered: &mut Registered| registered.registration.take();
        let ended: Vec<_> = REGISTRATIONS.lock().by_handle.values_mut().filter(is_inside).map(end).collect();
        drop(ended);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ncclCommRegister(comm: Handle, address: usize, bytes: usize, handle: *mut usize) -> Code {
    guard("ncclCommRegister", || {
        // SAFETY: the caller's pointer.
        let result = unsafe { place(handle, "handle") }?.write(0);
        // SAFETY: the caller deregisters the memory before it frees it, or `ncclMemFree` does.
        let registration = comm.with(|communicator| unsafe { communicator.register_raw(address, bytes) })?;
        let mut registrations = REGISTRATIONS.lock();
        registrations.last_handle += 1;
        *result = registrations.last_handle;
        let registered = Registered { comm, address, registration: Some(registration) };
        registrations.by_handle.insert(*result, registered);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ncclCommDeregister(comm: Handle, handle: usize) -> Code {
    guard("ncclCommDeregister", || {
        comm.with(|_| Ok(()))?;
        let is_its_own = |_: &usize, registered: &mut Registered| registered.comm == comm;
        let ended = REGISTRATIONS.lock().by_handle.extract_if(handle..=handle, is_its_own).next();
        if ended.is_none() && handle != 0 {
            return Err(invalid(format!("{handle:#x} is not a registration of this communicator")));
        }
        Ok(())
    })
}
