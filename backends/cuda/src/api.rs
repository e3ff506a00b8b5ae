//! The entry points of `libcuda` that the backend uses.
//!
//! Types, constants and signatures are cudarc's. Its wrappers are not called: they panic on a missing symbol, prefer a
//! toolkit's stub `libcuda.so` to the driver, and return a Rust enum, for which a newer driver's codes are invalid.

use std::error::Error;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr;

use anyccl_gpu::driver::{DriverError, Result};
use cudarc::driver::sys::{self, *};
use libloading::Library;

/// A `CUresult` that may hold any value.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Status(u32);

impl Status {
    pub fn is(self, code: CUresult) -> bool {
        self.0 == code as u32
    }
}

macro_rules! api {
    ($($name:ident($($parameter:ty),*);)*) => {
        #[expect(non_snake_case)]
        pub struct Api {
            $(pub $name: unsafe extern "C" fn($($parameter),*) -> Status,)*
            /// From CUDA 12.
            pub cuStreamGetId: Option<unsafe extern "C" fn(CUstream, *mut u64) -> Status>,
            cuGetErrorName: unsafe extern "C" fn(Status, *mut *const c_char) -> Status,
            _library: Library,
        }

        $(const _: unsafe fn($($parameter),*) -> CUresult = sys::$name;)*
        const _: unsafe fn(CUstream, *mut u64) -> CUresult = sys::cuStreamGetId;

        impl Api {
            pub fn load(file: &str) -> Result<Self> {
                // SAFETY: the driver's initialisers have no preconditions.
                let library = unsafe { Library::new(file) }
                    .map_err(|error| DriverError(format!("no CUDA driver: {}", error.source().unwrap_or(&error))))?;
                let too_old = |name| DriverError(format!("the CUDA driver is too old: {file} lacks {name}"));
                // SAFETY: the signatures are held against cudarc's above, and the library stays loaded with them.
                unsafe {
                    Ok(Self {
                        $($name: *library.get(stringify!($name)).map_err(|_| too_old(stringify!($name)))?,)*
                        cuStreamGetId: library.get("cuStreamGetId").ok().map(|function| *function),
                        cuGetErrorName: *library.get("cuGetErrorName").map_err(|_| too_old("cuGetErrorName"))?,
                        _library: library,
                    })
                }
            }
        }
    };
}

