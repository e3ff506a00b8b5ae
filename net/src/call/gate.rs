//! Takes calls through the handshake. Strangers get a bounded number of descriptors and no wait of ours.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, PollFlags, eventfd};

use super::handshake::{Challenge, Header, MAX_GREETING, apology};
use super::listener::Listener;
use super::wire::{MAX_FRAME, Wire};
use crate::patience::{Ready, Watch};
use crate::secret::Secret;
use crate::{Error, Result};

/// One more pushes out the oldest. If that was a slow rank, it calls again.
const MAX_STRANGERS: usize = 32;
/// Calls that have knocked or are being served. More wait in the kernel.
const MAX_GUESTS: usize = 64;
const STRANGER_LIMIT: Duration = Duration::from_secs(10);
const GUEST_LIMIT: Duration = Duration::from_secs(600);
const SHORTAGE_PAUSE: Duration = Duration::from_millis(20);
/// After a lack of descriptors has lasted so long, callers are told of it, and wait no more.
const SHORTAGE_PATIENCE: Duration = Duration::from_millis(500);

pub type Secrets<'a> = &'a dyn Fn(&Header) -> Option<Secret>;

pub struct Call {
    pub header: Header,
    /// The caller's first message.
    pub opening: Vec<u8>,
    pub wire: Wire,
}

enum Stage {
    Stranger,
    Knocked(Challenge),
    Proved(Header),
}

struct Caller {
    wire: Wire,
    stage: Stage,
    deadline: Instant,
}

impl Caller {
    fn is_stranger(&self) -> bool {
        matches!(self.stage, Stage::Stranger)
    }

    /// Gives the opening once that has arrived.
    fn advance(&mut self, secrets: Secrets<'_>) -> Result<Option<(Header, Vec<u8>)>> {
        loop {
            let limit = if matches!(self.stage, Stage::Proved(_)) { MAX_FRAME } else { MAX_GREETING };
            let Some(frame) = self.wire.try_receive(limit)? else { return Ok(None) };
            match &self.stage {
                Stage::Stranger => {
                    let (answer, challenge) = Challenge::new(&frame, secrets)?;
                    self.wire.post(&answer);
                    self.stage = Stage::Knocked(challenge.ok_or(Error::WrongSecret)?);
                    self.deadline = Instant::now() + GUEST_LIMIT;
                    return Ok(None);
                }
                Stage::Knocked(challenge) if challenge.is_met_by(&frame) => {
                    self.stage = Stage::Proved(challenge.header)
                }
                Stage::Knocked(_) => return Err(Error::WrongSecret),
                Stage::Proved(header) => return Ok(Some((*header, frame))),
            }
        }
    }
}

/// Why calls cannot be accepted.
pub struct Shortage {
    pub error: io::Error,
    pub since: Instant,
    retry: Instant,
}

pub struct Gate {
    /// The oldest first.
    callers: Vec<Caller>,
    pub shortage: Option<Shortage>,
    /// A descriptor to give up for that.
    spare: Option<OwnedFd>,
}

fn spare_descriptor() -> Option<OwnedFd> {
    eventfd(0, EventfdFlags::CLOEXEC).ok()
}

impl Default for Gate {
    fn default() -> Self {
        Self { callers: Vec::new(), shortage: None, spare: spare_descriptor() }
    }
}

impl Gate {
    /// `served` counts the calls that the owner still holds.
    pub fn watch<'a>(&'a self, watch: &mut Watch<'a>, listeners: impl Iterator<Item = &'a Listener>, served: usize) {
        for caller in &self.callers {
            watch.add(caller.wire.as_fd(), PollFlags::IN);
            watch.wake_by(Some(caller.deadline));
        }
        let retry = self.shortage.as_ref().map(|shortage| shortage.retry).filter(|&retry| retry > Instant::now());
        watch.wake_by(retry);
        if retry.is_none() && served + self.callers.len() - self.strangers() < MAX_GUESTS {
            listeners.for_each(|listener| watch.add(listener.as_fd(), PollFlags::IN));
        }
    }

    pub fn turn<'a>(
        &mut self,
        ready: &Ready,
        listeners: impl Iterator<Item = &'a Listener>,
        secrets: Secrets<'_>,
    ) -> Vec<Call> {
        let (mut calls, now) = (Vec::new(), Instant::now());
        for caller in std::mem::take(&mut self.callers) {
            if ready.has(&caller.wire) {
                calls.extend(self.advance(caller, secrets));
            } else if caller.deadline > now {
                self.callers.push(caller);
            }
        }
        for listener in listeners.filter(|&listener| ready.has(listener)) {
            match listener.accept() {
                Ok(None) => {}
                Ok(Some(wire)) => {
                    self.shortage = None;
                    let caller = Caller { wire, stage: Stage::Stranger, deadline: now + STRANGER_LIMIT };
                    calls.extend(self.advance(caller, secrets));
                    if self.strangers() > MAX_STRANGERS {
                        self.expel_stranger();
                    }
                }
                Err(_) if self.expel_stranger() => {}
                Err(error) => {
                    let since = self.shortage.as_ref().map_or(now, |shortage| shortage.since);
                    self.shortage = Some(Shortage { error, since, retry: now + SHORTAGE_PAUSE });
                    if now - since > SHORTAGE_PATIENCE {
                        self.spare = None;
                        listener.accept().into_iter().flatten().for_each(|mut wire| wire.post(&apology()));
                    }
                }
            }
        }
        if self.spare.is_none() {
            self.spare = spare_descriptor();
        }
        calls
    }

    fn advance(&mut self, mut caller: Caller, secrets: Secrets<'_>) -> Option<Call> {
        match caller.advance(secrets) {
            Ok(Some((header, opening))) => return Some(Call { header, opening, wire: caller.wire }),
            Ok(None) if caller.deadline > Instant::now() => self.callers.push(caller),
            Ok(None) => {}
            Err(error) => log::trace!("dropped a caller: {error}"),
        }
        None
    }

    fn strangers(&self) -> usize {
        self.callers.iter().filter(|caller| caller.is_stranger()).count()
    }

    fn expel_stranger(&mut self) -> bool {
        self.callers.iter().position(Caller::is_stranger).map(|oldest| self.callers.remove(oldest)).is_some()
    }
}
