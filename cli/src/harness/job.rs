//! What a launcher and its workers tell each other.

use std::ops::Range;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Batch, Heat, Race, Startup, Team, Terms, Timing};
use crate::reference::Trial;

#[derive(Clone, Serialize, Deserialize)]
pub enum Task {
    Check(Vec<Batch>),
    Time(Vec<Timing>),
    /// Finds the fastest way to run each.
    Race {
        trials: Vec<Trial>,
        terms: Terms,
    },
    /// Measures the start, and the memory that is held after these.
    Start(Vec<Trial>),
    /// Measures the recovery from the loss of rank 0.
    Shrink,
    /// With the plan in this file.
    Plan(PathBuf, Vec<Heat>),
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
    /// Of the all-reduces whose outputs the reference leaves open.
    pub digest: u64,
    /// Per call.
    pub seconds: f64,
    pub race: Option<Box<Race>>,
    pub startup: Option<Startup>,
}

#[derive(Serialize, Deserialize)]
pub enum Message {
    Found(Finding),
    Failed(String),
}
