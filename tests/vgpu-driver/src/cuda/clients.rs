//! What other people's bindings need of the driver, and anyccl does not.

use std::ffi::{CStr, CString, c_char, c_void};

use super::{gpu, initialized, on, pointer_attribute};
use crate::config::Vendor;
use crate::error::{self, Error};
use crate::ffi::{Out, code, exports};

/// Stands in for every function that is missing, since `cuda.core` wants to find many that it never calls.
extern "C" fn unsupported() -> u32 {
    code(Err(Error::NotSupported))
}

/// The newest version of a function that this library has.
fn newest(name: &CStr) -> *mut c_void {
    // SAFETY: it finds this library, which is loaded under that name and never unloaded.
    let own = unsafe { libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW | libc::RTLD_NOLOAD) };
    let find = |suffix: &str| {
        let symbol = CString::new([name.to_bytes(), suffix.as_bytes()].concat()).ok()?;
        // SAFETY: a handle and a string.
        Some(unsafe { libc::dlsym(own, symbol.as_ptr()) }).filter(|function| !function.is_null())
    };
    find("_v2").or_else(|| find("")).unwrap_or(unsupported as *mut c_void)
}

exports! {
    code;

    fn cuGetProcAddress_v2(
        name: *const c_char, function: Out<*mut c_void>, _version: i32, _flags: u64, status: Out<u32>,
    ) {
        status.set_if_wanted(0);
        function.set(newest(CStr::from_ptr(name)))
    }
    fn cuGetErrorString(status: u32, text: Out<*const c_char>) { text.set(error::name(status, Vendor::Cuda).as_ptr()) }
    fn cuDevicePrimaryCtxRelease_v2(device: i32) { initialized()?.device(device).map(drop) }
    fn cuPointerGetAttribute(place: *mut u8, attribute: u32, address: u64) {
        let region = initialized()?.regions.at(address).ok_or(Error::InvalidValue)?;
        let (value, width) = pointer_attribute(Some(region), address, attribute)?;
        place.copy_from(value.to_le_bytes().as_ptr(), width);
        Ok(())
    }
    fn cuMemcpyHtoDAsync_v2(to: u64, from: u64, bytes: u64, stream: usize) { gpu()?.copy(to, from, bytes, on(stream)) }
    fn cuMemcpyDtoHAsync_v2(to: u64, from: u64, bytes: u64, stream: usize) { gpu()?.copy(to, from, bytes, on(stream)) }
}
