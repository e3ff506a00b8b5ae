//! Scatter and gather along a binomial tree, so that the root has a message for each power of two and not for each rank.
//! Positions count from the root. Each heads a branch of those that follow it, whose blocks wait in its scratch.

use std::ops::Range;

use super::{Outline, Seat};
use crate::primitives::*;
use crate::schedule::Operand::{self, Local, Scratch};
use crate::schedule::{Chunk, Step};

struct Branch {
    seat: Seat,
    head: usize,
}

impl Branch {
    fn of(seat: Seat) -> Self {
        Self { seat, head: (seat.rank + seat.ranks - seat.root) % seat.ranks }
    }

    fn rank_at(&self, position: usize) -> usize {
        (self.seat.root + position) % self.seat.ranks
    }

    fn positions(&self, head: usize) -> Range<usize> {
        head..if head == 0 { self.seat.ranks } else { self.seat.ranks.min(head + (1 << head.trailing_zeros())) }
    }

    /// The nearest first.
    fn children(&self) -> Vec<usize> {
        let positions = self.positions(self.head);
        (0..).map(|power| self.head + (1 << power)).take_while(|child| positions.contains(child)).collect()
    }

    /// Where this rank keeps a position's block. The root has a `chunk` for each rank, and any other one of its `own`.
    fn block(&self, position: usize, chunk: fn(usize) -> Chunk, own: Chunk) -> Operand {
        match position - self.head {
            _ if self.head == 0 => Local(chunk(self.rank_at(position))),
            0 => Local(own),
            further => Scratch(further - 1),
        }
    }

    /// For the edge above each child, and then for that above this rank: the blocks of its branch, in one message.
    fn edges(&self, carry: impl Fn(usize, usize, bool) -> Step) -> Vec<Step> {
        let edge =
            |head, to, is_own| together(self.positions(head).map(|block| carry(block, self.rank_at(to), is_own)));
        let own = (self.head > 0).then(|| edge(self.head, self.head & (self.head - 1), true));
        self.children().into_iter().map(|child| edge(child, child, false)).chain(own).collect()
    }

    fn outline(&self, steps: Vec<Step>) -> Outline {
        let longest = self.seat.ranks / 2;
        Outline { parts: longest, scratch: longest - 1, ..Outline::tiled(self.seat.ranks, steps) }
    }
}

pub fn scatter(seat: Seat) -> Outline {
    let branch = Branch::of(seat);
    let mut steps = branch.edges(|position, peer, is_own| {
        let block = branch.block(position, input, output(0));
        if is_own { fold([fifo(peer)], [block]) } else { fold([block], [fifo(peer)]) }
    });
    steps.reverse();
    steps.extend(seat.is_root().then(|| copy(input(seat.rank), output(0))));
    branch.outline(steps)
}

pub fn gather(seat: Seat) -> Outline {
    let branch = Branch::of(seat);
    let mut steps = Vec::from_iter(seat.is_root().then(|| copy(input(0), output(seat.rank))));
    steps.extend(branch.edges(|position, peer, is_own| {
        let block = branch.block(position, output, input(0));
        if is_own { fold([block], [fifo(peer)]) } else { fold([fifo(peer)], [block]) }
    }));
    branch.outline(steps)
}
