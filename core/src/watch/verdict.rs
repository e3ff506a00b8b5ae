//! From a fault, which names only the nearest rank, to the first cause.

use std::time::{Duration, Instant};

use anyccl_net::Departure;

use super::cause::Cause;
use super::desk::{Desk, Peer, State};
use super::inquiry::Inquiry;
use crate::{Fault, FaultKind, Peers};

/// How long word from other ranks may take. It comes within milliseconds unless they are frozen.
const NEWS_LIMIT: Duration = Duration::from_secs(2);
/// A link can fail with both its ends well, and then no word comes.
const NEWS_LIMIT_FOR_LINKS: Duration = Duration::from_millis(300);

impl State {
    /// `None` while word from another rank may tell more.
    fn cause_of(&self, fault: Fault, reader: usize) -> Option<Cause> {
        let suspect = match fault.kind {
            _ if self.alarm.is_some() => return self.alarm.clone(),
            FaultKind::Mismatch => return None,
            FaultKind::PeerDeparted if fault.peer == reader => return Some(Cause::left(reader)),
            FaultKind::Aborted | FaultKind::Link if fault.rank != reader => fault.rank,
            FaultKind::PeerDeparted | FaultKind::Link => fault.peer,
            _ => return Some(Cause::Plain(fault.to_word())),
        };
        let Peer { departure, bulletin } = self.peers.get(suspect)?;
        // A death comes first, since the suspect may have aborted or left on hearing of it.
        let death = self.dead.keys().next().copied().map(Cause::Died);
        death.or_else(|| bulletin.cause.clone()).or_else(|| match (*departure)? {
            Departure::Died => Some(Cause::Died(suspect)),
            // In a chain of ranks that stop for want of each other, none need wait for the one before.
            Departure::Withdrew => self.first_cause.clone(),
            Departure::Gone => self.first_cause.clone().or(Some(Cause::left(suspect))),
            Departure::Left | Departure::Silent(_) => Some(Cause::left(suspect)),
        })
    }

    pub fn best_guess(&self, fault: Fault, reader: usize) -> Cause {
        let is_own_abort = (fault.kind, fault.rank) == (FaultKind::Aborted, reader);
        self.cause_of(fault, reader).filter(|_| !is_own_abort).unwrap_or(Cause::Plain(fault.to_word()))
    }
}

impl Desk {
    /// Returns the verdict, which is `cause` unless there is one already.
    pub fn conclude(&self, cause: impl FnOnce(&State) -> Cause) -> Cause {
        let own_abort = Cause::Plain(Fault { kind: FaultKind::Aborted, rank: self.rank, peer: self.rank }.to_word());
        self.update(|state| {
            state.verdict.clone().unwrap_or_else(|| {
                let cause = cause(state);
                state.report_is_due = cause != own_abort && cause != Cause::left(self.rank);
                state.verdict.insert(cause).clone()
            })
        })
    }

    pub fn judge(&self, fault: Fault, peers: &Peers) -> Cause {
        if let Some(verdict) = self.state.lock().verdict.clone() {
            return verdict;
        }
        let is_own_link = (fault.kind, fault.rank) == (FaultKind::Link, self.rank);
        let deadline = Instant::now() + if is_own_link { NEWS_LIMIT_FOR_LINKS } else { NEWS_LIMIT };
        let is_known = |state: &State| state.verdict.is_some() || state.cause_of(fault, self.rank).is_some();
        if fault.kind == FaultKind::Mismatch && [fault.rank, fault.peer].contains(&self.rank) {
            let other = if fault.rank == self.rank { fault.peer } else { fault.rank };
            let found = Inquiry::new(self, peers, deadline).compare_calls(other);
            return self.conclude(|state| state.alarm.clone().unwrap_or(found));
        }
        self.changed.wait_while_until(&mut self.state.lock(), |state| !is_known(state) && !state.is_closing, deadline);
        // A peer that has neither gone nor failed by itself has only lost its end of a pipe.
        let has_lost_pipe = fault.kind == FaultKind::PeerDeparted && Instant::now() >= deadline;
        let unexplained = if has_lost_pipe { Fault { kind: FaultKind::Link, ..fault } } else { fault };
        let own = match peers.link_failure.get().cloned().filter(|_| is_own_link) {
            Some((peer, error)) => Cause::Link { rank: self.rank, peer, error },
            None => Cause::Plain(unexplained.to_word()),
        };
        self.conclude(|state| state.cause_of(fault, self.rank).unwrap_or(own))
    }
}
