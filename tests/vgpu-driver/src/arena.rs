//! Device addresses, which host code cannot touch, and the sparse file that holds their contents.

use std::fs::File;
use std::ptr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::{FallocateFlags, MemfdFlags};
use rustix::mm::{Advice, MapFlags, ProtFlags};

use crate::error::{Error, Result, require};

/// Addresses are never reused, so that a use after free always faults.
const BYTES: u64 = 256 << 30;

/// Precedes each range, which then has only the alignment that the vendors promise.
pub const HEADER_BYTES: u64 = 256;

pub struct Arena {
    pub file: File,
    start: u64,
    contents: u64,
    used: AtomicU64,
}

/// Maps the whole file of an arena, for the life of the process.
pub fn map_contents(file: &File) -> u64 {
    map(file, ProtFlags::READ | ProtFlags::WRITE)
}

fn map(file: &File, protection: ProtFlags) -> u64 {
    let flags = MapFlags::SHARED | MapFlags::NORESERVE;
    // SAFETY: the kernel picks an unused address, and the advice changes only what a core dump holds.
    unsafe {
        let start = rustix::mm::mmap(ptr::null_mut(), BYTES as usize, protection, flags, file, 0)
            .expect("address space for device memory");
        rustix::mm::madvise(start, BYTES as usize, Advice::LinuxDontDump).expect("advice on a new mapping");
        start as u64
    }
}

fn footprint(bytes: u64) -> u64 {
    (HEADER_BYTES + bytes).next_multiple_of(rustix::param::page_size() as u64)
}

impl Arena {
    pub fn new() -> Self {
        let file = File::from(rustix::fs::memfd_create("vgpu", MemfdFlags::CLOEXEC).expect("a memfd"));
        file.set_len(BYTES).expect("a sparse memfd");
        Self { start: map(&file, ProtFlags::empty()), contents: map_contents(&file), used: AtomicU64::new(0), file }
    }

    pub fn reserve(&self, bytes: u64) -> Result<u64> {
        require(bytes < BYTES, Error::OutOfMemory)?;
        let offset = self.used.fetch_add(footprint(bytes), Relaxed);
        require(offset + footprint(bytes) <= BYTES, Error::OutOfMemory)?;
        Ok(self.start + offset + HEADER_BYTES)
    }

    /// Returns the pages of a reserved range to the system. They and the header then read as zero.
    pub fn discard(&self, address: u64, bytes: u64) {
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        rustix::fs::fallocate(&self.file, flags, self.offset(address) - HEADER_BYTES, footprint(bytes))
            .expect("a hole in a memfd");
    }

    pub fn contains(&self, address: u64) -> bool {
        (self.start..self.start + BYTES).contains(&address)
    }

    pub fn offset(&self, address: u64) -> u64 {
        address - self.start
    }

    /// Where this library reaches the contents of a device address.
    pub fn backing(&self, address: u64) -> u64 {
        self.contents + self.offset(address)
    }
}
