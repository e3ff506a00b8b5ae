//! Bruck's algorithms: one message in each round, over twice the distance of the round before.

use super::{Outline, Seat};
use crate::primitives::*;
use crate::schedule::Operand::{Local, Scratch};

fn distances(seat: Seat) -> impl Iterator<Item = usize> {
    (0..).map(|round| 1 << round).take_while(move |&distance| distance < seat.ranks)
}

pub fn barrier(seat: Seat) -> Outline {
    let round = |distance| [signal([seat.ahead(distance)]), wait([seat.behind(distance)])];
    Outline::tiled(1, distances(seat).flat_map(round).collect())
}

/// Before each round, a rank has the blocks of as many ranks as the distance, from its own on.
pub fn all_gather(seat: Seat) -> Outline {
    let mut steps = vec![copy(input(0), output(seat.rank))];
    for distance in distances(seat) {
        let blocks = 0..distance.min(seat.ranks - distance);
        steps.push(together(blocks.clone().map(|block| send(output(seat.ahead(block)), seat.behind(distance)))));
        steps.push(together(blocks.map(|block| recv(seat.ahead(distance), output(seat.ahead(distance + block))))));
    }
    Outline { parts: seat.ranks / 2, ..Outline::tiled(seat.ranks, steps) }
}

/// A block moves in the rounds that are the binary digits of its journey's length. All wait in scratch until the end,
/// since in place the output holds blocks that have yet to leave.
pub fn all_to_all(seat: Seat) -> Outline {
    let mut steps = vec![copy(input(seat.rank), output(seat.rank))];
    for distance in distances(seat) {
        let journeys = (1..seat.ranks).filter(|journey| journey & distance != 0);
        let held = |journey| if journey % distance == 0 { Local(input(seat.ahead(journey))) } else { Scratch(journey) };
        steps.push(together(journeys.clone().map(|journey| fold([held(journey)], [fifo(seat.ahead(distance))]))));
        steps.push(together(journeys.map(|journey| fold([fifo(seat.behind(distance))], [Scratch(journey)]))));
    }
    steps
        .push(together((1..seat.ranks).map(|journey| fold([Scratch(journey)], [Local(output(seat.behind(journey)))]))));
    Outline { parts: seat.ranks / 2, scratch: seat.ranks, ..Outline::tiled(seat.ranks, steps) }
}
