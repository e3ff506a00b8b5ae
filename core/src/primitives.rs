//! The named forms of a step. `kernels/device/primitives.h` has their twins.

use crate::schedule::Operand::{Fifo, Local, Peer};
use crate::schedule::{Buffer, Chunk, Fold, Form, Operand, Step};

pub fn input(index: usize) -> Chunk {
    Chunk { buffer: Buffer::Input, index }
}

pub fn output(index: usize) -> Chunk {
    Chunk { buffer: Buffer::Output, index }
}

fn step(form: Form, sources: impl Into<Vec<Operand>>, destinations: impl Into<Vec<Operand>>) -> Step {
    let fold = Fold { sources: sources.into(), destinations: destinations.into() };
    Step { form, waits: Vec::new(), folds: vec![fold], signals: Vec::new() }
}

pub fn copy(from: Chunk, to: Chunk) -> Step {
    step(Form::Copy, [Local(from)], [Local(to)])
}

pub fn send(from: Chunk, next: usize) -> Step {
    step(Form::Send, [Local(from)], [Fifo(next)])
}

pub fn recv(previous: usize, to: Chunk) -> Step {
    step(Form::Recv, [Fifo(previous)], [Local(to)])
}

pub fn recv_copy_send(previous: usize, to: Chunk, next: usize) -> Step {
    step(Form::RecvCopySend, [Fifo(previous)], [Local(to), Fifo(next)])
}

pub fn recv_reduce_send(previous: usize, with: Chunk, next: usize) -> Step {
    step(Form::RecvReduceSend, [Fifo(previous), Local(with)], [Fifo(next)])
}

pub fn recv_reduce_copy_send(previous: usize, with: Chunk, to: Chunk, next: usize) -> Step {
    step(Form::RecvReduceCopySend, [Fifo(previous), Local(with)], [Local(to), Fifo(next)])
}

/// As [`recv_reduce_copy_send`], but straight into `next`'s own chunk `to`.
pub fn direct_recv_reduce_copy_send(previous: usize, with: Chunk, to: Chunk, next: usize) -> Step {
    let step = step(Form::DirectRecvReduceCopySend, [Fifo(previous), Local(with)], [Local(to), Peer(next, to)]);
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
    Step { form: Form::Synchronize, waits: Vec::from_iter(peers), folds: Vec::new(), signals: Vec::new() }
}

pub fn signal(peers: impl IntoIterator<Item = usize>) -> Step {
    Step { signals: Vec::from_iter(peers), ..wait([]) }
}

/// Joins steps of one form, on different links, so that a GPU runs them side by side.
pub fn together(steps: impl IntoIterator<Item = Step>) -> Step {
    let joined = steps.into_iter().reduce(|mut all, step| {
        assert_eq!(all.form, step.form);
        all.waits.extend(step.waits);
        all.folds.extend(step.folds);
        all.signals.extend(step.signals);
        all
    });
    joined.unwrap_or_else(|| wait([]))
}
