//! Keeps a rank that gives up from freeing buffers that a peer is working in.
//!
//! The rank raises its fault at each peer's gate, or only bars that, and then waits while that peer is inside. So either the rank sees the
//! peer inside, or the peer sees the fault.

use anyccl_core::Fault;

use crate::sync::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::sync::{AtomicU32, Padded, fence};

#[derive(Default)]
#[repr(C)]
pub struct Gate {
    fault: Padded<AtomicU32>,
    bar: Padded<AtomicU32>,
    inside: Padded<AtomicU32>,
}

impl Gate {
    #[inline(always)]
    pub fn fault(&self) -> Option<Fault> {
        Fault::from_word(self.fault.0.load(Relaxed))
    }

    /// The first fault stays.
    pub fn raise(&self, fault: Fault) {
        let _ = self.fault.0.compare_exchange(0, fault.to_word(), SeqCst, SeqCst);
    }

    /// A fault that the owner has only if it tries to pass.
    pub fn bar(&self, fault: Fault) {
        let _ = self.bar.0.compare_exchange(0, fault.to_word(), SeqCst, SeqCst);
    }

    /// For the owner, round all that it does in its peers' buffers.
    #[inline(always)]
    pub fn pass(&self, touch_peers: impl FnOnce()) -> Result<(), Fault> {
        self.inside.0.store(1, Release);
        fence(SeqCst);
        let fault = self.fault().or_else(|| Fault::from_word(self.bar.0.load(Relaxed)));
        let outcome = fault.map_or(Ok(()), Err).map(|()| touch_peers());
        self.inside.0.store(0, Release);
        outcome
    }

    /// After [`raise`](Self::raise) or [`bar`](Self::bar): once this is false, the owner is done with its peers' buffers.
    pub fn is_inside(&self) -> bool {
        fence(SeqCst);
        self.inside.0.load(Acquire) != 0
    }
}
