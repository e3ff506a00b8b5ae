//! Counts the driver's calls, and the barriers and fences of kernels, for tests of what an operation costs.

use std::collections::BTreeMap;
use std::ffi::c_char;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use crate::ffi::{code, write_text};

static IS_COUNTING: AtomicBool = AtomicBool::new(false);
static COUNTS: Mutex<BTreeMap<&str, u64>> = Mutex::new(BTreeMap::new());

#[inline]
pub fn count(what: &'static str) {
    if IS_COUNTING.load(Relaxed) {
        *COUNTS.lock().entry(what).or_default() += 1;
    }
}

/// Writes what has been counted since the last call, as `2 name, 1 other`. The first call starts the counting.
///
/// # Safety
/// `buffer` has room for `capacity` bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn vgpuTakeTally(buffer: *mut c_char, capacity: i32) -> u32 {
    IS_COUNTING.store(true, Relaxed);
    let counts = std::mem::take(&mut *COUNTS.lock());
    let items: Vec<_> = counts.into_iter().map(|(what, count)| format!("{count} {what}")).collect();
    // SAFETY: passed on from the caller.
    code(unsafe { write_text(&items.join(", "), buffer, capacity) })
}
