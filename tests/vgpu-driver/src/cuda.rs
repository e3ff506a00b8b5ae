//! The CUDA driver API. Each device has only its primary context.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_void};
use std::sync::OnceLock;

use crate::config::Vendor;
use crate::error::{self, Error, Result, require};
use crate::ffi::{Out, code, exports, report_capture, write_text};
use crate::gpu::Gpu;
use crate::graph::UserObject;
use crate::ipc::Handle;
use crate::module::{Function, Module, Parameters};
use crate::queues::{HostFunction, Work};
use crate::regions::{Kind, Region};
use crate::streams::StreamRef;

mod clients;

const FIRST_CONTEXT: usize = 0x100;

static GPU: OnceLock<&Gpu> = OnceLock::new();

thread_local! {
    static CURRENT: Cell<Option<usize>> = const { Cell::new(None) };
}

fn initialized() -> Result<&'static Gpu> {
    GPU.get().copied().ok_or(Error::NotInitialized)
}

fn current() -> Result<usize> {
    initialized()?;
    CURRENT.get().ok_or(Error::InvalidContext)
}

/// For calls that need a current context.
fn gpu() -> Result<&'static Gpu> {
    current().and(initialized())
}

fn device_of(context: usize) -> Result<usize> {
    let device = context.wrapping_sub(FIRST_CONTEXT);
    require(device < initialized()?.config.devices, Error::InvalidContext).map(|()| device)
}

fn on(handle: usize) -> StreamRef {
    StreamRef { handle, current: CURRENT.get() }
}

fn device_attribute(gpu: &Gpu, attribute: u32) -> Result<u32> {
    const MAX_THREADS_PER_BLOCK: u32 = 1;
    const WARP_SIZE: u32 = 10;
    const MULTIPROCESSOR_COUNT: u32 = 16;
    const COMPUTE_CAPABILITY_MAJOR: u32 = 75;
    const COMPUTE_CAPABILITY_MINOR: u32 = 76;
    const PAGEABLE_MEMORY_ACCESS: u32 = 88;
    const MEMORY_POOLS_SUPPORTED: u32 = 115;
    Ok(match attribute {
        MAX_THREADS_PER_BLOCK => gpu.config.max_block_threads,
        WARP_SIZE => gpu.config.warp_size(),
        MULTIPROCESSOR_COUNT => gpu.config.multiprocessors,
        COMPUTE_CAPABILITY_MAJOR => gpu.config.compute_capability() / 10,
        COMPUTE_CAPABILITY_MINOR => gpu.config.compute_capability() % 10,
        PAGEABLE_MEMORY_ACCESS | MEMORY_POOLS_SUPPORTED => 0,
        _ => return Err(Error::InvalidValue),
    })
}

/// The value and its width in bytes. An unknown address has all attributes zero.
fn pointer_attribute(region: Option<Region>, address: u64, attribute: u32) -> Result<(u64, usize)> {
    const MEMORY_TYPE: u32 = 2;
    const DEVICE_POINTER: u32 = 3;
    const IS_MANAGED: u32 = 8;
    const DEVICE_ORDINAL: u32 = 9;
    const IS_LEGACY_IPC_CAPABLE: u32 = 10;
    const RANGE_START: u32 = 11;
    const RANGE_SIZE: u32 = 12;
    let of = |value: &dyn Fn(Region) -> u64| region.map_or(0, value);
    Ok(match attribute {
        MEMORY_TYPE => (of(&|region| if region.owner().is_some() { 2 } else { 1 }), 4),
        DEVICE_POINTER => (of(&|_| address), 8),
        IS_MANAGED => (0, 4),
        DEVICE_ORDINAL => (of(&|region| region.owner().unwrap_or(0) as u64), 4),
        IS_LEGACY_IPC_CAPABLE => (of(&|region| matches!(region.kind, Kind::Device { .. }).into()), 1),
        RANGE_START => (of(&|region| region.start), 8),
        RANGE_SIZE => (of(&|region| region.bytes), 8),
        _ => return Err(Error::InvalidValue),
    })
}

