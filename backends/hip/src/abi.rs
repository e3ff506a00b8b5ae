//! HIP's constants and structures, and how they differ between its major versions.

use std::ffi::{CStr, c_int, c_uint, c_void};

pub type Status = c_uint;
pub const SUCCESS: Status = 0;
pub const INVALID_VALUE: Status = 1;
pub const NO_DEVICE: Status = 100;
pub const NOT_READY: Status = 600;
pub const PEER_ACCESS_ALREADY_ENABLED: Status = 704;
pub const NOT_SUPPORTED: Status = 801;

pub const VERSION_6_2: c_int = 60_200_000;

pub const STREAM_LEGACY: usize = 1;
pub const STREAM_NON_BLOCKING: c_uint = 1;
pub const EVENT_DISABLE_TIMING: c_uint = 2;
pub const HOST_REGISTER_PORTABLE: c_uint = 1;
pub const HOST_REGISTER_MAPPED: c_uint = 2;
pub const MEMCPY_DEFAULT: c_uint = 4;
pub const CAPTURE_STATUS_NONE: c_uint = 0;
pub const CAPTURE_MODE_THREAD_LOCAL: c_uint = 1;
pub const ADD_CAPTURE_DEPENDENCIES: c_uint = 0;
pub const POINTER_IS_IPC_CAPABLE: c_uint = 10;
pub const LAUNCH_BUFFER_POINTER: usize = 1;
pub const LAUNCH_BUFFER_SIZE: usize = 2;
pub const LAUNCH_END: usize = 3;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct IpcMemHandle(pub [u8; 64]);

#[repr(C)]
pub struct PointerAttributes {
    pub memory_type: c_uint,
    pub device: c_int,
    pub device_pointer: *mut c_void,
    pub host_pointer: *mut c_void,
    pub is_managed: c_int,
    pub allocation_flags: c_uint,
}

/// Room for any version's `hipDeviceProp_t`, to be read at the offsets in [`PropertyOffsets`].
#[repr(C, align(8))]
pub struct DeviceProperties([u8; 2048]);

impl DeviceProperties {
    pub fn int(&self, offset: usize) -> u32 {
        u32::from_ne_bytes(std::array::from_fn(|index| self.0[offset + index]))
    }

    pub fn size(&self, offset: usize) -> u64 {
        u64::from_ne_bytes(std::array::from_fn(|index| self.0[offset + index]))
    }

    pub fn text(&self, offset: usize) -> String {
        CStr::from_bytes_until_nul(&self.0[offset..]).unwrap_or_default().to_string_lossy().into_owned()
    }
}

#[derive(Debug, PartialEq)]
pub struct PropertyOffsets {
    pub name: usize,
    pub architecture: usize,
    pub memory_bytes: usize,
    pub multiprocessors: usize,
    pub warp_size: usize,
    pub max_block_threads: usize,
    pub pageable_memory_access: usize,
}

/// What depends on the runtime's major version.
pub struct Dialect {
    pub properties_symbol: &'static str,
    pub offsets: PropertyOffsets,
    pub host_memory: c_uint,
    pub device_memory: c_uint,
    /// For `hipExtMallocWithFlags`: uncached where that exists, else fine-grained.
    pub coherent_allocation: c_uint,
    /// The values that `hipIpcMemLazyEnablePeerAccess` has had. The runtime refuses any but its own.
    pub lazy_peer_access: &'static [c_uint],
}

pub const HIP_5: Dialect = Dialect {
    properties_symbol: "hipGetDeviceProperties",
    offsets: PropertyOffsets {
        name: 0,
        architecture: 396,
        memory_bytes: 256,
        multiprocessors: 336,
        warp_size: 276,
        max_block_threads: 280,
        pageable_memory_access: 784,
    },
    host_memory: 0,
    device_memory: 1,
    coherent_allocation: 1,
    lazy_peer_access: &[0, 1],
};

pub const HIP_6_AND_7: Dialect = Dialect {
    properties_symbol: "hipGetDevicePropertiesR0600",
    offsets: PropertyOffsets {
        name: 0,
        architecture: 1160,
        memory_bytes: 288,
        multiprocessors: 388,
        warp_size: 308,
        max_block_threads: 320,
        pageable_memory_access: 672,
    },
    host_memory: 1,
    device_memory: 2,
    coherent_allocation: 3,
    lazy_peer_access: &[1],
};
