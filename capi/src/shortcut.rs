//! From a handle to a communicator that is ready, with no locked instruction.
//!
//! A thread names the communicator in its *hazard* while it uses it. Whoever ends a communicator makes all threads
//! fence, with a system call, and waits until no hazard names it.

use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, compiler_fence, fence};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use rustix::thread::{MembarrierCommand, membarrier, membarrier_query};

use crate::comm::Live;
use crate::handles::{Handle, SLOTS};

static OPEN: [AtomicPtr<Live>; SLOTS] = [const { AtomicPtr::new(null_mut()) }; SLOTS];
static HAZARDS: [Hazard; 256] =
    [const { Hazard { live: AtomicPtr::new(null_mut()), is_taken: AtomicBool::new(false) } }; _];

/// On a cache line of its own, since its thread writes it in every call.
#[repr(align(128))]
pub struct Hazard {
    live: AtomicPtr<Live>,
    is_taken: AtomicBool,
}

impl Hazard {
    /// `None` if all are taken, or the system cannot make other threads fence.
    pub fn take() -> Option<&'static Self> {
        static CAN_FENCE: LazyLock<bool> =
            LazyLock::new(|| membarrier_query().contains_command(MembarrierCommand::PrivateExpedited));
        HAZARDS
            .iter()
            .find(|hazard| *CAN_FENCE && !hazard.is_taken.load(Relaxed) && !hazard.is_taken.swap(true, SeqCst))
    }

    pub fn give_back(&self) {
        self.is_taken.store(false, Release);
    }

    /// # Safety
    /// This thread must have taken the hazard, and have no other visit.
    #[inline(always)]
    pub unsafe fn visit(&self, handle: Handle) -> Option<Visit<'_>> {
        let slot = &OPEN[handle.slot()];
        let pointer = slot.load(Relaxed);
        self.live.store(pointer, Relaxed);
        // Dropping a `Shortcut` turns this into a full fence.
        compiler_fence(SeqCst);
        let again = slot.load(Acquire);
        if pointer.is_null() || again != pointer {
            self.live.store(null_mut(), Relaxed);
            return None;
        }
        // SAFETY: it was open after the hazard named it, so its count stays until the visit ends.
        let visit = Visit { hazard: self, live: ManuallyDrop::new(unsafe { Arc::from_raw(again) }) };
        (visit.handle == handle).then_some(visit)
    }
}

pub struct Visit<'a> {
    hazard: &'a Hazard,
    live: ManuallyDrop<Arc<Live>>,
}

impl Deref for Visit<'_> {
    type Target = Arc<Live>;

    #[inline(always)]
    fn deref(&self) -> &Arc<Live> {
        &self.live
    }
}

impl Drop for Visit<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.hazard.live.store(null_mut(), Release);
    }
}

/// Keeps a communicator alive for visits. Dropping it waits for them.
pub struct Shortcut(pub Arc<Live>);

impl Shortcut {
    fn pointer(&self) -> *mut Live {
        Arc::as_ptr(&self.0).cast_mut()
    }

    pub fn set_open(&self, is_open: bool) {
        let (from, to) = if is_open { (null_mut(), self.pointer()) } else { (self.pointer(), null_mut()) };
        // It fails if nothing has to change, or the slot has gone to another communicator.
        let _ = OPEN[self.0.handle.slot()].compare_exchange(from, to, SeqCst, SeqCst);
    }
}

impl Drop for Shortcut {
    fn drop(&mut self) {
        self.set_open(false);
        fence(SeqCst);
        if !HAZARDS.iter().any(|hazard| hazard.is_taken.load(Acquire)) {
            return;
        }
        let fenced = membarrier(MembarrierCommand::RegisterPrivateExpedited)
            .and_then(|()| membarrier(MembarrierCommand::PrivateExpedited));
        if fenced.is_err() {
            // A visit may have gone unseen.
            std::mem::forget(self.0.clone());
        }
        while HAZARDS.iter().any(|hazard| hazard.live.load(Acquire) == self.pointer()) {
            std::thread::sleep(Duration::from_micros(50));
        }
    }
}

pub fn close_all() {
    OPEN.iter().filter(|slot| !slot.load(Relaxed).is_null()).for_each(|slot| slot.store(null_mut(), Relaxed));
}
