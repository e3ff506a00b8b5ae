//! Both vendors' calls under one set of names. A failure is the vendor's code.

use std::ffi::CString;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::{env, ptr};

use anyccl_vgpu::Vendor;
use libloading::Library;

use crate::images;

pub type Result<T = ()> = std::result::Result<T, u32>;

pub const INVALID_VALUE: u32 = 1;
pub const INVALID_CONTEXT: u32 = 201;
pub const INVALID_HANDLE: u32 = 400;
pub const NOT_READY: u32 = 600;
pub const POISON: u64 = 0x7b7b_7b7b_7b7b_7b7b;
pub const LEGACY: u64 = 0;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct IpcHandle(pub [u8; 64]);

/// Registered host words, and the address of the first for kernels.
pub struct Pinned {
    pub words: &'static [AtomicU64],
    pub address: u64,
}

impl Pinned {
    pub fn get(&self, index: usize) -> u64 {
        self.words[index].load(SeqCst)
    }

    pub fn set(&self, index: usize, value: u64) {
        self.words[index].store(value, SeqCst);
    }

    pub fn host(&self) -> u64 {
        self.words.as_ptr() as u64
    }
}

pub struct Api {
    pub vendor: Vendor,
    library: Library,
}

macro_rules! inferred {
    ($_:expr) => {
        _
    };
}

macro_rules! call {
    ($api:expr, $cuda:literal | $hip:literal $(, $argument:expr)*) => {{
        let name = if $api.vendor == Vendor::Cuda { $cuda } else { $hip };
        // SAFETY: the library is the virtual GPU, and each caller passes arguments of the documented types.
        let function = unsafe { $api.library.get::<extern "C" fn($(inferred!($argument)),*) -> u32>(name) };
        match function.unwrap()($($argument),*) {
            0 => Ok(()),
            code => Err(code),
        }
    }};
}

/// For a call whose first parameter receives a handle or an address.
macro_rules! get {
    ($api:expr, $cuda:literal | $hip:literal $(, $argument:expr)*) => {{
        let mut result = 0u64;
        call!($api, $cuda | $hip, &raw mut result $(, $argument)*).map(|()| result)
    }};
}

impl Api {
    pub fn load(vendor: Vendor) -> Self {
        let file = if vendor == Vendor::Cuda { "libcuda.so.1" } else { "libamdhip64.so" };
        // SAFETY: the virtual GPU has no initialisers.
        let api = Self { vendor, library: unsafe { Library::new(file) }.unwrap() };
        call!(api, "cuInit" | "hipSetDevice", 0u32).unwrap();
        api.select(0);
        api
    }

    fn context_or_ordinal(&self, device: u64) -> u64 {
        if self.vendor == Vendor::Cuda { get!(self, "cuDevicePrimaryCtxRetain" | "", device).unwrap() } else { device }
    }

    pub fn select(&self, device: u64) {
        call!(self, "cuCtxSetCurrent" | "hipSetDevice", self.context_or_ordinal(device)).unwrap();
    }

    pub fn enable_peer(&self, device: u64) -> Result {
        call!(self, "cuCtxEnablePeerAccess" | "hipDeviceEnablePeerAccess", self.context_or_ordinal(device), 0u32)
    }

    pub fn last_hip_error(&self) -> Result {
        call!(self, "" | "hipGetLastError")
    }

    pub fn allocate(&self, bytes: u64) -> Result<u64> {
        get!(self, "cuMemAlloc_v2" | "hipMalloc", bytes)
    }

    pub fn zeroed(&self, bytes: u64) -> u64 {
        let address = self.allocate(bytes).unwrap();
        call!(self, "cuMemsetD8Async" | "hipMemsetAsync", address, 0u32, bytes, LEGACY).unwrap();
        self.synchronize(LEGACY).unwrap();
        address
    }

    pub fn free(&self, address: u64) -> Result {
        call!(self, "cuMemFree_v2" | "hipFree", address)
    }

