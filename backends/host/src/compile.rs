//! From a schedule's lane to its instructions.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use anyccl_core::schedule::{self, Buffer, Chunk, Lane, Operand, Schedule, Step};

use crate::channel::Route;
use crate::program::{FarFold, Fold, Instruction, Lending, Memory, Own, Place, Turn};
use crate::step_timer::StepTimer;

pub struct Compiler<'a> {
    pub tile_bytes: usize,
    /// Of every peer that the lane names.
    pub routes: &'a HashMap<usize, Route>,
    /// Of the input.
    pub lending: Lending,
    pub timer: Option<Arc<StepTimer>>,
}

/// A rank that writes to neither buffer has one address for both, without being in place.
pub fn lending_of_input(schedule: &Schedule) -> Lending {
    let folds = schedule.lanes.iter().flat_map(|lane| &lane.tiled).flat_map(Step::folds);
    let written = folds.flat_map(|fold| &fold.destinations).filter_map(|operand| match operand {
        Operand::Local(chunk) => Some(chunk.buffer == Buffer::Input),
        _ => None,
    });
    match written.max() {
        None => Lending::Always,
        Some(false) => Lending::OutOfPlace,
        Some(true) => Lending::Never,
    }
}

/// The far links that may be reading the input after these instructions.
fn borrowers(instructions: &[Instruction]) -> BTreeSet<usize> {
    let posts = instructions.iter().flat_map(|instruction| match instruction {
        Instruction::FarFold(far) if far.lending != Lending::Never => &*far.posts,
        _ => &[],
    });
    posts.map(|&(link, _)| link).collect()
}

/// The peers of the messages that begin among some operands.
fn begun<'a>(operands: impl IntoIterator<Item = &'a Operand>) -> impl Iterator<Item = usize> {
    operands.into_iter().filter_map(|operand| match *operand {
        Operand::Fifo { peer, part: 0 } => Some(peer),
        _ => None,
    })
}

fn sources(folds: &[schedule::Fold]) -> impl Iterator<Item = &Operand> {
    folds.iter().flat_map(|fold| &fold.sources)
}

fn destinations(folds: &[schedule::Fold]) -> impl Iterator<Item = &Operand> {
    folds.iter().flat_map(|fold| &fold.destinations)
}

/// How many parts each of a step's messages has, by peer.
struct Parts {
    incoming: HashMap<usize, usize>,
    outgoing: HashMap<usize, usize>,
    are_single: bool,
}

impl Parts {
    fn of(step: &Step) -> Self {
        // Parts come in order, so the last stays.
        let so_far = |operand: &Operand| match *operand {
            Operand::Fifo { peer, part } => Some((peer, part + 1)),
            _ => None,
        };
        let incoming: HashMap<_, _> = sources(step.folds()).filter_map(so_far).collect();
        let outgoing: HashMap<_, _> = destinations(step.folds()).filter_map(so_far).collect();
        let are_single = incoming.values().chain(outgoing.values()).all(|&parts| parts == 1);
        Self { incoming, outgoing, are_single }
    }
}

fn step_senders(step: &Step) -> impl Iterator<Item = usize> {
    step.waits().iter().copied().chain(begun(sources(step.folds())))
}

pub fn senders(lane: &Lane) -> impl Iterator<Item = usize> {
    lane.tiled.iter().chain(&lane.closing).flat_map(step_senders)
}

/// All that a lane sends to or hears from.
pub fn peers(lane: &Lane) -> impl Iterator<Item = usize> {
    lane.tiled.iter().chain(&lane.closing).flat_map(|step| {
        let receivers = begun(destinations(step.folds()));
        receivers.chain(step.signals().iter().copied()).chain(step_senders(step))
    })
}

