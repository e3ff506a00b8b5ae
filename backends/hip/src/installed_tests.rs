//! Holds the table against hip-sys, which describes HIP 5, cubecl-hip-sys, which describes HIP 7, and a real runtime.

use std::any::type_name;
use std::ffi::{c_char, c_int, c_uint, c_void};
use std::mem::offset_of;
use std::path::Path;

use cubecl_hip_sys as hip7;
use hip_sys::hiprt as hip5;

use crate::abi::*;
use crate::api::{Api, GetDeviceProperties, LaunchHostFunc, Pointer, with_entry_points};

/// What the calling convention sees of a parameter.
#[derive(Debug)]
struct Shape {
    bytes: usize,
    indirections: usize,
    /// None for enums and structures, which each set of bindings names its own way.
    integer: Option<&'static str>,
}

impl Shape {
    fn of<T>() -> Self {
        let name = type_name::<T>();
        let leaf = name.rsplit(' ').next().filter(|leaf| leaf.starts_with(['i', 'u']) && !leaf.contains(':'));
        Self { bytes: size_of::<T>(), indirections: name.matches('*').count(), integer: leaf }
    }
}

impl PartialEq for Shape {
    fn eq(&self, other: &Self) -> bool {
        (self.bytes, self.indirections) == (other.bytes, other.indirections)
            && self.integer.zip(other.integer).is_none_or(|(ours, theirs)| ours == theirs)
    }
}

trait Signature {
    fn shapes(self) -> Vec<Shape>;
}

macro_rules! signatures {
    ($($first:ident $($rest:ident)*)?) => {
        impl<R, $($first, $($rest),*)?> Signature for unsafe extern "C" fn($($first, $($rest),*)?) -> R {
            fn shapes(self) -> Vec<Shape> {
                vec![$(Shape::of::<$first>(), $(Shape::of::<$rest>(),)*)? Shape::of::<R>()]
            }
        }
        $(signatures!($($rest)*);)?
    };
}
signatures!(A B C D E F G H I J K);

macro_rules! inferred {
    ($_:ty) => {
        _
    };
}

macro_rules! compare_signatures {
    ($($name:ident($($parameter:ty),*) -> $result:ty;)*) => {$(
        let ours = [$(Shape::of::<$parameter>(),)* Shape::of::<$result>()];
        let old = hip5::$name as unsafe extern "C" fn($(inferred!($parameter)),*) -> _;
        let new = hip7::$name as unsafe extern "C" fn($(inferred!($parameter)),*) -> _;
        assert_eq!(old.shapes(), ours, "{} of HIP 5", stringify!($name));
        assert_eq!(new.shapes(), ours, "{} of HIP 7", stringify!($name));
    )*};
}

fn installed() -> Api {
    Api::new(crate::library::open().unwrap()).unwrap()
}

#[test]
fn signatures_match() {
    with_entry_points!(compare_signatures);
    let ours: GetDeviceProperties = installed().hipGetDeviceProperties;
    assert_eq!((hip5::hipGetDeviceProperties as unsafe extern "C" fn(_, _) -> _).shapes(), ours.shapes());
    assert_eq!((hip7::hipGetDevicePropertiesR0600 as unsafe extern "C" fn(_, _) -> _).shapes(), ours.shapes());
    extern "C" fn stand_in(_: Pointer, _: Option<anyccl_gpu::driver::HostFunction>, _: Pointer) -> Status {
        SUCCESS
    }
    let new = hip7::hipLaunchHostFunc as unsafe extern "C" fn(_, _, _) -> _;
    assert_eq!(new.shapes(), (stand_in as LaunchHostFunc).shapes());
}

#[test]
fn shapes_tell_parameters_apart() {
    assert_ne!(Shape::of::<*mut c_int>(), Shape::of::<*mut usize>());
    assert_ne!(Shape::of::<Pointer>(), Shape::of::<*mut Pointer>());
    assert_ne!(Shape::of::<IpcMemHandle>(), Shape::of::<Pointer>());
}

