//! The entry points of `libamdhip64` that the backend uses.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};

use anyccl_gpu::driver::{DriverError, HostFunction, Result};
use libloading::os::unix::Library;

use crate::abi::{self, DeviceProperties, Dialect, IpcMemHandle, PointerAttributes, Status};

/// A stream, event, module, function, graph or node, or an address.
pub type Pointer = *mut c_void;

/// Hands the list of entry points to a macro, so that tests check the list that is loaded. All exist from HIP 5.1.
macro_rules! with_entry_points {
    ($consumer:ident) => {
        $consumer! {
            hipGetErrorName(Status) -> *const c_char;
            hipGetLastError() -> Status;
            hipRuntimeGetVersion(*mut c_int) -> Status;
            hipGetDeviceCount(*mut c_int) -> Status;
            hipGetDevice(*mut c_int) -> Status;
            hipSetDevice(c_int) -> Status;
            hipDeviceGetUuid(*mut [u8; 16], c_int) -> Status;
            hipDeviceGetPCIBusId(*mut c_char, c_int, c_int) -> Status;
            hipDeviceCanAccessPeer(*mut c_int, c_int, c_int) -> Status;
            hipDeviceEnablePeerAccess(c_int, c_uint) -> Status;

            hipModuleLoadData(*mut Pointer, *const c_void) -> Status;
            hipModuleGetFunction(*mut Pointer, Pointer, *const c_char) -> Status;
            hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(*mut c_int, Pointer, c_int, usize) -> Status;
            hipModuleLaunchKernel(
                Pointer, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Pointer, *mut Pointer, *mut Pointer
            ) -> Status;

            hipMalloc(*mut Pointer, usize) -> Status;
            hipExtMallocWithFlags(*mut Pointer, usize, c_uint) -> Status;
            hipFree(Pointer) -> Status;
            hipHostRegister(Pointer, usize, c_uint) -> Status;
            hipHostGetDevicePointer(*mut Pointer, Pointer, c_uint) -> Status;
            hipHostUnregister(Pointer) -> Status;
            hipPointerGetAttributes(*mut PointerAttributes, *const c_void) -> Status;
            hipPointerGetAttribute(Pointer, c_uint, Pointer) -> Status;
            hipMemGetAddressRange(*mut Pointer, *mut usize, Pointer) -> Status;
            hipMemcpyAsync(Pointer, *const c_void, usize, c_uint, Pointer) -> Status;
            hipMemsetAsync(Pointer, c_int, usize, Pointer) -> Status;
            hipIpcGetMemHandle(*mut IpcMemHandle, Pointer) -> Status;
            hipIpcOpenMemHandle(*mut Pointer, IpcMemHandle, c_uint) -> Status;
            hipIpcCloseMemHandle(Pointer) -> Status;

            hipStreamCreateWithFlags(*mut Pointer, c_uint) -> Status;
            hipStreamDestroy(Pointer) -> Status;
            hipStreamSynchronize(Pointer) -> Status;
            hipStreamQuery(Pointer) -> Status;
            hipStreamWaitEvent(Pointer, Pointer, c_uint) -> Status;
            hipEventCreateWithFlags(*mut Pointer, c_uint) -> Status;
            hipEventDestroy(Pointer) -> Status;
            hipEventRecord(Pointer, Pointer) -> Status;
            hipEventSynchronize(Pointer) -> Status;
            hipEventQuery(Pointer) -> Status;

            hipStreamGetCaptureInfo_v2(
                Pointer, *mut c_uint, *mut u64, *mut Pointer, *mut *const Pointer, *mut usize
            ) -> Status;
            hipStreamUpdateCaptureDependencies(Pointer, *mut Pointer, usize, c_uint) -> Status;
            hipThreadExchangeStreamCaptureMode(*mut c_uint) -> Status;
            hipStreamBeginCapture(Pointer, c_uint) -> Status;
            hipStreamEndCapture(Pointer, *mut Pointer) -> Status;
            hipGraphInstantiate(*mut Pointer, Pointer, *mut Pointer, *mut c_char, usize) -> Status;
            hipGraphDestroy(Pointer) -> Status;
            hipGraphLaunch(Pointer, Pointer) -> Status;
            hipGraphExecDestroy(Pointer) -> Status;
        }
    };
}
#[cfg(all(test, feature = "test-installed-hip"))]
pub(crate) use with_entry_points;

pub type GetDeviceProperties = unsafe extern "C" fn(*mut DeviceProperties, c_int) -> Status;
#[rustfmt::skip]
pub type ExtModuleLaunchKernel = unsafe extern "C" fn(
    Pointer, u32, u32, u32, u32, u32, u32, usize, Pointer, *mut Pointer, *mut Pointer, Pointer, Pointer, u32,
) -> Status;
/// Its only name in HIP 5, which spells out the same parameters.
const MANGLED_EXT_LAUNCH: &str =
    "_Z24hipExtModuleLaunchKernelP18ihipModuleSymbol_tjjjjjjmP12ihipStream_tPPvS4_P11ihipEvent_tS6_j";
