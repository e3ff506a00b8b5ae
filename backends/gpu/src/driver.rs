//! The calls that the GPU backend needs from a vendor's driver. An implementation translates and decides nothing.

use std::ffi::{CStr, c_void};

pub use anyccl_transport::DeviceInterface;

pub use crate::reach::Reach;

/// A failed driver call, or the reason why there is no driver.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct DriverError(pub String);

impl From<DriverError> for anyccl_core::Error {
    fn from(error: DriverError) -> Self {
        Self::Driver(error.0)
    }
}

pub type Result<T> = std::result::Result<T, DriverError>;

/// An address in the unified address space of this process.
pub type Address = u64;

macro_rules! handles {
    ($($(#[$doc:meta])* $name:ident),*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct $name(pub usize);
    )*};
}

handles! {
    /// Zero is the default stream.
    Stream,
    Event,
    Function,
    /// An instantiated graph.
    Graph,
    /// What was current on the thread before [`Driver::enter`].
    Previous
}

impl Previous {
    /// What [`Driver::enter`] returns when it had nothing to do.
    pub const UNCHANGED: Self = Self(usize::MAX);
}

/// Calls an entry point in a vendor's table, whose `check` turns a failure into an error that names the call. A first
/// argument of `_` receives the result.
#[macro_export]
macro_rules! call {
    ($api:expr, $name:ident(_ $(, $argument:expr)*)) => {{
        let mut result = std::mem::zeroed();
        $crate::call!($api, $name(&raw mut result $(, $argument)*)).map(|()| result)
    }};
    ($api:expr, $name:ident($($argument:expr),*)) => {
        $api.check(stringify!($name), ($api.$name)($($argument),*))
    };
}

#[derive(Clone, Copy)]
pub struct Launch<'a> {
    pub function: Function,
    pub grid: [u32; 2],
    pub threads: u32,
    /// The kernel's whole parameter block, of which it reads only the first `used` bytes.
    pub parameters: &'a [u8],
    pub used: usize,
}

/// Runs on a thread of the driver's, and must neither call the driver nor wait for a device.
pub type HostFunction = unsafe extern "C" fn(*mut c_void);

/// Names an allocation to another process.
pub type IpcHandle = [u8; 64];

#[derive(Clone, Debug)]
pub struct Properties {
    pub name: String,
    /// As the Cargo features spell it: `sm_90`, `gfx942`.
    pub architecture: String,
    /// The same in every process, whichever devices are visible to it.
    pub uuid: [u8; 16],
    /// Its PCI address, such as `0000:4e:00.0`.
    pub bus: String,
    pub memory_bytes: u64,
    pub multiprocessors: u32,
    pub warp_size: u32,
    pub max_block_threads: u32,
    pub coarse_reach: Reach,
}

