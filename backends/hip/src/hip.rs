//! The driver trait in terms of the HIP runtime.

use std::collections::BTreeSet;
use std::ffi::CStr;
use std::ptr::{null, null_mut};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError, RwLock};

use anyccl_gpu::call;
use anyccl_gpu::driver::*;

use crate::abi::{self, DeviceProperties, IpcMemHandle};
use crate::api::{Api, Pointer};

pub struct Hip {
    api: Api,
    version: i32,
    device_count: u32,
    allocations: RwLock<BTreeSet<Address>>,
    /// Until the runtime has said that it cannot.
    may_tell_shareable: AtomicBool,
}

/// What an [`Event`] points to.
///
/// HIP takes a wait for a captured event as a fork. If forks form a circle, as when a stream waits for itself,
/// `hipStreamEndCapture` recurses without end. So a capture is ordered by its nodes, and sees no event.
struct Marker {
    event: Pointer,
    /// `None` unless it was last recorded in a capture.
    nodes: Mutex<Option<Vec<Pointer>>>,
}

/// # Safety
/// The event must be live.
unsafe fn marker<'a>(event: Event) -> &'a Marker {
    // SAFETY: `create_event` made it from a box.
    unsafe { &*(event.0 as *const Marker) }
}

/// Several calls take `hipStreamLegacy` for an address, so the default stream always goes as null.
fn handle_of(stream: Stream) -> Pointer {
    if stream.0 == abi::STREAM_LEGACY { null_mut() } else { stream.0 as _ }
}

impl Hip {
    pub fn new(api: Api) -> Result<Self> {
        let mut count = 0;
        // SAFETY: these calls only fill in their results.
        unsafe {
            let status = (api.hipGetDeviceCount)(&mut count);
            if !api.refused(status, abi::NO_DEVICE) {
                api.check("hipGetDeviceCount", status)?;
            }
            if count <= 0 {
                return Err(DriverError("the HIP runtime finds no device".into()));
            }
            let version = call!(api, hipRuntimeGetVersion(_))?;
            Ok(Self {
                api,
                version,
                device_count: count as u32,
                allocations: RwLock::default(),
                may_tell_shareable: true.into(),
            })
        }
    }

    fn current(&self) -> Result<u32> {
        // SAFETY: the call only fills in its result.
        Ok(unsafe { call!(self.api, hipGetDevice(_)) }? as u32)
    }

    fn raw_properties(&self, ordinal: u32) -> Result<DeviceProperties> {
        // SAFETY: the result has room for the structure of any version.
        unsafe { call!(self.api, hipGetDeviceProperties(_, ordinal as i32)) }
    }

    /// As text, padded with zeros.
    fn bus(&self, ordinal: u32) -> Result<[u8; 16]> {
        let mut bus = [0u8; 16];
        // SAFETY: the call only fills in its result, within the length given.
        unsafe { call!(self.api, hipDeviceGetPCIBusId(bus.as_mut_ptr().cast(), bus.len() as i32, ordinal as i32)) }?;
        Ok(bus)
    }

    /// Mixes in the PCI address, since some cards have no UUID and the partitions of one card may share theirs.
    fn uuid(&self, ordinal: u32) -> Result<[u8; 16]> {
        // SAFETY: the call only fills in its result.
        let uuid = unsafe { call!(self.api, hipDeviceGetUuid(_, ordinal as i32)) }?;
        Ok((u128::from_le_bytes(uuid) ^ u128::from_le_bytes(self.bus(ordinal)?)).to_le_bytes())
    }

    /// Where the runtime cannot tell, as in HIP 5 and 6.2, only the library's own allocations are: a peer's access to
    /// pool or virtual memory would fault.
    fn is_shareable(&self, base: Address) -> bool {
        if self.allocations.read().unwrap_or_else(PoisonError::into_inner).contains(&base) {
            return true;
        }
        if !self.may_tell_shareable.load(Relaxed) {
            return false;
        }
        let mut capable = 0u32;
        let place = (&raw mut capable).cast();
        // SAFETY: the answer is a boolean of at most four bytes.
        let status = unsafe { (self.api.hipPointerGetAttribute)(place, abi::POINTER_IS_IPC_CAPABLE, base as _) };
        if status != abi::SUCCESS {
            self.may_tell_shareable.fetch_and(status != abi::NOT_SUPPORTED, Relaxed);
            self.api.clear_last_error();
            return false;
        }
        capable != 0
    }

