//! Owners of streams, events and graphs.

use anyccl_core::Result;
use anyccl_kernels::abi::Probe;
use bytemuck::Zeroable;

use crate::Gpu;
use crate::driver::{self, Address};

pub struct Stream {
    gpu: Gpu,
    handle: driver::Stream,
    owned: bool,
}

impl Stream {
    pub fn new(gpu: Gpu) -> Result<Self> {
        let _entered = gpu.enter_aside()?;
        Ok(Self { gpu, handle: gpu.driver().create_stream()?, owned: true })
    }

    /// # Safety
    /// `handle` must be a stream of `gpu` that outlives the result.
    pub unsafe fn borrowed(gpu: Gpu, handle: usize) -> Self {
        Self { gpu, handle: driver::Stream(handle), owned: false }
    }

    pub fn gpu(&self) -> Gpu {
        self.gpu
    }

    pub fn handle(&self) -> usize {
        self.handle.0
    }

    pub fn synchronize(&self) -> Result<()> {
        let _entered = self.gpu.enter_aside()?;
        // SAFETY: the stream is live.
        Ok(unsafe { self.gpu.driver().synchronize(self.handle) }?)
    }

    pub fn is_idle(&self) -> Result<bool> {
        let _entered = self.gpu.enter_aside()?;
        // SAFETY: the stream is live.
        Ok(unsafe { self.gpu.driver().is_idle(self.handle) }?)
    }

    pub fn is_capturing(&self) -> Result<bool> {
        let _entered = self.gpu.enter()?;
        // SAFETY: the stream is live.
        Ok(unsafe { self.gpu.driver().capture_id(self.handle) }?.is_some())
    }

    /// # Safety
    /// Both ranges must be valid, and not otherwise in use, until the stream has made the copy.
    pub unsafe fn copy(&self, to: Address, from: Address, bytes: usize) -> Result<()> {
        let _entered = self.gpu.enter()?;
        // SAFETY: passed on from the caller.
        Ok(unsafe { self.gpu.driver().copy(to, from, bytes, self.handle) }?)
    }

    /// Launches a kernel that does nothing: the least that a call can cost.
    pub fn launch_empty(&self) -> Result<()> {
        let (loaded, _entered) = (self.gpu.loaded()?, self.gpu.enter()?);
        // SAFETY: a probe without addresses touches no memory.
        Ok(unsafe { self.gpu.driver().launch(loaded.launch_of(&Probe::zeroed()), self.handle, None) }?)
    }

    /// Records what `body` puts into the stream, and runs none of it.
    pub fn capture(&self, body: impl FnOnce() -> Result<()>) -> Result<Graph> {
        // Loading is not allowed during a capture.
        self.gpu.loaded()?;
        let (driver, _entered) = (self.gpu.driver(), self.gpu.enter()?);
        // SAFETY: the stream is live.
        unsafe { driver.begin_capture(self.handle) }?;
        let recorded = body();
        // SAFETY: likewise.
        let graph = unsafe { driver.end_capture(self.handle) }.map(|handle| Graph { gpu: self.gpu, handle });
        recorded.and(Ok(graph?))
    }

    /// # Safety
    /// All that the graph's work uses must be valid, and not otherwise in use, until the stream has run it.
    pub unsafe fn replay(&self, graph: &Graph) -> Result<()> {
        let _entered = self.gpu.enter()?;
        // SAFETY: passed on from the caller.
        Ok(unsafe { self.gpu.driver().launch_graph(graph.handle, self.handle) }?)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if self.owned {
            // SAFETY: this owns it.
            self.gpu.release("a stream", |driver| unsafe { driver.destroy_stream(self.handle) });
        }
    }
}

pub struct Graph {
    gpu: Gpu,
    handle: driver::Graph,
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: this owns it.
        self.gpu.release("a graph", |driver| unsafe { driver.destroy_graph(self.handle) });
    }
}

/// Its device must be current for the unsafe methods, and their streams live.
pub(crate) struct Event {
    gpu: Gpu,
    handle: driver::Event,
}

impl Event {
    pub fn new(gpu: Gpu) -> Result<Self> {
        let _entered = gpu.enter_aside()?;
        Ok(Self { gpu, handle: gpu.driver().create_event()? })
    }

    pub unsafe fn record(&self, stream: driver::Stream) -> Result<()> {
        // SAFETY: passed on from the caller.
        Ok(unsafe { self.gpu.driver().record(self.handle, stream) }?)
    }

    /// As [`record`](Self::record) outside a capture, for an event that the host will ask about.
    pub unsafe fn record_for_host(&self, stream: driver::Stream) -> Result<()> {
        let (driver, nowhere) = (self.gpu.driver(), Probe::zeroed());
        // SAFETY: passed on from the caller. A probe without addresses touches no memory.
        unsafe {
            match driver.ties_events_to_streams() {
                true => Ok(driver.launch(self.gpu.loaded()?.launch_of(&nowhere), stream, Some(self.handle))?),
                false => self.record(stream),
            }
        }
    }

    pub fn handle(&self) -> driver::Event {
        self.handle
    }

    pub fn has_happened(&self) -> Result<bool> {
        let _entered = self.gpu.enter_aside()?;
        // SAFETY: this owns it.
        Ok(unsafe { self.gpu.driver().has_happened(self.handle) }?)
    }

    /// Orders the stream's later work after the event.
    pub unsafe fn precede(&self, stream: driver::Stream) -> Result<()> {
        // SAFETY: passed on from the caller.
        Ok(unsafe { self.gpu.driver().wait_event(stream, self.handle) }?)
    }

    pub fn synchronize(&self) -> Result<()> {
        let _entered = self.gpu.enter_aside()?;
        // SAFETY: this owns it.
        Ok(unsafe { self.gpu.driver().synchronize_event(self.handle) }?)
    }

    pub fn synchronize_for_release(&self) {
        // SAFETY: this owns it.
        self.gpu.release("a rank whose kernels failed", |driver| unsafe { driver.synchronize_event(self.handle) });
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: this owns it.
        self.gpu.release("an event", |driver| unsafe { driver.destroy_event(self.handle) });
    }
}
