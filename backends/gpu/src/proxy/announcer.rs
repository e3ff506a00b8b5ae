//! Tells the proxy of each kernel that needs it, before that starts.
//!
//! A graph does so through one host node, ahead of the rank's first such kernel, for all of them.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use anyccl_core::Result;
use parking_lot::Mutex;

use super::Bell;
use crate::Gpu;
use crate::driver::Stream;

/// The blocks of each host node. A node has a key rather than a pointer, since a graph can outlive its communicator.
static NODES: Mutex<BTreeMap<usize, (Arc<Bell>, u32)>> = Mutex::new(BTreeMap::new());

extern "C" fn announce_replay(key: *mut c_void) {
    if let Some((bell, blocks)) = NODES.lock().get(&key.addr()) {
        bell.announce(*blocks);
    }
}

pub struct Announcer {
    gpu: Gpu,
    bell: Arc<Bell>,
    /// The latest capture, and the key of its node.
    latest: Cell<Option<(u64, usize)>>,
    keys: RefCell<Vec<usize>>,
}

impl Announcer {
    pub fn new(gpu: Gpu, bell: Arc<Bell>) -> Self {
        Self { gpu, bell, latest: Cell::new(None), keys: RefCell::default() }
    }

    /// # Safety
    /// The stream must be live, its device current, and its next work must follow the rank's earlier launches.
    pub unsafe fn announce(&self, blocks: u32, stream: Stream, capture: Option<u64>) -> Result<Announcement<'_>> {
        let key = match (capture, self.latest.get()) {
            (None, _) => None,
            (Some(capture), Some((latest, key))) if capture == latest => Some(key),
            // SAFETY: passed on from the caller.
            (Some(capture), _) => Some(unsafe { self.add_node(stream, capture) }?),
        };
        let announcement = Announcement { bell: &self.bell, key, blocks };
        announcement.add(blocks);
        Ok(announcement)
    }

    unsafe fn add_node(&self, stream: Stream, capture: u64) -> Result<usize> {
        static NEXT_KEY: AtomicUsize = AtomicUsize::new(1);

        let key = NEXT_KEY.fetch_add(1, Relaxed);
        // SAFETY: the stream is live, says the caller, and the function takes any argument.
        unsafe { self.gpu.driver().launch_on_host(announce_replay, key, stream) }?;
        NODES.lock().insert(key, (self.bell.clone(), 0));
        self.keys.borrow_mut().push(key);
        self.latest.set(Some((capture, key)));
        Ok(key)
    }
}

impl Drop for Announcer {
    fn drop(&mut self) {
        let mut nodes = NODES.lock();
        self.keys.get_mut().iter().for_each(|key| _ = nodes.remove(key));
    }
}

/// Dropping it takes the blocks back, for a launch that has failed.
pub struct Announcement<'a> {
    bell: &'a Bell,
    key: Option<usize>,
    blocks: u32,
}

impl Announcement<'_> {
    pub fn confirm(self) {
        std::mem::forget(self);
    }

    fn add(&self, more: u32) {
        match self.key {
            None => self.bell.announce(more),
            Some(key) => _ = NODES.lock().entry(key).and_modify(|(_, blocks)| *blocks = blocks.wrapping_add(more)),
        }
    }
}

impl Drop for Announcement<'_> {
    fn drop(&mut self) {
        self.add(self.blocks.wrapping_neg());
    }
}
