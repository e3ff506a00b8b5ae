//! Owners of what libfabric allocates.

use std::ffi::{c_int, c_void};
use std::ptr;

use super::abi::{fi_info, fid};
use super::library::{Library, check};
use crate::Result;

/// A list of descriptions of endpoints.
pub struct Info(pub *mut fi_info, pub &'static Library);

// SAFETY: it is plain data, which is only read once it is shared.
unsafe impl Send for Info {}
// SAFETY: as above.
unsafe impl Sync for Info {}

impl Drop for Info {
    fn drop(&mut self) {
        // SAFETY: the list is the library's, or null.
        unsafe { (self.1.freeinfo)(self.0) };
    }
}

/// An open object, of a type that starts with a `fid`.
pub struct Object<T>(*mut T);

// SAFETY: the domain is opened with `FI_THREAD_SAFE`.
unsafe impl<T> Send for Object<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Object<T> {}

impl<T> Object<T> {
    /// # Safety
    /// `open` must store such an object if it succeeds, and what that depends on must outlive it.
    pub unsafe fn open(call: &str, open: impl FnOnce(*mut *mut T) -> c_int) -> Result<Self> {
        let mut object = ptr::null_mut();
        check(call, open(&mut object)).map(|()| Self(object))
    }

    pub fn raw(&self) -> *mut T {
        self.0
    }

    pub fn fid(&self) -> *mut fid {
        self.0.cast()
    }

    /// # Safety
    /// The argument must suit the command.
    pub unsafe fn control(&self, call: &str, command: c_int, argument: *mut c_void) -> Result<()> {
        // SAFETY: the object is open.
        check(call, unsafe { ((*(*self.fid()).ops).control)(self.fid(), command, argument) })
    }
}

impl<T> Drop for Object<T> {
    fn drop(&mut self) {
        // SAFETY: the object is open, and is not used again.
        if let Err(error) = check("fi_close", unsafe { ((*(*self.fid()).ops).close)(self.fid()) }) {
            log::warn!("{error}");
        }
    }
}