/// What an address refers to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    /// Unknown to the driver: ordinary host memory.
    Pageable,
    /// Page-locked host memory, which kernels reach at `device_address`.
    Pinned {
        device_address: Address,
    },
    Managed,
    Device {
        ordinal: u32,
        /// The allocation that holds the address.
        base: Address,
        bytes: u64,
        /// Whether peer access and IPC cover it, which they do not for pool and virtual-memory allocations.
        shareable: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coherence {
    /// Ordinary device memory.
    Coarse,
    /// Running kernels of different devices see each other's stores. On AMD: uncached or fine-grained.
    Fine,
}

/// Methods without an ordinal act on the device that [`Driver::enter`] made current on this thread.
///
/// # Safety
/// For each unsafe method, the handles and addresses given must be live and come from this driver, and memory must
/// stay valid until the work that uses it has finished.
#[expect(clippy::missing_safety_doc, reason = "stated once for the trait")]
pub trait Driver: Send + Sync + 'static {
    /// `cuda` or `hip`.
    fn name(&self) -> &'static str;
    /// How libfabric knows its memory.
    fn fabric_interface(&self) -> DeviceInterface;
    /// The driver's version, for people.
    fn version(&self) -> String;
    /// At least 1: a driver without devices fails to load.
    fn device_count(&self) -> u32;
    fn properties(&self, ordinal: u32) -> Result<Properties>;
    /// The device that the application made current on this thread, if the driver can tell that it did.
    fn current_device(&self) -> Option<u32>;
    /// Makes the device's primary context current. Cheap when it already is.
    fn enter(&self, ordinal: u32) -> Result<Previous>;
    fn leave(&self, previous: Previous);
    /// Lets the current device reach `peer`'s allocations; false where it cannot. May be repeated.
    fn enable_peer_access(&self, peer: u32) -> Result<bool>;
    /// Whether kernels on the current device can use ordinary host memory.
    fn reaches_pageable_memory(&self) -> Result<bool>;

    /// Loads the embedded image that fits the current device, now rather than at first launch, and finds its kernels.
    fn load_kernels(&self, names: &[&CStr]) -> Result<Vec<Function>>;
    /// How many blocks of `threads` threads one multiprocessor runs at once.
    fn resident_blocks(&self, function: Function, threads: u32) -> Result<u32>;
    /// Records `end` after the kernel. With one, the stream must not be capturing.
    unsafe fn launch(&self, launch: Launch<'_>, stream: Stream, end: Option<Event>) -> Result<()>;
    /// Calls `function` in stream order: later work waits for it. In a graph, each replay calls it.
    unsafe fn launch_on_host(&self, function: HostFunction, argument: usize, stream: Stream) -> Result<()>;
    /// Calls `function`, on any thread, once the graph that is capturing `stream` and all its instances have been
    /// destroyed and their replays have ended. After an error it may never be called.
    unsafe fn at_end_of_graph(&self, function: HostFunction, argument: usize, stream: Stream) -> Result<()>;

    fn allocate(&self, bytes: usize, coherence: Coherence) -> Result<Address>;
    /// May wait for the whole device.
    unsafe fn free(&self, address: Address) -> Result<()>;
    /// Page-locks host memory for every device, coherent with running kernels, and returns its device address.
    unsafe fn pin(&self, host: *mut u8, bytes: usize) -> Result<Address>;
    /// May wait for the whole device.
    unsafe fn unpin(&self, host: *mut u8) -> Result<()>;
    /// Leaves no error behind for the application to find, whatever the address. Whichever device is current, if any, an
    /// answer of [`Memory::Device`] is right.
    fn memory_at(&self, address: Address) -> Result<Memory>;
    /// Copies in stream order, in whichever direction the addresses imply.
    unsafe fn copy(&self, to: Address, from: Address, bytes: usize, stream: Stream) -> Result<()>;
    unsafe fn zero(&self, address: Address, bytes: usize, stream: Stream) -> Result<()>;

    /// `base` is the start of a shareable allocation.
    unsafe fn ipc_export(&self, base: Address) -> Result<IpcHandle>;
    /// Maps another process's allocation for the current device, enabling peer access if that is needed.
    fn ipc_open(&self, handle: &IpcHandle) -> Result<Address>;
    unsafe fn ipc_close(&self, address: Address) -> Result<()>;

    /// A stream that does not synchronise with the default stream.
    fn create_stream(&self) -> Result<Stream>;
    unsafe fn destroy_stream(&self, stream: Stream) -> Result<()>;
    unsafe fn synchronize(&self, stream: Stream) -> Result<()>;
    unsafe fn is_idle(&self, stream: Stream) -> Result<bool>;
    /// Of a stream that is not capturing. Unlike a handle, it never names another. `None` if the driver has no ids.
    unsafe fn stream_id(&self, stream: Stream) -> Result<Option<u64>>;

    /// An event without timing.
    fn create_event(&self) -> Result<Event>;
    unsafe fn destroy_event(&self, event: Event) -> Result<()>;
    unsafe fn record(&self, event: Event, stream: Stream) -> Result<()>;
    /// Orders the stream's later work after the event. If that was captured, the stream must be in its capture.
    unsafe fn wait_event(&self, stream: Stream, event: Event) -> Result<()>;
    unsafe fn synchronize_event(&self, event: Event) -> Result<()>;
    unsafe fn has_happened(&self, event: Event) -> Result<bool>;
    /// Whether an event is of use only while the stream that [`Driver::record`] put it in lives and does not capture.
    /// That is never so with the end of a launch.
    fn ties_events_to_streams(&self) -> bool;

    /// The id of the capture that the stream is part of.
    unsafe fn capture_id(&self, stream: Stream) -> Result<Option<u64>>;
    /// Sets whether this thread may make calls that an open capture forbids, and returns the mode that it had.
    /// [`RELAXED_CAPTURE`] allows them.
    fn exchange_capture_mode(&self, mode: u32) -> Result<u32>;
    /// Captures in thread-local mode.
    unsafe fn begin_capture(&self, stream: Stream) -> Result<()>;
    unsafe fn end_capture(&self, stream: Stream) -> Result<Graph>;
    unsafe fn launch_graph(&self, graph: Graph, stream: Stream) -> Result<()>;
    unsafe fn destroy_graph(&self, graph: Graph) -> Result<()>;
}

/// Both vendors give the relaxed capture mode this value.
pub const RELAXED_CAPTURE: u32 = 2;
