//! A plan as the words that the kernel interprets.

use anyccl_core::schedule::{Buffer, Fold, Form, Lane, Operand, Plan, Schedule, Step};
use anyccl_core::{Error, Protocol, Result};
use anyccl_kernels::abi::{self, Duty, MAX_FOLDS, MAX_OPERANDS, MAX_PROGRAM_WORDS, Role};
use bytemuck::{Zeroable, cast};

use crate::layout::Layout;

/// Every lane's words, padded to one length.
pub struct Program {
    pub words: Vec<u64>,
    pub lane_words: usize,
}

pub fn encode(plan: &Plan, rank: usize, layout: &Layout) -> Result<Program> {
    let mut lanes = Vec::new();
    for (index, lane) in plan.staged.lanes.iter().enumerate() {
        let mut encoder = Encoder { rank, layout, words: vec![0] };
        encoder.lane(&plan.staged, lane)?;
        let direct = if plan.direct.is_some() { encoder.words.len() as u16 } else { 0 };
        if let Some(schedule) = &plan.direct {
            encoder.lane(schedule, &schedule.lanes[index])?;
        }
        within("words in a lane", encoder.words.len(), MAX_PROGRAM_WORDS)?;
        encoder.words[0] = cast(abi::LaneHead { direct, present: 1, ..Zeroable::zeroed() });
        lanes.push(encoder.words);
    }
    let lane_words = lanes.iter().map(Vec::len).max().unwrap_or(0);
    // A zero would be taken for a word that has yet to be fetched.
    lanes.iter_mut().for_each(|lane| lane.resize(lane_words, u64::MAX));
    Ok(Program { words: lanes.concat(), lane_words })
}

fn within(what: &str, number: usize, limit: usize) -> Result<()> {
    if number > limit {
        return Err(Error::InvalidUsage(format!("a schedule has {number} {what}; a GPU can run {limit}")));
    }
    Ok(())
}

fn byte(what: &str, number: usize) -> Result<u8> {
    within(what, number, u8::MAX.into()).map(|()| number as u8)
}

struct Encoder<'a> {
    rank: usize,
    layout: &'a Layout,
    words: Vec<u64>,
}

impl Encoder<'_> {
    fn lane(&mut self, schedule: &Schedule, lane: &Lane) -> Result<()> {
        byte("chunks", schedule.chunks.max(schedule.scratch))?;
        let lag = byte("turns of lag", lane.tiled.iter().map(Step::lag).max().unwrap_or(0))?;
        self.words.push(cast(abi::ScheduleHead {
            tiled_steps: lane.tiled.len() as u16,
            closing_steps: lane.closing.len() as u16,
            protocol: match schedule.protocol {
                Protocol::Simple => abi::Protocol::Simple,
                Protocol::Ll => abi::Protocol::Ll,
                Protocol::Ll128 => abi::Protocol::Ll128,
            },
            lag,
            present: 1,
            ..Zeroable::zeroed()
        }));
        self.words.push(cast(self.layout.tiling(schedule)?));
        lane.tiled.iter().try_for_each(|step| self.step(step, step.lag() as u8))?;
        lane.closing.iter().try_for_each(|step| self.step(step, lag))
    }

    fn step(&mut self, step: &Step, lag: u8) -> Result<()> {
        let folds = step.folds().iter().enumerate();
        let mut operands: Vec<_> = folds.flat_map(|(at, fold)| self.fold(at, fold, step.scales())).collect();
        count_parts(&mut operands);
        operands.extend(step.waits().iter().map(|&peer| operand(Role::Wait, peer, 0)));
        operands.extend(step.signals().iter().map(|&peer| operand(Role::Signal, peer, 0)));
        within("folds in a step", step.folds().len(), MAX_FOLDS)?;
        within("operands in a step", operands.len(), MAX_OPERANDS)?;
        let uses_scratch = operands.iter().any(|operand| operand.role == Role::Scratch);
        within("steps with scratch on a lone rank", usize::from(uses_scratch), self.layout.scratch_bytes())?;
        let first = step.folds().first();
        self.words.push(cast(abi::Step {
            tokens: (step.waits().len() + step.signals().len()) as u8,
            form: form(step.form()),
            folds: step.folds().len() as u8,
            sources: first.map_or(0, |fold| fold.sources.len() as u8),
            destinations: first.map_or(0, |fold| fold.destinations.len() as u8),
            lag,
            scales: step.scales().into(),
            present: 1,
        }));
        self.words.extend(operands.into_iter().map(cast::<_, u64>));
        Ok(())
    }

    fn fold(&self, index: usize, fold: &Fold, scales: bool) -> Vec<abi::Operand> {
        let role = |buffer| match buffer {
            Buffer::Input => Role::Input,
            Buffer::Output => Role::Output,
        };
        let encode = |fifo: Role, source: &Operand| match *source {
            Operand::Local(chunk) => operand(role(chunk.buffer), self.rank, chunk.index),
            Operand::Peer(peer, chunk) => operand(role(chunk.buffer), peer, chunk.index),
            Operand::Scratch(chunk) => operand(Role::Scratch, self.rank, chunk),
            Operand::Fifo { peer, part } => abi::Operand { part: part as u8, ..operand(fifo, peer, 0) },
        };
        let sources = fold.sources.iter().map(|source| encode(Role::FifoIn, source));
        let destinations = fold.destinations.iter().map(|destination| encode(Role::FifoOut, destination));
        let place = |operand| abi::Operand { fold: index as u8, extent: fold.extent as u8, ..operand };
        let mut operands: Vec<_> = sources.chain(destinations).map(place).collect();
        operands[0].duty = match (&fold.sources[..], &fold.destinations[..]) {
            ([Operand::Local(_)], [Operand::Local(_)]) if !scales => Duty::MeasureCopy,
            _ => Duty::Measure,
        };
        operands
    }
}

fn count_parts(operands: &mut [abi::Operand]) {
    for at in 0..operands.len() {
        let abi::Operand { role, rank, .. } = operands[at];
        if matches!(role, Role::FifoIn | Role::FifoOut) {
            let parts = operands.iter().filter(|other| (other.role, other.rank) == (role, rank));
            operands[at].chunk = parts.map(|other| other.part + 1).max().unwrap_or(1);
        }
    }
}

fn operand(role: Role, rank: usize, chunk: usize) -> abi::Operand {
    abi::Operand { chunk: chunk as u8, role, rank: rank as u8, present: 1, ..Zeroable::zeroed() }
}

fn form(form: Form) -> abi::Form {
    match form {
        Form::Copy => abi::Form::Copy,
        Form::Send => abi::Form::Send,
        Form::Recv => abi::Form::Recv,
        Form::RecvCopySend => abi::Form::RecvCopySend,
        Form::RecvReduceSend => abi::Form::RecvReduceSend,
        Form::RecvReduceCopySend => abi::Form::RecvReduceCopySend,
        Form::DirectRecvReduceCopySend => abi::Form::DirectRecvReduceCopySend,
        Form::DirectRecvCopySend => abi::Form::DirectRecvCopySend,
        Form::DirectRecv => abi::Form::DirectRecv,
        Form::Move => abi::Form::Move,
        Form::Reduce => abi::Form::Reduce,
        Form::Synchronize => abi::Form::Synchronize,
    }
}
