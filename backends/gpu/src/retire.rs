//! Frees memory when that is safe.
//!
//! An inbox must outlast the peers that write it, and device memory the other processes' mappings of it. And freeing
//! waits for the device, which never ends if a kernel there waits for something that the freeing thread has yet to do:
//! to launch another rank of its communicator, or to abort it. Lastly, a graph may be replayed after its communicator
//! has been destroyed.

use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::sync::Weak;
use std::time::Instant;

use anyccl_core::Roster;
use parking_lot::Mutex;

use crate::lease::Leases;
use crate::order::Activity;

/// Past this, running out of memory is the greater risk.
const MOST_RETIRED_BYTES: usize = 1 << 30;

struct Retired {
    _memory: Box<dyn Send>,
    bytes: usize,
    is_unused: Box<dyn Fn() -> bool + Send>,
    /// Since when graphs can have captured it. `None` if that is the application's concern.
    made: Option<Instant>,
}

struct Heap {
    entangled: usize,
    /// Of the ranks in this process.
    activities: Vec<Weak<Activity>>,
    retired: Vec<Retired>,
    /// The graphs of each rank that they have outlived, and when that ended.
    orphans: Vec<(Weak<()>, Instant)>,
}

static HEAP: Mutex<Heap> =
    Mutex::new(Heap { entangled: 0, activities: Vec::new(), retired: Vec::new(), orphans: Vec::new() });

pub fn free_what_is_safe() {
    free(Activity::may_run);
}

/// For a caller that would rather wait for the kernels of other communicators than keep memory.
pub fn free_despite_other_kernels() {
    free(|_| false);
}

fn free(is_in_the_way: impl Fn(&Activity) -> bool) {
    let mut heap = HEAP.lock();
    heap.activities.retain(|activity| activity.strong_count() > 0);
    heap.orphans.retain(|(graphs, _)| graphs.strong_count() > 0);
    let orphaned = heap.orphans.last().map(|&(_, time)| time);
    let is_in_graph = |retired: &Retired| retired.made.is_some() && retired.made <= orphaned;
    let is_free = |retired: &Retired| !is_in_graph(retired) && (retired.is_unused)();
    let may_hang =
        || heap.entangled > 0 || heap.activities.iter().filter_map(Weak::upgrade).any(|it| is_in_the_way(&it));
    let bytes = heap.retired.iter().filter(|it| is_free(it)).map(|retired| retired.bytes).reduce(|a, b| a + b);
    if bytes.is_none_or(|bytes| bytes <= MOST_RETIRED_BYTES && may_hang()) {
        return;
    }
    let unused: Vec<_> = heap.retired.extract_if(.., |retired| is_free(retired)).collect();
    drop(heap);
    drop(unused);
}

/// Frees nothing while the rank's kernels may be running.
pub fn heed(activity: Weak<Activity>) {
    HEAP.lock().activities.push(activity);
}

/// Keeps all that a rank's kernels can reach, which includes the inboxes of its peers in this process, for as long as
/// `graphs` lives. That is all memory of the communicators so far, and none of later ones.
pub fn outlast(graphs: Weak<()>) {
    HEAP.lock().orphans.push((graphs, Instant::now()));
}

pub fn until_unmapped(memory: impl Send + 'static, bytes: usize, leases: Leases) {
    let is_unused = Box::new(move || leases.have_ended());
    HEAP.lock().retired.push(Retired { _memory: Box::new(memory), bytes, is_unused, made: None });
}

/// Memory that is retired rather than dropped.
pub struct Retiring<T: Send + 'static> {
    memory: ManuallyDrop<T>,
    bytes: usize,
    written_by: Option<Roster>,
    made: Instant,
}

impl<T: Send> Retiring<T> {
    pub fn new(memory: T, bytes: usize, written_by: Option<Roster>) -> Self {
        Self { memory: ManuallyDrop::new(memory), bytes, written_by, made: Instant::now() }
    }
}

impl<T: Send> Deref for Retiring<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.memory
    }
}

impl<T: Send> Drop for Retiring<T> {
    fn drop(&mut self) {
        // SAFETY: it is not used again.
        let memory = Box::new(unsafe { ManuallyDrop::take(&mut self.memory) });
        let written_by = self.written_by.take();
        let is_unused = Box::new(move || written_by.as_ref().is_none_or(Roster::all_peers_left));
        HEAP.lock().retired.push(Retired { _memory: memory, bytes: self.bytes, is_unused, made: Some(self.made) });
        free_what_is_safe();
    }
}

/// Held by a rank that has a peer in its own process.
pub struct Entanglement(());

impl Entanglement {
    pub fn begin() -> Self {
        HEAP.lock().entangled += 1;
        Self(())
    }
}

impl Drop for Entanglement {
    fn drop(&mut self) {
        HEAP.lock().entangled -= 1;
        free_what_is_safe();
    }
}
