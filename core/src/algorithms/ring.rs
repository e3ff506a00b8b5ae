//! Each chunk travels once round the ring to be reduced, and once to be shared. Every channel runs a ring of its own.

use super::{Outline, Seat};
use crate::primitives::*;
use crate::schedule::Operand::Local;
use crate::schedule::Step;

/// Up to the hop that completes this rank's own chunk.
fn reduce_around(seat: Seat) -> Vec<Step> {
    let (previous, next) = (seat.behind(1), seat.ahead(1));
    let mut steps = vec![send(input(seat.behind(1)), next)];
    steps.extend((2..seat.ranks).map(|hop| recv_reduce_send(previous, input(seat.behind(hop)), next)));
    steps
}

/// From the hop after this rank has sent its own chunk.
fn share_around(seat: Seat) -> impl Iterator<Item = Step> {
    let (previous, next) = (seat.behind(1), seat.ahead(1));
    let passing = (1..seat.ranks - 1).map(move |hop| recv_copy_send(previous, output(seat.behind(hop)), next));
    passing.chain([recv(previous, output(next))])
}

pub fn all_reduce(seat: Seat) -> Outline {
    let (previous, own, next) = (seat.behind(1), seat.rank, seat.ahead(1));
    let mut steps = reduce_around(seat);
    steps.push(recv_reduce_copy_send(previous, input(own), output(own), next).completing());
    steps.extend(share_around(seat));
    Outline::tiled(seat.ranks, steps)
}

pub fn direct_all_reduce(seat: Seat) -> Outline {
    let (previous, own, next) = (seat.behind(1), seat.rank, seat.ahead(1));
    let mut steps = reduce_around(seat);
    steps.push(direct_recv_reduce_copy_send(previous, input(own), output(own), next).completing());
    steps.extend((1..seat.ranks - 1).map(|hop| direct_recv_copy_send(previous, output(seat.behind(hop)), next)));
    steps.push(direct_recv(previous));
    Outline::tiled(seat.ranks, steps)
}

pub fn reduce_scatter(seat: Seat) -> Outline {
    let mut steps = reduce_around(seat);
    steps.push(fold([fifo(seat.behind(1)), Local(input(seat.rank))], [Local(output(0))]).completing());
    Outline::tiled(seat.ranks, steps)
}

pub fn all_gather(seat: Seat) -> Outline {
    let mut steps = vec![fold([Local(input(0))], [Local(output(seat.rank)), fifo(seat.ahead(1))])];
    steps.extend(share_around(seat));
    Outline::tiled(seat.ranks, steps)
}
