use std::cell::Cell;

use pyo3::ffi::{PyEval_RestoreThread, PyEval_SaveThread, PyThreadState};
use pyo3::prelude::*;

/// Unlike `Python::detach`, it can release the GIL in the middle of a call. Dropping it takes the GIL again.
pub struct Gil<'py> {
    py: Python<'py>,
    released: Cell<Option<*mut PyThreadState>>,
}

impl<'py> Gil<'py> {
    /// # Safety
    /// PyO3 is not told of a release, so while this exists, Python's objects may be used only in [`with`](Self::with).
    #[inline]
    pub unsafe fn new(py: Python<'py>) -> Self {
        Self { py, released: Cell::new(None) }
    }

    #[inline]
    pub fn release(&self) {
        if self.released.get().is_none() {
            // SAFETY: this thread has the GIL.
            self.released.set(Some(unsafe { PyEval_SaveThread() }));
        }
    }

    /// Returns whether it had been released.
    #[inline]
    pub fn take(&self) -> bool {
        // SAFETY: it is this thread's state.
        self.released.take().map(|state| unsafe { PyEval_RestoreThread(state) }).is_some()
    }

    pub fn with<R>(&self, body: impl FnOnce(Python<'py>) -> R) -> R {
        self.take();
        let result = body(self.py);
        self.release();
        result
    }
}

impl Drop for Gil<'_> {
    #[inline]
    fn drop(&mut self) {
        self.take();
    }
}