    pub fn register(&self, host: u64, bytes: u64) -> Result {
        call!(self, "cuMemHostRegister_v2" | "hipHostRegister", host, bytes, 3u32)
    }

    pub fn unregister(&self, host: u64) -> Result {
        call!(self, "cuMemHostUnregister" | "hipHostUnregister", host)
    }

    pub fn pinned(&self, words: u64) -> Pinned {
        let words = Vec::leak((0..words).map(|_| AtomicU64::new(0)).collect());
        self.register(words.as_ptr() as u64, size_of_val(words) as u64).unwrap();
        let address = get!(self, "cuMemHostGetDevicePointer_v2" | "hipHostGetDevicePointer", words.as_ptr(), 0u32);
        Pinned { words, address: address.unwrap() }
    }

    pub fn copy(&self, to: u64, from: u64, bytes: u64, stream: u64) -> Result {
        match self.vendor {
            Vendor::Cuda => call!(self, "cuMemcpyAsync" | "", to, from, bytes, stream),
            Vendor::Hip => call!(self, "" | "hipMemcpyAsync", to, from, bytes, 4u32, stream),
        }
    }

    /// In the order of the legacy stream.
    pub fn read(&self, address: u64) -> u64 {
        let mut word = 0;
        self.copy(&raw mut word as u64, address, 8, LEGACY).unwrap();
        word
    }

    pub fn export(&self, address: u64) -> Result<IpcHandle> {
        let mut handle = IpcHandle([0; 64]);
        call!(self, "cuIpcGetMemHandle" | "hipIpcGetMemHandle", &raw mut handle, address).map(|()| handle)
    }

    pub fn open(&self, handle: IpcHandle) -> Result<u64> {
        get!(self, "cuIpcOpenMemHandle_v2" | "hipIpcOpenMemHandle", handle, 1u32)
    }

    pub fn close(&self, address: u64) -> Result {
        call!(self, "cuIpcCloseMemHandle" | "hipIpcCloseMemHandle", address)
    }

    pub fn load_module(&self, image: &[u8]) -> Result<u64> {
        get!(self, "cuModuleLoadData" | "hipModuleLoadData", image.as_ptr())
    }

    pub fn find(&self, module: u64, kernel: &str) -> Result<u64> {
        let name = CString::new(kernel).unwrap();
        get!(self, "cuModuleGetFunction" | "hipModuleGetFunction", module, name.as_ptr())
    }

    /// A kernel of `kernels.cc`, for the current device.
    pub fn kernel(&self, name: &str) -> u64 {
        let image = match self.vendor {
            Vendor::Cuda => images::ptx(70, &[name]),
            Vendor::Hip => images::hsaco(&env::var("VGPU_HIP_ARCH").unwrap_or("gfx942".into()), &[name]),
        };
        self.find(self.load_module(&image).unwrap(), name).unwrap()
    }

    pub fn launch(&self, kernel: u64, [blocks, threads]: [u32; 2], arguments: &[u64], stream: u64) -> Result {
        let mut padded = arguments.to_vec();
        padded.resize(4, 0);
        let (bytes, end) = if self.vendor == Vendor::Cuda { (size_of_val(arguments), 0) } else { (32, 3) };
        let extra = [1, padded.as_ptr() as usize, 2, &raw const bytes as usize, end];
        let (extra, none, one) = (extra.as_ptr(), ptr::null::<u8>(), 1u32);
        call!(
            self,
            "cuLaunchKernel" | "hipModuleLaunchKernel",
            kernel,
            blocks,
            one,
            one,
            threads,
            one,
            one,
            0u32,
            stream,
            none,
            extra
        )
    }

    /// Launches one thread.
    pub fn start(&self, name: &str, arguments: &[u64], stream: u64) {
        self.launch(self.kernel(name), [1, 1], arguments, stream).unwrap();
    }

