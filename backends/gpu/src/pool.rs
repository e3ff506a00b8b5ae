//! Pinned memory that a rank takes as it needs it, and keeps for good.

use anyccl_core::{Result, SharedMemory};

use crate::Gpu;
use crate::driver::Address;
use crate::memory::Pinned;
use crate::retire::Retiring;

const LEAST_BLOCK_BYTES: usize = 64 << 10;
/// Keeps lots out of each other's cache lines.
pub const LOT_GRAIN: usize = 128;

/// Zeroed memory, as the host and kernels address it.
#[derive(Clone, Copy)]
pub struct Lot {
    pub pointer: *mut u8,
    pub address: Address,
}

// SAFETY: the memory belongs to no thread.
unsafe impl Send for Lot {}

pub struct Pool {
    gpu: Gpu,
    blocks: Vec<Retiring<Pinned>>,
    /// What is left of the last block.
    free: std::ops::Range<usize>,
}

impl Pool {
    pub fn new(gpu: Gpu) -> Self {
        Self { gpu, blocks: Vec::new(), free: 0..0 }
    }

    /// Lets lots of this many bytes in all be taken without a driver call.
    pub fn reserve(&mut self, bytes: usize) -> Result<()> {
        if self.free.len() < bytes {
            let bytes = bytes.next_multiple_of(LEAST_BLOCK_BYTES);
            self.blocks.push(Retiring::new(Pinned::new(self.gpu, SharedMemory::new(bytes)?.0)?, bytes, None));
            self.free = 0..bytes;
        }
        Ok(())
    }

    pub fn take(&mut self, bytes: usize) -> Result<Lot> {
        let bytes = bytes.max(1).next_multiple_of(LOT_GRAIN);
        self.reserve(bytes)?;
        let (block, at) = (self.blocks.last().expect("there is room"), self.free.start);
        self.free.start += bytes;
        Ok(Lot { pointer: block.pointer().wrapping_add(at), address: block.device_address + at as u64 })
    }

    /// Returns where kernels find the words.
    pub fn store(&mut self, words: &[u64]) -> Result<Address> {
        let lot = self.take(size_of_val(words))?;
        // SAFETY: the lot is aligned and that long, and no kernel knows it yet.
        unsafe { lot.pointer.cast::<u64>().copy_from_nonoverlapping(words.as_ptr(), words.len()) };
        Ok(lot.address)
    }
}
