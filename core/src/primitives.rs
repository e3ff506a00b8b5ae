//! The named forms of a step. `kernels/device/primitives.h` has their twins.

use std::collections::HashMap;

use crate::schedule::Operand::{Local, Peer};
use crate::schedule::{Buffer, Chunk, Fold, Form, Operand, Step};

pub fn input(index: usize) -> Chunk {
    Chunk { buffer: Buffer::Input, index }
}

pub fn output(index: usize) -> Chunk {
    Chunk { buffer: Buffer::Output, index }
}

pub fn fifo(peer: usize) -> Operand {
    Operand::Fifo { peer, part: 0 }
}

fn step(form: Form, sources: impl Into<Vec<Operand>>, destinations: impl Into<Vec<Operand>>) -> Step {
    let (sources, destinations) = (sources.into(), destinations.into());
    let extent = sources.iter().chain(&destinations).find_map(|operand| match operand {
        Local(chunk) | Peer(_, chunk) => Some(chunk.index),
        Operand::Scratch(_) | Operand::Fifo { .. } => None,
    });
    Step { form, folds: vec![Fold { sources, destinations, extent: extent.unwrap_or(0) }], ..wait([]) }
}

pub fn copy(from: Chunk, to: Chunk) -> Step {
    step(Form::Copy, [Local(from)], [Local(to)])
}

pub fn send(from: Chunk, next: usize) -> Step {
    step(Form::Send, [Local(from)], [fifo(next)])
}

pub fn recv(previous: usize, to: Chunk) -> Step {
    step(Form::Recv, [fifo(previous)], [Local(to)])
}

pub fn recv_copy_send(previous: usize, to: Chunk, next: usize) -> Step {
    step(Form::RecvCopySend, [fifo(previous)], [Local(to), fifo(next)])
}

pub fn recv_reduce_send(previous: usize, with: Chunk, next: usize) -> Step {
    step(Form::RecvReduceSend, [fifo(previous), Local(with)], [fifo(next)])
}

pub fn recv_reduce_copy_send(previous: usize, with: Chunk, to: Chunk, next: usize) -> Step {
    step(Form::RecvReduceCopySend, [fifo(previous), Local(with)], [Local(to), fifo(next)])
}

/// As [`recv_reduce_copy_send`], but straight into `next`'s own chunk `to`.
pub fn direct_recv_reduce_copy_send(previous: usize, with: Chunk, to: Chunk, next: usize) -> Step {
    let step = step(Form::DirectRecvReduceCopySend, [fifo(previous), Local(with)], [Local(to), Peer(next, to)]);
    Step { signals: vec![next], ..step }
}

/// Passes on a chunk that `previous` has written here.
pub fn direct_recv_copy_send(previous: usize, chunk: Chunk, next: usize) -> Step {
    let step = step(Form::DirectRecvCopySend, [Local(chunk)], [Peer(next, chunk)]);
    Step { waits: vec![previous], signals: vec![next], ..step }
}

/// Waits for a chunk that `previous` writes here.
pub fn direct_recv(previous: usize) -> Step {
    Step { form: Form::DirectRecv, ..wait([previous]) }
}

/// The general form.
pub fn fold(sources: impl IntoIterator<Item = Operand>, destinations: impl IntoIterator<Item = Operand>) -> Step {
    let sources = Vec::from_iter(sources);
    step(if sources.len() == 1 { Form::Move } else { Form::Reduce }, sources, Vec::from_iter(destinations))
}

pub fn wait(peers: impl IntoIterator<Item = usize>) -> Step {
    let (form, waits) = (Form::Synchronize, Vec::from_iter(peers));
    Step { form, waits, folds: Vec::new(), signals: Vec::new(), lag: 0, scales: false, completes: false }
}

pub fn signal(peers: impl IntoIterator<Item = usize>) -> Step {
    Step { signals: Vec::from_iter(peers), ..wait([]) }
}

/// Joins steps whose folds are alike, so that a GPU runs them side by side. What they send to one peer, or take from
/// it, becomes the parts of one message.
pub fn together(steps: impl IntoIterator<Item = Step>) -> Step {
    let joined = steps.into_iter().reduce(|mut all, step| {
        if all.form != step.form {
            all.form = if step.folds[0].sources.len() == 1 { Form::Move } else { Form::Reduce };
        }
        all.waits.extend(step.waits);
        all.folds.extend(step.folds);
        all.signals.extend(step.signals);
        all
    });
    let mut joined = joined.unwrap_or_else(|| wait([]));
    number_parts(joined.folds.iter_mut().flat_map(|fold| &mut fold.sources));
    number_parts(joined.folds.iter_mut().flat_map(|fold| &mut fold.destinations));
    joined
}

fn number_parts<'a>(operands: impl Iterator<Item = &'a mut Operand>) {
    let mut parts = HashMap::new();
    for operand in operands {
        if let Operand::Fifo { peer, part } = operand {
            *part = *parts.entry(*peer).and_modify(|last| *last += 1).or_insert(0);
        }
    }
}

impl Step {
    /// Marks the step whose results hold every rank's contribution.
    pub(crate) fn completing(self) -> Self {
        Self { completes: true, ..self }
    }

    pub(crate) fn lagging(self, lag: usize) -> Self {
        Self { lag, ..self }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.waits.is_empty() && self.folds.is_empty() && self.signals.is_empty()
    }
}
