//! From a call's shape to a loaded program and its binding, without repeating work.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use crate::algorithms::{self, Choice};
use crate::device::{Executor, Task};
use crate::schedule::Binding;
use crate::{Config, Result, Shape, Tuning};

#[derive(Clone, Copy)]
struct Loaded {
    program: usize,
    lanes: usize,
    staged_chunks: usize,
    direct_chunks: Option<usize>,
}

const RECENT_SHAPES: usize = 64;

pub struct Planner {
    rank: usize,
    ranks: usize,
    config: Config,
    tuning: Tuning,
    loaded: HashMap<Choice, Loaded>,
    /// Indexed by fingerprint. Applications repeat a few shapes, and finding one here costs a few nanoseconds.
    recent: Box<[Option<Task>; RECENT_SHAPES]>,
}

impl Planner {
    pub fn new(rank: usize, ranks: usize, config: Config, tuning: Tuning) -> Self {
        Self { rank, ranks, config, tuning, loaded: HashMap::new(), recent: Box::new([None; RECENT_SHAPES]) }
    }

    #[inline]
    pub fn task(&mut self, shape: &Shape, bytes: usize, executor: &mut impl Executor) -> Result<Task> {
        let slot = shape.fingerprint() as usize % RECENT_SHAPES;
        match self.recent[slot] {
            Some(task) if task.shape == *shape => Ok(task),
            _ => {
                let task = self.new_task(shape, bytes, executor)?;
                Ok(*self.recent[slot].insert(task))
            }
        }
    }

    #[cold]
    fn new_task(&mut self, shape: &Shape, bytes: usize, executor: &mut impl Executor) -> Result<Task> {
        let choice = self.tuning.choose(&self.config, shape.collective, bytes, self.ranks);
        let loaded = match self.loaded.entry(choice) {
            Entry::Occupied(entry) => *entry.get(),
            Entry::Vacant(entry) => {
                log::debug!("rank {}: loading {choice:?}", self.rank);
                let plan = algorithms::plan(choice, self.rank, self.ranks);
                *entry.insert(Loaded {
                    program: executor.load(&plan)?,
                    lanes: plan.staged.lanes.len(),
                    staged_chunks: plan.staged.chunks,
                    direct_chunks: plan.direct.map(|direct| direct.chunks),
                })
            }
        };
        let replicas = self.tuning.replicas(choice.protocol, bytes, loaded.lanes);
        Ok(Task {
            shape: *shape,
            fingerprint: shape.fingerprint(),
            program: loaded.program,
            replicas,
            bytes,
            staged: Binding::new(bytes, loaded.staged_chunks, replicas),
            direct: loaded.direct_chunks.map(|chunks| Binding::new(bytes, chunks, replicas)),
        })
    }
}
