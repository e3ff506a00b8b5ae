use std::iter::once;

use super::{Outline, Seat};
use crate::Algorithm;
use crate::primitives::*;
use crate::schedule::Operand::{Fifo, Local, Peer};
use crate::schedule::{Chunk, Lane, Operand, Step};

pub(super) fn staged(algorithm: Algorithm, seat: Seat) -> Outline {
    match algorithm {
        _ if seat.ranks == 1 => Outline::tiled(1, vec![copy(input(0), output(0))]),
        Algorithm::OneShot => one_shot(seat),
        Algorithm::TwoShot => two_shot(seat),
        Algorithm::Ring => ring(seat),
    }
}

pub(super) fn direct(algorithm: Algorithm, seat: Seat) -> Outline {
    match algorithm {
        Algorithm::Ring => direct_ring(seat),
        // In place, a direct one-shot would overwrite what its peers are reading.
        Algorithm::OneShot | Algorithm::TwoShot => direct_two_shot(seat),
    }
}

/// Every rank's contribution to `own`, in rank order, so that the sum does not depend on who computes it.
fn contributions(seat: Seat, own: Chunk) -> impl Iterator<Item = Operand> {
    (0..seat.ranks).map(move |rank| if rank == seat.rank { Local(own) } else { Fifo(rank) })
}

fn one_shot(seat: Seat) -> Outline {
    let share = fold([Local(input(0))], seat.receivers().map(Fifo));
    Outline::tiled(1, vec![share, fold(contributions(seat, input(0)), [Local(output(0))])])
}

fn two_shot(seat: Seat) -> Outline {
    let own = seat.rank;
    let steps = vec![
        together(seat.receivers().map(|peer| send(input(peer), peer))),
        fold(contributions(seat, input(own)), once(Local(output(own))).chain(seat.receivers().map(Fifo))),
        together(seat.senders().map(|peer| recv(peer, output(peer)))),
    ];
    Outline::tiled(seat.ranks, steps)
}

/// Only this rank touches its chunk, in anyone's buffers, so all that remains is not to leave early.
fn direct_two_shot(seat: Seat) -> Outline {
    let at = |rank, chunk| if rank == seat.rank { Local(chunk) } else { Peer(rank, chunk) };
    let sources = (0..seat.ranks).map(|rank| at(rank, input(seat.rank)));
    let destinations = (0..seat.ranks).map(|distance| at(seat.ahead(distance), output(seat.rank)));
    let closing = vec![signal(seat.receivers()), wait(seat.senders())];
    Outline { chunks: seat.ranks, lanes: vec![Lane { tiled: vec![fold(sources, destinations)], closing }] }
}

/// The first half of a ring, up to the hop that completes this rank's own chunk.
fn reduce_around(seat: Seat) -> Vec<Step> {
    let (previous, next) = (seat.behind(1), seat.ahead(1));
    let mut steps = vec![send(input(seat.behind(1)), next)];
    steps.extend((2..seat.ranks).map(|hop| recv_reduce_send(previous, input(seat.behind(hop)), next)));
    steps
}

fn ring(seat: Seat) -> Outline {
    let (previous, own, next) = (seat.behind(1), seat.rank, seat.ahead(1));
    let mut steps = reduce_around(seat);
    steps.push(recv_reduce_copy_send(previous, input(own), output(own), next));
    steps.extend((1..seat.ranks - 1).map(|hop| recv_copy_send(previous, output(seat.behind(hop)), next)));
    steps.push(recv(previous, output(next)));
    Outline::tiled(seat.ranks, steps)
}

fn direct_ring(seat: Seat) -> Outline {
    let (previous, own, next) = (seat.behind(1), seat.rank, seat.ahead(1));
    let mut steps = reduce_around(seat);
    steps.push(direct_recv_reduce_copy_send(previous, input(own), output(own), next));
    steps.extend((1..seat.ranks - 1).map(|hop| direct_recv_copy_send(previous, output(seat.behind(hop)), next)));
    steps.push(direct_recv(previous));
    Outline::tiled(seat.ranks, steps)
}
