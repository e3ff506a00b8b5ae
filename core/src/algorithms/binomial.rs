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

    /// The steps with the children and with the parent. A branch's blocks are one message, and each is given by its
    /// position and the peer.
    fn edges(
        &self,
        with_child: impl Fn(usize, usize) -> Step,
        with_parent: impl Fn(usize, usize) -> Step,
    ) -> [Step; 2] {
        let blocks = |child| self.positions(child).map(move |position| (position, self.rank_at(child)));
        let below =
            self.children().into_iter().rev().flat_map(blocks).map(|(position, child)| with_child(position, child));
        let parent = self.rank_at(self.head & self.head.saturating_sub(1));
        let above = self.positions(self.head).filter(|_| self.head > 0).map(|position| with_parent(position, parent));
        [together(below), together(above)]
    }

    fn outline(&self, steps: Vec<Step>) -> Outline {
        let longest = self.seat.ranks / 2;
        Outline { parts: longest, scratch: longest - 1, ..Outline::tiled(self.seat.ranks, steps) }
    }
}

pub fn scatter(seat: Seat) -> Outline {
    let branch = Branch::of(seat);
    let block = |position| branch.block(position, input, output(0));
    let [pass_on, take] =
        branch.edges(|at, to| fold([block(at)], [fifo(to)]), |at, from| fold([fifo(from)], [block(at)]));
    let own = seat.is_root().then(|| copy(input(seat.rank), output(0)));
    branch.outline([take, pass_on].into_iter().chain(own).collect())
}

pub fn gather(seat: Seat) -> Outline {
    let branch = Branch::of(seat);
    let block = |position| branch.block(position, output, input(0));
    let steps = branch.edges(|at, from| fold([fifo(from)], [block(at)]), |at, to| fold([block(at)], [fifo(to)]));
    let own = seat.is_root().then(|| copy(input(0), output(seat.rank)));
    branch.outline(own.into_iter().chain(steps).collect())
}