pub type LaunchHostFunc = unsafe extern "C" fn(Pointer, Option<HostFunction>, Pointer) -> Status;
pub type UserObjectCreate = unsafe extern "C" fn(*mut Pointer, Pointer, Option<HostFunction>, c_uint, c_uint) -> Status;
pub type GraphRetainUserObject = unsafe extern "C" fn(Pointer, Pointer, c_uint, c_uint) -> Status;

macro_rules! table {
    ($($name:ident($($parameter:ty),*) -> $result:ty;)*) => {
        #[expect(non_snake_case)]
        pub struct Api {
            $(pub $name: unsafe extern "C" fn($($parameter),*) -> $result,)*
            pub hipGetDeviceProperties: GetDeviceProperties,
            pub hipExtModuleLaunchKernel: ExtModuleLaunchKernel,
            /// Early releases of HIP 5 lack these.
            pub hipLaunchHostFunc: Result<LaunchHostFunc>,
            pub hipUserObjectCreate: Result<UserObjectCreate>,
            pub hipGraphRetainUserObject: Result<GraphRetainUserObject>,
            pub dialect: &'static Dialect,
        }

        impl Api {
            pub fn new(library: Library) -> Result<Self> {
                // The runtime starts threads of its own, so it must stay loaded even if it turns out to be of no use.
                let library = std::mem::ManuallyDrop::new(library);
                let dialect = dialect_of(&library);
                // SAFETY: tests hold these signatures against the bindings of HIP 5 and HIP 7.
                unsafe {
                    Ok(Self {
                        $($name: symbol(&library, stringify!($name))?,)*
                        hipGetDeviceProperties: symbol(&library, dialect.properties_symbol)?,
                        hipExtModuleLaunchKernel: symbol(&library, "hipExtModuleLaunchKernel")
                            .or_else(|_| symbol(&library, MANGLED_EXT_LAUNCH))?,
                        hipLaunchHostFunc: symbol(&library, "hipLaunchHostFunc"),
                        hipUserObjectCreate: symbol(&library, "hipUserObjectCreate"),
                        hipGraphRetainUserObject: symbol(&library, "hipGraphRetainUserObject"),
                        dialect,
                    })
                }
            }
        }
    };
}
with_entry_points!(table);

/// HIP 6 renamed a function in the release that changed its structures and enums.
fn dialect_of(library: &Library) -> &'static Dialect {
    // SAFETY: the function is not called.
    let renamed = unsafe { symbol::<GetDeviceProperties>(library, abi::HIP_6_AND_7.properties_symbol) };
    if renamed.is_ok() { &abi::HIP_6_AND_7 } else { &abi::HIP_5 }
}

/// # Safety
/// `F` is the type of the function, and the library is never unloaded.
unsafe fn symbol<F: Copy>(library: &Library, name: &str) -> Result<F> {
    // SAFETY: the caller's promise.
    let found = unsafe { library.get::<F>(name) };
    found.map(|symbol| *symbol).map_err(|_| DriverError(format!("the HIP runtime is too old: it lacks {name}")))
}

impl Api {
    /// Turns a failure into an error that names the call.
    pub fn check(&self, call: &str, status: Status) -> Result<()> {
        if status == abi::SUCCESS { Ok(()) } else { Err(self.error(call, status)) }
    }

    /// Whether a call ended in a refusal that the caller has an answer to.
    pub fn refused(&self, status: Status, refusal: Status) -> bool {
        if status == refusal {
            self.clear_last_error();
        }
        status == refusal
    }

    /// The answer of a query.
    pub fn is_ready(&self, call: &str, status: Status) -> Result<bool> {
        if self.refused(status, abi::NOT_READY) { Ok(false) } else { self.check(call, status).map(|()| true) }
    }

    /// HIP keeps each thread's last error, which the application would take for one of its own.
    pub fn clear_last_error(&self) {
        // SAFETY: the call has no preconditions.
        unsafe { (self.hipGetLastError)() };
    }

    #[cold]
    fn error(&self, call: &str, status: Status) -> DriverError {
        // SAFETY: the runtime returns a static string for any value.
        let name = unsafe { CStr::from_ptr((self.hipGetErrorName)(status)) };
        self.clear_last_error();
        DriverError(format!("{call} failed with {} ({status})", name.to_string_lossy()))
    }
}

#[cfg(test)]
mod tests {
    use super::{Api, Library};

    #[test]
    fn a_missing_symbol_is_named() {
        // SAFETY: libm's initialisers have no preconditions.
        let refusal = Api::new(unsafe { Library::new("libm.so.6") }.unwrap()).err().unwrap();
        assert_eq!(refusal.0, "the HIP runtime is too old: it lacks hipGetErrorName");
    }
}
