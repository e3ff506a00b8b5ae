use serde::{Deserialize, Serialize};

use crate::Config;
use crate::device::Card;

pub const MAX_RANKS: usize = 64;

/// What each rank tells all others when it joins.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Member {
    pub card: Card,
    /// Equal for the ranks of one process.
    pub process: u128,
    pub config: Config,
}

/// A rank's view of its communicator.
#[derive(Clone, Debug)]
pub struct Team {
    /// The same on all ranks.
    pub name: u128,
    pub rank: usize,
    pub members: Vec<Member>,
}

impl Team {
    pub fn ranks(&self) -> usize {
        self.members.len()
    }

    /// What all ranks agree on is in every rank's.
    pub fn config(&self) -> &Config {
        &self.members[self.rank].config
    }

    pub fn peers(&self) -> impl Iterator<Item = usize> + use<> {
        let rank = self.rank;
        (0..self.ranks()).filter(move |&peer| peer != rank)
    }

    pub fn shares_process(&self, peer: usize) -> bool {
        self.members[peer].process == self.members[self.rank].process
    }

    pub fn is_one_process(&self) -> bool {
        self.peers().all(|peer| self.shares_process(peer))
    }
}