    /// Runs one block to its end.
    pub fn run(&self, name: &str, threads: u32, arguments: &[u64]) {
        self.launch(self.kernel(name), [1, threads], arguments, LEGACY).unwrap();
        self.synchronize(LEGACY).unwrap();
    }

    /// Runs so much on device 1 that whatever can run on device 0 has had many turns.
    pub fn settle(&self) {
        self.select(1);
        let word = self.allocate(8).unwrap();
        (0..100).for_each(|_| self.run("store", 1, &[word, 0]));
        self.select(0);
    }

    pub fn stream(&self) -> u64 {
        get!(self, "cuStreamCreate" | "hipStreamCreateWithFlags", 1u32).unwrap()
    }

    pub fn blocking_stream(&self) -> u64 {
        get!(self, "cuStreamCreate" | "hipStreamCreateWithFlags", 0u32).unwrap()
    }

    pub fn destroy_stream(&self, stream: u64) -> Result {
        call!(self, "cuStreamDestroy_v2" | "hipStreamDestroy", stream)
    }

    pub fn synchronize(&self, stream: u64) -> Result {
        call!(self, "cuStreamSynchronize" | "hipStreamSynchronize", stream)
    }

    pub fn query(&self, stream: u64) -> Result {
        call!(self, "cuStreamQuery" | "hipStreamQuery", stream)
    }

    /// A new event, recorded in the stream.
    pub fn record(&self, stream: u64) -> Result<u64> {
        let event = get!(self, "cuEventCreate" | "hipEventCreateWithFlags", 2u32)?;
        call!(self, "cuEventRecord" | "hipEventRecord", event, stream).map(|()| event)
    }

    pub fn wait(&self, stream: u64, event: u64) -> Result {
        call!(self, "cuStreamWaitEvent" | "hipStreamWaitEvent", stream, event, 0u32)
    }

    pub fn synchronize_event(&self, event: u64) -> Result {
        call!(self, "cuEventSynchronize" | "hipEventSynchronize", event)
    }

    pub fn begin_capture(&self, stream: u64, mode: u32) -> Result {
        call!(self, "cuStreamBeginCapture_v2" | "hipStreamBeginCapture", stream, mode)
    }

    pub fn capture_id(&self, stream: u64) -> Result<Option<u64>> {
        let (mut status, mut id) = (0u32, 0u64);
        match self.vendor {
            Vendor::Cuda => {
                call!(self, "cuStreamGetCaptureInfo_v2" | "", stream, &raw mut status, &raw mut id, 0u64, 0u64, 0u64)
            }
            Vendor::Hip => call!(self, "" | "hipStreamGetCaptureInfo", stream, &raw mut status, &raw mut id),
        }?;
        Ok((status != 0).then_some(id))
    }

    pub fn set_capture_mode(&self, mut mode: u32) {
        call!(self, "cuThreadExchangeStreamCaptureMode" | "hipThreadExchangeStreamCaptureMode", &raw mut mode).unwrap();
    }

    /// Returns the instantiated graph.
    pub fn end_capture(&self, stream: u64) -> Result<u64> {
        let mut graph = 0u64;
        call!(self, "cuStreamEndCapture" | "hipStreamEndCapture", stream, &raw mut graph)?;
        match self.vendor {
            Vendor::Cuda => get!(self, "cuGraphInstantiateWithFlags" | "", graph, 0u64),
            Vendor::Hip => get!(self, "" | "hipGraphInstantiate", graph, 0u64, 0u64, 0u64),
        }
    }

    pub fn call_on_host(&self, function: extern "C" fn(u64), argument: u64, stream: u64) -> Result {
        call!(self, "cuLaunchHostFunc" | "hipLaunchHostFunc", stream, function, argument)
    }

    pub fn replay(&self, graph: u64, stream: u64) -> Result {
        call!(self, "cuGraphLaunch" | "hipGraphLaunch", graph, stream)
    }
}
