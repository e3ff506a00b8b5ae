//! Keeps a rank's launches in order, whichever streams they are in, and knows whether any may still be running.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::Arc;

use anyccl_core::Result;
use anyccl_core::device::Control;
use anyccl_core::journal::Horizon;
use anyccl_kernels::abi::MAX_WORKS;
use parking_lot::Mutex;

use crate::control::GpuControl;
use crate::driver::{self, Stream};
use crate::stream::Event;
use crate::{Gpu, retire};

/// Where a launch goes.
#[derive(Clone, Copy)]
pub struct Destination {
    pub stream: Stream,
    pub capture: Option<u64>,
    /// Of the stream, outside a capture and where the driver tells it.
    pub id: Option<u64>,
}

/// What a rank has given its device to do.
pub struct Activity {
    /// The end of its last launch outside a capture.
    eager: Event,
    /// Held to ask about that event, since on HIP a query waits for as long as another thread synchronizes.
    asking: Mutex<()>,
    /// Each graph that has captured a call holds a clone.
    graphs: Arc<()>,
}

impl Activity {
    /// Whether a kernel of the rank may be running. Nothing tells when a graph is replayed.
    pub fn may_run(&self) -> bool {
        let Some(_asking) = self.asking.try_lock() else { return true };
        // After an error, the device runs nothing more.
        Arc::strong_count(&self.graphs) > 1 || !self.eager.has_happened().unwrap_or(true)
    }
}

/// Dropping it waits for the launches that are not in graphs.
pub struct Order {
    gpu: Gpu,
    control: Arc<GpuControl>,
    activity: Arc<Activity>,
    /// The id of the stream of the last launch outside a capture.
    eager_stream: Option<u64>,
    /// An event that a capture has recorded is of no use outside it.
    captured: Event,
    /// The last that a launch was in.
    pub capture: Option<u64>,
    pub join: Event,
    /// What `Workspace::order` will be after the launches so far, unless there are graphs.
    rows: Cell<u32>,
}

/// The device must be current for the unsafe methods, and their streams live.
impl Order {
    pub fn new(gpu: Gpu, control: Arc<GpuControl>) -> Result<Self> {
        let activity = Arc::new(Activity { eager: Event::new(gpu)?, asking: Mutex::new(()), graphs: Arc::default() });
        retire::heed(Arc::downgrade(&activity));
        let (captured, join) = (Event::new(gpu)?, Event::new(gpu)?);
        Ok(Self { gpu, control, activity, eager_stream: None, captured, capture: None, join, rows: Cell::new(0) })
    }

    pub fn synchronize(&self) -> Result<()> {
        let _asking = self.activity.asking.lock();
        self.activity.eager.synchronize()
    }

    /// What a launch can take as its end, in place of [`become_previous`](Self::become_previous).
    pub fn eager_end(&self) -> driver::Event {
        self.activity.eager.handle()
    }

    /// Counts a row of a grid. If it `has_siblings`, the device may start those first.
    pub fn count_row(&self, has_siblings: bool) {
        let taken = self.rows.replace(self.rows.get().wrapping_add(MAX_WORKS as u32));
        if has_siblings {
            Horizon::Order(taken.wrapping_add(1)).note(self.control.journal());
        }
    }

    pub unsafe fn follow_previous(&mut self, to: Destination) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe {
            match to.capture {
                None if to.id.is_some() && to.id == self.eager_stream => Ok(()),
                None => self.activity.eager.precede(to.stream).map(|()| self.eager_stream = to.id),
                Some(_) if to.capture == self.capture => self.captured.precede(to.stream),
                Some(_) => {
                    self.tie_to_graph(to.stream);
                    self.capture = to.capture;
                    Ok(())
                }
            }
        }
    }

    pub unsafe fn become_previous(&self, to: Destination) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe {
            match to.capture {
                None => self.activity.eager.record_for_host(to.stream),
                Some(_) => self.captured.record(to.stream),
            }
        }
    }

    /// Once for each capture, which the stream is in.
    unsafe fn tie_to_graph(&self, stream: Stream) {
        unsafe extern "C" fn untie(token: *mut c_void) {
            // SAFETY: it is from `into_raw`, and the driver calls this once.
            drop(unsafe { Arc::<()>::from_raw(token.cast()) });
        }

        Horizon::Open.note(self.control.journal());
        let token = Arc::into_raw(self.activity.graphs.clone());
        // SAFETY: passed on from the caller.
        if let Err(error) = unsafe { self.gpu.driver().at_end_of_graph(untie, token as usize, stream) } {
            log::info!("a graph's end cannot be seen, so its communicator's memory is kept: {error}");
        }
    }
}

impl Drop for Order {
    fn drop(&mut self) {
        let asking = self.activity.asking.lock();
        self.activity.eager.synchronize_for_release();
        drop(asking);
        if self.capture.is_some() {
            retire::outlast(Arc::downgrade(&self.activity.graphs));
            // A proxy does so itself, once it has sent what it holds.
            self.control.bell.is_none().then(|| self.control.leave());
        }
    }
}
