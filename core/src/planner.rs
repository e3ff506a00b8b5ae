//! From a call's shape to a loaded program and its binding, without repeating work.

mod imports;

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use crate::algorithms::imported::PlanId;
use crate::algorithms::{self, Choice};
use crate::call::invalid;
use crate::device::{Executor, Task, Track};
use crate::model::{Model, Pick};
use crate::schedule::{Binding, Plan};
use crate::{Call, Collective, DataType, Footprint, Op, Reduction, Result, Shape};

#[derive(Clone, Copy)]
struct Loaded {
    program: usize,
    variants: usize,
    staged_chunks: usize,
    direct_chunks: Option<usize>,
}

impl Loaded {
    fn new(program: usize, variants: usize, Plan { staged, direct }: &Plan) -> Self {
        let direct_chunks = direct.as_ref().map(|direct| direct.chunks);
        Self { program, variants, staged_chunks: staged.chunks, direct_chunks }
    }
}

#[derive(Clone, Copy)]
struct Recent {
    count: usize,
    kinds: u64,
    plan: Option<PlanId>,
    task: Task,
}

const RECENT_BITS: u32 = 7;

pub struct Planner {
    rank: usize,
    pub model: Model,
    loaded: HashMap<Choice, Loaded>,
    pub imports: imports::Imports,
    /// The program of [`Communicator::accumulate`](crate::Communicator::accumulate).
    pub accumulation: Option<usize>,
    /// Applications repeat a few shapes, and finding one here costs a few nanoseconds.
    recent: Box<[Option<Recent>; 1 << RECENT_BITS]>,
}

/// Finds the mistakes in a call that do not depend on its addresses.
pub fn footprint(call: &Call, rank: usize, ranks: usize) -> Result<Footprint> {
    let Shape { collective, op, root, .. } = call.shape;
    if call.factor.is_some() && !(collective.reduces() && op == Op::Sum) {
        return Err(invalid(format_args!("only a sum can be pre-multiplied")));
    }
    if op != Op::Sum && !collective.reduces() {
        return Err(invalid(format_args!("{collective} does not reduce, so it cannot take the {op}")));
    }
    if root != 0 && !collective.has_root() {
        return Err(invalid(format_args!("{collective} has no root")));
    }
    let footprint = call.shape.footprint(rank, ranks)?;
    if let Some(id) = call.plan {
        return id.recipe()?.terms().footprint(&call.shape, call.factor.is_some(), rank, ranks);
    }
    // A group joins a send to oneself with its receive.
    let is_to_self = collective == Collective::Send && root == rank;
    Ok(if is_to_self { Footprint { output: footprint.input, ..footprint } } else { footprint })
}

impl Planner {
    pub fn new(rank: usize, model: Model) -> Self {
        Self {
            rank,
            model,
            loaded: HashMap::new(),
            imports: Default::default(),
            accumulation: None,
            recent: Box::new([None; 1 << RECENT_BITS]),
        }
    }

    pub fn pin(&mut self, pinned: Option<(Collective, Pick)>) -> Result<()> {
        self.recent.fill(None);
        self.model.pin(pinned)
    }

    #[inline(always)]
    pub fn task(&mut self, call: &Call, executor: &mut impl Executor) -> Result<&Task> {
        let (count, kinds, plan) = (call.shape.count, call.shape.kinds(call.factor.is_some()), call.plan);
        let hash = (count as u64 ^ kinds.rotate_left(24)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let slot = (hash >> (64 - RECENT_BITS)) as usize;
        if !matches!(&self.recent[slot], Some(recent) if (recent.count, recent.kinds, recent.plan) == (count, kinds, plan))
        {
            self.recent[slot] = Some(Recent { count, kinds, plan, task: self.new_task(call, executor)? });
        }
        Ok(&self.recent[slot].as_ref().expect("it has just been filled").task)
    }

    #[cold]
    fn new_task(&mut self, call: &Call, executor: &mut impl Executor) -> Result<Task> {
        let footprint = footprint(call, self.rank, self.model.system().ranks())?;
        let (shape @ Shape { collective, data_type, .. }, has_factor) = (call.shape, call.factor.is_some());
        let import = self.import(call, executor)?;
        let (pick, loaded) = match import {
            Some(import) => (import.pick, import.loaded),
            None => {
                let pick = self.model.pick(&shape, self.rank);
                (pick, self.load(self.model.choice(&shape, has_factor, &pick), executor)?)
            }
        };

        let block = shape.block_bytes();
        let bytes = if collective.has_block_per_rank() { block * self.model.system().ranks() } else { block };
        let replicas = pick.replicas;
        // Replicas have equal shares, so the links are loaded evenly only if all variants have as many.
        let replicas = if replicas > loaded.variants { replicas - replicas % loaded.variants } else { replicas };
        let bind = |chunks| match collective.has_block_per_rank() {
            _ if import.is_some() && bytes.is_multiple_of(chunks * data_type.bytes()) => {
                Binding::of_chunk(bytes / chunks, replicas)
            }
            true => Binding::of_chunk(block, replicas),
            false => Binding::of_whole(block, chunks, replicas),
        };
        Ok(Task {
            shape,
            footprint,
            track: match collective {
                Collective::Send => Track::Send(shape.root),
                Collective::Recv => Track::Recv(shape.root),
                _ => Track::Collectives,
            },
            fingerprint: shape.fingerprint(has_factor) ^ import.map_or(0, |import| import.digest as u32),
            program: loaded.program,
            replicas,
            tile_bytes: pick.tile_bytes.unwrap_or(usize::MAX),
            bytes,
            staged: bind(loaded.staged_chunks),
            direct: loaded.direct_chunks.map(bind),
            reduction: match shape.op {
                Op::Sum | Op::Avg => Reduction::Sum,
                Op::Prod => Reduction::Prod,
                Op::Max => Reduction::Max,
                Op::Min => Reduction::Min,
            },
            scaling: if has_factor { Reduction::Scale } else { Reduction::Mean },
            mean_scalar: match data_type {
                _ if data_type.is_integer() => self.model.system().ranks() as u64,
                DataType::F64 => (self.model.system().ranks() as f64).recip().to_bits(),
                _ => (self.model.system().ranks() as f32).recip().to_bits().into(),
            },
        })
    }

    fn load(&mut self, choice: Choice, executor: &mut impl Executor) -> Result<Loaded> {
        Ok(match self.loaded.entry(choice) {
            Entry::Occupied(entry) => *entry.get(),
            Entry::Vacant(entry) => {
                log::debug!("rank {}: loading {choice:?}", self.rank);
                let plan = algorithms::plan(choice, self.rank, &self.model.system().islands);
                let variants = algorithms::variant_count(choice, &self.model.system().islands);
                let variants = variants.min(self.model.system().tuning.channels / plan.staged.lanes.len()).max(1);
                let program = match variants {
                    1 => executor.load(&plan, choice.collective.is_transfer())?,
                    _ => executor.load_variants(&Vec::from_iter(
                        algorithms::variants(choice, self.rank, &self.model.system().islands).take(variants),
                    ))?,
                };
                *entry.insert(Loaded::new(program, variants, &plan))
            }
        })
    }
}
