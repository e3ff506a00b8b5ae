//! Deals one rank's steps to its blocks, and makes each wait for the steps that it conflicts with, unless its block's
//! order and other waits already see to that.
//!
//! What a message implies is not relied on: in MSCCL's LL protocols it orders nothing but its own data.

use std::collections::{BTreeSet, HashMap};

use super::channels::{Channels, Fifo};
use super::drafts::Draft;
use super::scratch::Addresses;
use crate::msccl::{Entry, operation};
use crate::program::{Fold, Link, LinkKind, Operand, Origin, Step};

#[derive(Default)]
struct Block {
    entries: Vec<Entry>,
    /// By block: how many of its entries are known to be done.
    clock: Vec<usize>,
}

/// Who has used a chunk of memory, as indices of drafts.
#[derive(Default)]
struct History {
    writer: Option<usize>,
    readers: Vec<usize>,
}

pub fn build(rank: usize, drafts: &[Draft<'_>], addresses: &Addresses<'_>, channels: &Channels) -> Vec<Vec<Step>> {
    let (mut ids, mut blocks) = (HashMap::new(), Vec::<Block>::new());
    let mut histories = HashMap::<_, History>::new();
    // By draft: its block, and that block's clock after it.
    let mut done = Vec::<(usize, Vec<usize>)>::new();
    for (at, draft) in drafts.iter().enumerate() {
        let key = |&cell| {
            let (buffer, index) = addresses.of(cell);
            (buffer as u8, index)
        };
        let mut conflicts = BTreeSet::new();
        for cell in draft.sources.iter().copied().flatten() {
            let history = histories.entry(key(cell)).or_default();
            conflicts.extend(history.writer);
            history.readers.push(at);
        }
        let producer = conflicts.last().map(|&it: &usize| done[it].0);
        for cell in draft.target.into_iter().flatten() {
            let before = histories.insert(key(cell), History { writer: Some(at), readers: Vec::new() });
            let users = before.into_iter().flat_map(|before| before.readers.into_iter().chain(before.writer));
            conflicts.extend(users.filter(|&user| user != at));
        }

        // Local work follows what it reads, and so need not wait for it.
        let ends = draft.takes.or(draft.sends).or(draft.prepares).map(|fifo| channels.block(rank, fifo));
        let id = producer.filter(|_| ends.is_none()).unwrap_or_else(|| {
            *ids.entry(ends).or_insert_with(|| {
                blocks.push(Block::default());
                blocks.len() - 1
            })
        });
        let (mut clock, mut awaits) = (std::mem::take(&mut blocks[id].clock), Vec::new());
        clock.resize(blocks.len(), 0);
        // An earlier step cannot imply a later one.
        for (block, known) in conflicts.into_iter().rev().map(|it| &done[it]) {
            if clock[*block] < known[*block] {
                awaits.push((*block, known[*block] - 1));
                blocks[*block].entries[known[*block] - 1].publishes = true;
                clock.iter_mut().zip(known).for_each(|(own, known)| *own = *known.max(own));
            }
        }
        blocks[id].push(awaits, folds(rank, draft, addresses));
        clock[id] = blocks[id].entries.len();
        done.push((id, clock.clone()));
        blocks[id].clock = clock;
    }
    blocks.into_iter().enumerate().map(|(id, block)| block.into_steps(rank, id)).collect()
}

fn folds(rank: usize, draft: &Draft<'_>, addresses: &Addresses<'_>) -> Vec<Fold> {
    let operand = |cells: &&[usize]| {
        let (buffer, index) = addresses.of(cells[0]);
        Operand { rank, buffer, index }
    };
    let link = |peer, fifo: Fifo| Link { peer, kind: LinkKind::Fifo, number: fifo.channel };
    let whole = Fold {
        takes: draft.takes.map(|fifo| link(fifo.sender, fifo)),
        sources: draft.sources.iter().map(operand).collect(),
        destinations: draft.target.iter().map(operand).collect(),
        sends: draft.sends.map(|fifo| link(fifo.receiver, fifo)),
        chunks: draft.target.unwrap_or_else(|| draft.sources[0]).len(),
        ..Fold::default()
    };
    if whole.sources.len() < 2 {
        return vec![whole];
    }
    // MSCCL sums only into its first source.
    let (first, sum) = (whole.sources[0], whole.destinations[0]);
    let part = |sources, continues| Fold { sources, continues, ..whole.clone() };
    let sums = whole.sources[1..].iter().enumerate().map(|(at, &source)| part(vec![sum, source], at > 0));
    (first != sum).then(|| part(vec![first], false)).into_iter().chain(sums).collect()
}

impl Block {
    fn push(&mut self, mut awaits: Vec<(usize, usize)>, folds: Vec<Fold>) {
        // MSCCL would run two sums as one, which rounds differently, unless something comes between them.
        if let Some(Entry { fold: Some(last), publishes, .. }) = self.entries.last_mut().filter(|_| awaits.is_empty()) {
            *publishes |= [&*last, &folds[0]].iter().all(|it| it.sources.len() == 2)
                && last.destinations == folds[0].destinations;
        }
        // A step has room for one dependency. The latest goes there, and the others on steps that do nothing.
        while awaits.len() > 1 {
            self.entries.push(Entry { awaits: awaits.pop(), fold: None, publishes: false });
        }
        let entry = |fold| Entry { awaits: awaits.pop(), fold: Some(fold), publishes: false };
        self.entries.extend(folds.into_iter().map(entry));
    }

    fn into_steps(self, rank: usize, block: usize) -> Vec<Step> {
        let steps = |(step, entry): (usize, Entry)| {
            let name = entry.fold.as_ref().and_then(operation).unwrap_or("nop");
            entry.into_steps(Origin { rank, block, step, inner: None, name, line: 0 })
        };
        self.entries.into_iter().enumerate().flat_map(steps).collect()
    }
}
