//! The HIP runtime API, as version 6 defines it.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_void};
use std::sync::OnceLock;

use crate::config::Vendor;
use crate::error::{self, Error, Result, require, violation};
use crate::ffi::{Out, code, exports, report_capture, write_text};
use crate::gpu::Gpu;
use crate::graph::UserObject;
use crate::ipc::Handle;
use crate::module::{Function, Module, Parameters};
use crate::queues::{HostFunction, Work};
use crate::streams::StreamRef;

thread_local! {
    static CURRENT: Cell<usize> = const { Cell::new(0) };
    static LAST_ERROR: Cell<u32> = const { Cell::new(0) };
}

fn gpu() -> Result<&'static Gpu> {
    static GPU: OnceLock<&Gpu> = OnceLock::new();
    let gpu = *GPU.get_or_init(|| Gpu::start(Vendor::Hip));
    require(gpu.config.devices > 0, Error::NoDevice).map(|()| gpu)
}

fn on(handle: usize) -> StreamRef {
    StreamRef { handle, current: Some(CURRENT.get()) }
}

fn remember(result: Result) -> u32 {
    if let Err(error) = result {
        LAST_ERROR.set(error as u32);
    }
    code(result)
}

/// The bytes of `hipDeviceProp_tR0600`.
type Properties = [u8; 1472];

fn properties(gpu: &Gpu) -> Properties {
    let config = &gpu.config;
    let mut bytes = [0; _];
    let mut field = |offset: usize, value: &[u8]| bytes[offset..][..value.len()].copy_from_slice(value);
    field(0, gpu.name().as_bytes());
    field(288, &config.memory_bytes.to_ne_bytes());
    field(308, &config.warp_size().to_ne_bytes());
    field(320, &config.max_block_threads.to_ne_bytes());
    field(388, &config.multiprocessors.to_ne_bytes());
    let modes = if config.warp_size() == 64 { ":sramecc+:xnack-" } else { "" };
    field(1160, format!("{}{modes}", config.architecture).as_bytes());
    bytes
}

#[repr(C)]
#[derive(Default)]
struct PointerAttributes {
    /// Unregistered (0), host (1) or device (2).
    memory_type: u32,
    device: i32,
    device_pointer: u64,
    host_pointer: u64,
    is_managed: i32,
    allocation_flags: u32,
}

fn pointer_attributes(gpu: &Gpu, address: u64) -> PointerAttributes {
    let Some(region) = gpu.regions.at(address) else { return PointerAttributes::default() };
    let (memory_type, host_pointer) = if region.owner().is_some() { (2, 0) } else { (1, region.translate(address)) };
    let (device, device_pointer) = (region.owner().unwrap_or(0) as i32, region.device_address(address));
    PointerAttributes { memory_type, device, device_pointer, host_pointer, ..Default::default() }
}

/// HIP answers a request for no bytes with a null pointer.
fn allocate(bytes: u64, flags: u32) -> Result<u64> {
    let is_coherent = flags != 0 || !["gfx908", "gfx1100"].contains(&&*gpu()?.config.architecture);
    if bytes == 0 { Ok(0) } else { gpu()?.allocate(CURRENT.get(), bytes, is_coherent) }
}

#[unsafe(no_mangle)]
extern "C" fn hipGetLastError() -> u32 {
    crate::tally::count("hipGetLastError");
    LAST_ERROR.take()
}

#[unsafe(no_mangle)]
extern "C" fn hipGetErrorName(status: u32) -> *const c_char {
    error::name(status, Vendor::Hip).as_ptr()
}

