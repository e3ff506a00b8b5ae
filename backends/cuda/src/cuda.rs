//! The driver trait in terms of the CUDA driver API, which keeps no last error for the application to find.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;

use anyccl_gpu::call;
use anyccl_gpu::driver::*;
use cudarc::driver::sys::CUdevice_attribute::*;
use cudarc::driver::sys::CUpointer_attribute::*;
use cudarc::driver::sys::CUresult::*;
use cudarc::driver::sys::{self, CUcontext, CUdevice, CUdevice_attribute, CUipcMemHandle, CUmodule};

use crate::api::Api;

pub struct Cuda {
    api: Api,
    version: i32,
    devices: Vec<Device>,
}

struct Device {
    handle: CUdevice,
    /// Retained on first use, since a context takes hundreds of megabytes, and never released.
    primary_context: OnceLock<usize>,
}

impl Cuda {
    pub fn new(api: Api) -> Result<Self> {
        let no_device = || DriverError("the CUDA driver finds no device".into());
        // SAFETY: these calls only fill in their results.
        unsafe {
            let status = (api.cuInit)(0);
            if status.is(CUDA_ERROR_NO_DEVICE) {
                return Err(no_device());
            }
            api.check("cuInit", status)?;
            let devices = (0..call!(api, cuDeviceGetCount(_))?)
                .map(|index| {
                    Ok(Device { handle: call!(api, cuDeviceGet(_, index))?, primary_context: OnceLock::new() })
                })
                .collect::<Result<Vec<_>>>()?;
            if devices.is_empty() {
                return Err(no_device());
            }
            Ok(Self { version: call!(api, cuDriverGetVersion(_))?, api, devices })
        }
    }

    fn device(&self, ordinal: u32) -> Result<&Device> {
        self.devices.get(ordinal as usize).ok_or_else(|| DriverError(format!("there is no CUDA device {ordinal}")))
    }

    fn primary_context(&self, ordinal: u32) -> Result<CUcontext> {
        let device = self.device(ordinal)?;
        if let Some(&context) = device.primary_context.get() {
            return Ok(context as _);
        }
        // SAFETY: the call only fills in its result. Racing threads get the same context.
        let context = unsafe { call!(self.api, cuDevicePrimaryCtxRetain(_, device.handle)) }?;
        Ok(*device.primary_context.get_or_init(|| context as usize) as _)
    }

    fn current_handle(&self) -> Result<CUdevice> {
        // SAFETY: the call only fills in its result.
        unsafe { call!(self.api, cuCtxGetDevice(_)) }
    }

    fn attribute(&self, device: CUdevice, attribute: CUdevice_attribute) -> Result<u32> {
        // SAFETY: the call only fills in its result.
        Ok(unsafe { call!(self.api, cuDeviceGetAttribute(_, attribute, device)) }? as u32)
    }

    /// 90 for `sm_90`.
    fn capability(&self, device: CUdevice) -> Result<u32> {
        Ok(self.attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)? * 10
            + self.attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?)
    }

    /// Tries each image that fits, since a driver refuses those from a newer toolkit than its own.
    fn load_module(&self) -> Result<CUmodule> {
        let capability = self.capability(self.current_handle()?)?;
        let mut refusals = String::new();
        for (name, image) in anyccl_kernels_cuda::images_for(capability) {
            // SAFETY: the image is a static cubin or terminated PTX.
            match unsafe { call!(self.api, cuModuleLoadData(_, image.as_ptr().cast())) } {
                Ok(module) => return Ok(module),
                Err(error) => refusals += &format!("; {name}: {error}"),
            }
        }
        let built = crate::targets().join(", ");
        Err(DriverError(format!("no kernels load on sm_{capability}: this build has {built}{refusals}")))
    }
}

