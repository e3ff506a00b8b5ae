//! A plan in the form that a CPU runs. Each wait, fold and signal of a step becomes an instruction of its own, so
//! that the first can proceed while the last still waits.

use anyccl_core::Protocol;
use anyccl_core::schedule::{Buffer, Operand, Plan, Schedule, Step};

use crate::inbox::Layout;
use crate::link::INLINE_BYTES;

/// Links are named by their index in the executor.
#[derive(Clone)]
pub enum Instruction {
    Wait(usize),
    /// A wait in the first tile only.
    SkipOffer(usize),
    Signal(usize),
    Fold(Fold),
}

#[derive(Clone)]
pub struct Fold {
    pub sources: Box<[Place]>,
    pub destinations: Box<[Place]>,
    pub extent: usize,
    pub touches_peers: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    /// Buffer `2 * rank` is that rank's input, and the next its output.
    Chunk {
        buffer: u32,
        index: u32,
    },
    Link(u32),
}

/// Instructions before `tiled.start` run once at the start, and those from `tiled.end` once at the end.
#[derive(Clone)]
pub struct Lane {
    pub instructions: Vec<Instruction>,
    pub tiled: std::ops::Range<usize>,
}

#[derive(Clone)]
pub struct Routine {
    pub lanes: Vec<Lane>,
    pub tile_bytes: usize,
    /// Messages shorter than this travel in their notice.
    pub inline_below: usize,
}

pub struct Program {
    pub staged: Routine,
    pub offered: Option<Offered>,
}

pub struct Offered {
    pub direct: Routine,
    /// For a rank that knows at once that its buffers will not do: the staged routine, behind an empty offer.
    pub declined: Routine,
}

impl Program {
    pub fn new(plan: &Plan, rank: usize, ranks: usize, layout: Layout) -> Self {
        let compiler = Compiler { rank, layout };
        let staged = compiler.routine(&plan.staged);
        let offered = plan.direct.as_ref().map(|direct| {
            let mut declined = staged.clone();
            let links = (1..ranks).map(|distance| layout.link(0, (rank + distance) % ranks));
            decline(&mut declined.lanes[0], links.collect());
            Offered { direct: compiler.routine(direct), declined }
        });
        Self { staged, offered }
    }
}

/// Sends an empty offer on each link first. The peers' offers no longer matter, so rather than wait for them, the
/// lane skips each only when it stands in the way of a message, or at the end.
fn decline(lane: &mut Lane, mut unread: Vec<usize>) {
    let mut declined: Vec<_> = unread.iter().map(|&link| Instruction::Signal(link)).collect();
    let start = declined.len();
    let closing = lane.instructions.split_off(lane.tiled.end);
    for instruction in lane.instructions.drain(..) {
        let in_the_way = unread.extract_if(.., |link| match &instruction {
            Instruction::Wait(awaited) => awaited == link,
            Instruction::Fold(fold) => fold.sources.contains(&Place::Link(*link as u32)),
            Instruction::Signal(_) | Instruction::SkipOffer(_) => false,
        });
        declined.extend(in_the_way.map(Instruction::SkipOffer));
        declined.push(instruction);
    }
    let tiled = start..declined.len();
    declined.extend(unread.into_iter().map(Instruction::Wait).chain(closing));
    *lane = Lane { instructions: declined, tiled };
}

struct Compiler {
    rank: usize,
    layout: Layout,
}

impl Compiler {
    /// With no FIFO to fit, a tile is only how often a rank looks for an abort.
    const UNBUFFERED_TILE_BYTES: usize = 4 << 20;

    fn routine(&self, schedule: &Schedule) -> Routine {
        let lanes = schedule.lanes.iter().enumerate().map(|(channel, lane)| {
            let compile = |steps: &[Step]| steps.iter().flat_map(|step| self.step(channel, step)).collect::<Vec<_>>();
            let mut instructions = compile(&lane.tiled);
            let tiled = 0..instructions.len();
            instructions.extend(compile(&lane.closing));
            Lane { instructions, tiled }
        });
        Routine {
            lanes: lanes.collect(),
            tile_bytes: if schedule.uses_fifos() { self.layout.slot_bytes } else { Self::UNBUFFERED_TILE_BYTES },
            inline_below: if schedule.protocol == Protocol::Ll { INLINE_BYTES + 1 } else { 1 },
        }
    }

    fn step(&self, channel: usize, step: &Step) -> Vec<Instruction> {
        let link = |peer: &usize| self.layout.link(channel, *peer);
        let place = |operand: &Operand| {
            let (rank, chunk) = match operand {
                Operand::Fifo(peer) => return Place::Link(link(peer) as u32),
                Operand::Local(chunk) => (self.rank, chunk),
                Operand::Peer(peer, chunk) => (*peer, chunk),
            };
            Place::Chunk {
                buffer: 2 * rank as u32 + u32::from(chunk.buffer == Buffer::Output),
                index: chunk.index as u32,
            }
        };
        let folds = step.folds().iter().map(|fold| Fold {
            sources: fold.sources.iter().map(place).collect(),
            destinations: fold.destinations.iter().map(place).collect(),
            extent: fold.extent(),
            touches_peers: fold.operands().any(|operand| matches!(operand, Operand::Peer(..))),
        });
        let waits = step.waits().iter().map(link).map(Instruction::Wait);
        waits
            .chain(folds.map(Instruction::Fold))
            .chain(step.signals().iter().map(link).map(Instruction::Signal))
            .collect()
    }
}
