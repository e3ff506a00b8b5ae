//! What the two C interfaces share.

use std::ffi::c_char;
use std::ptr;

use crate::error::{Error, Result, require};

/// Exports functions whose bodies yield a [`Result`], which `$status` turns into the vendor's code.
///
/// The bodies are unsafe contexts. Each relies on one promise: the caller passes what the vendor documents.
macro_rules! exports {
    ($status:path; $(fn $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> u32 {
            #[allow(unsafe_op_in_unsafe_fn, clippy::too_many_arguments)]
            unsafe fn body($($argument: $type),*) -> $crate::error::Result $body
            $crate::tally::count(stringify!($name));
            // SAFETY: the caller passes what the vendor documents.
            $status(unsafe { body($($argument),*) })
        }
    )*};
}
pub(crate) use exports;

pub fn code(result: Result) -> u32 {
    result.map_or_else(|error| error as u32, |()| 0)
}

/// A pointer through which a call returns a value. Only C callers make one.
#[repr(transparent)]
pub struct Out<T>(*mut T);

impl<T> Out<T> {
    pub fn set(&self, value: T) -> Result {
        require(!self.0.is_null(), Error::InvalidValue)?;
        self.set_if_wanted(value);
        Ok(())
    }

    pub fn set_if_wanted(&self, value: T) {
        if !self.0.is_null() {
            // SAFETY: the C caller passed this as the place for a `T`.
            unsafe { self.0.write_unaligned(value) };
        }
    }
}

/// # Safety
/// `buffer` has room for `capacity` bytes.
pub unsafe fn write_text(text: &str, buffer: *mut c_char, capacity: i32) -> Result {
    require(!buffer.is_null() && capacity > 0, Error::InvalidValue)?;
    let length = text.len().min(capacity as usize - 1);
    // SAFETY: the text and its terminator fit.
    unsafe {
        ptr::copy_nonoverlapping(text.as_ptr(), buffer.cast(), length);
        *buffer.add(length) = 0;
    }
    Ok(())
}

/// Both vendors report a capture as none (0), active (1) or invalidated (2).
pub fn report_capture(capture: Option<(u64, bool)>, status: &Out<u32>, id: &Out<u64>) -> Result {
    if let Some((capture, true)) = capture {
        id.set_if_wanted(capture);
    }
    status.set(capture.map_or(0, |(_, valid)| if valid { 1 } else { 2 }))
}
