//! For several islands. Each chunk is on a *rail*, which has one *keeper* in every island. Only keepers talk across
//! islands, and only to the keepers of the same rail. Inside an island, all ranks talk to each other.

pub mod doubling;
pub mod ring;
pub mod rooted;

use std::iter::once;

use super::{Outline, Seat};
use crate::primitives::*;
use crate::schedule::Operand::Local;
use crate::schedule::{Operand, Step};
use crate::{Algorithm, Islands};

/// Bounds the parts of a message, and the far peers of a small island beside a large one.
const MOST_RAILS_PER_RANK: usize = 8;

/// A ring has a chunk for each rail and island. This many fit a GPU's program.
const MOST_CHUNKS: usize = 128;

/// Lifts a limit that GPUs need from communicators that are too large for them.
fn gpu_limit(limit: usize, islands: &Islands) -> usize {
    if islands.ranks() <= Islands::MOST_RANKS { limit } else { usize::MAX }
}

/// The rails, as one rank sees them.
#[derive(Clone, Copy)]
pub struct Rails<'a> {
    islands: &'a Islands,
    rank: usize,
    count: usize,
    most_per_rank: usize,
}

impl<'a> Rails<'a> {
    pub fn new(algorithm: Algorithm, rank: usize, islands: &'a Islands) -> Self {
        let (smallest, largest) = super::island_sizes(islands);
        let count = match algorithm {
            Algorithm::HierarchicalTree => 1,
            Algorithm::HierarchicalDoubling => smallest,
            // The smallest island's ranks are the busiest, so they get equal shares.
            _ => {
                let affordable = gpu_limit(MOST_CHUNKS, islands) / (smallest * islands.all().len());
                smallest * largest.div_ceil(smallest).min(MOST_RAILS_PER_RANK).min(affordable)
            }
        };
        Self { islands, rank, count, most_per_rank: count.div_ceil(smallest) }
    }

    /// This rank's island among the islands, as if each were a rank.
    fn island_seat(self, root: usize) -> Seat {
        Seat { rank: self.islands.of(self.rank), ranks: self.islands.all().len(), root: self.islands.of(root) }
    }

    fn keeper(self, island: usize, rail: usize) -> usize {
        let members = self.islands.by_rail(island);
        members[rail % members.len()]
    }

    /// The link with a rail's keeper in another island.
    fn far(self, island: usize, rail: usize) -> Operand {
        fifo(self.keeper(island, rail))
    }

    fn kept_by(self, rank: usize) -> impl Iterator<Item = usize> {
        (self.islands.rail_position(rank)..self.count).step_by(self.islands.around(rank).len())
    }

    fn own(self) -> impl Iterator<Item = usize> {
        self.kept_by(self.rank)
    }

    /// The island's other ranks, starting with the next.
    fn neighbours(self) -> impl Iterator<Item = usize> {
        let (before, from_own) = self.islands.around(self.rank).split_at(self.islands.position(self.rank));
        from_own[1..].iter().chain(before).copied()
    }

    /// The rails that neighbours keep, each with its keeper.
    fn of_neighbours(self) -> impl Iterator<Item = (usize, usize)> {
        self.neighbours().flat_map(move |keeper| self.kept_by(keeper).map(move |rail| (rail, keeper)))
    }

    /// Sends the input's chunk on each rail, if there is one, to its keeper.
    fn deal(self, chunk_on: impl Fn(usize) -> Option<usize>) -> Step {
        together(self.of_neighbours().filter_map(|(rail, keeper)| Some(send(input(chunk_on(rail)?), keeper))))
    }

    /// Takes the output's chunk on each rail, if there is one, from its keeper.
    fn collect(self, chunk_on: impl Fn(usize) -> Option<usize>) -> Step {
        together(self.of_neighbours().filter_map(|(rail, keeper)| Some(recv(keeper, output(chunk_on(rail)?)))))
    }

    /// What the island has dealt to a chunk's keeper, in rank order.
    fn contributions(self, chunk: usize) -> impl Iterator<Item = Operand> {
        let of = move |&rank| if rank == self.rank { Local(input(chunk)) } else { fifo(rank) };
        self.islands.around(self.rank).iter().map(of)
    }

    /// Where a keeper puts a chunk for the island to collect.
    fn whole_island(self, chunk: usize) -> impl Iterator<Item = Operand> {
        once(Local(output(chunk))).chain(self.neighbours().map(fifo))
    }

    fn outline(self, chunks: usize, steps: Vec<Step>) -> Outline {
        Outline { parts: self.most_per_rank, ..Outline::tiled(chunks, steps) }
    }
}