exports! {
    code;

    fn vgpuCudaBusAddress(bus: Out<u64>, address: u64, bytes: u64, device: i32) {
        bus.set(initialized()?.bus_address(address, bytes, Some(device as usize))?)
    }

    fn cuInit(flags: u32) {
        require(flags == 0, Error::InvalidValue)?;
        require(GPU.get_or_init(|| Gpu::start(Vendor::Cuda)).config.devices > 0, Error::NoDevice)
    }
    fn cuGetErrorName(status: u32, name: Out<*const c_char>) { name.set(error::name(status, Vendor::Cuda).as_ptr()) }
    fn cuDriverGetVersion(version: Out<i32>) { version.set(12080) }

    fn cuDeviceGetCount(count: Out<i32>) { count.set(initialized()?.config.devices as i32) }
    fn cuDeviceGet(device: Out<i32>, ordinal: i32) { device.set(initialized()?.device(ordinal)? as i32) }
    fn cuDeviceGetName(name: *mut c_char, capacity: i32, device: i32) {
        initialized()?.device(device)?;
        write_text(&initialized()?.name(), name, capacity)
    }
    fn cuDeviceGetUuid_v2(uuid: Out<[u8; 16]>, device: i32) {
        let gpu = initialized()?;
        uuid.set(gpu.uuid(gpu.device(device)?))
    }
    fn cuDeviceGetPCIBusId(id: *mut c_char, capacity: i32, device: i32) {
        let gpu = initialized()?;
        write_text(&gpu.bus(gpu.device(device)?), id, capacity)
    }
    fn cuDeviceTotalMem_v2(bytes: Out<u64>, device: i32) {
        initialized()?.device(device)?;
        bytes.set(initialized()?.config.memory_bytes)
    }
    fn cuDeviceGetAttribute(value: Out<u32>, attribute: u32, device: i32) {
        initialized()?.device(device)?;
        value.set(device_attribute(initialized()?, attribute)?)
    }
    fn cuDeviceCanAccessPeer(can: Out<i32>, device: i32, peer: i32) {
        let gpu = initialized()?;
        can.set(gpu.can_access_peer(gpu.device(device)?, gpu.device(peer)?).into())
    }

    fn cuDevicePrimaryCtxRetain(context: Out<usize>, device: i32) {
        context.set(FIRST_CONTEXT + initialized()?.device(device)?)
    }
    fn cuCtxGetCurrent(context: Out<usize>) {
        initialized()?;
        context.set(CURRENT.get().map_or(0, |device| FIRST_CONTEXT + device))
    }
    fn cuCtxSetCurrent(context: usize) {
        CURRENT.set(if context == 0 { None } else { Some(device_of(context)?) });
        Ok(())
    }
    fn cuCtxGetDevice(device: Out<i32>) { device.set(current()? as i32) }
    fn cuCtxSynchronize() { gpu()?.synchronize_device(current()?) }
    fn cuCtxEnablePeerAccess(peer: usize, flags: u32) {
        require(flags == 0, Error::InvalidValue)?;
        gpu()?.enable_peer_access(current()?, device_of(peer)?)
    }

    fn cuModuleLoadData(module: Out<&'static Module>, image: *const c_void) {
        module.set(gpu()?.load_module(current()?, image)?)
    }
    fn cuModuleGetFunction(function: Out<&'static Function>, module: Option<&Module>, name: *const c_char) {
        current()?;
        function.set(module.ok_or(Error::InvalidHandle)?.function(CStr::from_ptr(name))?)
    }
    fn cuOccupancyMaxActiveBlocksPerMultiprocessor(
        blocks: Out<u32>, function: Option<&Function>, threads: u32, _shared_bytes: usize,
    ) {
        blocks.set(gpu()?.resident_blocks(function.ok_or(Error::InvalidHandle)?, threads))
    }
    fn cuLaunchKernel(
        function: Option<&'static Function>, grid_x: u32, grid_y: u32, grid_z: u32, x: u32, y: u32, z: u32,
        _shared_bytes: u32, stream: usize, pointers: *const *const u8, extra: *const usize,
    ) {
        let (function, parameters) = (function.ok_or(Error::InvalidHandle)?, Parameters { pointers, extra, end: 0 });
        gpu()?.launch(function, [grid_x, grid_y, grid_z], [x, y, z], parameters, on(stream))
    }
    fn cuLaunchHostFunc(stream: usize, function: Option<HostFunction>, argument: usize) {
        gpu()?.submit(on(stream), Work::Host(function.ok_or(Error::InvalidValue)?, argument)).map(drop)
    }

    fn cuMemAlloc_v2(address: Out<u64>, bytes: u64) { address.set(gpu()?.allocate(current()?, bytes, true)?) }
    fn cuMemFree_v2(address: u64) { gpu()?.free(address) }
    fn cuMemGetInfo_v2(free: Out<u64>, total: Out<u64>) {
        free.set(gpu()?.free_bytes(current()?))?;
        total.set(gpu()?.config.memory_bytes)
    }
    fn cuMemHostRegister_v2(host: u64, bytes: u64, _flags: u32) { gpu()?.register(host, bytes) }
    fn cuMemHostGetDevicePointer_v2(address: Out<u64>, host: u64, _flags: u32) {
        address.set(gpu()?.device_address(host)?)
    }
    fn cuMemHostUnregister(host: u64) { gpu()?.unregister(host) }
    fn cuPointerGetAttributes(count: u32, attributes: *const u32, places: *const *mut u8, address: u64) {
        let region = initialized()?.regions.at(address);
        for index in 0..count as usize {
            let (value, width) = pointer_attribute(region, address, *attributes.add(index))?;
            places.add(index).read().copy_from(value.to_le_bytes().as_ptr(), width);
        }
        Ok(())
    }
    fn cuMemcpyAsync(to: u64, from: u64, bytes: u64, stream: usize) { gpu()?.copy(to, from, bytes, on(stream)) }
    fn cuMemsetD8Async(to: u64, byte: u8, bytes: u64, stream: usize) { gpu()?.fill(to, byte, bytes, on(stream)) }

    fn cuIpcGetMemHandle(handle: Out<Handle>, address: u64) { handle.set(gpu()?.export(address)?) }
    fn cuIpcOpenMemHandle_v2(address: Out<u64>, handle: Handle, flags: u32) {
        address.set(gpu()?.import(current()?, handle, flags)?)
    }
    fn cuIpcCloseMemHandle(address: u64) { gpu()?.close_import(address) }

    fn cuStreamCreate(stream: Out<usize>, flags: u32) { stream.set(gpu()?.create_stream(current()?, flags)?) }
    fn cuStreamDestroy_v2(stream: usize) { gpu()?.destroy_stream(stream) }
    fn cuStreamSynchronize(stream: usize) { gpu()?.synchronize_stream(on(stream)) }
    fn cuStreamQuery(stream: usize) { gpu()?.query_stream(on(stream)) }
    fn cuStreamGetId(stream: usize, id: Out<u64>) { id.set(gpu()?.stream_id(on(stream))?) }
    fn cuStreamWaitEvent(stream: usize, event: usize, flags: u32) { gpu()?.wait_event(on(stream), event, flags) }

    fn cuEventCreate(event: Out<usize>, _flags: u32) { event.set(gpu()?.create_event(current()?)) }
    fn cuEventDestroy_v2(event: usize) { gpu().map(|gpu| gpu.destroy_event(event)) }
    fn cuEventRecord(event: usize, stream: usize) { gpu()?.record_event(event, on(stream)) }
    fn cuEventSynchronize(event: usize) { gpu()?.synchronize_event(event) }
    fn cuEventQuery(event: usize) { gpu()?.query_event(event) }

    fn cuStreamGetCaptureInfo_v2(
        stream: usize, status: Out<u32>, id: Out<u64>, graph: Out<usize>, nodes: usize, count: usize,
    ) {
        require([nodes, count] == [0; 2], Error::NotSupported)?;
        graph.set_if_wanted(gpu()?.capture_of(on(stream))?.map_or(0, |(id, _)| id as usize));
        report_capture(gpu()?.capture_of(on(stream))?, &status, &id)
    }
    fn cuUserObjectCreate(object: Out<usize>, data: usize, destroy: Option<HostFunction>, count: u32, flags: u32) {
        object.set(UserObject::create(data, destroy, count, flags)?)
    }
    fn cuGraphRetainUserObject(graph: usize, object: usize, count: u32, flags: u32) {
        gpu()?.retain_in_graph(graph, object, count, flags)
    }
    fn cuThreadExchangeStreamCaptureMode(mode: Option<&mut u32>) {
        initialized()?.exchange_capture_mode(mode.ok_or(Error::InvalidValue)?)
    }
    fn cuStreamBeginCapture_v2(stream: usize, mode: u32) { gpu()?.begin_capture(on(stream), mode) }
    fn cuStreamEndCapture(stream: usize, graph: Out<usize>) {
        graph.set(0)?;
        graph.set(gpu()?.end_capture(on(stream))?)
    }
    fn cuGraphInstantiateWithFlags(instance: Out<usize>, graph: usize, _flags: u64) {
        instance.set(gpu()?.state.lock().graphs.instantiate(graph))
    }
    fn cuGraphDestroy(graph: usize) { gpu().map(|gpu| gpu.state.lock().graphs.destroy_definition(graph)) }
    fn cuGraphLaunch(instance: usize, stream: usize) { gpu()?.launch_graph(instance, on(stream)) }
    fn cuGraphExecDestroy(instance: usize) { gpu().map(|gpu| gpu.state.lock().graphs.destroy_instance(instance)) }
}
