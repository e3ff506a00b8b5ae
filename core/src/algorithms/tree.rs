//! Reduction up a tree, and broadcast down one.

use std::iter::successors;

use super::{Outline, Seat};
use crate::islands::position_in;
use crate::primitives::*;
use crate::schedule::Operand::Local;
use crate::schedule::{Lane, Step};

/// A rank's place in a tree.
pub struct Node {
    rank: usize,
    pub parent: Option<usize>,
    pub children: Vec<usize>,
    depth: usize,
}

impl Node {
    /// `parent_of` is in positions, which count ranks from `first` on. A child is a power of two from its parent.
    fn new(seat: Seat, first: usize, parent_of: impl Fn(usize) -> Option<usize>) -> Self {
        let own = (seat.rank + seat.ranks - first) % seat.ranks;
        let distances = (0..=seat.ranks.ilog2()).map(|power| 1 << power);
        let before = distances.clone().rev().filter_map(|distance| own.checked_sub(distance));
        let after = distances.map(|distance| own + distance).filter(|&position| position < seat.ranks);
        Self::with_children_among(before.chain(after), seat, first, parent_of)
    }

    fn with_children_among(
        positions: impl DoubleEndedIterator<Item = usize>,
        seat: Seat,
        first: usize,
        parent_of: impl Fn(usize) -> Option<usize>,
    ) -> Self {
        let rank_at = |position| (first + position) % seat.ranks;
        let own = (seat.rank + seat.ranks - first) % seat.ranks;
        // The furthest first: in a binomial tree it has the most left to do.
        let children = positions.rev().filter(|&position| parent_of(position) == Some(own));
        Self {
            rank: seat.rank,
            parent: parent_of(own).map(rank_at),
            children: children.map(rank_at).collect(),
            depth: successors(parent_of(own), |&position| parent_of(position)).count(),
        }
    }

    pub fn among(seat: Seat, parent_of: impl Fn(usize) -> Option<usize>) -> Self {
        Self::with_children_among(0..seat.ranks, seat, 0, parent_of)
    }

    /// In a binary tree of chains, each of which hangs from its first rank. `island` is among the chains, and `first`
    /// gives each one's first rank.
    pub fn in_chains(rank: usize, chain: &[usize], island: Seat, shift: usize, first: impl Fn(usize) -> usize) -> Self {
        let (outer, position) = (Self::in_binary(island, shift), position_in(chain, &rank));
        let outer_children = outer.children.iter().filter(|_| position == 0).map(|&child| first(child));
        Self {
            rank,
            parent: position.checked_sub(1).map(|before| chain[before]).or(outer.parent.map(&first)),
            children: outer_children.chain(chain.get(position + 1).copied()).collect(),
            depth: outer.depth + position,
        }
    }

    pub fn in_star(seat: Seat) -> Self {
        Self::with_children_among(0..seat.ranks, seat, seat.root, |position| (position > 0).then_some(0))
    }

    pub fn in_chain(seat: Seat) -> Self {
        Self::new(seat, seat.root, |position| position.checked_sub(1))
    }

    pub fn in_binomial(seat: Seat) -> Self {
        Self::new(seat, seat.root, |position| position.checked_sub(1).map(|below| position & below))
    }

    /// Counted from 1, a node's height is its number of trailing zeros. So every other rank is a leaf, and shifting
    /// the ranks by one gives a tree in which the others are.
    pub fn in_binary(seat: Seat, shift: usize) -> Self {
        let above = |&number: &usize| {
            let height = 1 << number.trailing_zeros();
            (height <= seat.ranks).then_some(number & !height | height << 1)
        };
        Self::new(seat, shift, |position| {
            successors(above(&(position + 1)), above).find(|&number| number <= seat.ranks).map(|number| number - 1)
        })
    }

    /// Folds this rank's and its children's, in rank order. The root writes the result, and sends it to `also`.
    fn up(&self, chunk: usize, also: &[usize]) -> Step {
        let mut ranks = [&self.children[..], &[self.rank]].concat();
        ranks.sort_unstable();
        let sources = ranks.into_iter().map(|rank| if rank == self.rank { Local(input(chunk)) } else { fifo(rank) });
        match self.parent {
            Some(parent) => fold(sources, [fifo(parent)]),
            None => fold(sources, also.iter().copied().map(fifo).chain([Local(output(chunk))])).completing(),
        }
    }

    fn down(&self, parent: usize, chunk: usize) -> Step {
        fold([fifo(parent)], self.children.iter().copied().map(fifo).chain([Local(output(chunk))]))
    }
}

pub fn broadcast(node: Node) -> Outline {
    let steps = match node.parent {
        Some(parent) => vec![node.down(parent, 0)],
        // Apart, so that the children need not wait for the copy, and in place there is none.
        None => vec![fold([Local(input(0))], node.children.into_iter().map(fifo)), copy(input(0), output(0))],
    };
    Outline::tiled(1, steps)
}

pub fn reduce(node: Node) -> Outline {
    Outline::tiled(1, vec![node.up(0, &[])])
}

/// A lane for each tree. Split, a rank goes on sending tiles up for as many turns as one takes to come back.
pub fn all_reduce(node_in: impl Fn(usize) -> Node, split: bool) -> Outline {
    let lane = |tree| {
        let node = node_in(tree);
        let down = node.parent.map(|parent| node.down(parent, tree).lagging(if split { 2 * node.depth } else { 0 }));
        Lane { tiled: [node.up(tree, &node.children)].into_iter().chain(down).collect(), closing: Vec::new() }
    };
    Outline { chunks: 2, parts: 1, scratch: 0, lanes: vec![lane(0), lane(1)] }
}
