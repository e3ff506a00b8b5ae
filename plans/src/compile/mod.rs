//! From a dataflow to a program of MSCCL's kind, with the same transfers and the same order of summation.
//!
//! | Pass | Decides |
//! |---|---|
//! | [`timing`] | When each value is made, and which sums take a source straight from a FIFO |
//! | [`cells`] | Which values share memory, and which lie in the caller's buffers |
//! | [`tasks`] | Which chunks travel together, and so lie side by side |
//! | [`channels`] | The channel of each message, and which two FIFOs share a block |
//! | [`drafts`] | Each rank's steps in one order, with sends fused into receives |
//! | [`scratch`] | The addresses |
//! | [`blocks`] | The block of each step, and its dependencies |
//! | [`stall`] | Whether that deadlocks in MSCCL's FIFOs, and which blocks to split if so |
//!
//! Once no block both sends and receives, every block and dependency follows one order of all messages. That needs no
//! room in the FIFOs at all, so splitting blocks always helps in the end.

mod blocks;
mod cells;
mod channels;
mod drafts;
mod scratch;
mod stall;
mod tasks;
mod timing;

use std::ops::RangeInclusive;

use crate::dataflow::{Dataflow, Node, Source};
use crate::program::{Action, Buffer, Format, Program, Purpose, Rank, Step};
use cells::Cells;
use channels::Channels;
use timing::Timing;

/// After so many careful attempts, every block that a deadlock holds up is split.
const CAREFUL_SPLITS: usize = 8;

pub struct Design {
    pub name: String,
    pub purpose: Purpose,
    pub root: Option<usize>,
    pub in_place: bool,
    pub bytes: RangeInclusive<u64>,
    /// It may have nodes that no output needs. Its channels give way to the hints.
    pub flow: Dataflow,
    /// By node.
    pub hints: Vec<Hint>,
    /// Each instance takes a slice of each block of so many chunks.
    pub per_block: usize,
    pub instances: usize,
}

/// What the author has said of a move.
#[derive(Clone, Copy, Default)]
pub struct Hint {
    pub channel: Option<usize>,
    /// Neighbouring nodes of one batch travel together, even if that takes a wait or a local copy.
    pub batch: Option<usize>,
}

impl Design {
    /// An input that is an output elsewhere than in its own memory becomes a value of its own.
    fn insert_copies(&mut self) {
        for rank in 0..self.flow.outputs.len() {
            for chunk in 0..self.flow.outputs[rank].len() {
                let own = self.flow.input_under(rank, chunk).filter(|_| self.in_place);
                if let Some(value) = &mut self.flow.outputs[rank][chunk]
                    && matches!(self.flow.nodes[*value].source, Source::Input(input) if Some(input) != own)
                {
                    self.flow.nodes.push(Node { rank, source: Source::Fold([*value].into()) });
                    self.hints.push(Hint::default());
                    *value = self.flow.nodes.len() - 1;
                }
            }
        }
    }

    /// The result has not been checked.
    pub fn compile(&mut self) -> Program {
        self.insert_copies();
        let timing = Timing::new(self);
        let mut cells = Cells::new(self, &timing);
        let tasks = tasks::gather(self, &timing, &mut cells);
        let mut channels = Channels::assign(&tasks, self.instances);
        let mut attempts = 0;
        loop {
            let by_rank = drafts::order(self.flow.outputs.len(), &tasks, &timing, &cells, &channels);
            let rank = |(rank, drafts): (usize, &Vec<_>)| {
                let addresses = scratch::allocate(drafts, &cells);
                Rank {
                    input_chunks: self.flow.footprints[rank].input,
                    output_chunks: self.flow.footprints[rank].output,
                    scratch_chunks: addresses.scratch_chunks,
                    blocks: blocks::build(rank, drafts, &addresses, &channels),
                    ..Rank::default()
                }
            };
            let ranks: Vec<_> = by_rank.iter().enumerate().map(rank).collect();
            let Some(stall) = stall::find(&ranks) else { return self.program(ranks, channels.count()) };
            attempts += 1;
            let has_split =
                (attempts <= CAREFUL_SPLITS && channels.split(&stall.full)) || channels.split(&stall.unfinished);
            assert!(has_split, "blocks that only send or only receive cannot deadlock");
        }
    }

    fn program(&self, ranks: Vec<Rank>, channels: usize) -> Program {
        Program {
            name: self.name.clone(),
            format: Format::Xml,
            purpose: self.purpose,
            root: self.root,
            in_place: self.in_place,
            out_of_place: !self.in_place,
            bytes: self.bytes.clone(),
            chunks: Some(self.flow.chunks() * self.instances),
            alignment: 1,
            fixed_scratch: None,
            scratch_follows_output: false,
            ranks: ranks.iter().map(|rank| self.replicate(rank, channels)).collect(),
        }
    }

    /// The instances share no memory, block or channel.
    fn replicate(&self, rank: &Rank, channels: usize) -> Rank {
        let Self { instances, per_block, .. } = *self;
        let shifted = |step: &Step, instance: usize| {
            let mut step = step.clone();
            step.origin.block += instance * rank.blocks.len();
            match &mut step.action {
                Action::Await { block, .. } => *block += instance * rank.blocks.len(),
                Action::Fold(fold) => {
                    fold.takes.iter_mut().chain(&mut fold.sends).for_each(|link| link.number += instance * channels);
                    for operand in fold.sources.iter_mut().chain(&mut fold.destinations) {
                        operand.index += match operand.buffer {
                            Buffer::Scratch => instance * rank.scratch_chunks,
                            _ => (operand.index / per_block * (instances - 1) + instance) * per_block,
                        };
                    }
                }
                _ => {}
            }
            step
        };
        let blocks = (0..instances).flat_map(|instance| {
            rank.blocks.iter().map(move |steps| steps.iter().map(|step| shifted(step, instance)).collect())
        });
        Rank {
            input_chunks: rank.input_chunks * instances,
            output_chunks: rank.output_chunks * instances,
            scratch_chunks: rank.scratch_chunks * instances,
            blocks: blocks.collect(),
            ..Rank::default()
        }
    }
}
