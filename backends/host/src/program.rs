//! A plan in the form that a CPU runs. Each wait, fold and signal of a step becomes an instruction of its own, so
//! that the first can proceed while the last still waits.

use anyccl_core::Protocol;
use anyccl_core::schedule::{self, Buffer, Chunk, Operand, Plan, Schedule, Step};

use crate::inbox::Layout;
use crate::link::INLINE_BYTES;

/// Links are named by their index on the lane's channel, which is their peer.
#[repr(u8)]
pub enum Instruction {
    /// The commonest folds, which need no lists.
    Send(Own, usize),
    Recv(usize, Own),
    Copy(Own, Own),
    Fold(Fold),
    Wait(usize),
    /// A wait in the first tile only.
    SkipOffer(usize),
    Signal(usize),
    /// The next `instructions` work on the tile that is `tiles` before the turn's, or are skipped.
    Lag {
        tiles: usize,
        instructions: usize,
    },
    /// Starts the next turn at instruction `from`, if a step that lags by `lag` still has a tile to do.
    Repeat {
        from: usize,
        lag: usize,
    },
}

pub struct Fold {
    pub sources: Box<[Place]>,
    pub destinations: Box<[Place]>,
    /// The links whose messages are complete, or used up, after this fold.
    pub posts: Box<[usize]>,
    pub consumes: Box<[usize]>,
    /// These links are not among `consumes`.
    pub turns: Box<[Turn]>,
    pub extent: usize,
    pub scales: bool,
    pub touches_peers: bool,
}

/// A message that is answered in its own slot, whose cache lines have just come to this core.
pub struct Turn {
    pub peer: usize,
    pub source: usize,
    pub destination: usize,
}

/// A chunk of the rank's input or output.
#[derive(Clone, Copy)]
pub struct Own {
    pub is_output: bool,
    pub index: u32,
}

#[derive(Clone, Copy)]
pub enum Place {
    Memory(Memory),
    Link { peer: u32, offset: u32 },
}

#[derive(Clone, Copy)]
pub enum Memory {
    Own(Own),
    /// Buffer `2 * rank` is that rank's input, and the next its output.
    Peer {
        buffer: u32,
        index: u32,
    },
    Scratch {
        offset: u32,
    },
}

pub struct Routine {
    pub lanes: Vec<Vec<Instruction>>,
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
        let peers: Vec<_> = (1..ranks).map(|distance| (rank + distance) % ranks).collect();
        let offered = plan.direct.as_ref().map(|direct| Offered {
            direct: routine(direct, layout, &[]),
            declined: routine(&plan.staged, layout, &peers),
        });
        Self { staged: routine(&plan.staged, layout, &[]), offered }
    }
}

/// With no FIFO to fit, a tile is what stays in the cache from one step to the next.
const UNBUFFERED_TILE_BYTES: usize = 256 << 10;

/// Offers are exchanged in the first lane only.
fn routine(schedule: &Schedule, layout: Layout, declined: &[usize]) -> Routine {
    let tile_bytes = schedule.tile_bytes(layout.slot_bytes, layout.scratch_bytes()).unwrap_or(UNBUFFERED_TILE_BYTES);
    let compile = |(index, each)| lane(each, tile_bytes, if index == 0 { declined } else { &[] });
    let inline_below = match schedule.protocol {
        // A message whose last part is empty may have data in its first.
        _ if schedule.parts > 1 => 0,
        Protocol::Simple => 1,
        Protocol::Ll | Protocol::Ll128 => INLINE_BYTES + 1,
    };
    Routine { lanes: schedule.lanes.iter().enumerate().map(compile).collect(), tile_bytes, inline_below }
}

/// Sends an empty offer to each of `declined` first. Their offers no longer matter, so rather than wait for them, the
/// lane skips each only when it stands in the way of a message, or at the end.
fn lane(lane: &schedule::Lane, tile_bytes: usize, declined: &[usize]) -> Vec<Instruction> {
    let first_to_hear = |peer: usize| {
        let hearing = lane.tiled.iter().enumerate().filter(|(_, step)| senders(step).any(|sender| sender == peer));
        hearing.min_by_key(|(_, step)| step.lag()).map(|(position, _)| position)
    };
    let in_the_way_of = |position| declined.iter().copied().filter(move |&peer| first_to_hear(peer) == position);
    let lag = lane.tiled.iter().map(Step::lag).max().unwrap_or(0);

    let mut instructions: Vec<_> = declined.iter().copied().map(Instruction::Signal).collect();
    for (position, tiled) in lane.tiled.iter().enumerate() {
        let compiled = step(tiled, tile_bytes, in_the_way_of(Some(position)).collect());
        if lag > 0 {
            instructions.push(Instruction::Lag { tiles: tiled.lag(), instructions: compiled.len() });
        }
        instructions.extend(compiled);
    }
    instructions.push(Instruction::Repeat { from: declined.len(), lag });
    instructions.extend(in_the_way_of(None).map(Instruction::Wait));
    instructions.extend(lane.closing.iter().flat_map(|closing| step(closing, tile_bytes, Vec::new())));
    instructions
}

