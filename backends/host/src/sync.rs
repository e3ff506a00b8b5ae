//! What the flag protocols are built from. `tests/loom.rs` compiles them with loom's atomics instead.

pub use std::sync::atomic::{AtomicU32, AtomicU64, Ordering, fence};

/// Processors fetch cache lines in pairs, so words that different cores write stay this far apart.
#[derive(Default)]
#[repr(C, align(128))]
pub struct Padded<T>(pub T);
