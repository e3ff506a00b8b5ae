//! What a process holds.

use std::{fmt, fs};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

/// Tables keep their room, and so does the arena of a thread that has made a group of calls.
const HEAP_SLACK: isize = 48 << 10;
/// The C library keeps freed memory and the stacks of threads.
const RESIDENT_SLACK: isize = 24 << 20;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Holdings {
    descriptors: isize,
    threads: isize,
    /// Of the library's shared memory.
    mappings: isize,
    heap_bytes: isize,
    resident_bytes: isize,
}

impl Holdings {
    pub fn now() -> Result<Self> {
        let heap_bytes = anyccl_fuzz::held_bytes() as isize;
        // The virtual GPU keeps one open for each process whose memory it has ever mapped.
        let is_counted = |entry: &fs::DirEntry| {
            fs::read_link(entry.path()).is_ok_and(|target| !target.to_string_lossy().starts_with("/memfd:vgpu"))
        };
        let pages: isize = fs::read_to_string("/proc/self/statm")?.split(' ').nth(1).context("no size")?.parse()?;
        Ok(Self {
            descriptors: fs::read_dir("/proc/self/fd")?.flatten().filter(is_counted).count() as isize,
            threads: fs::read_dir("/proc/self/task")?.count() as isize,
            mappings: fs::read_to_string("/proc/self/maps")?.matches("/memfd:anyccl").count() as isize,
            heap_bytes,
            resident_bytes: pages * rustix::param::page_size() as isize,
        })
    }

    pub fn since(self, before: Self) -> Self {
        Self {
            descriptors: self.descriptors - before.descriptors,
            threads: self.threads - before.threads,
            mappings: self.mappings - before.mappings,
            heap_bytes: self.heap_bytes - before.heap_bytes,
            resident_bytes: self.resident_bytes - before.resident_bytes,
        }
    }

    /// For a difference.
    pub fn is_flat(self) -> bool {
        self.descriptors.max(self.threads).max(self.mappings) <= 0
            && self.heap_bytes <= HEAP_SLACK
            && self.resident_bytes <= RESIDENT_SLACK
    }
}

impl fmt::Display for Holdings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { descriptors, threads, mappings, heap_bytes, resident_bytes } = self;
        write!(f, "{descriptors:+} descriptors, {threads:+} threads, {mappings:+} mappings, ")?;
        write!(f, "{heap_bytes:+} bytes of heap, {:+} KiB resident", resident_bytes >> 10)
    }
}