/// The peers of the FIFOs among some operands, each once.
fn peers<'a>(operands: impl IntoIterator<Item = &'a Operand>) -> impl Iterator<Item = usize> {
    operands.into_iter().filter_map(|operand| match *operand {
        Operand::Fifo { peer, part: 0 } => Some(peer),
        _ => None,
    })
}

fn senders(step: &Step) -> impl Iterator<Item = usize> {
    step.waits().iter().copied().chain(peers(step.folds().iter().flat_map(|fold| &fold.sources)))
}

fn step(step: &Step, tile_bytes: usize, mut offers: Vec<usize>) -> Vec<Instruction> {
    let mut instructions = Vec::new();
    let mut push = |instruction, senders: &[usize]| {
        instructions.extend(offers.extract_if(.., |peer| senders.contains(peer)).map(Instruction::SkipOffer));
        instructions.push(instruction);
    };
    step.waits().iter().for_each(|&peer| push(Instruction::Wait(peer), &[peer]));
    let is_later_part = |operand: &Operand| matches!(operand, Operand::Fifo { part: 1.., .. });
    let has_parts = step.folds().iter().flat_map(schedule::Fold::operands).any(is_later_part);
    for (position, each) in step.folds().iter().enumerate() {
        // Messages of several parts all end with the step.
        let ending = match has_parts {
            false => std::slice::from_ref(each),
            true if position + 1 == step.folds().len() => step.folds(),
            true => &[],
        };
        push(fold(each, ending, step.scales(), tile_bytes), &peers(&each.sources).collect::<Vec<_>>());
    }
    step.signals().iter().for_each(|&peer| push(Instruction::Signal(peer), &[]));
    instructions
}

fn fold(fold: &schedule::Fold, ending: &[schedule::Fold], scales: bool, tile_bytes: usize) -> Instruction {
    let is_output = |chunk: Chunk| chunk.buffer == Buffer::Output;
    let place = |operand: &Operand| {
        Place::Memory(match *operand {
            Operand::Local(chunk) => Memory::Own(Own { is_output: is_output(chunk), index: chunk.index as u32 }),
            Operand::Peer(peer, chunk) => {
                Memory::Peer { buffer: 2 * peer as u32 + u32::from(is_output(chunk)), index: chunk.index as u32 }
            }
            Operand::Scratch(index) => Memory::Scratch { offset: (index * tile_bytes) as u32 },
            Operand::Fifo { peer, part } => {
                return Place::Link { peer: peer as u32, offset: (part * tile_bytes) as u32 };
            }
        })
    };
    let turn = |(source, operand): (usize, &Operand)| match *operand {
        Operand::Fifo { peer, .. } if ending.len() == 1 => {
            Some(Turn { peer, source, destination: fold.destinations.iter().position(|other| other == operand)? })
        }
        _ => None,
    };
    let turns: Box<[_]> = fold.sources.iter().enumerate().filter_map(turn).collect();
    let is_turned = |peer| turns.iter().any(|turn| turn.peer == peer);
    let fold = Fold {
        sources: fold.sources.iter().map(place).collect(),
        destinations: fold.destinations.iter().map(place).collect(),
        posts: peers(ending.iter().flat_map(|fold| &fold.destinations)).collect(),
        consumes: peers(ending.iter().flat_map(|fold| &fold.sources)).filter(|&peer| !is_turned(peer)).collect(),
        turns,
        extent: fold.extent,
        scales,
        touches_peers: fold.operands().any(|operand| matches!(operand, Operand::Peer(..))),
    };
    match (&*fold.sources, &*fold.destinations, &*fold.consumes, &*fold.posts) {
        _ if scales || ending.len() != 1 => Instruction::Fold(fold),
        (&[Place::Memory(Memory::Own(from))], [Place::Link { .. }], [], &[peer]) => Instruction::Send(from, peer),
        ([Place::Link { .. }], &[Place::Memory(Memory::Own(to))], &[peer], []) => Instruction::Recv(peer, to),
        (&[Place::Memory(Memory::Own(from))], &[Place::Memory(Memory::Own(to))], [], []) => Instruction::Copy(from, to),
        _ => Instruction::Fold(fold),
    }
}
