//! What each calling thread has, behind one look-up.

use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::sync::Arc;

use crate::comm::Live;
use crate::deferred::Deferred;
use crate::fork;
use crate::handles::Handle;
use crate::outcome::Result;
use crate::shortcut::Hazard;

pub struct Caller {
    /// Of its open groups.
    pub depth: Cell<u32>,
    pub deferred: ManuallyDrop<RefCell<Deferred>>,
    hazard: Cell<Option<&'static Hazard>>,
}

/// Cleans up for a [`Caller`], which has no destructor so that exit handlers can still make calls.
struct Farewell;

thread_local! {
    static CALLER: Caller = const {
        let deferred = ManuallyDrop::new(RefCell::new(Deferred::new()));
        Caller { depth: Cell::new(0), deferred, hazard: Cell::new(None) }
    };
    static FAREWELL: Farewell = const { Farewell };
}

impl Caller {
    #[inline(always)]
    pub fn current() -> &'static Self {
        // SAFETY: it lasts as long as its thread, which the reference cannot leave.
        unsafe { &*CALLER.with(std::ptr::from_ref) }
    }

    /// `None`, without running `body`, if the communicator has to be looked up the long way.
    #[inline(always)]
    pub fn visit<R>(&self, handle: Handle, body: impl FnOnce(&Arc<Live>) -> R) -> Option<R> {
        // SAFETY: the hazard is this thread's, and no body makes a visit.
        let live = unsafe { self.hazard.get()?.visit(handle) }?;
        Some(body(&live))
    }

    /// The communicator, if it is ready for calls.
    pub fn live(&self, handle: Handle) -> Result<Arc<Live>> {
        if let Some(live) = self.visit(handle, Arc::clone) {
            return Ok(live);
        }
        let live = handle.comm()?.ready()?;
        let is_ending = FAREWELL.try_with(|_| ()).is_err();
        if !is_ending && self.hazard.get().is_none() {
            self.hazard.set(Hazard::take());
        }
        Ok(live)
    }
}

impl Drop for Farewell {
    fn drop(&mut self) {
        let caller = Caller::current();
        // The thread may be leaving from within a call, by way of a signal handler.
        if let (Ok(()), Ok(mut deferred)) = (fork::check(), caller.deferred.try_borrow_mut()) {
            caller.hazard.take().inspect(|hazard| hazard.give_back());
            *deferred = Deferred::new();
        }
    }
}