exports! {
    remember;

    fn vgpuHipBusAddress(bus: Out<u64>, address: u64, bytes: u64, _device: i32) {
        bus.set(gpu()?.bus_address(address, bytes, None)?)
    }

    fn hipRuntimeGetVersion(version: Out<i32>) { version.set(60_300_000) }
    fn hipGetDeviceCount(count: Out<i32>) {
        count.set(0)?;
        count.set(gpu()?.config.devices as i32)
    }
    fn hipGetDevice(device: Out<i32>) { gpu().and_then(|_| device.set(CURRENT.get() as i32)) }
    fn hipSetDevice(device: i32) { gpu()?.device(device).map(|device| CURRENT.set(device)) }
    fn hipGetDevicePropertiesR0600(result: Out<Properties>, device: i32) {
        gpu()?.device(device)?;
        result.set(properties(gpu()?))
    }
    fn hipDeviceGetUuid(uuid: Out<[u8; 16]>, device: i32) { uuid.set(gpu()?.uuid(gpu()?.device(device)?)) }
    fn hipDeviceGetPCIBusId(id: *mut c_char, capacity: i32, device: i32) {
        write_text(&gpu()?.bus(gpu()?.device(device)?), id, capacity)
    }
    fn hipDeviceCanAccessPeer(can: Out<i32>, device: i32, peer: i32) {
        let gpu = gpu()?;
        can.set(gpu.can_access_peer(gpu.device(device)?, gpu.device(peer)?).into())
    }
    fn hipDeviceEnablePeerAccess(peer: i32, flags: u32) {
        require(flags == 0, Error::InvalidValue)?;
        gpu()?.enable_peer_access(CURRENT.get(), gpu()?.device(peer)?)
    }
    fn hipDeviceSynchronize() { gpu()?.synchronize_device(CURRENT.get()) }

    fn hipModuleLoadData(module: Out<&'static Module>, image: *const c_void) {
        module.set(gpu()?.load_module(CURRENT.get(), image)?)
    }
    fn hipModuleGetFunction(function: Out<&'static Function>, module: Option<&Module>, name: *const c_char) {
        function.set(module.ok_or(Error::InvalidHandle)?.function(CStr::from_ptr(name))?)
    }
    fn hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(
        blocks: Out<u32>, function: Option<&Function>, threads: u32, _shared_bytes: usize,
    ) {
        blocks.set(gpu()?.resident_blocks(function.ok_or(Error::InvalidHandle)?, threads))
    }
    fn hipModuleLaunchKernel(
        function: Option<&'static Function>, grid_x: u32, grid_y: u32, grid_z: u32, x: u32, y: u32, z: u32,
        _shared_bytes: u32, stream: usize, pointers: *const *const u8, extra: *const usize,
    ) {
        let (function, parameters) = (function.ok_or(Error::InvalidHandle)?, Parameters { pointers, extra, end: 3 });
        gpu()?.launch(function, [grid_x, grid_y, grid_z], [x, y, z], parameters, on(stream))
    }
    fn hipExtModuleLaunchKernel(
        function: Option<&'static Function>, all_x: u32, all_y: u32, all_z: u32, x: u32, y: u32, z: u32,
        _shared_bytes: usize, stream: usize, pointers: *const *const u8, extra: *const usize,
        start: usize, end: usize, flags: u32,
    ) {
        require(start == 0 && flags == 0 && gpu()?.capture_of(on(stream))?.is_none(), Error::NotSupported)?;
        require([all_x % x, all_y % y, all_z % z] == [0; 3], Error::InvalidValue)?;
        let (function, parameters) = (function.ok_or(Error::InvalidHandle)?, Parameters { pointers, extra, end: 3 });
        gpu()?.launch(function, [all_x / x, all_y / y, all_z / z], [x, y, z], parameters, on(stream))?;
        gpu()?.bind_event(end, on(stream))
    }
    fn hipLaunchHostFunc(stream: usize, function: Option<HostFunction>, argument: usize) {
        gpu()?.submit(on(stream), Work::Host(function.ok_or(Error::InvalidValue)?, argument)).map(drop)
    }

    fn hipMalloc(address: Out<u64>, bytes: u64) { address.set(allocate(bytes, 0)?) }
    fn hipExtMallocWithFlags(address: Out<u64>, bytes: u64, flags: u32) {
        require(flags <= 3, Error::InvalidValue)?;
        address.set(allocate(bytes, flags)?)
    }
    fn hipFree(address: u64) { gpu()?.free(address) }
    fn hipMemGetInfo(free: Out<u64>, total: Out<u64>) {
        free.set(gpu()?.free_bytes(CURRENT.get()))?;
        total.set(gpu()?.config.memory_bytes)
    }
    fn hipHostRegister(host: u64, bytes: u64, _flags: u32) { gpu()?.register(host, bytes) }
    fn hipHostGetDevicePointer(address: Out<u64>, host: u64, _flags: u32) { address.set(gpu()?.device_address(host)?) }
    fn hipHostUnregister(host: u64) { gpu()?.unregister(host) }
    fn hipPointerGetAttributes(result: Out<PointerAttributes>, address: u64) {
        result.set(pointer_attributes(gpu()?, address))
    }
    // The backend asks only whether IPC covers an allocation, which HIP does not say.
    fn hipPointerGetAttribute(_value: usize, _attribute: u32, _address: u64) { Err(Error::NotSupported) }
    fn hipMemGetAddressRange(base: Out<u64>, bytes: Out<u64>, address: u64) {
        let region = gpu()?.regions.at(address).ok_or(Error::NotFound)?;
        base.set(region.start).and(bytes.set(region.bytes))
    }
    fn hipMemcpyAsync(to: u64, from: u64, bytes: u64, _direction: u32, stream: usize) {
        gpu()?.copy(to, from, bytes, on(stream))
    }
    fn hipMemsetAsync(to: u64, byte: i32, bytes: u64, stream: usize) { gpu()?.fill(to, byte as u8, bytes, on(stream)) }

    fn hipIpcGetMemHandle(handle: Out<Handle>, address: u64) { handle.set(gpu()?.export(address)?) }
    fn hipIpcOpenMemHandle(address: Out<u64>, handle: Handle, flags: u32) {
        address.set(gpu()?.import(CURRENT.get(), handle, flags)?)
    }
    fn hipIpcCloseMemHandle(address: u64) { gpu()?.close_import(address) }

    fn hipStreamCreateWithFlags(stream: Out<usize>, flags: u32) {
        stream.set(gpu()?.create_stream(CURRENT.get(), flags)?)
    }
    fn hipStreamDestroy(stream: usize) { gpu()?.destroy_stream(stream) }
    fn hipStreamSynchronize(stream: usize) { gpu()?.synchronize_stream(on(stream)) }
    fn hipStreamQuery(stream: usize) { gpu()?.query_stream(on(stream)) }
    fn hipStreamWaitEvent(stream: usize, event: usize, flags: u32) { gpu()?.wait_event(on(stream), event, flags) }

    fn hipEventCreateWithFlags(event: Out<usize>, _flags: u32) { event.set(gpu()?.create_event(CURRENT.get())) }
    fn hipEventDestroy(event: usize) { gpu().map(|gpu| gpu.destroy_event(event)) }
    fn hipEventRecord(event: usize, stream: usize) {
        if stream == 1 {
            violation("an event is recorded in hipStreamLegacy, which HIP takes for an address");
        }
        gpu()?.record_event(event, on(stream))
    }
    fn hipEventSynchronize(event: usize) { gpu()?.synchronize_event(event) }
    fn hipEventQuery(event: usize) { gpu()?.query_event(event) }

    fn hipStreamGetCaptureInfo(stream: usize, status: Out<u32>, id: Out<u64>) {
        report_capture(gpu()?.capture_of(on(stream))?, &status, &id)
    }
    fn hipStreamGetCaptureInfo_v2(
        stream: usize, status: Out<u32>, id: Out<u64>, graph: Out<usize>, nodes: Out<*const usize>, count: Out<usize>,
    ) {
        graph.set_if_wanted(gpu()?.capture_of(on(stream))?.map_or(0, |(id, _)| id as usize));
        let (first, length) = gpu()?.capture_dependencies(on(stream))?;
        nodes.set_if_wanted(first);
        count.set_if_wanted(length);
        report_capture(gpu()?.capture_of(on(stream))?, &status, &id)
    }
    fn hipStreamUpdateCaptureDependencies(stream: usize, nodes: *const usize, count: usize, flags: u32) {
        require(flags == 0, Error::NotSupported)?;
        require(!nodes.is_null(), Error::InvalidValue)?;
        gpu()?.add_capture_dependencies(on(stream), std::slice::from_raw_parts(nodes, count))
    }
    fn hipUserObjectCreate(object: Out<usize>, data: usize, destroy: Option<HostFunction>, count: u32, flags: u32) {
        object.set(UserObject::create(data, destroy, count, flags)?)
    }
    fn hipGraphRetainUserObject(graph: usize, object: usize, count: u32, flags: u32) {
        gpu()?.retain_in_graph(graph, object, count, flags)
    }
    fn hipThreadExchangeStreamCaptureMode(mode: Option<&mut u32>) {
        gpu()?.exchange_capture_mode(mode.ok_or(Error::InvalidValue)?)
    }
    fn hipStreamBeginCapture(stream: usize, mode: u32) { gpu()?.begin_capture(on(stream), mode) }
    fn hipStreamEndCapture(stream: usize, graph: Out<usize>) {
        graph.set(0)?;
        graph.set(gpu()?.end_capture(on(stream))?)
    }
    fn hipGraphInstantiate(instance: Out<usize>, graph: usize, _failed_node: usize, _log: usize, _log_bytes: usize) {
        instance.set(gpu()?.state.lock().graphs.instantiate(graph))
    }
    fn hipGraphDestroy(graph: usize) { gpu().map(|gpu| gpu.state.lock().graphs.destroy_definition(graph)) }
    fn hipGraphLaunch(instance: usize, stream: usize) { gpu()?.launch_graph(instance, on(stream)) }
    fn hipGraphExecDestroy(instance: usize) { gpu().map(|gpu| gpu.state.lock().graphs.destroy_instance(instance)) }
}
