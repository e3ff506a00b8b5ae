//! The boundary: errors and panics become result codes.

use std::ffi::{CStr, c_char, c_int};
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use anyccl::Error;
use parking_lot::Mutex;

use crate::fork;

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
    InProgress,
    Timeout,
}

impl From<()> for Code {
    fn from((): ()) -> Self {
        Self::Success
    }
}

/// Unlike an [`Error`], it can be reported again and again.
#[derive(Clone, Debug)]
pub struct Failure(Box<(Code, String)>);

pub type Result<T> = std::result::Result<T, Failure>;

impl From<Error> for Failure {
    #[cold]
    fn from(error: Error) -> Self {
        let code = match error {
            Error::InvalidArgument(_) => Code::InvalidArgument,
            Error::InvalidUsage(_) | Error::Mismatch { .. } | Error::Aborted | Error::Revoked => Code::InvalidUsage,
            Error::Driver(_) | Error::Unavailable { .. } => Code::DriverError,
            Error::System { .. } | Error::Connection(_) => Code::SystemError,
            Error::PeerAborted { .. } | Error::PeerDeparted { .. } => Code::RemoteError,
            Error::PeerDied { .. } | Error::PeerSilent { .. } => Code::RemoteError,
            Error::Excluded(_) => Code::RemoteError,
            Error::Timeout(_) => Code::Timeout,
            _ => Code::InternalError,
        };
        Self(Box::new((code, error.to_string())))
    }
}

#[cold]
pub fn invalid(cause: impl Display) -> Failure {
    Error::InvalidArgument(cause.to_string()).into()
}

#[cold]
pub fn misuse(cause: impl Display) -> Failure {
    Error::InvalidUsage(cause.to_string()).into()
}

/// One for the process, and never moved: clients read it from other threads, and keep the pointer.
static LAST_ERROR: Mutex<[u8; 1024]> = Mutex::new([0; 1024]);

impl Failure {
    pub fn causing(mut self, consequence: &str) -> Self {
        self.0.1 = format!("{consequence}: {}", self.0.1);
        self
    }

    /// Makes it the last error, and logs it unless it already was.
    #[cold]
    pub fn report(self, function: &str) -> Code {
        let (code, cause) = *self.0;
        let message = format!("{function}: {cause}");
        // Of two errors at once, either may stay. Not waiting also spares a forked child a hang.
        if let Some(mut last) = LAST_ERROR.try_lock() {
            let length = message.floor_char_boundary(last.len() - 1);
            if (last[length] != 0 || last[..length] != message.as_bytes()[..length]) && fork::check().is_ok() {
                log::warn!("{message}");
            }
            last[length] = 0;
            last[..length].copy_from_slice(&message.as_bytes()[..length]);
        }
        code
    }
}

#[inline(always)]
pub fn catch<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    let bug = |_| Err(Failure(Box::new((Code::InternalError, "a bug in anyccl, described on standard error".into()))));
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(bug)
}

/// What a C function returns.
pub trait Answer {
    fn after_failure(code: Code) -> Self;
}

impl Answer for Code {
    fn after_failure(code: Code) -> Self {
        code
    }
}

impl Answer for c_int {
    fn after_failure(_: Code) -> Self {
        -1
    }
}

#[inline(always)]
pub fn guard<A: Answer, T: Into<A>>(function: &str, body: impl FnOnce() -> Result<T>) -> A {
    catch(body).map_or_else(|failure| A::after_failure(failure.report(function)), T::into)
}

pub fn last_error() -> *const c_char {
    LAST_ERROR.data_ptr().cast()
}

pub fn describe(code: c_int) -> *const c_char {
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
