use std::cell::Cell;
use std::thread;
use std::time::{Duration, Instant};

use crate::{Communicator, Error, Result};

/// How long a wait goes on. Its clock starts when it is first asked, so a short wait never reads the time.
pub struct Patience<'a> {
    limit: Duration,
    pub(super) is_interrupted: &'a dyn Fn() -> bool,
    on_waiting: Option<&'a dyn Fn()>,
    started: Cell<Option<Instant>>,
    asked_after: Cell<Duration>,
    end: Cell<Option<End>>,
}

#[derive(Clone, Copy, PartialEq)]
enum End {
    Interrupted,
    TimedOut,
}

impl<'a> Patience<'a> {
    /// Between two questions to `is_interrupted`, which may be slow to answer.
    pub(super) const INTERVAL: Duration = Duration::from_millis(25);

    #[inline]
    pub fn new(limit: Duration, is_interrupted: &'a dyn Fn() -> bool) -> Self {
        let (started, asked_after, end) = Default::default();
        Self { limit, is_interrupted, on_waiting: None, started, asked_after, end }
    }

    /// Runs `on_waiting` when its clock starts.
    #[inline]
    pub fn announcing(self, on_waiting: &'a dyn Fn()) -> Self {
        Self { on_waiting: Some(on_waiting), ..self }
    }

    /// Once it is, it stays so.
    pub fn is_spent(&self) -> bool {
        let waited = self.waited();
        if self.end.get().is_none() && waited >= self.asked_after.get() + Self::INTERVAL {
            self.asked_after.set(waited);
            self.end.set((self.is_interrupted)().then_some(End::Interrupted));
        }
        self.end.set(self.end.get().or((waited >= self.limit).then_some(End::TimedOut)));
        self.end.get().is_some()
    }

    /// Turns an abort that the time limit has caused into an error that says so.
    #[inline]
    pub fn explain<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.map_err(|error| if self.end.get() == Some(End::TimedOut) { self.error() } else { error })
    }

    /// Waits for what the communicators have in their streams, and aborts them if it is spent first.
    pub fn finish(&self, communicators: &[&Communicator]) -> Result<()> {
        thread::scope(|scope| {
            // Their errors are for their calls to report.
            let finish = || communicators.iter().for_each(|communicator| _ = communicator.finish());
            let finishing = thread::Builder::new().spawn_scoped(scope, finish);
            let finishing = finishing.map_err(Error::system("start a thread to wait in"))?;
            while !finishing.is_finished() {
                if self.is_spent() {
                    communicators.iter().for_each(|communicator| communicator.abort());
                    return Err(self.error());
                }
                rest(self.nap());
            }
            Ok(())
        })
    }

    /// Why it is spent.
    pub(super) fn error(&self) -> Error {
        match self.end.get() {
            Some(End::TimedOut) => {
                Error::Timeout(format!("timed out after {:?} of waiting for other ranks", self.limit))
            }
            _ => Error::Aborted,
        }
    }

    pub(super) fn has_ended(&self) -> bool {
        self.end.get().is_some()
    }

    /// How long to rest between polls.
    pub(super) fn nap(&self) -> Duration {
        nap_after(self.waited())
    }

    fn waited(&self) -> Duration {
        self.on_waiting.filter(|_| self.started.get().is_none()).inspect(|on_waiting| on_waiting());
        let now = Instant::now();
        let started = self.started.get().unwrap_or(now);
        self.started.set(Some(started));
        now - started
    }
}

/// None at first, and then a small part of the time so far.
pub(super) fn nap_after(waited: Duration) -> Duration {
    if waited < Duration::from_micros(500) { Duration::ZERO } else { (waited / 16).min(Duration::from_millis(1)) }
}

pub(super) fn rest(nap: Duration) {
    if nap.is_zero() { thread::yield_now() } else { thread::sleep(nap) }
}
