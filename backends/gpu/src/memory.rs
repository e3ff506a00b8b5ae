//! Owners of the three kinds of memory that kernels use.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use anyccl_core::device::Mapping;
use anyccl_core::{Error, Result, SharedMemory};
use parking_lot::Mutex;

use crate::Gpu;
use crate::driver::{Address, Coherence, IpcHandle};

/// Zeroed device memory. Dropping it may wait for the whole device.
pub struct Allocation {
    gpu: Gpu,
    address: Address,
}

impl Allocation {
    pub fn new(gpu: Gpu, bytes: usize) -> Result<Self> {
        Self::with_coherence(gpu, bytes.max(1), Coherence::Coarse)
    }

    pub(crate) fn with_coherence(gpu: Gpu, bytes: usize, coherence: Coherence) -> Result<Self> {
        let _entered = gpu.enter_aside()?;
        let allocation = Self { gpu, address: gpu.driver().allocate(bytes, coherence)? };
        // SAFETY: it has just been allocated.
        gpu.finish(|driver, stream| unsafe { driver.zero(allocation.address, bytes, stream) })?;
        Ok(allocation)
    }

    pub fn address(&self) -> Address {
        self.address
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: this owns it.
        self.gpu.release("device memory", |driver| unsafe { driver.free(self.address) });
    }
}

/// Host memory that kernels reach. Dropping it may wait for the whole device.
pub struct Pinned {
    gpu: Gpu,
    memory: SharedMemory,
    pub device_address: Address,
}

impl Pinned {
    pub fn new(gpu: Gpu, memory: SharedMemory) -> Result<Self> {
        let _entered = gpu.enter_aside()?;
        // SAFETY: the mapping is unpinned before it is unmapped.
        let device_address = unsafe { gpu.driver().pin(memory.pointer(), memory.bytes()) }?;
        Ok(Self { gpu, memory, device_address })
    }

    pub fn pointer(&self) -> *mut u8 {
        self.memory.pointer()
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // SAFETY: this pinned it.
        self.gpu.release("pinned memory", |driver| unsafe { driver.unpin(self.pointer()) });
    }
}

/// Another process's device memory.
pub struct Imported {
    gpu: Gpu,
    handle: IpcHandle,
    address: Address,
}

type ImportKey = ([u8; 16], IpcHandle);

/// A device can open a handle only once at a time, so its users are counted.
static IMPORTS: Mutex<BTreeMap<ImportKey, (Address, usize)>> = Mutex::new(BTreeMap::new());

impl Imported {
    pub fn new(gpu: Gpu, handle: &[u8]) -> Result<Self> {
        let handle =
            IpcHandle::try_from(handle).map_err(|_| Error::Connection("a peer's memory cannot be shared".into()))?;
        let _entered = gpu.enter_aside()?;
        let mut imports = IMPORTS.lock();
        let (address, users) = match imports.entry((gpu.properties().uuid, handle)) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert((gpu.driver().ipc_open(&handle)?, 0)),
        };
        *users += 1;
        Ok(Self { gpu, handle, address: *address })
    }
}

impl Mapping for Imported {
    fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for Imported {
    fn drop(&mut self) {
        let mut imports = IMPORTS.lock();
        let Entry::Occupied(mut entry) = imports.entry((self.gpu.properties().uuid, self.handle)) else { return };
        entry.get_mut().1 -= 1;
        if entry.get().1 == 0 {
            entry.remove();
            // SAFETY: this was its last user.
            self.gpu.release("a peer's memory", |driver| unsafe { driver.ipc_close(self.address) });
        }
    }
}