#[test]
fn constants_match() {
    macro_rules! same {
        ($($ours:expr, $old:expr, $new:expr;)*) => {$(
            assert_eq!([$old as u32, $new], [$ours; 2], stringify!($ours));
        )*};
    }
    use hip5::{hipError_t as Error, hipStreamCaptureMode as Mode};
    same! {
        SUCCESS, Error::hipSuccess, hip7::hipError_t_hipSuccess;
        INVALID_VALUE, Error::hipErrorInvalidValue, hip7::hipError_t_hipErrorInvalidValue;
        NO_DEVICE, Error::hipErrorNoDevice, hip7::hipError_t_hipErrorNoDevice;
        NOT_READY, Error::hipErrorNotReady, hip7::hipError_t_hipErrorNotReady;
        NOT_SUPPORTED, Error::hipErrorNotSupported, hip7::hipError_t_hipErrorNotSupported;
        PEER_ACCESS_ALREADY_ENABLED, Error::hipErrorPeerAccessAlreadyEnabled,
            hip7::hipError_t_hipErrorPeerAccessAlreadyEnabled;
        STREAM_NON_BLOCKING, hip5::hipStreamNonBlocking, hip7::hipStreamNonBlocking;
        EVENT_DISABLE_TIMING, hip5::hipEventDisableTiming, hip7::hipEventDisableTiming;
        HOST_REGISTER_PORTABLE, hip5::hipHostRegisterPortable, hip7::hipHostRegisterPortable;
        HOST_REGISTER_MAPPED, hip5::hipHostRegisterMapped, hip7::hipHostRegisterMapped;
        MEMCPY_DEFAULT, hip5::hipMemcpyKind::hipMemcpyDefault, hip7::hipMemcpyKind_hipMemcpyDefault;
        CAPTURE_STATUS_NONE, hip5::hipStreamCaptureStatus::hipStreamCaptureStatusNone,
            hip7::hipStreamCaptureStatus_hipStreamCaptureStatusNone;
        CAPTURE_MODE_THREAD_LOCAL, Mode::hipStreamCaptureModeThreadLocal,
            hip7::hipStreamCaptureMode_hipStreamCaptureModeThreadLocal;
        anyccl_gpu::driver::RELAXED_CAPTURE, Mode::hipStreamCaptureModeRelaxed,
            hip7::hipStreamCaptureMode_hipStreamCaptureModeRelaxed;
        ADD_CAPTURE_DEPENDENCIES, hip5::hipStreamUpdateCaptureDependenciesFlags::hipStreamAddCaptureDependencies,
            hip7::hipStreamUpdateCaptureDependenciesFlags_hipStreamAddCaptureDependencies;
        POINTER_IS_IPC_CAPABLE, hip5::hipPointer_attribute::HIP_POINTER_ATTRIBUTE_IS_LEGACY_HIP_IPC_CAPABLE,
            hip7::hipPointer_attribute_HIP_POINTER_ATTRIBUTE_IS_LEGACY_HIP_IPC_CAPABLE;
    }
}

#[test]
fn dialects_match() {
    let values =
        |ours: &Dialect| [ours.host_memory, ours.device_memory, ours.coherent_allocation, ours.lazy_peer_access[0]];
    let old = [
        hip5::hipMemoryType::hipMemoryTypeHost as u32,
        hip5::hipMemoryType::hipMemoryTypeDevice as u32,
        hip5::hipDeviceMallocFinegrained,
        hip5::hipIpcMemLazyEnablePeerAccess,
    ];
    let new = [
        hip7::hipMemoryType_hipMemoryTypeHost,
        hip7::hipMemoryType_hipMemoryTypeDevice,
        hip7::hipDeviceMallocUncached,
        hip7::hipIpcMemLazyEnablePeerAccess,
    ];
    assert_eq!(values(&HIP_5), old);
    assert_eq!(values(&HIP_6_AND_7), new);
}

#[test]
fn layouts_match() {
    macro_rules! compare {
        ($dialect:ident, $hip:ident::$properties:ident, $memory_type:ident) => {
            let offsets = PropertyOffsets {
                name: offset_of!($hip::$properties, name),
                architecture: offset_of!($hip::$properties, gcnArchName),
                memory_bytes: offset_of!($hip::$properties, totalGlobalMem),
                multiprocessors: offset_of!($hip::$properties, multiProcessorCount),
                warp_size: offset_of!($hip::$properties, warpSize),
                max_block_threads: offset_of!($hip::$properties, maxThreadsPerBlock),
                pageable_memory_access: offset_of!($hip::$properties, pageableMemoryAccess),
            };
            assert_eq!($dialect.offsets, offsets);
            assert!(size_of::<DeviceProperties>() >= size_of::<$hip::$properties>());
            assert_eq!(size_of::<$hip::hipUUID>(), 16);
            assert_eq!(size_of::<PointerAttributes>(), size_of::<$hip::hipPointerAttribute_t>());
            compare!($hip: memory_type $memory_type, device device, device_pointer devicePointer, is_managed isManaged);
        };
        ($hip:ident: $($ours:ident $theirs:ident),*) => {$(
            assert_eq!(offset_of!(PointerAttributes, $ours), offset_of!($hip::hipPointerAttribute_t, $theirs));
        )*};
    }
    compare!(HIP_5, hip5::hipDeviceProp_t, memoryType);
    compare!(HIP_6_AND_7, hip7::hipDeviceProp_tR0600, type_);
}

#[test]
fn the_real_runtime_finds_a_device_or_says_that_there_is_none() {
    match crate::driver() {
        Ok(driver) => {
            assert!(Path::new("/dev/kfd").exists());
            assert!(driver.properties(0).unwrap().architecture.starts_with("gfx"));
        }
        Err(error) => assert_eq!(error.0, "the HIP runtime finds no device"),
    }
}
