use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use serde::{Deserialize, Serialize};

use crate::device::{Card, Placement};
use crate::{Config, Islands};

/// As many as a [`Fault`](crate::Fault) can name.
pub const MAX_RANKS: usize = 4096;

/// For ranks to compare in place of the value.
pub(crate) fn digest(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

/// What each rank tells all others when it joins. Every rank holds all, so it is kept small.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Member {
    pub card: Card,
    /// A digest of the machine as a GPU rank sees it.
    pub machine: Option<u64>,
    /// Equal for the ranks of one process.
    pub process: u128,
    /// Where its settings let its inbox be for others, best first. With none, it is an island of its own.
    pub placements: Vec<Placement>,
    /// A digest of the settings that all ranks must agree on.
    pub(crate) terms: u64,
    pub(crate) has_plans: bool,
    pub(crate) has_tuning_file: bool,
}

/// A rank's view of its communicator.
#[derive(Clone, Debug)]
pub struct Team {
    /// The same on all ranks.
    pub name: u128,
    pub rank: usize,
    pub members: Vec<Member>,
    /// By rank: equal for the ranks of one machine.
    pub hosts: Vec<usize>,
    /// With the place of each GPU in its machine.
    pub islands: Islands,
    pub(crate) config: Config,
}

impl Team {
    pub fn ranks(&self) -> usize {
        self.members.len()
    }

    /// This rank's.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The other ranks of this rank's island.
    pub fn neighbours(&self) -> impl Iterator<Item = usize> {
        self.islands.around(self.rank).iter().copied().filter(|&peer| peer != self.rank)
    }

    pub fn shares_island(&self, peer: usize) -> bool {
        self.islands.of(peer) == self.islands.of(self.rank)
    }

    pub fn shares_host(&self, peer: usize) -> bool {
        self.hosts[peer] == self.hosts[self.rank]
    }

    pub fn shares_process(&self, peer: usize) -> bool {
        self.members[peer].process == self.members[self.rank].process
    }

    /// Whether this rank's island is.
    pub fn is_one_process(&self) -> bool {
        self.neighbours().all(|peer| self.shares_process(peer))
    }
}
