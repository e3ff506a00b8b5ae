//! A schedule's step as one or more of the kernel's.
//!
//! A step with too many operands becomes its waits, then a few folds at a time, then its signals. That cannot deadlock,
//! since an executor may as well wait for everything first. A single fold is never divided, since that would round its
//! sum twice: its operands are listed in memory.

use std::collections::HashMap;

use anyccl_core::schedule::{Buffer, Chunk, Fold, Form, Operand, Step};
use anyccl_core::{Error, Protocol, Result};
use anyccl_kernels::abi::{self, MAX_OPERANDS, Role};
use bytemuck::{Zeroable, cast};

use super::{Context, within};
use crate::driver::Address;

/// An operand, with the address of its rank's links if it is a far message.
type Item = (abi::Operand, Option<Address>);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Way {
    In,
    Out,
}

pub fn encode(step: &Step, lag: u8, protocol: Protocol, context: &Context<'_>) -> Result<Vec<Vec<u64>>> {
    let mut parts = HashMap::new();
    for (way, operand) in step.folds().iter().flat_map(operands) {
        if let Operand::Fifo { peer, part } = operand {
            parts.insert((way, peer), part as u16 + 1);
        }
    }
    let encoder = Encoder { context, protocol, parts, scales: step.scales() };
    let folds = step.folds().iter().map(|fold| encoder.fold(fold)).collect::<Result<Vec<_>>>()?;
    let tokens = |way, peers: &[usize]| peers.iter().map(|&peer| encoder.token(way, peer)).collect::<Vec<_>>();
    let (waits, signals) = (tokens(Way::In, step.waits()), tokens(Way::Out, step.signals()));

    let (sources, width) = step.folds().first().map_or((0, 0), |fold| (fold.sources.len(), fold.operands().count()));
    let bare = abi::Step { form: abi::Form::Synchronize, lag, ..Zeroable::zeroed() };
    let folding = abi::Step { form: form(step.form()), scales: step.scales().into(), ..bare };
    let of_folds = |folds: &[Vec<Item>], tokens: &[Item]| {
        let (sources, destinations) = (sources as u8, (width - sources) as u8);
        let head = abi::Step { folds: folds.len() as u8, sources, destinations, ..folding };
        words(head, &[&folds.concat(), tokens].concat(), None)
    };
    if folds.len() * width + waits.len() + signals.len() <= MAX_OPERANDS {
        return Ok(vec![of_folds(&folds, &[waits, signals].concat())]);
    }

    let synchronize = |items: &[Item]| items.chunks(MAX_OPERANDS).map(|it| words(bare, it, None)).collect::<Vec<_>>();
    let mut steps = synchronize(&waits);
    if width <= MAX_OPERANDS {
        steps.extend(folds.chunks(MAX_OPERANDS / width.max(1)).map(|folds| of_folds(folds, &[])));
    } else if protocol != Protocol::Simple {
        let cause = format!("a fold has {width} operands; with {protocol}, a GPU can run {MAX_OPERANDS}");
        return Err(Error::InvalidUsage(cause));
    } else {
        within("operands in a fold", width, u16::MAX)?;
        let entries = (context.list..).step_by(MAX_OPERANDS * context.layout.channels * size_of::<Address>());
        for fold in &folds {
            let list = |(items, at)| words(abi::Step { form: abi::Form::List, ..bare }, items, Some(at));
            steps.extend(fold.chunks(MAX_OPERANDS).zip(entries.clone()).map(list));
            let (chunk, part) = (sources as u16, (width - sources) as u16);
            let all = abi::Operand { role: Role::Listed, chunk, part, ..fold[0].0 };
            steps.push(words(abi::Step { folds: 1, ..folding }, &[(all, None)], Some(context.list)));
            let is_message = |(operand, _): &Item| operand.role as u8 >= Role::FifoIn as u8;
            steps.extend(synchronize(&fold.iter().copied().filter(is_message).collect::<Vec<_>>()));
        }
    }
    steps.extend(synchronize(&signals));
    Ok(steps)
}