impl Compiler<'_> {
    /// Sends an empty offer to each of `declined` first. Their offers no longer matter, so rather than wait for them,
    /// the lane skips each only when it stands in the way of a message, or at the end.
    pub fn lane(&self, lane: &Lane, declined: &[usize]) -> Vec<Instruction> {
        let first_to_hear = |peer: usize| {
            let hearing =
                lane.tiled.iter().enumerate().filter(|(_, step)| step_senders(step).any(|sender| sender == peer));
            hearing.min_by_key(|(_, step)| step.lag()).map(|(position, _)| position)
        };
        let offers: Vec<_> = declined.iter().map(|&peer| (peer, first_to_hear(peer))).collect();
        let in_the_way_of =
            |position| offers.iter().filter(move |(_, first)| *first == position).map(|&(peer, _)| peer);
        let lag = lane.tiled.iter().map(Step::lag).max().unwrap_or(0);

        let mut instructions: Vec<_> = declined.iter().map(|peer| Instruction::Signal(self.routes[peer])).collect();
        for (position, step) in lane.tiled.iter().enumerate() {
            let compiled = self.step(step, in_the_way_of(Some(position)).collect());
            if lag > 0 {
                instructions.push(Instruction::Lag { tiles: step.lag(), instructions: compiled.len() });
            }
            instructions.extend(compiled);
        }
        instructions.push(Instruction::Repeat { from: declined.len(), lag });
        instructions.extend(in_the_way_of(None).map(|peer| Instruction::Wait(self.routes[&peer])));
        instructions.extend(lane.closing.iter().flat_map(|step| self.step(step, Vec::new())));
        instructions.extend(borrowers(&instructions).into_iter().map(Instruction::Reclaim));
        instructions
    }

    fn step(&self, step: &Step, mut offers: Vec<usize>) -> Vec<Instruction> {
        let mut instructions = Vec::from_iter(self.timer.clone().map(Instruction::Enter));
        let mut push = |instruction, senders: &[usize]| {
            let in_the_way = offers.extract_if(.., |peer| senders.contains(peer));
            instructions.extend(in_the_way.filter_map(|peer| self.near(peer)).map(Instruction::SkipOffer));
            instructions.push(instruction);
        };
        step.waits().iter().for_each(|&peer| push(Instruction::Wait(self.routes[&peer]), &[peer]));
        let parts = Parts::of(step);
        for (position, fold) in step.folds().iter().enumerate() {
            let senders = Vec::from_iter(begun(&fold.sources));
            let used_up = match parts.are_single {
                true => senders.clone(),
                // Consuming changes which slot a near link sends next, so it waits for the step's last part.
                false if position + 1 == step.folds().len() => begun(sources(step.folds())).collect(),
                false => Vec::new(),
            };
            push(self.fold(fold, step.scales(), &parts, &used_up), &senders);
        }
        step.signals().iter().for_each(|peer| push(Instruction::Signal(self.routes[peer]), &[]));
        let extent = step.folds().first().map(|fold| fold.extent);
        instructions.extend(self.timer.clone().map(|timer| Instruction::Leave(timer, step.form(), extent)));
        instructions
    }

    fn near(&self, peer: usize) -> Option<usize> {
        if let Route::Near(link) = self.routes[&peer] { Some(link) } else { None }
    }

    fn far(&self, peer: usize) -> Option<usize> {
        if let Route::Far(link) = self.routes[&peer] { Some(link) } else { None }
    }

    fn place(&self, operand: &Operand, parts: &HashMap<usize, usize>) -> Place {
        let is_output = |chunk: Chunk| chunk.buffer == Buffer::Output;
        Place::Memory(match *operand {
            Operand::Local(chunk) => Memory::Own(Own { is_output: is_output(chunk), index: chunk.index as u32 }),
            Operand::Peer(peer, chunk) => {
                Memory::Peer { buffer: 2 * peer as u32 + u32::from(is_output(chunk)), index: chunk.index as u32 }
            }
            Operand::Scratch(index) => Memory::Scratch { offset: (index * self.tile_bytes) as u32 },
            Operand::Fifo { peer, part } => {
                return match self.routes[&peer] {
                    Route::Near(link) => Place::Link { link: link as u32, offset: (part * self.tile_bytes) as u32 },
                    Route::Far(link) => Place::Far { link: link as u32, part: part as u16, parts: parts[&peer] as u16 },
                };
            }
        })
    }

    /// The messages from the peers in `used_up` end with this fold.
    fn fold(&self, fold: &schedule::Fold, scales: bool, parts: &Parts, used_up: &[usize]) -> Instruction {
        let complete = fold.destinations.iter().filter_map(|operand| match *operand {
            Operand::Fifo { peer, part } if part + 1 == parts.outgoing[&peer] => Some(peer),
            _ => None,
        });
        let is_far_fifo =
            |operand: &Operand| matches!(*operand, Operand::Fifo { peer, .. } if self.far(peer).is_some());
        let has_far = fold.operands().any(is_far_fifo) || used_up.iter().any(|&peer| self.far(peer).is_some());
        let is_whole = parts.are_single;
        let turn = |(source, operand): (usize, &Operand)| match *operand {
            Operand::Fifo { peer, .. } if is_whole && !has_far => {
                let destination = fold.destinations.iter().position(|other| other == operand)?;
                Some(Turn { link: self.near(peer)?, source, destination })
            }
            _ => None,
        };
        let turns: Box<[_]> = fold.sources.iter().enumerate().filter_map(turn).collect();
        let is_turned = |link| turns.iter().any(|turn| turn.link == link);
        let mut destinations: Box<[_]> =
            fold.destinations.iter().map(|operand| self.place(operand, &parts.outgoing)).collect();
        if has_far {
            destinations.sort_by_key(|place| !matches!(place, Place::Memory(_)));
        }
        let fold = Fold {
            sources: fold.sources.iter().map(|operand| self.place(operand, &parts.incoming)).collect(),
            destinations,
            posts: complete.clone().filter_map(|peer| self.near(peer)).collect(),
            consumes: used_up.iter().filter_map(|&peer| self.near(peer)).filter(|&link| !is_turned(link)).collect(),
            turns,
            extent: fold.extent,
            scales,
            touches_peers: fold.operands().any(|operand| matches!(operand, Operand::Peer(..))),
        };
        if has_far {
            let posts = complete.filter_map(|peer| Some((self.far(peer)?, parts.outgoing[&peer]))).collect();
            let consumes = used_up.iter().filter_map(|&peer| self.far(peer)).collect();
            let is_input = matches!(*fold.sources, [Place::Memory(Memory::Own(Own { is_output: false, .. }))]);
            let lending = if is_input && is_whole && !scales { self.lending } else { Lending::Never };
            return Instruction::FarFold(Box::new(FarFold { fold, posts, consumes, lending }));
        }
        use Place::{Link, Memory as At};
        match (&*fold.sources, &*fold.destinations, &*fold.consumes, &*fold.posts) {
            _ if scales || !is_whole => Instruction::Fold(fold),
            (&[At(Memory::Own(from))], [Link { .. }], [], &[link]) => Instruction::Send(from, link),
            ([Link { .. }], &[At(Memory::Own(to))], &[link], []) => Instruction::Recv(link, to),
            (&[At(Memory::Own(from))], &[At(Memory::Own(to))], [], []) => Instruction::Copy(from, to),
            _ => Instruction::Fold(fold),
        }
    }
}
