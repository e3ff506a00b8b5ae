//! How the direct API waits, and keeps its communicator from being used where that would hang.

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::time::Duration;

use anyccl::framework::{Patience, Prepared};
use anyccl::{Communicator, Config, Device, Seat, Stream};
use parking_lot::{Mutex, MutexGuard};
use pyo3::prelude::*;

use crate::arguments;
use crate::arrays::Arrays;
use crate::calls::Calls;
use crate::errors::{Error, to_python};
use crate::gil::Gil;
use crate::handle::{Handle, release};
use crate::waiting::{limit, wait};

/// Releasing the GIL costs as much as a small call, and getting it back from a busy thread takes milliseconds. So calls
/// up to this size keep it, until they wait in earnest.
const MOST_BYTES_WITH_GIL: usize = 64 << 10;
/// The peer that was waited for may be a thread that needs the GIL, so this many calls then release it at once.
const CALLS_AFTER_A_WAIT: u32 = 64;

/// What a wait is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Errand {
    SmallCall,
    Call,
    /// It does not wait for other threads' calls here, since a shrink must be able to end them.
    Other,
}

/// Its atomics change only under the GIL.
pub struct Rank {
    pub communicator: Handle<Communicator>,
    pub limit: Duration,
    pub number: usize,
    pub ranks: usize,
    pub device: Device,
    /// Held in a call without the GIL. Unlike at the communicator's own lock, a wait for it can be ended.
    turn: Mutex<()>,
    calls_without_gil: AtomicU32,
    /// The thread that is running signal handlers within a call, where another call would wait for ever. Or zero.
    interrupted_thread: AtomicUsize,
}

impl Rank {
    pub fn new(communicator: Communicator, limit: Duration) -> Self {
        let (number, ranks, device) = (communicator.rank(), communicator.ranks(), communicator.device());
        let (turn, calls_without_gil, interrupted_thread) = Default::default();
        Self {
            communicator: Handle::new(communicator),
            limit,
            number,
            ranks,
            device,
            turn,
            calls_without_gil,
            interrupted_thread,
        }
    }

    pub fn join(
        py: Python<'_>,
        device: Device,
        seat: Seat,
        mut config: Config,
        timeout: Option<f64>,
    ) -> PyResult<Self> {
        let limit = limit(timeout)?;
        if timeout.is_some() {
            config.init_timeout = limit;
            // Nobody waits for a call in a stream.
            config.call_timeout = (device != Device::HOST).then_some(limit).or(config.call_timeout);
        }
        let join = |patience: &Patience<'_>| Communicator::join(device, seat, &config, || patience.is_spent());
        Ok(Self::new(wait(py, Duration::MAX, join)?, limit))
    }

    /// Makes the calls that `describe` adds: in `stream`, or else before it returns. Their objects must live until then.
    #[inline(always)]
    pub fn run<'py>(
        &self,
        py: Python<'py>,
        stream: Option<i64>,
        describe: impl FnOnce(&mut Calls<'py>) -> PyResult<()>,
    ) -> PyResult<()> {
        let stream = stream.map(|stream| arguments::number(stream, "the handle of a stream")).transpose()?;
        let prepared = Prepared::new(self.number, self.ranks, self.device != Device::HOST);
        let mut calls = Calls { arrays: Arrays::new(self.device, stream), prepared };
        describe(&mut calls)?;
        self.make(py, &mut calls.prepared, stream)
    }

    fn make(&self, py: Python<'_>, prepared: &mut Prepared, stream: Option<usize>) -> PyResult<()> {
        let is_small = self.device == Device::HOST && prepared.bytes() <= MOST_BYTES_WITH_GIL;
        let errand = if is_small { Errand::SmallCall } else { Errand::Call };
        // SAFETY: `run` holds the arrays until this returns. In a stream, the caller does from then on. What is
        // prepared has only their addresses.
        unsafe {
            self.wait(py, errand, |communicator, patience| match stream {
                Some(stream) => prepared.launch(communicator, stream),
                None if prepared.is_on_gpu => {
                    prepared.run_in(communicator, &Stream::from_handle(self.device, 0)?, patience)
                }
                None => prepared.run(communicator, patience),
            })
        }
    }

    /// Runs `body` without the GIL, or for a small call, with the GIL until it asks its patience. That runs Python's
    /// signal handlers, and what one of them raises is the result.
    ///
    /// # Safety
    /// `body` must neither use nor drop any of Python's objects.
    #[inline(always)]
    pub unsafe fn wait<T>(
        &self,
        py: Python<'_>,
        errand: Errand,
        body: impl FnOnce(&Communicator, &Patience<'_>) -> anyccl::Result<T>,
    ) -> PyResult<T> {
        let communicator = self.communicator.get(py)?;
        // The other call may hold the communicator's lock, and need the GIL.
        let is_alone = Rc::strong_count(&communicator) == 2;
        if !is_alone && self.interrupted_thread.load(Relaxed) == this_thread() {
            return Err(Error::new_err("a signal handler cannot use the communicator whose call it interrupts"));
        }
        let calls_without_gil = self.calls_without_gil.load(Relaxed);
        self.calls_without_gil.store(calls_without_gil.saturating_sub(1), Relaxed);
        let keeps_gil = errand == Errand::SmallCall && is_alone && calls_without_gil == 0;

        let (raised, turn) = (OnceCell::new(), OnceCell::new());
        // SAFETY: passed on from the caller. What is declared above is dropped later.
        let gil = unsafe { Gil::new(py) };
        if !keeps_gil {
            gil.release();
        }
        let is_interrupted = || {
            if raised.get().is_none() {
                gil.with(|py| self.run_signal_handlers(py).map_err(|error| raised.set(error)).ok());
            }
            raised.get().is_some()
        };
        let on_waiting = || {
            // Nobody else has been able to take it.
            keeps_gil.then(|| turn.get_or_init(|| self.turn.lock()));
            gil.release();
        };
        let patience = Patience::new(self.limit, &is_interrupted).announcing(&on_waiting);
        let mut outcome = Ok(());
        if !keeps_gil && errand != Errand::Other {
            outcome = self.take_turn(&communicator, &patience).map(|own| _ = turn.set(own));
        }
        let outcome = outcome.and_then(|()| body(&communicator, &patience));
        drop(turn);
        if gil.take() && keeps_gil {
            self.calls_without_gil.store(CALLS_AFTER_A_WAIT, Relaxed);
        }
        drop(gil);
        release(py, communicator);
        raised.into_inner().map_or_else(|| outcome.map_err(to_python), Err)
    }

    fn take_turn(&self, communicator: &Communicator, patience: &Patience<'_>) -> anyccl::Result<MutexGuard<'_, ()>> {
        loop {
            if let Some(turn) = self.turn.try_lock_for(Duration::from_millis(25)) {
                return Ok(turn);
            }
            if patience.is_spent() {
                communicator.abort();
                return patience.explain(Err(anyccl::Error::Aborted));
            }
        }
    }

    /// Only the main thread has any, and the others return without letting go of the GIL.
    fn run_signal_handlers(&self, py: Python<'_>) -> PyResult<()> {
        let before = self.interrupted_thread.swap(this_thread(), Relaxed);
        let outcome = py.check_signals();
        self.interrupted_thread.store(before, Relaxed);
        outcome
    }
}

fn this_thread() -> usize {
    // SAFETY: it has no preconditions.
    unsafe { libc::pthread_self() as usize }
}
