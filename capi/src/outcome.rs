//! The boundary: errors and panics become result codes.

use std::ffi::{CStr, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};

use anyccl::{Error, Result};
use parking_lot::Mutex;

/// `ncclResult_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub enum Code {
    Success,
    DriverError,
    SystemError,
    InternalError,
    InvalidArgument,
    InvalidUsage,
    RemoteError,
    Timeout = 8,
}

impl From<&Error> for Code {
    fn from(error: &Error) -> Self {
        match error {
            Error::InvalidArgument(_) => Self::InvalidArgument,
            Error::InvalidUsage(_) | Error::Mismatch { .. } | Error::Aborted => Self::InvalidUsage,
            Error::Driver(_) | Error::Unavailable { .. } => Self::DriverError,
            Error::System { .. } | Error::Connection(_) => Self::SystemError,
            Error::PeerAborted { .. } | Error::PeerDeparted { .. } => Self::RemoteError,
            Error::Timeout(_) => Self::Timeout,
            _ => Self::InternalError,
        }
    }
}

/// One for the process, and never moved: clients read it from other threads, and keep the pointer.
static LAST_ERROR: Mutex<[u8; 1024]> = Mutex::new([0; 1024]);

#[inline(always)]
pub fn guard(function: &str, body: impl FnOnce() -> Result<()>) -> Code {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => Code::Success,
        Ok(Err(error)) => fail(function, Code::from(&error), &error),
        Err(_) => fail(function, Code::InternalError, &"a bug in anyccl, described on standard error"),
    }
}

#[cold]
fn fail(function: &str, code: Code, cause: &dyn std::fmt::Display) -> Code {
    let (message, mut last) = (format!("{function}: {cause}"), LAST_ERROR.lock());
    let length = message.floor_char_boundary(last.len() - 1);
    last[length] = 0;
    last[..length].copy_from_slice(&message.as_bytes()[..length]);
    code
}

/// Where a result goes.
pub unsafe fn place<'a, T>(pointer: *mut T, name: &str) -> Result<&'a mut std::mem::MaybeUninit<T>> {
    // SAFETY: it is NULL or valid, says the caller.
    unsafe { pointer.cast::<std::mem::MaybeUninit<T>>().as_mut() }.ok_or_else(|| invalid(format!("{name} is NULL")))
}

#[cold]
pub fn invalid(cause: String) -> Error {
    Error::InvalidArgument(cause)
}

#[unsafe(no_mangle)]
pub extern "C" fn ncclGetLastError(_: usize) -> *const c_char {
    LAST_ERROR.data_ptr().cast()
}

#[unsafe(no_mangle)]
pub extern "C" fn ncclGetErrorString(code: c_int) -> *const c_char {
    const TEXTS: [&CStr; 9] = [
        c"no error",
        c"a GPU driver call failed (ncclGetLastError says which)",
        c"a system call failed (ncclGetLastError says which)",
        c"internal error in anyccl",
        c"invalid argument (ncclGetLastError says which)",
        c"invalid usage (ncclGetLastError says why)",
        c"another rank failed or left (ncclGetLastError says which)",
        c"the operation is in progress",
        c"timed out (ncclGetLastError says on what)",
    ];
    TEXTS.get(code as usize).unwrap_or(&c"unknown result code").as_ptr()
}
