//! Owners of this process's device memory and pinned memory.

use anyccl_core::{Result, SharedMemory};

use crate::driver::{Address, Coherence};
use crate::{Gpu, lease, retire};

/// Device memory, zeroed unless said otherwise. Dropping it may wait for the whole device.
pub struct Allocation {
    gpu: Gpu,
    address: Address,
    bytes: usize,
}

impl Allocation {
    pub fn new(gpu: Gpu, bytes: usize) -> Result<Self> {
        Self::with_coherence(gpu, bytes.max(1), Coherence::Coarse)
    }

    pub(crate) fn with_coherence(gpu: Gpu, bytes: usize, coherence: Coherence) -> Result<Self> {
        let allocation = Self::unzeroed(gpu, bytes, coherence)?;
        // SAFETY: it has just been allocated.
        gpu.finish(|driver, stream| unsafe { driver.zero(allocation.address, bytes, stream) })?;
        Ok(allocation)
    }

    /// Puts nothing into a stream, where it could queue behind a kernel that waits.
    pub(crate) fn unzeroed(gpu: Gpu, bytes: usize, coherence: Coherence) -> Result<Self> {
        let _entered = gpu.enter_aside()?;
        let allocation = Self { gpu, address: gpu.driver().allocate(bytes, coherence)?, bytes };
        lease::track(allocation.address);
        Ok(allocation)
    }

    pub fn address(&self) -> Address {
        self.address
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let leases = lease::untrack(self.address);
        if leases.have_ended() {
            // SAFETY: this owns it.
            self.gpu.release("device memory", |driver| unsafe { driver.free(self.address) });
        } else {
            // The copy owns it from here on, and has no leases when it is dropped.
            retire::until_unmapped(Self { ..*self }, self.bytes, leases);
        }
        retire::free_what_is_safe();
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
