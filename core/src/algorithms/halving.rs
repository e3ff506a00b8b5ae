//! Recursive halving and doubling. The ranks are split in two, again and again, and each half is responsible for the
//! chunks with its ranks' numbers. Where the lower half has a rank more, that one shares the last rank's partner.

use std::ops::Range;

use super::{Outline, Seat};
use crate::primitives::*;
use crate::schedule::Operand::{Local, Scratch};
use crate::schedule::{Operand, Step};

struct Round {
    ours: Range<usize>,
    theirs: Range<usize>,
    /// The rank of the other half that takes our contributions to its chunks, and later returns their results.
    delegate: usize,
    /// Those whose delegate this rank is.
    clients: Vec<usize>,
}

/// From the widest to the narrowest.
fn rounds(seat: Seat) -> Vec<Round> {
    let (mut rounds, mut all) = (Vec::new(), 0..seat.ranks);
    while all.len() > 1 {
        let middle = all.start + all.len().div_ceil(2);
        let (lower, upper) = (all.start..middle, middle..all.end);
        let (ours, theirs) = if seat.rank < middle { (lower, upper) } else { (upper, lower) };
        let across =
            |rank, from: &Range<usize>, to: &Range<usize>| usize::min(to.start + rank - from.start, to.end - 1);
        let clients = theirs.clone().filter(|&rank| across(rank, &theirs, &ours) == seat.rank).collect();
        all = ours.clone();
        rounds.push(Round { delegate: across(seat.rank, &ours, &theirs), clients, ours, theirs });
    }
    rounds
}

/// Partial results are kept at `partial`, and this rank's finished chunk goes to `result`.
fn halve(seat: Seat, partial: impl Fn(usize) -> Operand, result: Operand) -> Vec<Step> {
    let (mut steps, mut has_partials) = (Vec::new(), false);
    for Round { ours, theirs, delegate, clients } in rounds(seat) {
        let held = |chunk| if has_partials { partial(chunk) } else { Local(input(chunk)) };
        steps.push(together(theirs.map(|chunk| fold([held(chunk)], [fifo(delegate)]))));
        if !clients.is_empty() {
            let reduce = |chunk, to| fold(clients.iter().copied().map(fifo).chain([held(chunk)]), [to]);
            steps.push(match ours.len() {
                1 => reduce(seat.rank, result).completing(),
                _ => together(ours.map(|chunk| reduce(chunk, partial(chunk)))),
            });
            has_partials = true;
        }
    }
    steps
}

fn double(seat: Seat) -> Vec<Step> {
    let mut steps = Vec::new();
    for Round { ours, theirs, delegate, clients } in rounds(seat).into_iter().rev() {
        if !clients.is_empty() {
            steps.push(together(ours.map(|chunk| fold([Local(output(chunk))], clients.iter().copied().map(fifo)))));
        }
        steps.push(together(theirs.map(|chunk| recv(delegate, output(chunk)))));
    }
    steps
}

fn outline(seat: Seat, steps: Vec<Step>) -> Outline {
    Outline { parts: seat.ranks.div_ceil(2), ..Outline::tiled(seat.ranks, steps) }
}

pub fn all_reduce(seat: Seat) -> Outline {
    outline(seat, [halve(seat, |chunk| Local(output(chunk)), Local(output(seat.rank))), double(seat)].concat())
}

pub fn reduce_scatter(seat: Seat) -> Outline {
    let half = seat.ranks.div_ceil(2);
    Outline { scratch: half, ..outline(seat, halve(seat, |chunk| Scratch(chunk % half), Local(output(0)))) }
}

pub fn all_gather(seat: Seat) -> Outline {
    outline(seat, [vec![copy(input(0), output(seat.rank))], double(seat)].concat())
}