    /// The id of the stream's capture, and the nodes that its next one follows.
    ///
    /// # Safety
    /// The stream must be live, and get no work while the nodes are borrowed.
    unsafe fn capture<'a>(&self, stream: Stream) -> Result<Option<(u64, &'a [Pointer])>> {
        // The default stream cannot be captured, and early runtimes fail when asked about it.
        let stream = handle_of(stream);
        if stream.is_null() {
            return Ok(None);
        }
        let (mut state, mut id, mut nodes, mut count) = (abi::CAPTURE_STATUS_NONE, 0, null(), 0);
        // SAFETY: the caller's promise. The runtime names that many nodes, in an array that the stream keeps.
        unsafe {
            call!(
                self.api,
                hipStreamGetCaptureInfo_v2(stream, &mut state, &mut id, null_mut(), &mut nodes, &mut count)
            )?;
            let nodes = if count == 0 { &[] } else { std::slice::from_raw_parts(nodes, count) };
            Ok((state != abi::CAPTURE_STATUS_NONE).then_some((id, nodes)))
        }
    }
}

impl Driver for Hip {
    fn name(&self) -> &'static str {
        "hip"
    }

    fn fabric_interface(&self) -> DeviceInterface {
        DeviceInterface::Rocr
    }

    fn version(&self) -> String {
        format!("{}.{}.{}", self.version / 10_000_000, self.version / 100_000 % 100, self.version % 100_000)
    }

    fn device_count(&self) -> u32 {
        self.device_count
    }

    fn properties(&self, ordinal: u32) -> Result<Properties> {
        let (raw, offsets) = (self.raw_properties(ordinal)?, &self.api.dialect.offsets);
        // Modes follow the name, as in `gfx942:sramecc+:xnack-`; the kernels are built to run in any.
        let architecture: String = raw.text(offsets.architecture).split(':').take(1).collect();
        Ok(Properties {
            name: raw.text(offsets.name),
            coarse_reach: match &*architecture {
                "gfx942" | "gfx950" => Reach::All,
                // The owner's L2 cache learns of a peer's stores by probes, which only xGMI is known to send.
                "gfx90a" => Reach::Linked,
                // A fence neither writes back nor invalidates the L2 cache.
                _ => Reach::OneDevice,
            },
            architecture,
            uuid: self.uuid(ordinal)?,
            bus: String::from_utf8_lossy(&self.bus(ordinal)?).trim_end_matches('\0').into(),
            memory_bytes: raw.size(offsets.memory_bytes),
            multiprocessors: raw.int(offsets.multiprocessors),
            warp_size: raw.int(offsets.warp_size),
            max_block_threads: raw.int(offsets.max_block_threads),
        })
    }

    fn current_device(&self) -> Option<u32> {
        self.current().ok()
    }

    fn enter(&self, ordinal: u32) -> Result<Previous> {
        let previous = self.current()?;
        if previous == ordinal {
            return Ok(Previous::UNCHANGED);
        }
        // SAFETY: the runtime validates the ordinal.
        unsafe { call!(self.api, hipSetDevice(ordinal as i32)) }?;
        Ok(Previous(previous as usize))
    }

    fn leave(&self, previous: Previous) {
        if previous != Previous::UNCHANGED {
            // SAFETY: the runtime validates the ordinal, which `enter` got from it.
            unsafe { (self.api.hipSetDevice)(previous.0 as i32) };
        }
    }

    fn enable_peer_access(&self, peer: u32) -> Result<bool> {
        let current = self.current()?;
        if current == peer {
            return Ok(true);
        }
        // SAFETY: the runtime validates the ordinals.
        unsafe {
            if call!(self.api, hipDeviceCanAccessPeer(_, current as i32, peer as i32))? == 0 {
                return Ok(false);
            }
            let status = (self.api.hipDeviceEnablePeerAccess)(peer as i32, 0);
            if !self.api.refused(status, abi::PEER_ACCESS_ALREADY_ENABLED) {
                self.api.check("hipDeviceEnablePeerAccess", status)?;
            }
        }
        Ok(true)
    }

    fn reaches_pageable_memory(&self) -> Result<bool> {
        Ok(self.raw_properties(self.current()?)?.int(self.api.dialect.offsets.pageable_memory_access) != 0)
    }

    fn load_kernels(&self, names: &[&CStr]) -> Result<Vec<Function>> {
        let architecture = self.properties(self.current()?)?.architecture;
        let image = anyccl_kernels_hip::image_for(&architecture).ok_or_else(|| {
            DriverError(format!("no kernels load on {architecture}: this build has {}", crate::targets().join(", ")))
        })?;
        // SAFETY: the image is a static code object.
        let module = unsafe { call!(self.api, hipModuleLoadData(_, image.as_ptr().cast())) }?;
        // SAFETY: the module is never unloaded.
        let find = |name: &&CStr| unsafe { call!(self.api, hipModuleGetFunction(_, module, name.as_ptr())) };
        names.iter().map(|name| Ok(Function(find(name)? as usize))).collect()
    }

    fn resident_blocks(&self, function: Function, threads: u32) -> Result<u32> {
        let (function, threads) = (function.0 as _, threads as i32);
        // SAFETY: functions are never unloaded.
        let blocks =
            unsafe { call!(self.api, hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(_, function, threads, 0)) }?;
        Ok(blocks as u32)
    }

    unsafe fn launch(&self, launch: Launch<'_>, stream: Stream, end: Option<Event>) -> Result<()> {
        let Launch { function, grid: [x, y], threads, parameters, .. } = launch;
        // The runtime reads as many bytes as the kernel declares, even from a shorter buffer that it captured.
        let mut bytes = parameters.len();
        let mut extra: [Pointer; 5] = [
            abi::LAUNCH_BUFFER_POINTER as _,
            parameters.as_ptr() as _,
            abi::LAUNCH_BUFFER_SIZE as _,
            (&raw mut bytes).cast(),
            abi::LAUNCH_END as _,
        ];
        let (function, stream, extra) = (function.0 as _, handle_of(stream), extra.as_mut_ptr());
        // SAFETY: the runtime copies the parameters before it returns; the caller vouches for the rest.
        unsafe {
            let Some(end) = end else {
                return call!(
                    self.api,
                    hipModuleLaunchKernel(function, x, y, 1, threads, 1, 1, 0, stream, null_mut(), extra)
                );
            };
            // This form counts the grid in threads. The kernel's own signal serves the event, which saves a packet.
            let (x, none, end) = (x * threads, null_mut(), marker(end).event);
            call!(
                self.api,
                hipExtModuleLaunchKernel(function, x, y, 1, threads, 1, 1, 0, stream, null_mut(), extra, none, end, 0)
            )
        }
    }

    unsafe fn launch_on_host(&self, function: HostFunction, argument: usize, stream: Stream) -> Result<()> {
        let launch = self.api.hipLaunchHostFunc.clone()?;
        // SAFETY: the caller's promise.
        self.api.check("hipLaunchHostFunc", unsafe { launch(handle_of(stream), Some(function), argument as _) })
    }

    unsafe fn at_end_of_graph(&self, function: HostFunction, argument: usize, stream: Stream) -> Result<()> {
        const NO_DESTRUCTOR_SYNC: u32 = 1;
        const MOVE: u32 = 1;

        if self.version < abi::VERSION_6_2 {
            return Err(DriverError("before HIP 6.2, a graph's instances do not keep its user objects".into()));
        }
        let (create, retain) = (self.api.hipUserObjectCreate.clone()?, self.api.hipGraphRetainUserObject.clone()?);
        let (mut state, mut id, mut graph, mut object) = (0, 0, null_mut(), null_mut());
        let (stream, mut nodes, mut count) = (handle_of(stream), std::ptr::null(), 0);
        // SAFETY: the caller's promise.
        unsafe {
            call!(
                self.api,
                hipStreamGetCaptureInfo_v2(stream, &mut state, &mut id, &mut graph, &mut nodes, &mut count)
            )?;
            let created = create(&mut object, argument as _, Some(function), 1, NO_DESTRUCTOR_SYNC);
            self.api.check("hipUserObjectCreate", created)?;
            self.api.check("hipGraphRetainUserObject", retain(graph, object, 1, MOVE))
        }
    }

    fn allocate(&self, bytes: usize, coherence: Coherence) -> Result<Address> {
        // SAFETY: the calls only fill in their results.
        let pointer = unsafe {
            match coherence {
                Coherence::Coarse => call!(self.api, hipMalloc(_, bytes)),
                Coherence::Fine => {
                    call!(self.api, hipExtMallocWithFlags(_, bytes, self.api.dialect.coherent_allocation))
                }
            }
        }?;
        // Without HSA_FORCE_FINE_GRAIN_PCIE, some runtimes report success for fine-grained memory and return none.
        if pointer.is_null() {
            return Err(DriverError(format!("the HIP runtime gave no memory for {bytes} bytes ({coherence:?})")));
        }
        self.allocations.write().unwrap_or_else(PoisonError::into_inner).insert(pointer as Address);
        Ok(pointer as Address)
    }

    unsafe fn free(&self, address: Address) -> Result<()> {
        self.allocations.write().unwrap_or_else(PoisonError::into_inner).remove(&address);
        // SAFETY: the caller's promise.
        unsafe { call!(self.api, hipFree(address as _)) }
    }

    unsafe fn pin(&self, host: *mut u8, bytes: usize) -> Result<Address> {
        let flags = abi::HOST_REGISTER_PORTABLE | abi::HOST_REGISTER_MAPPED;
        // SAFETY: the caller's promise.
        unsafe {
            call!(self.api, hipHostRegister(host.cast(), bytes, flags))?;
            let mapped = call!(self.api, hipHostGetDevicePointer(_, host.cast(), 0));
            Ok(mapped.inspect_err(|_| drop(self.unpin(host)))? as Address)
        }
    }

    unsafe fn unpin(&self, host: *mut u8) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self.api, hipHostUnregister(host.cast())) }
    }

    fn memory_at(&self, address: Address) -> Result<Memory> {
        // SAFETY: all zeros is a value of this structure.
        let mut found = unsafe { std::mem::zeroed() };
        // SAFETY: the call only looks the address up.
        let status = unsafe { (self.api.hipPointerGetAttributes)(&raw mut found, address as _) };
        // HIP 5 refuses an address that it does not know; later versions call it unregistered.
        if self.api.refused(status, abi::INVALID_VALUE) {
            return Ok(Memory::Pageable);
        }
        self.api.check("hipPointerGetAttributes", status)?;
        Ok(if found.is_managed != 0 {
            Memory::Managed
        } else if found.memory_type == self.api.dialect.device_memory {
            let mut bytes = 0;
            // SAFETY: the call only looks the address up.
            let base = unsafe { call!(self.api, hipMemGetAddressRange(_, &mut bytes, address as _)) }? as Address;
            let shareable = self.is_shareable(base);
            Memory::Device { ordinal: found.device as u32, base, bytes: bytes as u64, shareable }
        } else if found.memory_type == self.api.dialect.host_memory && !found.device_pointer.is_null() {
            Memory::Pinned { device_address: found.device_pointer as Address }
        } else {
            Memory::Pageable
        })
    }

    unsafe fn copy(&self, to: Address, from: Address, bytes: usize, stream: Stream) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self.api, hipMemcpyAsync(to as _, from as _, bytes, abi::MEMCPY_DEFAULT, handle_of(stream))) }
    }

    unsafe fn zero(&self, address: Address, bytes: usize, stream: Stream) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self.api, hipMemsetAsync(address as _, 0, bytes, handle_of(stream))) }
    }

    unsafe fn ipc_export(&self, base: Address) -> Result<IpcHandle> {
        // SAFETY: the caller's promise.
        Ok(unsafe { call!(self.api, hipIpcGetMemHandle(_, base as _)) }?.0)
    }

    fn ipc_open(&self, handle: &IpcHandle) -> Result<Address> {
        let (mut pointer, mut status) = (null_mut(), abi::INVALID_VALUE);
        for &flags in self.api.dialect.lazy_peer_access {
            // SAFETY: the runtime validates the handle.
            status = unsafe { (self.api.hipIpcOpenMemHandle)(&mut pointer, IpcMemHandle(*handle), flags) };
            if !self.api.refused(status, abi::INVALID_VALUE) {
                break;
            }
        }
        self.api.check("hipIpcOpenMemHandle", status).map(|()| pointer as Address)
    }

    unsafe fn ipc_close(&self, address: Address) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self.api, hipIpcCloseMemHandle(address as _)) }
    }

    fn create_stream(&self) -> Result<Stream> {
        // SAFETY: the call only fills in its result.
        Ok(Stream(unsafe { call!(self.api, hipStreamCreateWithFlags(_, abi::STREAM_NON_BLOCKING)) }? as usize))
    }

    unsafe fn destroy_stream(&self, stream: Stream) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self.api, hipStreamDestroy(handle_of(stream))) }
    }

    unsafe fn synchronize(&self, stream: Stream) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self.api, hipStreamSynchronize(handle_of(stream))) }
    }

    unsafe fn is_idle(&self, stream: Stream) -> Result<bool> {
        // SAFETY: the caller's promise.
        self.api.is_ready("hipStreamQuery", unsafe { (self.api.hipStreamQuery)(handle_of(stream)) })
    }

    /// The runtime itself skips a wait for an event of the same stream.
    unsafe fn stream_id(&self, _: Stream) -> Result<Option<u64>> {
        Ok(None)
    }

    fn create_event(&self) -> Result<Event> {
        // SAFETY: the call only fills in its result.
        let event = unsafe { call!(self.api, hipEventCreateWithFlags(_, abi::EVENT_DISABLE_TIMING)) }?;
        Ok(Event(Box::into_raw(Box::new(Marker { event, nodes: Mutex::default() })) as usize))
    }

    unsafe fn destroy_event(&self, event: Event) -> Result<()> {
        // SAFETY: the caller's promise; `create_event` made it from a box.
        unsafe { call!(self.api, hipEventDestroy(Box::from_raw(event.0 as *mut Marker).event)) }
    }

    unsafe fn record(&self, event: Event, stream: Stream) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            let (marker, capture) = (marker(event), self.capture(stream)?);
            let mut kept = marker.nodes.lock().unwrap_or_else(PoisonError::into_inner);
            let Some((_, nodes)) = capture else {
                *kept = None;
                return call!(self.api, hipEventRecord(marker.event, handle_of(stream)));
            };
            nodes.clone_into(kept.get_or_insert_default());
            Ok(())
        }
    }

    unsafe fn wait_event(&self, stream: Stream, event: Event) -> Result<()> {
        // SAFETY: the caller's promise. Nodes last as long as their capture.
        unsafe {
            let (marker, stream, add) = (marker(event), handle_of(stream), abi::ADD_CAPTURE_DEPENDENCIES);
            match marker.nodes.lock().unwrap_or_else(PoisonError::into_inner).as_deref_mut() {
                None => call!(self.api, hipStreamWaitEvent(stream, marker.event, 0)),
                Some([]) => Ok(()),
                Some(nodes) => {
                    call!(self.api, hipStreamUpdateCaptureDependencies(stream, nodes.as_mut_ptr(), nodes.len(), add))
                }
            }
        }
    }

    unsafe fn synchronize_event(&self, event: Event) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self.api, hipEventSynchronize(marker(event).event)) }
    }

    unsafe fn has_happened(&self, event: Event) -> Result<bool> {
        // SAFETY: the caller's promise.
        self.api.is_ready("hipEventQuery", unsafe { (self.api.hipEventQuery)(marker(event).event) })
    }

    /// `hipEventRecord` keeps a bare pointer to the stream, which later calls follow to see whether it captures.
    fn ties_events_to_streams(&self) -> bool {
        true
    }

    unsafe fn capture_id(&self, stream: Stream) -> Result<Option<u64>> {
        // SAFETY: the caller's promise.
        Ok(unsafe { self.capture(stream) }?.map(|(id, _)| id))
    }

    fn exchange_capture_mode(&self, mut mode: u32) -> Result<u32> {
        // SAFETY: the runtime validates the mode.
        unsafe { call!(self.api, hipThreadExchangeStreamCaptureMode(&mut mode)) }?;
        Ok(mode)
    }

    unsafe fn begin_capture(&self, stream: Stream) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self.api, hipStreamBeginCapture(handle_of(stream), abi::CAPTURE_MODE_THREAD_LOCAL)) }
    }

    unsafe fn end_capture(&self, stream: Stream) -> Result<Graph> {
        let mut graph = null_mut();
        // SAFETY: the caller's promise; an instantiated graph outlives its template.
        unsafe {
            call!(self.api, hipStreamEndCapture(handle_of(stream), &mut graph))?;
            let instantiated = call!(self.api, hipGraphInstantiate(_, graph, null_mut(), null_mut(), 0));
            call!(self.api, hipGraphDestroy(graph))?;
            Ok(Graph(instantiated? as usize))
        }
    }

    unsafe fn launch_graph(&self, graph: Graph, stream: Stream) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self.api, hipGraphLaunch(graph.0 as _, handle_of(stream))) }
    }

    unsafe fn destroy_graph(&self, graph: Graph) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self.api, hipGraphExecDestroy(graph.0 as _)) }
    }
}
