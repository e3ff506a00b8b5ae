//! For ranks that all reach each other. A rank copies its own block after it has sent, while the peers' are on their
//! way. With a `lead`, it sends that many tiles ahead of the one that it waits for.

use std::iter::once;

use super::{Outline, Seat};
use crate::primitives::*;
use crate::schedule::Operand::Local;
use crate::schedule::{Chunk, Step};

/// Sends each peer its chunk.
fn deal(seat: Seat) -> Step {
    together(seat.receivers().map(|peer| send(input(peer), peer)))
}

/// Takes each peer's chunk.
fn collect(seat: Seat) -> impl Iterator<Item = Step> {
    seat.senders().map(|peer| recv(peer, output(peer)))
}

/// The same, with `own` as this rank's.
fn collect_with(seat: Seat, own: Chunk) -> Step {
    together(once(copy(own, output(seat.rank))).chain(collect(seat)))
}

fn share(seat: Seat) -> Step {
    fold([Local(input(0))], seat.receivers().map(fifo))
}

pub fn one_shot_all_reduce(seat: Seat, lead: usize) -> Outline {
    let reduce = fold(seat.contributions(input(0)), [Local(output(0))]).completing();
    Outline::tiled(1, vec![share(seat), reduce.lagging(lead)])
}

pub fn two_shot_all_reduce(seat: Seat, lead: usize) -> Outline {
    let everyone = once(Local(output(seat.rank))).chain(seat.receivers().map(fifo));
    let reduce = fold(seat.contributions(input(seat.rank)), everyone).completing();
    let mut steps = vec![deal(seat), reduce, together(collect(seat)).lagging(lead)];
    // The results of the tile before are ahead of this one's contributions on every link.
    steps[1..].rotate_right(lead);
    Outline::tiled(seat.ranks, steps)
}

pub fn two_shot_reduce(seat: Seat) -> Outline {
    let result = if seat.is_root() { Local(output(seat.rank)) } else { fifo(seat.root) };
    let mut steps = vec![deal(seat), fold(seat.contributions(input(seat.rank)), [result]).completing()];
    steps.extend(seat.is_root().then(|| together(collect(seat))));
    Outline::tiled(seat.ranks, steps)
}

/// The root deals a chunk to each other rank, which passes it on.
pub fn two_shot_broadcast(seat: Seat) -> Outline {
    let chunk_of = |rank: usize| rank - usize::from(rank > seat.root);
    let is_helper = |&rank: &usize| rank != seat.root;
    let steps = if seat.is_root() {
        let own = (0..seat.ranks - 1).map(|chunk| copy(input(chunk), output(chunk)));
        vec![together(seat.receivers().map(|peer| send(input(chunk_of(peer)), peer))), together(own)]
    } else {
        let everyone = once(Local(output(chunk_of(seat.rank)))).chain(seat.receivers().filter(is_helper).map(fifo));
        let others = seat.senders().filter(is_helper).map(|peer| recv(peer, output(chunk_of(peer))));
        vec![fold([fifo(seat.root)], everyone), together(others)]
    };
    Outline::tiled(seat.ranks - 1, steps)
}

pub fn all_gather(seat: Seat, lead: usize) -> Outline {
    Outline::tiled(seat.ranks, vec![share(seat), collect_with(seat, input(0)).lagging(lead)])
}

pub fn reduce_scatter(seat: Seat, lead: usize) -> Outline {
    let reduce = fold(seat.contributions(input(seat.rank)), [Local(output(0))]).completing();
    Outline::tiled(seat.ranks, vec![deal(seat), reduce.lagging(lead)])
}

pub fn all_to_all(seat: Seat, lead: usize) -> Outline {
    Outline::tiled(seat.ranks, vec![deal(seat), collect_with(seat, input(seat.rank)).lagging(lead)])
}

/// In each round the two ranks whose numbers add up to it swap blocks, which works in place too.
pub fn pairwise_all_to_all(seat: Seat) -> Outline {
    let swap = |peer| match peer == seat.rank {
        true => vec![copy(input(peer), output(peer))],
        false => vec![send(input(peer), peer), recv(peer, output(peer))],
    };
    let partners = (0..seat.ranks).map(|round| (round + seat.ranks - seat.rank) % seat.ranks);
    Outline::tiled(seat.ranks, partners.flat_map(swap).collect())
}

pub fn gather(seat: Seat) -> Outline {
    let step = if seat.is_root() { collect_with(seat, input(0)) } else { send(input(0), seat.root) };
    Outline::tiled(seat.ranks, vec![step])
}

pub fn scatter(seat: Seat) -> Outline {
    let steps = if seat.is_root() {
        vec![deal(seat), copy(input(seat.rank), output(0))]
    } else {
        vec![recv(seat.root, output(0))]
    };
    Outline::tiled(seat.ranks, steps)
}
