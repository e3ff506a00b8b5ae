//! The built-in algorithms. Each builds one rank's part only.

mod all_reduce;

use crate::schedule::{Lane, Plan, Schedule, Step};
use crate::{Algorithm, Collective, Protocol};

/// Everything, besides the rank, that a plan depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Choice {
    pub collective: Collective,
    pub staged: Algorithm,
    pub protocol: Protocol,
    pub direct: Option<Algorithm>,
}

pub fn plan(choice: Choice, rank: usize, ranks: usize) -> Plan {
    let seat = Seat { rank, ranks };
    match choice.collective {
        Collective::AllReduce => Plan {
            staged: all_reduce::staged(choice.staged, seat).with(choice.protocol),
            direct: choice.direct.map(|algorithm| all_reduce::direct(algorithm, seat).with(Protocol::Simple)),
        },
    }
}

/// A schedule that lacks only its protocol.
struct Outline {
    chunks: usize,
    lanes: Vec<Lane>,
}

impl Outline {
    fn tiled(chunks: usize, tiled: Vec<Step>) -> Self {
        Self { chunks, lanes: vec![Lane { tiled, closing: Vec::new() }] }
    }

    fn with(self, protocol: Protocol) -> Schedule {
        Schedule { chunks: self.chunks, protocol, lanes: self.lanes }
    }
}

#[derive(Clone, Copy)]
struct Seat {
    rank: usize,
    ranks: usize,
}

impl Seat {
    fn ahead(self, distance: usize) -> usize {
        (self.rank + distance) % self.ranks
    }

    fn behind(self, distance: usize) -> usize {
        self.ahead(self.ranks - distance % self.ranks)
    }

    /// The other ranks, starting with the next, so that not all ranks write to the same peer first.
    fn receivers(self) -> impl Iterator<Item = usize> {
        (1..self.ranks).map(move |distance| self.ahead(distance))
    }

    /// The other ranks, in the order in which they come to this one as a receiver.
    fn senders(self) -> impl Iterator<Item = usize> {
        (1..self.ranks).map(move |distance| self.behind(distance))
    }
}
