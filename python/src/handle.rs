//! Ownership of what has threads and peers, which a forked child inherits without the threads.

use std::cell::RefCell;
use std::rc::{Rc, Weak};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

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

/// The GIL guards it and its count, which spares each call four locked instructions.
///
/// A child neither uses nor drops the value: its locks may be held, and the peers would hear that the rank has left.
pub struct Handle<T: Send> {
    value: RefCell<Option<Rc<T>>>,
    taken: Weak<T>,
    forks: u32,
}

// SAFETY: the module needs the GIL. Handles are in Python's objects, which are dropped with it, and give their `Rc`s
// only to its holder, who cannot take one into `Python::detach`.
unsafe impl<T: Send + Sync> Send for Handle<T> {}
// SAFETY: likewise.
unsafe impl<T: Send + Sync> Sync for Handle<T> {}

impl<T: Send> Handle<T> {
    pub fn new(value: T) -> Self {
        let value = Rc::new(value);
        Self { taken: Rc::downgrade(&value), value: RefCell::new(Some(value)), forks: FORKS.load(Relaxed) }
    }

    #[inline]
    pub fn get(&self, py: Python<'_>) -> PyResult<Rc<T>> {
        self.peek(py).ok_or_else(|| self.absence())
    }

    #[inline]
    pub fn peek(&self, _: Python<'_>) -> Option<Rc<T>> {
        if self.is_inherited() { None } else { self.value.borrow().clone() }
    }

    /// Even if it has been taken, while a call still has it.
    pub fn reach(&self, _: Python<'_>) -> Option<Rc<T>> {
        if self.is_inherited() { None } else { self.taken.upgrade() }
    }

    /// Calls that other threads are making keep the value until they end.
    pub fn take(&self, _: Python<'_>) -> Option<Rc<T>> {
        if self.is_inherited() { None } else { self.value.take() }
    }

    #[inline]
    fn is_inherited(&self) -> bool {
        self.forks != FORKS.load(Relaxed)
    }

    #[cold]
    fn absence(&self) -> PyErr {
        let why =
            if self.is_inherited() { "belongs to the process that this one was forked from" } else { "is closed" };
        Error::new_err(format!("the communicator {why}"))
    }
}

impl<T: Send> Drop for Handle<T> {
    fn drop(&mut self) {
        if self.is_inherited() {
            std::mem::forget(self.value.take());
        } else if let Some(value) = self.value.take() {
            Python::try_attach(|py| release(py, value));
        }
    }
}

/// Drops the value without the GIL, since that may wait for peers, unless a call of another thread still has it.
#[inline]
pub fn release<T: Send>(py: Python<'_>, value: Rc<T>) -> Option<Rc<T>> {
    Rc::try_unwrap(value).map(|last| py.detach(|| drop(last))).err()
}
