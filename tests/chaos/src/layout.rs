//! Where a job's workers run, and on what.

use std::fmt;

use anyccl::Backend::{self, Cuda, Hip, Host};
use fastrand::Rng;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::machines::MACHINES;

#[derive(Clone, Serialize, Deserialize)]
pub struct Layout {
    /// By slot.
    pub machines: Vec<usize>,
    backends: Vec<String>,
    pub zero_copy: Option<bool>,
    pub seed: u64,
}

/// A backend that this build lacks gives way to the CPU.
fn built(backend: Backend) -> String {
    if backend.targets().is_empty() { Host } else { backend }.to_string()
}

impl Layout {
    fn new(slots: usize, machines: usize, backends: &[Backend], rng: &mut Rng) -> Self {
        Self {
            machines: (0..slots).map(|slot| slot * machines / slots).collect(),
            backends: backends.iter().copied().cycle().take(slots).map(built).collect(),
            zero_copy: [None, Some(false), Some(true)][rng.usize(..3)],
            seed: rng.u64(..),
        }
    }

    /// Virtual GPUs are slow, so they get fewer ranks.
    pub fn draw(job: u64, rng: &mut Rng) -> Self {
        let gpu = [Cuda, Hip][rng.usize(..2)];
        match job % 4 {
            0 => Self::new(rng.usize(3..=8), 1, &[Host], rng),
            1 => Self::new(rng.usize(3..=7), MACHINES, &[Host], rng),
            2 => Self::new(rng.usize(3..=4), 1, &[gpu], rng),
            _ => Self::new(rng.usize(4..=5), MACHINES, &[gpu, [gpu, Cuda, Hip, Host][rng.usize(..4)], Host], rng),
        }
    }

    /// Two ranks over each kind of link, with their shares of the cycles.
    pub fn pairs() -> Vec<(Self, usize)> {
        let kinds = [
            (1, [Host, Host], 50),
            (2, [Host, Host], 38),
            (1, [Cuda, Cuda], 4),
            (1, [Hip, Hip], 4),
            (1, [Cuda, Host], 4),
        ];
        kinds
            .map(|(machines, backends, share)| (Self::new(2, machines, &backends, &mut Rng::with_seed(1)), share))
            .into()
    }

    pub fn slots(&self) -> usize {
        self.machines.len()
    }

    pub fn backends(&self) -> Vec<Backend> {
        self.backends.iter().map(|name| name.parse().expect("it was a backend")).collect()
    }

    pub fn has_gpus(&self) -> bool {
        self.backends().iter().any(|&backend| backend != Host)
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let machines = self.backends.iter().zip(&self.machines).chunk_by(|(_, machine)| **machine);
        let mut machines = machines.into_iter().map(|(_, slots)| slots.map(|(backend, _)| backend).join(","));
        f.write_str(&machines.join(" | "))
    }
}
