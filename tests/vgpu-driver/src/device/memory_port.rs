//! Checks and performs a block's accesses to global memory.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::line;
use super::store_buffer::{Author, StoreBuffer};
use crate::gpu::Gpu;
use crate::regions::Region;

const RECENT_REGIONS: usize = 12;

/// Mirrors `vgpu::Access` in `vendor.h`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Access {
    pub address: u64,
    pub bytes: u32,
    /// Whether the kernel claims that only this device uses the memory.
    pub is_private: bool,
}

/// Why an access is not allowed.
pub type Fault = &'static str;

pub struct MemoryPort {
    gpu: &'static Gpu,
    device: usize,
    recent: Vec<Region>,
    misses: usize,
    generation: u64,
    pub stores: StoreBuffer,
}

impl MemoryPort {
    pub fn new(gpu: &'static Gpu, device: usize) -> Self {
        Self { gpu, device, recent: Vec::new(), misses: 0, generation: 0, stores: StoreBuffer::new() }
    }

    /// The host address of the contents, and the device that owns them.
    #[inline]
    fn check(&mut self, access: Access) -> Result<(u64, Option<usize>), Fault> {
        let (address, bytes) = (access.address, u64::from(access.bytes));
        if address & (bytes - 1) != 0 {
            return Err("is misaligned");
        }
        let generation = self.gpu.regions.generation();
        if generation != self.generation {
            self.generation = generation;
            self.recent.clear();
        }
        let region = match self.recent.iter().find(|region| region.holds(address, bytes)) {
            Some(region) => region,
            None => self.look_up(address, bytes)?,
        };
        let (backing, owner) = (region.translate(address), region.owner());
        if access.is_private && owner != Some(self.device) {
            return Err("is private, but not to this device's memory");
        }
        Ok((backing, owner))
    }

    #[cold]
    fn look_up(&mut self, address: u64, bytes: u64) -> Result<&Region, Fault> {
        let region = self.gpu.regions.reach(self.device, address, bytes)?;
        if self.recent.len() < RECENT_REGIONS {
            return Ok(self.recent.push_mut(region));
        }
        self.misses += 1;
        let replaced = &mut self.recent[self.misses % RECENT_REGIONS];
        *replaced = region;
        Ok(replaced)
    }

    #[inline]
    pub fn load(&mut self, access: Access, reader: Author) -> Result<[u64; 2], Fault> {
        let (backing, _) = self.check(access)?;
        // SAFETY: `check` found the range aligned and inside a live region.
        unsafe {
            let low = self.stores.load(backing, access.bytes.min(8), reader);
            Ok([low, if access.bytes == 16 { self.stores.load(backing + 8, 8, reader) } else { 0 }])
        }
    }

    #[inline]
    pub fn store(&mut self, access: Access, value: [u64; 2], author: Author) -> Result<(), Fault> {
        let (backing, owner) = self.check(access)?;
        if self.loses_writes_to(owner) {
            return Ok(());
        }
        // SAFETY: `check` found the range aligned and inside a live region. Arenas are never unmapped, and
        // unregistering host memory waits for this kernel, which lasts until its stores have arrived.
        unsafe {
            self.stores.store(backing, access.bytes.min(8), value[0], author);
            if access.bytes == 16 {
                self.stores.store(backing + 8, 8, value[1], author);
            }
        }
        Ok(())
    }

    #[inline]
    fn loses_writes_to(&self, owner: Option<usize>) -> bool {
        self.gpu.config.lose_peer_writes && owner.is_some_and(|owner| owner != self.device)
    }

    fn check_line(&mut self, address: u64) -> Result<(u64, Option<usize>), Fault> {
        self.check(Access { address, bytes: line::BYTES as u32, is_private: false })
    }

    /// Backwards, as a line arrives forwards: even against another process, no word is older than the last.
    pub fn load_line(&mut self, address: u64, words: &mut line::Words, reader: Author) -> Result<(), Fault> {
        let (backing, _) = self.check_line(address)?;
        for (index, word) in words.as_flattened_mut().iter_mut().enumerate().rev() {
            // SAFETY: `check` found the line aligned and inside a live region.
            *word = unsafe { self.stores.load(backing + 8 * index as u64, 8, reader) };
        }
        Ok(())
    }

    pub fn store_line(&mut self, address: u64, words: &line::Words, author: Author) -> Result<(), Fault> {
        let (backing, owner) = self.check_line(address)?;
        if !self.loses_writes_to(owner) {
            // SAFETY: as for `store`.
            unsafe { self.stores.store_line(backing, words, author) };
        }
        Ok(())
    }

    pub fn fetch_add(&mut self, access: Access, addend: u32) -> Result<u32, Fault> {
        let (backing, _) = self.check(access)?;
        self.stores.deliver_word(backing);
        // SAFETY: `check` found the range aligned and inside a live region.
        Ok(unsafe { AtomicU32::from_ptr(backing as _) }.fetch_add(addend, Relaxed))
    }
}