impl Driver for Cuda {
    fn name(&self) -> &'static str {
        "cuda"
    }

    fn fabric_interface(&self) -> DeviceInterface {
        DeviceInterface::Cuda
    }

    fn version(&self) -> String {
        format!("{}.{}", self.version / 1000, self.version % 1000 / 10)
    }

    fn device_count(&self) -> u32 {
        self.devices.len() as u32
    }

    fn properties(&self, ordinal: u32) -> Result<Properties> {
        let device = self.device(ordinal)?.handle;
        let (mut name, mut bus) = ([0 as c_char; 256], [0 as c_char; 32]);
        // SAFETY: the calls only fill in their results, and the last bytes of `name` and `bus` stay zero.
        unsafe {
            call!(self.api, cuDeviceGetName(name.as_mut_ptr(), name.len() as i32 - 1, device))?;
            call!(self.api, cuDeviceGetPCIBusId(bus.as_mut_ptr(), bus.len() as i32 - 1, device))?;
            Ok(Properties {
                name: CStr::from_ptr(name.as_ptr()).to_string_lossy().into_owned(),
                architecture: format!("sm_{}", self.capability(device)?),
                uuid: call!(self.api, cuDeviceGetUuid_v2(_, device))?.bytes.map(|byte| byte as _),
                bus: CStr::from_ptr(bus.as_ptr()).to_string_lossy().into_owned(),
                memory_bytes: call!(self.api, cuDeviceTotalMem_v2(_, device))? as u64,
                multiprocessors: self.attribute(device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
                warp_size: self.attribute(device, CU_DEVICE_ATTRIBUTE_WARP_SIZE)?,
                max_block_threads: self.attribute(device, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
                coarse_reach: Reach::All,
            })
        }
    }

    fn current_device(&self) -> Option<u32> {
        let handle = self.current_handle().ok()?;
        self.devices.iter().position(|device| device.handle == handle).map(|ordinal| ordinal as u32)
    }

    fn enter(&self, ordinal: u32) -> Result<Previous> {
        let context = self.primary_context(ordinal)?;
        // SAFETY: a retained context is live.
        unsafe {
            let previous = call!(self.api, cuCtxGetCurrent(_))?;
            if previous == context {
                return Ok(Previous::UNCHANGED);
            }
            call!(self.api, cuCtxSetCurrent(context))?;
            Ok(Previous(previous as usize))
        }
    }

    fn leave(&self, previous: Previous) {
        if previous != Previous::UNCHANGED {
            // SAFETY: `enter` found this context, or null, current. It fails only if the application destroyed it.
            unsafe { (self.api.cuCtxSetCurrent)(previous.0 as _) };
        }
    }

    fn enable_peer_access(&self, peer: u32) -> Result<bool> {
        let (current, other) = (self.current_handle()?, self.device(peer)?.handle);
        if current == other {
            return Ok(true);
        }
        // SAFETY: the call only fills in its result.
        if unsafe { call!(self.api, cuDeviceCanAccessPeer(_, current, other)) }? == 0 {
            return Ok(false);
        }
        // SAFETY: a retained context is live.
        let status = unsafe { (self.api.cuCtxEnablePeerAccess)(self.primary_context(peer)?, 0) };
        if status.is(CUDA_ERROR_TOO_MANY_PEERS) || status.is(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED) {
            return Ok(false);
        }
        if !status.is(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) {
            self.api.check("cuCtxEnablePeerAccess", status)?;
        }
        Ok(true)
    }

    fn reaches_pageable_memory(&self) -> Result<bool> {
        Ok(self.attribute(self.current_handle()?, CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS)? != 0)
    }

    fn load_kernels(&self, names: &[&CStr]) -> Result<Vec<Function>> {
        let module = self.load_module()?;
        // SAFETY: the module is never unloaded. Under lazy loading, this call is what loads a kernel.
        let find = |name: &&CStr| unsafe { call!(self.api, cuModuleGetFunction(_, module, name.as_ptr())) };
        names.iter().map(|name| Ok(Function(find(name)? as usize))).collect()
    }

    fn resident_blocks(&self, function: Function, threads: u32) -> Result<u32> {
        let (function, threads) = (function.0 as _, threads as i32);
        // SAFETY: functions are never unloaded.
        Ok(unsafe { call!(self.api, cuOccupancyMaxActiveBlocksPerMultiprocessor(_, function, threads, 0)) }? as u32)
    }

    unsafe fn launch(&self, launch: Launch<'_>, stream: Stream, end: Option<Event>) -> Result<()> {
        let Launch { function, grid: [x, y], threads, parameters, used } = launch;
        // The driver accepts a buffer shorter than the kernel's parameter, and then has less to send.
        let mut bytes = used.min(parameters.len());
        let mut extra: [*mut c_void; 5] = [
            sys::CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT as _,
            parameters.as_ptr() as _,
            sys::CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT as _,
            (&raw mut bytes).cast(),
            sys::CU_LAUNCH_PARAM_END_AS_INT as _,
        ];
        let (function, handle, extra) = (function.0 as _, stream.0 as _, extra.as_mut_ptr());
        // SAFETY: the driver copies the parameters before it returns; the caller vouches for the rest.
        unsafe {
            call!(self.api, cuLaunchKernel(function, x, y, 1, threads, 1, 1, 0, handle, null_mut(), extra))?;
            end.map_or(Ok(()), |end| self.record(end, stream))
        }
    }

    unsafe fn launch_on_host(&self, function: HostFunction, argument: usize, stream: Stream) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self.api, cuLaunchHostFunc(stream.0 as _, Some(function), argument as _)) }
    }

    unsafe fn at_end_of_graph(&self, function: HostFunction, argument: usize, stream: Stream) -> Result<()> {
        const NO_SYNC: u32 = sys::CUuserObject_flags::CU_USER_OBJECT_NO_DESTRUCTOR_SYNC as u32;
        const MOVE: u32 = sys::CUuserObjectRetain_flags::CU_GRAPH_USER_OBJECT_MOVE as u32;

        let (mut state, mut graph) = (0u32, null_mut());
        let (stream, state) = (stream.0 as _, (&raw mut state).cast());
        // SAFETY: the caller's promise; the other results are optional.
        unsafe {
            call!(self.api, cuStreamGetCaptureInfo_v2(stream, state, null_mut(), &mut graph, null_mut(), null_mut()))?;
            let object = call!(self.api, cuUserObjectCreate(_, argument as _, Some(function), 1, NO_SYNC))?;
            call!(self.api, cuGraphRetainUserObject(graph, object, 1, MOVE))
        }
    }

    fn allocate(&self, bytes: usize, _: Coherence) -> Result<Address> {
        // SAFETY: the call only fills in its result.
        unsafe { call!(self.api, cuMemAlloc_v2(_, bytes)) }
    }

    unsafe fn free(&self, address: Address) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self.api, cuMemFree_v2(address)) }
    }

    unsafe fn pin(&self, host: *mut u8, bytes: usize) -> Result<Address> {
        let flags = sys::CU_MEMHOSTREGISTER_PORTABLE | sys::CU_MEMHOSTREGISTER_DEVICEMAP;
        // SAFETY: the caller's promise.
        unsafe {
            call!(self.api, cuMemHostRegister_v2(host.cast(), bytes, flags))?;
            call!(self.api, cuMemHostGetDevicePointer_v2(_, host.cast(), 0)).inspect_err(|_| drop(self.unpin(host)))
        }
    }

    unsafe fn unpin(&self, host: *mut u8) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self.api, cuMemHostUnregister(host.cast())) }
    }

    fn memory_at(&self, address: Address) -> Result<Memory> {
        let mut attributes = [
            CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
            CU_POINTER_ATTRIBUTE_IS_MANAGED,
            CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
            CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
            CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
            CU_POINTER_ATTRIBUTE_RANGE_SIZE,
            CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
        ];
        // Every CUDA host is little-endian, so a zeroed u64 receives an answer of any width.
        let mut values = [0u64; 7];
        let mut places = values.each_mut().map(|value| std::ptr::from_mut(value).cast::<c_void>());
        let count = attributes.len() as u32;
        // SAFETY: each attribute has its place. The call succeeds, with zeros, for an address that it does not know.
        unsafe {
            call!(self.api, cuPointerGetAttributes(count, attributes.as_mut_ptr(), places.as_mut_ptr(), address))
        }?;
        let [kind, managed, device_address, ordinal, base, bytes, shareable] = values;
        Ok(if managed != 0 {
            Memory::Managed
        } else if kind == sys::CUmemorytype::CU_MEMORYTYPE_DEVICE as u64 {
            Memory::Device { ordinal: ordinal as u32, base, bytes, shareable: shareable != 0 }
        } else if kind == sys::CUmemorytype::CU_MEMORYTYPE_HOST as u64 && device_address != 0 {
            Memory::Pinned { device_address }
        } else {
            Memory::Pageable
        })
    }

    unsafe fn copy(&self, to: Address, from: Address, bytes: usize, stream: Stream) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self.api, cuMemcpyAsync(to, from, bytes, stream.0 as _)) }
    }

    unsafe fn zero(&self, address: Address, bytes: usize, stream: Stream) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self.api, cuMemsetD8Async(address, 0, bytes, stream.0 as _)) }
    }

    unsafe fn ipc_export(&self, base: Address) -> Result<IpcHandle> {
        // SAFETY: the caller's promise.
        Ok(unsafe { call!(self.api, cuIpcGetMemHandle(_, base)) }?.reserved.map(|byte| byte as _))
    }

    fn ipc_open(&self, handle: &IpcHandle) -> Result<Address> {
        let handle = CUipcMemHandle { reserved: handle.map(|byte| byte as _) };
        let flags = sys::CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as u32;
        // SAFETY: the driver validates the handle.
        unsafe { call!(self.api, cuIpcOpenMemHandle_v2(_, handle, flags)) }
    }

    unsafe fn ipc_close(&self, address: Address) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self.api, cuIpcCloseMemHandle(address)) }
    }

    fn create_stream(&self) -> Result<Stream> {
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the call only fills in its result.
        Ok(Stream(unsafe { call!(self.api, cuStreamCreate(_, flags)) }? as usize))
    }

    unsafe fn destroy_stream(&self, stream: Stream) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self.api, cuStreamDestroy_v2(stream.0 as _)) }
    }

    unsafe fn synchronize(&self, stream: Stream) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self.api, cuStreamSynchronize(stream.0 as _)) }
    }

    unsafe fn is_idle(&self, stream: Stream) -> Result<bool> {
        // SAFETY: the caller's promise.
        self.api.is_ready("cuStreamQuery", unsafe { (self.api.cuStreamQuery)(stream.0 as _) })
    }

    unsafe fn stream_id(&self, stream: Stream) -> Result<Option<u64>> {
        let (Some(get_id), mut id) = (self.api.cuStreamGetId, 0) else { return Ok(None) };
        // SAFETY: the caller's promise.
        self.api.check("cuStreamGetId", unsafe { get_id(stream.0 as _, &mut id) }).map(|()| Some(id))
    }

    fn create_event(&self) -> Result<Event> {
        let flags = sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
        // SAFETY: the call only fills in its result.
        Ok(Event(unsafe { call!(self.api, cuEventCreate(_, flags)) }? as usize))
    }

    unsafe fn destroy_event(&self, event: Event) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self.api, cuEventDestroy_v2(event.0 as _)) }
    }

    unsafe fn record(&self, event: Event, stream: Stream) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self.api, cuEventRecord(event.0 as _, stream.0 as _)) }
    }

    unsafe fn wait_event(&self, stream: Stream, event: Event) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self.api, cuStreamWaitEvent(stream.0 as _, event.0 as _, 0)) }
    }

    unsafe fn synchronize_event(&self, event: Event) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self.api, cuEventSynchronize(event.0 as _)) }
    }

    unsafe fn has_happened(&self, event: Event) -> Result<bool> {
        // SAFETY: the caller's promise.
        self.api.is_ready("cuEventQuery", unsafe { (self.api.cuEventQuery)(event.0 as _) })
    }

    fn ties_events_to_streams(&self) -> bool {
        false
    }

    unsafe fn capture_id(&self, stream: Stream) -> Result<Option<u64>> {
        let (mut state, mut id) = (0u32, 0);
        let (stream, state_place) = (stream.0 as _, (&raw mut state).cast());
        // SAFETY: the caller's promise; the last three results are optional.
        unsafe {
            call!(self.api, cuStreamGetCaptureInfo_v2(stream, state_place, &mut id, null_mut(), null_mut(), null_mut()))
        }?;
        // An invalidated capture still counts: the launch that follows reports it.
        Ok((state != sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE as u32).then_some(id))
    }

    fn exchange_capture_mode(&self, mut mode: u32) -> Result<u32> {
        // SAFETY: the enum is a u32, and the driver validates it.
        unsafe { call!(self.api, cuThreadExchangeStreamCaptureMode((&raw mut mode).cast())) }?;
        Ok(mode)
    }

    unsafe fn begin_capture(&self, stream: Stream) -> Result<()> {
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: the caller's promise.
        unsafe { call!(self.api, cuStreamBeginCapture_v2(stream.0 as _, mode)) }
    }

    unsafe fn end_capture(&self, stream: Stream) -> Result<Graph> {
        let mut graph = null_mut();
        // SAFETY: the caller's promise; an instantiated graph outlives its template.
        unsafe {
            call!(self.api, cuStreamEndCapture(stream.0 as _, &mut graph))?;
            let instantiated = call!(self.api, cuGraphInstantiateWithFlags(_, graph, 0));
            call!(self.api, cuGraphDestroy(graph))?;
            Ok(Graph(instantiated? as usize))
        }
    }

    unsafe fn launch_graph(&self, graph: Graph, stream: Stream) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self.api, cuGraphLaunch(graph.0 as _, stream.0 as _)) }
    }

    unsafe fn destroy_graph(&self, graph: Graph) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self.api, cuGraphExecDestroy(graph.0 as _)) }
    }
}

const _: () = assert!(RELAXED_CAPTURE == sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED as u32);
