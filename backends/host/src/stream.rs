//! Calls that do not block: a thread makes them, in order.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::thread::{self, JoinHandle};

use anyccl_core::{Call, Error, Result, Submission, submit_group};
use parking_lot::{Condvar, Mutex, MutexGuard};
use smallvec::SmallVec;

use crate::Host;

/// A communicator whose calls keep their order, whichever streams they are in.
pub struct Communicator {
    pub core: anyccl_core::Communicator<Host>,
    /// Calls given to streams, and how many of them are over.
    queued: AtomicU64,
    finished: AtomicU64,
    turn: (Mutex<()>, Condvar),
}

impl Communicator {
    pub fn new(core: anyccl_core::Communicator<Host>) -> Self {
        Self { core, queued: AtomicU64::new(0), finished: AtomicU64::new(0), turn: Default::default() }
    }

    /// Makes a call on this thread, after those in streams.
    ///
    /// # Safety
    /// The buffers must be valid, and otherwise untouched, until it returns.
    #[inline]
    pub unsafe fn run(&self, call: &Call) -> Result<()> {
        self.await_streams();
        // SAFETY: passed on from the caller.
        unsafe { self.core.submit(call, 0) }
    }

    #[inline]
    pub fn await_streams(&self) {
        let queued = self.queued.load(Relaxed);
        if self.finished.load(Acquire) < queued {
            self.await_finished(queued);
        }
    }

    #[cold]
    fn await_finished(&self, calls: u64) {
        self.turn.1.wait_while(&mut self.turn.0.lock(), |()| self.finished.load(Acquire) < calls);
    }

    fn finish_one(&self) {
        let _turn = self.turn.0.lock();
        self.finished.fetch_add(1, Release);
        self.turn.1.notify_all();
    }
}

/// Makes a group of calls on this thread, after those in streams.
///
/// # Safety
/// As for [`Communicator::run`], for each call.
pub unsafe fn run_group<'a>(calls: impl Iterator<Item = (&'a Communicator, &'a Call)>) -> Result<()> {
    let submissions = calls.map(|(communicator, call)| {
        communicator.await_streams();
        Submission { communicator: &communicator.core, call, stream: 0 }
    });
    // SAFETY: passed on from the caller.
    unsafe { submit_group(submissions) }
}

struct Queued {
    communicator: Arc<Communicator>,
    call: Call,
    /// The communicator's calls before this group.
    after: u64,
}

type Group = SmallVec<[Queued; 2]>;

/// Where a stream leaves the first error of some of its calls.
#[derive(Clone, Default)]
pub struct Failure(Arc<Mutex<Option<Error>>>);

impl Failure {
    pub fn take(&self) -> Result<()> {
        self.0.lock().take().map_or(Ok(()), Err)
    }
}

#[derive(Default)]
struct Queue {
    groups: VecDeque<(Group, Failure)>,
    /// Counts the group that is running too.
    unfinished: usize,
    closing: bool,
}

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    changed: Condvar,
}

pub struct Stream {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

impl Stream {
    pub fn new() -> Result<Self> {
        let shared = Arc::<Shared>::default();
        let theirs = shared.clone();
        let thread = thread::Builder::new().name("anyccl-stream".into()).spawn(move || serve(&theirs));
        Ok(Self { shared, thread: Some(thread.map_err(Error::system("start a stream's thread"))?) })
    }

    /// # Safety
    /// The buffers must be valid, and otherwise untouched, until the stream has finished the calls.
    pub unsafe fn enqueue<'a>(
        &self,
        calls: impl Iterator<Item = (&'a Arc<Communicator>, &'a Call)>,
        failure: &Failure,
    ) -> Result<()> {
        /// Groups take their turns one at a time, so that no two can wait for each other.
        static TAKING_TURNS: Mutex<()> = Mutex::new(());

        let mut group = Group::new();
        for (communicator, call) in calls {
            communicator.core.validate(call)?;
            group.push(Queued { communicator: communicator.clone(), call: *call, after: 0 });
        }
        let _turns = TAKING_TURNS.lock();
        group.iter_mut().for_each(|queued| queued.after = queued.communicator.queued.load(Relaxed));
        for queued in &group {
            queued.communicator.queued.fetch_add(1, Relaxed);
        }
        let mut queue = self.shared.queue.lock();
        queue.groups.push_back((group, failure.clone()));
        queue.unfinished += 1;
        self.shared.changed.notify_all();
        Ok(())
    }

    pub fn is_idle(&self) -> bool {
        self.shared.queue.lock().unfinished == 0
    }

    /// Waits for all calls so far.
    pub fn synchronize(&self) {
        let mut queue = self.shared.queue.lock();
        self.shared.changed.wait_while(&mut queue, |queue| queue.unfinished > 0);
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.shared.queue.lock().closing = true;
        self.shared.changed.notify_all();
        self.thread.take().map(JoinHandle::join);
    }
}

fn serve(shared: &Shared) {
    let mut queue = shared.queue.lock();
    loop {
        shared.changed.wait_while(&mut queue, |queue| queue.groups.is_empty() && !queue.closing);
        let Some((group, failure)) = queue.groups.pop_front() else { return };
        if let Err(error) = MutexGuard::unlocked(&mut queue, || run_queued(group)) {
            failure.0.lock().get_or_insert(error);
        }
        queue.unfinished -= 1;
        shared.changed.notify_all();
    }
}

fn run_queued(group: Group) -> Result<()> {
    group.iter().for_each(|queued| queued.communicator.await_finished(queued.after));
    let submissions = group.iter().map(|queued| Submission {
        communicator: &queued.communicator.core,
        call: &queued.call,
        stream: 0,
    });
    // SAFETY: promised to `enqueue`.
    let outcome = unsafe { submit_group(submissions) };
    group.iter().for_each(|queued| queued.communicator.finish_one());
    outcome
}
