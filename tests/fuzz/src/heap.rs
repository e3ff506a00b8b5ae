//! The allocator of every program that uses this crate. It keeps count.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// serde reserves up to 1 MiB for a sequence on the word of its length.
const MOST_BYTES: usize = 2 << 20;

static HELD: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);
static LARGEST_IN_PROCESS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static LARGEST_IN_THREAD: Cell<Option<usize>> = const { Cell::new(None) };
}

struct Watched;

#[global_allocator]
static ALLOCATOR: Watched = Watched;

// SAFETY: it passes every call on.
unsafe impl GlobalAlloc for Watched {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let held = HELD.fetch_add(layout.size(), Relaxed).wrapping_add(layout.size());
        if held > PEAK.load(Relaxed) {
            PEAK.fetch_max(held, Relaxed);
        }
        if layout.size() > MOST_BYTES {
            LARGEST_IN_PROCESS.fetch_max(layout.size(), Relaxed);
            LARGEST_IN_THREAD.set(LARGEST_IN_THREAD.get().max(Some(layout.size())));
        }
        // SAFETY: passed on from the caller.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HELD.fetch_sub(layout.size(), Relaxed);
        // SAFETY: passed on from the caller.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// By all threads.
pub fn held_bytes() -> usize {
    HELD.load(Relaxed)
}

/// The most bytes that the process holds during `work`, beyond those from before.
pub fn peak_of(work: impl FnOnce()) -> usize {
    let before = held_bytes();
    PEAK.store(before, Relaxed);
    work();
    PEAK.load(Relaxed) - before
}

/// The size of the largest allocation by any thread, if one was over the limit.
pub fn excess_in_process() -> Option<usize> {
    Some(LARGEST_IN_PROCESS.load(Relaxed)).filter(|&bytes| bytes > 0)
}

pub fn excess_in_thread() -> Option<usize> {
    LARGEST_IN_THREAD.get()
}
