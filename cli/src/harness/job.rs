//! What a launcher and its workers tell each other.

use std::fmt;
use std::ops::Range;

use anyccl::{Backend, Config};
use serde::{Deserialize, Serialize};

use super::{Batch, Timing};
use crate::names::by_name;

/// Which ranks use registered buffers. The others use the heap on a CPU, and plain device memory on a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Registered {
    None,
    All,
    EvenRanks,
}

/// The ranks of one communicator. Rank `r` is on device `r` modulo the number of devices.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Team {
    #[serde(with = "by_name")]
    pub backend: Backend,
    pub ranks: usize,
    pub ranks_per_process: usize,
    pub registered: Registered,
    /// Whether each CPU rank gets a CPU to itself, if there are enough.
    pub bound: bool,
    pub config: Config,
}

impl Team {
    pub fn processes(backend: Backend, ranks: usize) -> Self {
        let config = Config::default();
        Self { backend, ranks, ranks_per_process: 1, registered: Registered::None, bound: false, config }
    }

    pub fn threads(backend: Backend, ranks: usize) -> Self {
        Self { ranks_per_process: ranks, ..Self::processes(backend, ranks) }
    }

    pub(super) fn ranks_by_process(&self) -> impl Iterator<Item = Range<usize>> {
        let firsts = (0..self.ranks).step_by(self.ranks_per_process);
        firsts.map(|first| first..self.ranks.min(first + self.ranks_per_process))
    }

    pub(super) fn registers(&self, rank: usize) -> bool {
        match self.registered {
            Registered::None => false,
            Registered::All => true,
            Registered::EvenRanks => rank.is_multiple_of(2),
        }
    }
}

impl fmt::Display for Team {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (ranks, processes) = (self.ranks, self.ranks_by_process().count());
        write!(f, "{}, {ranks} {}", self.backend, if ranks == 1 { "rank" } else { "ranks" })?;
        write!(f, " in {processes} {}", if processes == 1 { "process" } else { "processes" })?;
        let Config { algorithm, protocol, zero_copy, .. } = self.config;
        let traits = [
            algorithm.map(|algorithm| algorithm.to_string()),
            protocol.map(|protocol| protocol.to_string()),
            zero_copy.map(|on| format!("zero copy {}", if on { "on" } else { "off" })),
            (self.registered == Registered::All).then(|| "registered".into()),
            (self.registered == Registered::EvenRanks).then(|| "even ranks registered".into()),
        ];
        traits.iter().flatten().try_for_each(|text| write!(f, ", {text}"))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Task {
    Check(Vec<Batch>),
    Time(Vec<Timing>),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    pub team: Team,
    pub task: Task,
}

/// One worker's share of a job. It holds the communicator's secret, so it goes through a pipe.
#[derive(Serialize, Deserialize)]
pub struct Assignment {
    pub job: Job,
    pub ranks: Range<usize>,
    pub id: Vec<u8>,
}

/// What one rank saw in one batch or timing. All ranks send theirs in the same order.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Finding {
    pub rank: usize,
    /// Wrong elements, and bytes that were not to be touched.
    pub wrong: usize,
    pub first_mistake: Option<String>,
    /// Of the outputs that the reference leaves open.
    pub digest: u64,
    /// Per call.
    pub seconds: f64,
}

#[derive(Serialize, Deserialize)]
pub enum Message {
    Found(Finding),
    Failed(String),
}
