//! Questions to single ranks: which of their calls differs from this rank's, and whether they wait for it in turn.

use std::collections::HashSet;
use std::time::Instant;

use anyccl_net::Departure;

use super::cause::Cause;
use super::desk::{Desk, Peer, State};
use super::ledger::{earliest_mismatch, mismatch};
use super::standing::{Standing, Testimony, encode};
use crate::Peers;
use crate::device::Track;
use crate::journal::{Entry, Wait, last_of};

/// Of a longer circle, an error shows only the start.
const MOST_HOPS_SHOWN: usize = 8;

/// Ranks, each of which waits for a call that the next will make only after its own wait.
pub struct Circle(Vec<(usize, Wait)>);

impl Circle {
    fn has_same_waits(&self, other: &Self) -> bool {
        let waits = |circle: &Self| circle.0.iter().map(|&(rank, wait)| (rank, wait.call)).collect::<Vec<_>>();
        waits(self) == waits(other)
    }

    /// Whether each rank has polled in vain since `earlier`, and so is not just slow to notice what it has been sent.
    /// `None` if that was another circle.
    pub fn confirms(&self, earlier: &Self) -> Option<bool> {
        let all_have_polled = || self.0.iter().zip(&earlier.0).all(|((_, now), (_, then))| now.pulse != then.pulse);
        self.has_same_waits(earlier).then(all_have_polled)
    }

    pub fn into_cause(mut self, ranks: usize) -> Cause {
        let lowest = (0..self.0.len()).min_by_key(|&hop| self.0[hop].0).unwrap_or(0);
        self.0.rotate_left(lowest);
        let hop = |(rank, wait): &(usize, Wait)| format!("rank {rank} is in {}", wait.call.describe(ranks));
        let mut hops: Vec<_> = self.0.iter().take(MOST_HOPS_SHOWN).map(hop).collect();
        hops.extend((self.0.len() > hops.len()).then(|| format!("{} more", self.0.len() - hops.len())));
        let calls = format!("they wait for each other, so their order differs: {}", hops.join("; "));
        Cause::Mismatch { ranks: [0, 1].map(|hop| self.0[hop % self.0.len()].0), calls }
    }
}

pub enum Finding {
    Circle(Circle),
    /// This rank waits for a call that this peer, which has stopped, has not begun.
    Forsaken(usize),
}

/// The track of `rank`'s peer that pairs up with `rank`'s own.
fn counterpart(track: Track, rank: usize) -> Track {
    match track {
        Track::Collectives => Track::Collectives,
        Track::Send(_) => Track::Recv(rank),
        Track::Recv(_) => Track::Send(rank),
    }
}

/// All ranks of a circle set out to find it, and only the one with the highest goes all the way. Being unrelated to
/// the ranks' order, it stops the others after a logarithmic number of hops, in a pipeline too.
fn priority(rank: usize) -> u32 {
    (rank as u32).wrapping_mul(0x9e37_79b1)
}

pub struct Inquiry<'a> {
    desk: &'a Desk,
    peers: &'a Peers,
    deadline: Instant,
}

impl<'a> Inquiry<'a> {
    pub fn new(desk: &'a Desk, peers: &'a Peers, deadline: Instant) -> Self {
        Self { desk, peers, deadline }
    }

    fn ask(&self, rank: usize, about: usize) -> Option<Testimony> {
        if rank == self.desk.rank {
            return Some(self.desk.testimony(about));
        }
        let is_needless = || {
            let state = self.desk.state.lock();
            state.is_closing || state.verdict.is_some() || state.alarm.is_some()
        };
        let limit = self.deadline.checked_duration_since(Instant::now())?;
        postcard::from_bytes(&self.peers.mesh.question(rank, &encode(&about), limit, &is_needless).ok()?).ok()
    }

    /// Of a rank that has left, only its last calls are known.
    fn last_words_of(&self, rank: usize) -> Vec<Entry> {
        let mut state = self.desk.state.lock();
        let may_speak = |state: &mut State| {
            let is_needless = state.is_closing || state.verdict.is_some() || state.alarm.is_some();
            !is_needless && state.peers[rank].departure <= Some(Departure::Withdrew)
        };
        self.desk.changed.wait_while_until(&mut state, may_speak, self.deadline);
        let Standing { last, last_collective, .. } = state.peers[rank].bulletin.standing;
        last_collective.into_iter().chain(last).collect()
    }

