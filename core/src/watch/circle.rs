//! Proves that a wait can never end, by following it to the rank that it is for, and that rank's waits in turn.

use std::collections::HashSet;

use super::cause::Cause;
use super::standing::{Place, Standing, Testimony};
use crate::device::Track;
use crate::journal::{Wait, last_of};

/// Of a longer circle, an error shows only the start.
const MOST_HOPS_SHOWN: usize = 8;

/// Ranks, each of which waits for a call that the next will make only after its own wait.
pub struct Circle(pub Vec<(Place, Wait)>);

impl Circle {
    fn has_same_waits(&self, other: &Self) -> bool {
        let waits = |circle: &Self| circle.0.iter().map(|&(place, wait)| (place, wait.call)).collect::<Vec<_>>();
        waits(self) == waits(other)
    }

    /// Whether each rank has polled in vain since `earlier`, and so is not just slow to notice what it has been sent.
    /// `None` if that was another circle.
    pub fn confirms(&self, earlier: &Self) -> Option<bool> {
        let all_have_polled = || self.0.iter().zip(&earlier.0).all(|((_, now), (_, then))| now.pulse != then.pulse);
        self.has_same_waits(earlier).then(all_have_polled)
    }

    /// For that communicator, if the circle goes through it.
    pub fn cause_in(&self, communicator: u128) -> Option<Cause> {
        let own = self.0.iter().enumerate().filter(|(_, (place, _))| place.communicator == communicator);
        let (lowest, &(first, wait)) = own.clone().min_by_key(|(_, (place, _))| place.rank)?;
        let is_tangled = own.count() < self.0.len();
        let hop = |(Place { communicator, rank, ranks }, wait): &(Place, Wait)| {
            let whose =
                if is_tangled { format!(" of communicator {:08x}", *communicator as u32) } else { String::new() };
            format!("rank {rank}{whose} is in {}", wait.call.describe(*ranks))
        };
        let mut hops: Vec<_> =
            self.0[lowest..].iter().chain(&self.0[..lowest]).take(MOST_HOPS_SHOWN).map(hop).collect();
        hops.extend((self.0.len() > hops.len()).then(|| format!("{} more", self.0.len() - hops.len())));
        let of = if is_tangled { " of communicators" } else { "" };
        let calls = format!("they wait for each other, so their order{of} differs: {}", hops.join("; "));
        let (next, _) = self.0[(lowest + 1) % self.0.len()];
        let second = if next.communicator == communicator { next.rank } else { wait.peer };
        Some(Cause::Mismatch { ranks: [first.rank, second], calls })
    }
}

pub enum Finding {
    Circle(Circle),
    /// This rank waits for a call that this peer, which has stopped, has not begun.
    Forsaken(usize),
}

/// The track of `rank`'s peer that pairs up with `rank`'s own.
pub fn counterpart(track: Track, rank: usize) -> Track {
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

/// `ask` gets a rank's word on its dealings with another. If the origin `is_holding` other communicators, a circle may
/// go through those, and the higher ranks cannot be left to find it.
pub fn trace(
    origin: Place,
    is_holding: bool,
    ask: impl Fn(Place, usize) -> Option<Testimony>,
    has_stopped: impl Fn(usize) -> bool,
) -> Option<Finding> {
    let own = ask(origin, origin.rank)?.standing;
    let (mut path, mut visited) = (Vec::new(), HashSet::from([origin]));
    // Each with the length of the path that leads to it.
    let mut open: Vec<_> = own.waits.iter().rev().map(|&wait| (0, origin, wait)).collect();
    while let Some((depth, place, wait @ Wait { call, .. })) = open.pop() {
        path.truncate(depth);
        path.push((place, wait));
        if call.needs_all() && place != origin && place.communicator == origin.communicator {
            if own.is_conclusive && !own.has_begun_collective(call.number) && own.awaited_collective().is_none() {
                return Some(Finding::Circle(Circle(path)));
            } else if !is_holding {
                continue;
            }
        }
        let peer = Place { rank: wait.peer, ..place };
        let had_stopped = place == origin && has_stopped(peer.rank);
        let Some(Testimony { standing: Standing { mut waits, is_conclusive, .. }, mut held_by, calls }) =
            ask(peer, place.rank)
        else {
            continue;
        };
        let track = counterpart(call.track(), place.rank);
        let last = last_of(calls.into_iter().filter(|call| call.track() == track));
        let has_begun = last.is_some_and(|last| last.has_reached(call.number));
        if has_begun || waits.iter().any(|wait| wait.call.track() == track) {
            // The peer is at it. Only a collective can be held up by a third rank, and not by a later one.
            waits.retain(|wait| !call.is_transfer() && !wait.call.is_transfer() && call.has_reached(wait.call.number));
            held_by.clear();
        } else if peer == origin && is_conclusive || held_by.iter().any(|&(holder, _)| holder == origin) {
            return Some(Finding::Circle(Circle(path)));
        } else if had_stopped {
            return Some(Finding::Forsaken(peer.rank));
        }
        let will_trace =
            !is_holding && priority(peer.rank) > priority(origin.rank) && waits.iter().any(|it| it.call.is_transfer());
        let next: Vec<_> = waits.into_iter().map(|wait| (peer, wait)).chain(held_by).collect();
        if own.is_conclusive && is_conclusive && !will_trace && !next.is_empty() && visited.insert(peer) {
            open.extend(next.into_iter().rev().map(|(place, wait)| (depth + 1, place, wait)));
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Collective::*;
    use crate::journal::Entry;

    /// Each rank has begun these calls, and waits in the last for that peer.
    fn is_circle(ranks: &[(&[Entry], usize)], inconclusive: Option<usize>) -> bool {
        let ask = |Place { rank, .. }, _| {
            let (calls, peer) = ranks[rank];
            let standing = Standing {
                last: None,
                last_collective: last_of(calls.iter().copied().filter(|call| !call.is_transfer())),
                waits: vec![Wait { call: *calls.last()?, peer, pulse: 0 }],
                is_conclusive: inconclusive != Some(rank),
            };
            Some(Testimony { standing, held_by: Vec::new(), calls: calls.into() })
        };
        let origin = Place { communicator: 0, rank: 0, ranks: ranks.len() };
        matches!(trace(origin, false, ask, |_| false), Some(Finding::Circle(_)))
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