/// The items that the head's folds leave over are its tokens.
fn words(head: abi::Step, items: &[Item], list: Option<Address>) -> Vec<u64> {
    let (mut words, mut extras) = (vec![0], Vec::new());
    for &(mut operand, links) in items {
        if let Some(links) = links {
            if !extras.contains(&links) {
                extras.push(links);
            }
            operand.peer = extras.iter().take_while(|&&known| known != links).count() as u8;
        }
        words.push(cast(operand));
    }
    extras.extend(list);
    let tokens = items.len() as u8 - head.folds * (head.sources + head.destinations);
    words[0] = cast(abi::Step { tokens, extras: extras.len() as u8, ..head });
    [words, extras].concat()
}

fn operands(fold: &Fold) -> impl Iterator<Item = (Way, Operand)> {
    fold.sources.iter().map(|&it| (Way::In, it)).chain(fold.destinations.iter().map(|&it| (Way::Out, it)))
}

struct Encoder<'a> {
    context: &'a Context<'a>,
    protocol: Protocol,
    /// Of each of the step's messages.
    parts: HashMap<(Way, usize), u16>,
    scales: bool,
}

impl Encoder<'_> {
    fn fold(&self, fold: &Fold) -> Result<Vec<Item>> {
        let mut items = operands(fold).map(|(way, operand)| self.operand(way, operand)).collect::<Result<Vec<_>>>()?;
        items.iter_mut().for_each(|(operand, _)| operand.extent = fold.extent as u16);
        if let ([Operand::Local(_)], [Operand::Local(_)]) = (&fold.sources[..], &fold.destinations[..]) {
            items[0].0.part = (!self.scales).into();
        }
        Ok(items)
    }

    fn operand(&self, way: Way, operand: Operand) -> Result<Item> {
        let refuse = |what: &str| Err(Error::InvalidUsage(format!("a GPU cannot run a schedule that {what}")));
        let Context { rank, islands, layout, .. } = *self.context;
        let memory = |role, owner, chunk: usize| {
            let peer = islands.position(owner) as u8;
            Ok((abi::Operand { role, peer, chunk: chunk as u16, ..Zeroable::zeroed() }, None))
        };
        let buffer = |owner, Chunk { buffer, index }| {
            memory(if buffer == Buffer::Input { Role::Input } else { Role::Output }, owner, index)
        };
        match operand {
            Operand::Local(chunk) => buffer(rank, chunk),
            Operand::Peer(..) if !islands.is_one() => refuse("uses its peers' buffers among several islands"),
            Operand::Peer(peer, chunk) => buffer(peer, chunk),
            Operand::Scratch(_) if layout.scratch_bytes() == 0 => refuse("uses scratch on a lone rank"),
            Operand::Scratch(chunk) => memory(Role::Scratch, rank, chunk),
            Operand::Fifo { .. } if !islands.is_one() && self.protocol != Protocol::Simple => {
                refuse(&format!("uses {} among several islands", self.protocol))
            }
            Operand::Fifo { peer, part } => {
                let (message, links) = self.message(way, peer, [Role::FifoIn, Role::FifoOut]);
                Ok((abi::Operand { chunk: self.parts[&(way, peer)], part: part as u16, ..message }, links))
            }
        }
    }

    /// Its extent is past the last chunk, so it has no length.
    fn token(&self, way: Way, peer: usize) -> Item {
        let (message, links) = self.message(way, peer, [Role::Wait, Role::Signal]);
        (abi::Operand { extent: u16::MAX, ..message }, links)
    }

    fn message(&self, way: Way, peer: usize, near_roles: [Role; 2]) -> Item {
        let Context { rank, islands, far_links, .. } = *self.context;
        let links = (islands.of(peer) != islands.of(rank)).then(|| far_links(peer));
        let role = if links.is_some() { [Role::FarIn, Role::FarOut] } else { near_roles }[way as usize];
        (abi::Operand { role, peer: islands.position(peer) as u8, ..Zeroable::zeroed() }, links)
    }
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
