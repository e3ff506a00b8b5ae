//! Questions to single ranks: which of their calls differs from this rank's, and whether they wait for it in turn.

use std::time::{Duration, Instant};

use anyccl_net::Departure;

use super::cause::Cause;
use super::circle::{self, Finding, counterpart};
use super::desk::{Desk, Peer, State};
use super::household::Resident;
use super::ledger::{earliest_mismatch, mismatch};
use super::standing::{Place, Question, Standing, Testimony, encode};
use crate::Peers;
use crate::journal::{Entry, Wait, last_of};

pub struct Inquiry<'a> {
    desk: &'a Desk,
    peers: &'a Peers,
    deadline: Instant,
}

fn is_needless(state: &State) -> bool {
    state.is_closing || state.verdict.is_some() || state.alarm.is_some()
}

impl<'a> Inquiry<'a> {
    pub fn new(desk: &'a Desk, peers: &'a Peers, deadline: Instant) -> Self {
        Self { desk, peers, deadline }
    }

    fn ask(&self, rank: usize, question: Question) -> Option<Testimony> {
        if rank == self.desk.rank {
            return Some(self.desk.testimony(question));
        }
        let is_needless = || is_needless(&self.desk.state.lock());
        let limit = self.deadline.checked_duration_since(Instant::now())?;
        postcard::from_bytes(&self.peers.mesh.question(rank, &encode(&question), limit, &is_needless).ok()?).ok()
    }

    /// Of a rank that has left, only its last calls are known.
    fn last_words_of(&self, rank: usize) -> Vec<Entry> {
        let mut state = self.desk.state.lock();
        let may_speak =
            |state: &mut State| !is_needless(state) && state.peers[rank].departure <= Some(Departure::Withdrew);
        self.desk.changed.wait_while_until(&mut state, may_speak, self.deadline);
        let Standing { last, last_collective, .. } = state.peers[rank].bulletin.standing;
        last_collective.into_iter().chain(last).collect()
    }

    /// The calls that both remember of their dealings, this rank's first, and whether the peer has answered.
    fn calls_with(&self, peer: usize) -> ([Vec<Entry>; 2], bool) {
        let ours = self.desk.testimony(Question::History(peer)).calls;
        let theirs = self.ask(peer, Question::History(self.desk.rank));
        let has_answered = theirs.is_some();
        ([ours, theirs.map_or_else(|| self.last_words_of(peer), |testimony| testimony.calls)], has_answered)
    }

    fn conflict_among(&self, peer: usize, [ours, theirs]: &[Vec<Entry>; 2]) -> Option<Cause> {
        let rank = self.desk.rank;
        let conflicts = ours.iter().flat_map(|&own| {
            let track = counterpart(own.track(), rank);
            let differs = move |other: &&Entry| other.track() == track && other.conflicts_with(own);
            theirs.iter().filter(differs).map(move |&other| [(rank, own), (peer, other)])
        });
        earliest_mismatch(conflicts.collect(), self.desk.ranks)
    }

    /// With a rank that is too far ahead for the ledger. Also returns whether it has answered.
    pub fn conflict_with(&self, peer: usize) -> (Option<Cause>, bool) {
        let (calls, has_answered) = self.calls_with(peer);
        (self.conflict_among(peer, &calls), has_answered)
    }

    /// If this rank waits to send to a peer that has ended that collective too long ago to remember it. Had the peer
    /// made the same call, it would have taken all the data.
    pub fn overtaking(&self, Wait { call, peer, .. }: Wait) -> Option<Cause> {
        let (rank, ranks) = (self.desk.rank, self.desk.ranks);
        let calls = call.only_sends(rank, peer).then(|| self.ask(peer, Question::History(rank)))??.calls;
        let collectives = calls.into_iter().filter(|call| !call.is_transfer());
        let is_forgotten = collectives.clone().all(|theirs| theirs.has_reached(call.number.wrapping_add(1)));
        let last = last_of(collectives).filter(|_| is_forgotten)?;
        let waiting = format!("rank {rank} still sends in {}", call.describe(ranks));
        Some(mismatch([(rank, waiting), (peer, format!("rank {peer} has got to {}", last.describe(ranks)))]))
    }

    /// After a message of one of the two has not been what the other expected.
    pub fn compare_calls(&self, peer: usize) -> Cause {
        const PAUSE: Duration = Duration::from_millis(20);
        const PATIENCE: Duration = Duration::from_millis(400);

        let (rank, ranks, (mut calls, mut has_answered)) = (self.desk.rank, self.desk.ranks, self.calls_with(peer));
        let started = Instant::now();
        // A GPU's message can overtake the entry in its journal.
        while has_answered && self.conflict_among(peer, &calls).is_none() && started.elapsed() < PATIENCE {
            std::thread::sleep(PAUSE);
            let later;
            (later, has_answered) = self.calls_with(peer);
            if has_answered {
                calls = later;
            }
        }
        self.conflict_among(peer, &calls).unwrap_or_else(|| {
            let side = |(rank, calls): (usize, &Vec<Entry>)| match calls.iter().max_by_key(|call| call.order) {
                Some(last) => (rank, format!("rank {rank} has got to {}", last.describe(ranks))),
                None => (rank, format!("the call of rank {rank} is not known")),
            };
            mismatch([(rank, &calls[0]), (peer, &calls[1])].map(side))
        })
    }

    /// Also through the communicators of the ranks that this one's wait holds up.
    pub fn trace(&self, held: &[Resident]) -> Option<Finding> {
        let has_stopped =
            |peer| self.desk.state.lock().peers.get(peer).is_some_and(|peer: &Peer| peer.departure.is_some());
        let ask = |place: Place, about| {
            if place.communicator == self.desk.name {
                return self.ask(place.rank, Question::Waits(about));
            }
            let resident = held.iter().find(|resident| resident.place.communicator == place.communicator)?;
            let (desk, peers) = resident.desk.upgrade().zip(resident.peers.upgrade())?;
            Inquiry::new(&desk, &peers, self.deadline).ask(place.rank, Question::Waits(about))
        };
        circle::trace(self.desk.place(), !held.is_empty(), ask, has_stopped)
    }
}
