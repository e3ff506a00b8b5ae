//! The two ways to fail: a refusal that the vendors document, and a violation whose outcome they leave undefined.

use std::ffi::CStr;
use std::fmt;

use crate::config::Vendor;

pub type Result<T = ()> = std::result::Result<T, Error>;

macro_rules! errors {
    ($($name:ident = $code:literal, $cuda:literal, $hip:literal;)*) => {
        /// CUDA and HIP give these the same numbers.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Error { $($name = $code),* }

        pub fn name(code: u32, vendor: Vendor) -> &'static CStr {
            let names = match code {
                0 => [c"CUDA_SUCCESS", c"hipSuccess"],
                $($code => [$cuda, $hip],)*
                _ => [c"CUDA_ERROR_UNKNOWN", c"hipErrorUnknown"],
            };
            names[vendor as usize]
        }
    };
}

errors! {
    InvalidValue = 1, c"CUDA_ERROR_INVALID_VALUE", c"hipErrorInvalidValue";
    OutOfMemory = 2, c"CUDA_ERROR_OUT_OF_MEMORY", c"hipErrorOutOfMemory";
    NotInitialized = 3, c"CUDA_ERROR_NOT_INITIALIZED", c"hipErrorNotInitialized";
    NoDevice = 100, c"CUDA_ERROR_NO_DEVICE", c"hipErrorNoDevice";
    InvalidDevice = 101, c"CUDA_ERROR_INVALID_DEVICE", c"hipErrorInvalidDevice";
    InvalidImage = 200, c"CUDA_ERROR_INVALID_IMAGE", c"hipErrorInvalidImage";
    InvalidContext = 201, c"CUDA_ERROR_INVALID_CONTEXT", c"hipErrorInvalidContext";
    NoBinaryForGpu = 209, c"CUDA_ERROR_NO_BINARY_FOR_GPU", c"hipErrorNoBinaryForGpu";
    PeerAccessUnsupported = 217, c"CUDA_ERROR_PEER_ACCESS_UNSUPPORTED", c"hipErrorPeerAccessUnsupported";
    InvalidHandle = 400, c"CUDA_ERROR_INVALID_HANDLE", c"hipErrorInvalidHandle";
    IllegalState = 401, c"CUDA_ERROR_ILLEGAL_STATE", c"hipErrorIllegalState";
    NotFound = 500, c"CUDA_ERROR_NOT_FOUND", c"hipErrorNotFound";
    NotReady = 600, c"CUDA_ERROR_NOT_READY", c"hipErrorNotReady";
    PeerAccessAlreadyEnabled = 704, c"CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED", c"hipErrorPeerAccessAlreadyEnabled";
    AlreadyRegistered = 712, c"CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED", c"hipErrorHostMemoryAlreadyRegistered";
    NotRegistered = 713, c"CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED", c"hipErrorHostMemoryNotRegistered";
    NotSupported = 801, c"CUDA_ERROR_NOT_SUPPORTED", c"hipErrorNotSupported";
    CaptureUnsupported = 900, c"CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED", c"hipErrorStreamCaptureUnsupported";
    CaptureInvalidated = 901, c"CUDA_ERROR_STREAM_CAPTURE_INVALIDATED", c"hipErrorStreamCaptureInvalidated";
    CaptureMerge = 902, c"CUDA_ERROR_STREAM_CAPTURE_MERGE", c"hipErrorStreamCaptureMerge";
    CaptureUnmatched = 903, c"CUDA_ERROR_STREAM_CAPTURE_UNMATCHED", c"hipErrorStreamCaptureUnmatched";
    CaptureUnjoined = 904, c"CUDA_ERROR_STREAM_CAPTURE_UNJOINED", c"hipErrorStreamCaptureUnjoined";
    CaptureIsolation = 905, c"CUDA_ERROR_STREAM_CAPTURE_ISOLATION", c"hipErrorStreamCaptureIsolation";
    CaptureImplicit = 906, c"CUDA_ERROR_STREAM_CAPTURE_IMPLICIT", c"hipErrorStreamCaptureImplicit";
    CapturedEvent = 907, c"CUDA_ERROR_CAPTURED_EVENT", c"hipErrorCapturedEvent";
    CaptureWrongThread = 908, c"CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD", c"hipErrorStreamCaptureWrongThread";
}

pub fn require(condition: bool, otherwise: Error) -> Result {
    if condition { Ok(()) } else { Err(otherwise) }
}

/// Ends the process: an error code could be ignored, and would leave peers spinning.
#[cold]
pub fn violation(what: impl fmt::Display) -> ! {
    eprintln!("vgpu: violation: {what}");
    // SAFETY: `_exit` has no precondition. Exit handlers must not run, since they may call the driver.
    unsafe { libc::_exit(86) }
}
