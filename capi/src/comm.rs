//! What a handle stands for, from before its rank joins until it ends.

use std::sync::{Arc, OnceLock};

use anyccl::{Communicator, Config, Device, Error, Seat};
use parking_lot::Mutex;

use crate::handles::Handle;
use crate::outcome::{Code, Failure, Result, invalid, misuse};
use crate::shortcut::Shortcut;
use crate::values::Types;
use crate::{fork, memory, operations};

/// All that a collective needs.
pub struct Live {
    pub handle: Handle,
    pub types: Types,
    /// A call on the CPU takes until it is done, so a non-blocking communicator gives it a thread.
    pub runs_in_background: bool,
    pub communicator: Communicator,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Joining,
    Ready,
    Suspended,
    Revoked,
    Finalized,
    Ended,
}

pub struct Comm {
    pub handle: Handle,
    pub device: Device,
    pub config: Config,
    pub is_blocking: bool,
    /// If a shrink has made it: each rank's number before.
    pub former_ranks: OnceLock<Vec<usize>>,
    state: Mutex<State>,
    _use: fork::Use,
}

struct State {
    phase: Phase,
    /// Unknown until a split has dealt it.
    seat: Option<Seat>,
    live: Option<Shortcut>,
    /// Whether a thread is making its non-blocking calls.
    is_busy: bool,
    /// What such a thread has met.
    failure: Option<Failure>,
}

impl State {
    fn settled(&self) -> Result<()> {
        if self.is_busy || (self.phase == Phase::Joining && self.failure.is_none()) {
            return Err(invalid("an earlier call is in progress; wait until ncclCommGetAsyncError reports its end"));
        }
        Ok(())
    }
}

impl Comm {
    pub fn new(device: Device, config: Config, is_blocking: bool, usage: fork::Use) -> Result<Arc<Self>> {
        usage.extend_to(device);
        let state = Mutex::new(State { phase: Phase::Joining, seat: None, live: None, is_busy: false, failure: None });
        let former_ranks = OnceLock::new();
        Handle::insert(|handle| Self { handle, device, config, is_blocking, former_ranks, state, _use: usage })
    }

    /// Keeps the shortcut open exactly while calls are allowed.
    fn update<R>(&self, change: impl FnOnce(&mut State) -> R) -> R {
        let mut state = self.state.lock();
        let result = change(&mut state);
        if let Some(shortcut) = &state.live {
            shortcut.set_open(state.phase == Phase::Ready && !state.is_busy && state.failure.is_none());
        }
        result
    }

    pub fn phase(&self) -> Phase {
        self.state.lock().phase
    }

    /// An end is final.
    pub fn enter(&self, phase: Phase) {
        self.update(|state| state.phase = if state.phase == Phase::Ended { Phase::Ended } else { phase });
    }

    pub fn is_busy(&self) -> bool {
        self.state.lock().is_busy
    }

    pub fn become_busy(&self) {
        self.update(|state| state.is_busy = true);
    }

    pub fn settle(&self, outcome: &Result<()>) {
        self.update(|state| {
            state.is_busy = false;
            state.failure = state.failure.take().or_else(|| outcome.clone().err());
        });
    }

    pub fn forget_failure(&self) {
        self.update(|state| state.failure = None);
    }

    /// Its phase, unless it is busy or has failed.
    pub fn settled_phase(&self) -> Result<Phase> {
        let state = self.state.lock();
        state.settled()?;
        state.failure.clone().map_or(Ok(state.phase), Err)
    }

    /// Refuses a communicator that is busy.
    pub fn settled(&self) -> Result<()> {
        self.state.lock().settled()
    }

    pub fn seat(&self) -> Result<Seat> {
        let state = self.state.lock();
        state.settled()?;
        state.seat.ok_or_else(|| state.failure.clone().unwrap_or_else(|| Error::Aborted.into()))
    }

    /// In whatever phase.
    pub fn live(&self) -> Option<Arc<Live>> {
        self.state.lock().live.as_ref().map(|shortcut| shortcut.0.clone())
    }

    pub fn ready(&self) -> Result<Arc<Live>> {
        match (self.settled_phase()?, self.live()) {
            (Phase::Ready, Some(live)) => Ok(live),
            (Phase::Suspended, _) => Err(misuse("the communicator is suspended; call ncclCommResume")),
            (Phase::Revoked, _) => Err(Error::Revoked.into()),
            (Phase::Finalized, _) => Err(misuse("the communicator has been finalized")),
            _ => Err(Error::Aborted.into()),
        }
    }

    /// What `ncclCommGetAsyncError` reports.
    pub fn progress(&self) -> Result<Code> {
        let state = self.state.lock();
        if state.settled().is_err() {
            return Ok(Code::InProgress);
        }
        state.failure.clone().map_or(Ok(()), Err)?;
        let live = state.live.as_ref().filter(|_| state.phase != Phase::Revoked);
        live.map_or(Ok(()), |live| live.0.communicator.status())?;
        Ok(Code::Success)
    }

    /// Takes a seat, and stays in its phase. It gives up when this communicator ends, or when told to.
    pub fn join(&self, seat: Seat, give_up: impl Fn() -> bool) -> Result<()> {
        self.update(|state| state.seat = Some(seat));
        let give_up = || self.phase() == Phase::Ended || give_up();
        self.adopt(seat, Communicator::join(self.device, seat, &self.config, give_up)?)
    }

    pub fn adopt(&self, seat: Seat, communicator: Communicator) -> Result<()> {
        self.update(|state| state.seat = Some(seat));
        let shortcut = Shortcut(Arc::new(Live {
            handle: self.handle,
            types: Types::of(&communicator),
            runs_in_background: !self.is_blocking && self.device == Device::HOST,
            communicator,
        }));
        let unwanted = self.update(|state| match state.phase {
            Phase::Ended => Some(shortcut),
            _ => state.live.replace(shortcut),
        });
        unwanted.map_or(Ok(()), |_| Err(Error::Aborted.into()))
    }

    /// Takes its communicator away, once other threads' calls have left it, and keeps a seat in the next.
    pub fn vacate(&self, next: Seat) -> Option<Arc<Live>> {
        let shortcut = self.update(|state| {
            state.seat = Some(next);
            state.live.take()
        });
        shortcut.map(|shortcut| shortcut.0.clone())
    }

    /// Makes the handle stale. The result waits for other threads' calls when it is dropped.
    pub fn end(&self) -> Option<Shortcut> {
        let shortcut = self.update(|state| {
            state.phase = Phase::Ended;
            state.live.take()
        });
        shortcut.iter().for_each(|shortcut| shortcut.set_open(false));
        self.handle.remove();
        shortcut
    }
}

impl Drop for Comm {
    fn drop(&mut self) {
        memory::forget_registrations(self.handle);
        operations::forget(self.handle);
    }
}