    /// After a message of one of the two has not been what the other expected.
    pub fn compare_calls(&self, peer: usize) -> Cause {
        let (rank, ranks) = (self.desk.rank, self.desk.ranks);
        let ours = self.desk.testimony(peer).calls;
        let theirs = self.ask(peer, rank).map_or_else(|| self.last_words_of(peer), |testimony| testimony.calls);
        let conflicts = ours.iter().flat_map(|&own| {
            let track = counterpart(own.track(), rank);
            let differs = move |other: &&Entry| other.track() == track && other.conflicts_with(own);
            theirs.iter().filter(differs).map(move |&other| [(rank, own), (peer, other)])
        });
        earliest_mismatch(conflicts.collect(), ranks).unwrap_or_else(|| {
            let side = |(rank, calls): (usize, &Vec<Entry>)| match calls.iter().max_by_key(|call| call.order) {
                Some(last) => (rank, format!("rank {rank} has got to {}", last.describe(ranks))),
                None => (rank, format!("the call of rank {rank} is not known")),
            };
            mismatch([(rank, &ours), (peer, &theirs)].map(side))
        })
    }

    pub fn trace(&self) -> Option<Finding> {
        let has_stopped =
            |peer| self.desk.state.lock().peers.get(peer).is_some_and(|peer: &Peer| peer.departure.is_some());
        trace(self.desk.rank, |rank, about| self.ask(rank, about), has_stopped)
    }
}

/// Follows the origin's waits to the ranks that they are for, and theirs in turn.
fn trace(
    origin: usize,
    ask: impl Fn(usize, usize) -> Option<Testimony>,
    has_stopped: impl Fn(usize) -> bool,
) -> Option<Finding> {
    let own = ask(origin, origin)?.standing;
    let (mut path, mut visited) = (Vec::new(), HashSet::from([origin]));
    // Each with the length of the path that leads to it.
    let mut open: Vec<_> = own.waits.iter().rev().map(|&wait| (0, origin, wait)).collect();
    while let Some((depth, rank, wait @ Wait { call, peer, .. })) = open.pop() {
        path.truncate(depth);
        path.push((rank, wait));
        if call.needs_all() && rank != origin {
            if !own.has_begun_collective(call.number) && own.awaited_collective().is_none() {
                return Some(Finding::Circle(Circle(path)));
            }
            continue;
        }
        let had_stopped = has_stopped(peer);
        let Some(Testimony { standing: Standing { mut waits, is_conclusive, .. }, calls }) = ask(peer, rank) else {
            continue;
        };
        let track = counterpart(call.track(), rank);
        let last = last_of(calls.into_iter().filter(|call| call.track() == track));
        let has_begun = last.is_some_and(|last| last.has_reached(call.number));
        if has_begun || waits.iter().any(|wait| wait.call.track() == track) {
            // The peer is at it. Only a collective can be held up by a third rank, and not by a later one.
            waits.retain(|wait| !call.is_transfer() && !wait.call.is_transfer() && call.has_reached(wait.call.number));
        } else if peer == origin && is_conclusive {
            return Some(Finding::Circle(Circle(path)));
        } else if had_stopped && rank == origin {
            return Some(Finding::Forsaken(peer));
        }
        let will_trace = priority(peer) > priority(origin) && waits.iter().any(|wait| wait.call.is_transfer());
        if own.is_conclusive && is_conclusive && !will_trace && !waits.is_empty() && visited.insert(peer) {
            open.extend(waits.into_iter().rev().map(|wait| (depth + 1, peer, wait)));
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Collective::*;

    /// Each rank has begun these calls, and waits in the last for that peer.
    fn is_circle(ranks: &[(&[Entry], usize)], inconclusive: Option<usize>) -> bool {
        let ask = |rank: usize, _| {
            let (calls, peer) = ranks[rank];
            let standing = Standing {
                last: None,
                last_collective: last_of(calls.iter().copied().filter(|call| !call.is_transfer())),
                waits: vec![Wait { call: *calls.last()?, peer, pulse: 0 }],
                is_conclusive: inconclusive != Some(rank),
            };
            Some(Testimony { standing, calls: calls.into() })
        };
        matches!(trace(0, ask, |_| false), Some(Finding::Circle(_)))
    }

    #[test]
    fn a_circle_needs_the_whole_truth_from_each_of_its_ranks() {
        let ranks = [(&[Entry::example(Recv, 0, 1)][..], 1), (&[Entry::example(Barrier, 0, 0)], 0)];
        assert_eq!([None, Some(0), Some(1)].map(|rank| is_circle(&ranks, rank)), [true, false, false]);
    }

    /// Rank 2's broadcast is still on its way to rank 1, which will then send to rank 0.
    #[test]
    fn a_later_collective_of_the_awaited_rank_closes_none() {
        let broadcast = Entry::example(Broadcast, 0, 2);
        let (receiver, root) = ([broadcast, Entry::example(Recv, 0, 1)], [broadcast, Entry::example(AllReduce, 1, 0)]);
        assert!(!is_circle(&[(&receiver, 1), (&[broadcast], 2), (&root, 0)], None));
    }
}
