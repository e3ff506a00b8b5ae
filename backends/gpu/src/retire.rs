//! Frees memory when that is safe.
//!
//! An inbox must outlast the peers that write it, and device memory the other processes' mappings of it. And freeing
//! waits for the device, which never ends if a kernel there waits for a rank that the freeing thread has yet to
//! launch. That takes two ranks of a communicator in one process.

use std::mem::ManuallyDrop;
use std::ops::Deref;

use anyccl_core::Roster;
use parking_lot::Mutex;

use crate::lease::Leases;

/// Past this, running out of memory is the greater risk.
const MOST_RETIRED_BYTES: usize = 1 << 30;

struct Retired {
    _memory: Box<dyn Send>,
    bytes: usize,
    is_unused: Box<dyn Fn() -> bool + Send>,
}

struct Heap {
    entangled: usize,
    retired: Vec<Retired>,
}

static HEAP: Mutex<Heap> = Mutex::new(Heap { entangled: 0, retired: Vec::new() });

pub fn free_what_is_safe() {
    let mut heap = HEAP.lock();
    if heap.entangled > 0 && heap.retired.iter().map(|retired| retired.bytes).sum::<usize>() <= MOST_RETIRED_BYTES {
        return;
    }
    let unused: Vec<_> = heap.retired.extract_if(.., |retired| (retired.is_unused)()).collect();
    drop(heap);
    drop(unused);
}

pub fn until_unmapped(memory: impl Send + 'static, bytes: usize, leases: Leases) {
    let is_unused = Box::new(move || leases.have_ended());
    HEAP.lock().retired.push(Retired { _memory: Box::new(memory), bytes, is_unused });
}

/// Memory that is retired rather than dropped.
pub struct Retiring<T: Send + 'static> {
    memory: ManuallyDrop<T>,
    bytes: usize,
    written_by: Option<Roster>,
}

impl<T: Send> Retiring<T> {
    pub fn new(memory: T, bytes: usize, written_by: Option<Roster>) -> Self {
        Self { memory: ManuallyDrop::new(memory), bytes, written_by }
    }
}

impl<T: Send> Deref for Retiring<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.memory
    }
}

impl<T: Send> Drop for Retiring<T> {
    fn drop(&mut self) {
        // SAFETY: it is not used again.
        let memory = Box::new(unsafe { ManuallyDrop::take(&mut self.memory) });
        let written_by = self.written_by.take();
        let is_unused = Box::new(move || written_by.as_ref().is_none_or(Roster::all_peers_left));
        HEAP.lock().retired.push(Retired { _memory: memory, bytes: self.bytes, is_unused });
        free_what_is_safe();
    }
}

/// Held by a rank that has a peer in its own process.
pub struct Entanglement(());

impl Entanglement {
    pub fn begin() -> Self {
        HEAP.lock().entangled += 1;
        Self(())
    }
}

impl Drop for Entanglement {
    fn drop(&mut self) {
        HEAP.lock().entangled -= 1;
        free_what_is_safe();
    }
}