// All of these exist from CUDA 11.4.
api! {
    cuInit(c_uint);
    cuDriverGetVersion(*mut c_int);
    cuDeviceGetCount(*mut c_int);
    cuDeviceGet(*mut CUdevice, c_int);
    cuDeviceGetName(*mut c_char, c_int, CUdevice);
    cuDeviceGetUuid_v2(*mut CUuuid, CUdevice);
    cuDeviceGetPCIBusId(*mut c_char, c_int, CUdevice);
    cuDeviceTotalMem_v2(*mut usize, CUdevice);
    cuDeviceGetAttribute(*mut c_int, CUdevice_attribute, CUdevice);
    cuDeviceCanAccessPeer(*mut c_int, CUdevice, CUdevice);
    cuDevicePrimaryCtxRetain(*mut CUcontext, CUdevice);
    cuCtxGetCurrent(*mut CUcontext);
    cuCtxSetCurrent(CUcontext);
    cuCtxGetDevice(*mut CUdevice);
    cuCtxEnablePeerAccess(CUcontext, c_uint);

    cuModuleLoadData(*mut CUmodule, *const c_void);
    cuModuleGetFunction(*mut CUfunction, CUmodule, *const c_char);
    cuOccupancyMaxActiveBlocksPerMultiprocessor(*mut c_int, CUfunction, c_int, usize);
    cuLaunchKernel(
        CUfunction, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, CUstream, *mut *mut c_void, *mut *mut c_void
    );
    cuLaunchHostFunc(CUstream, CUhostFn, *mut c_void);

    cuMemAlloc_v2(*mut CUdeviceptr, usize);
    cuMemFree_v2(CUdeviceptr);
    cuMemHostRegister_v2(*mut c_void, usize, c_uint);
    cuMemHostGetDevicePointer_v2(*mut CUdeviceptr, *mut c_void, c_uint);
    cuMemHostUnregister(*mut c_void);
    cuPointerGetAttributes(c_uint, *mut CUpointer_attribute, *mut *mut c_void, CUdeviceptr);
    cuMemcpyAsync(CUdeviceptr, CUdeviceptr, usize, CUstream);
    cuMemsetD8Async(CUdeviceptr, u8, usize, CUstream);
    cuIpcGetMemHandle(*mut CUipcMemHandle, CUdeviceptr);
    cuIpcOpenMemHandle_v2(*mut CUdeviceptr, CUipcMemHandle, c_uint);
    cuIpcCloseMemHandle(CUdeviceptr);

    cuStreamCreate(*mut CUstream, c_uint);
    cuStreamDestroy_v2(CUstream);
    cuStreamSynchronize(CUstream);
    cuStreamQuery(CUstream);
    cuStreamWaitEvent(CUstream, CUevent, c_uint);
    cuEventCreate(*mut CUevent, c_uint);
    cuEventDestroy_v2(CUevent);
    cuEventRecord(CUevent, CUstream);
    cuEventSynchronize(CUevent);
    cuEventQuery(CUevent);

    cuStreamGetCaptureInfo_v2(
        CUstream, *mut CUstreamCaptureStatus, *mut u64, *mut CUgraph, *mut *const CUgraphNode, *mut usize
    );
    cuUserObjectCreate(*mut CUuserObject, *mut c_void, CUhostFn, c_uint, c_uint);
    cuGraphRetainUserObject(CUgraph, CUuserObject, c_uint, c_uint);
    cuThreadExchangeStreamCaptureMode(*mut CUstreamCaptureMode);
    cuStreamBeginCapture_v2(CUstream, CUstreamCaptureMode);
    cuStreamEndCapture(CUstream, *mut CUgraph);
    cuGraphInstantiateWithFlags(*mut CUgraphExec, CUgraph, u64);
    cuGraphDestroy(CUgraph);
    cuGraphLaunch(CUgraphExec, CUstream);
    cuGraphExecDestroy(CUgraphExec);
}

impl Api {
    /// The answer of a query.
    pub fn is_ready(&self, call: &str, status: Status) -> Result<bool> {
        if status.is(CUresult::CUDA_ERROR_NOT_READY) { Ok(false) } else { self.check(call, status).map(|()| true) }
    }

    /// Turns a failure into an error that names the call.
    pub fn check(&self, call: &str, status: Status) -> Result<()> {
        if status.is(CUresult::CUDA_SUCCESS) { Ok(()) } else { Err(self.error(call, status)) }
    }

    #[cold]
    fn error(&self, call: &str, status: Status) -> DriverError {
        let mut name = ptr::null();
        // SAFETY: the driver stores a static string, or null for a code that it does not know.
        let name = unsafe {
            (self.cuGetErrorName)(status, &mut name);
            if name.is_null() { c"an unknown error" } else { CStr::from_ptr(name) }
        };
        DriverError(format!("{call} failed with {} ({})", name.to_string_lossy(), status.0))
    }
}

#[cfg(test)]
mod tests {
    use super::Api;

    fn refusal(file: &str) -> String {
        Api::load(file).err().expect("this is no driver").0
    }

    #[test]
    fn a_missing_library_is_named() {
        assert!(refusal("libcuda-absent.so").starts_with("no CUDA driver: libcuda-absent.so"));
    }

    #[test]
    fn a_missing_symbol_is_named() {
        assert_eq!(refusal("libm.so.6"), "the CUDA driver is too old: libm.so.6 lacks cuInit");
    }
}
