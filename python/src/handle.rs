//! Ownership of what has threads and peers, which a forked child inherits without the threads.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::errors::Error;

static FORKS: AtomicU32 = AtomicU32::new(0);

pub fn watch_forks() {
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Relaxed);
    }
    // SAFETY: the handler only writes an atomic, and Python never unloads a module.
    unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
}

/// A child neither uses nor drops the value: its locks may be held, and the peers would hear that the rank has left.
pub struct Handle<T> {
    value: Mutex<Option<Arc<T>>>,
    forks: u32,
}

impl<T> Handle<T> {
    pub fn new(value: T) -> Self {
        Self { value: Mutex::new(Some(Arc::new(value))), forks: FORKS.load(Relaxed) }
    }

    fn is_inherited(&self) -> bool {
        self.forks != FORKS.load(Relaxed)
    }

    #[inline]
    pub fn get(&self) -> PyResult<Arc<T>> {
        let why =
            || if self.is_inherited() { "belongs to the process that this one was forked from" } else { "is closed" };
        self.peek().ok_or_else(|| Error::new_err(format!("the communicator {}", why())))
    }

    #[inline]
    pub fn peek(&self) -> Option<Arc<T>> {
        if self.is_inherited() { None } else { self.value.lock().clone() }
    }

    /// Calls that other threads are making keep the value until they end.
    pub fn take(&self) -> Option<Arc<T>> {
        if self.is_inherited() { None } else { self.value.lock().take() }
    }
}

impl<T> Drop for Handle<T> {
    fn drop(&mut self) {
        if self.is_inherited() {
            std::mem::forget(self.value.get_mut().take());
        }
    }
}
