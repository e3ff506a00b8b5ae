//! Runs the blocks on FIFOs as small as MSCCL's, with counts in place of data.

use std::collections::HashMap;

use super::channels::Fifo;
use crate::msccl::FIFO_ROOM;
use crate::program::{Action, Fold, Rank, Step};

/// A deadlock.
pub struct Stall {
    /// Those whose senders wait for room.
    pub full: Vec<Fifo>,
    /// Those that the blocks which cannot finish send to.
    pub unfinished: Vec<Fifo>,
}

/// The FIFOs that it takes from and sends to.
fn ends(step: &Step) -> [Option<Fifo>; 2] {
    let (rank, Action::Fold(fold)) = (step.origin.rank, &step.action) else { return [None; 2] };
    let Fold { takes, sends, .. } = **fold;
    [
        takes.map(|link| Fifo { sender: link.peer, receiver: rank, channel: link.number }),
        sends.map(|link| Fifo { sender: rank, receiver: link.peer, channel: link.number }),
    ]
}

pub fn find(ranks: &[Rank]) -> Option<Stall> {
    // By rank and block: the steps that are left, and the chunks of the first that are done.
    let mut left: Vec<Vec<_>> =
        ranks.iter().map(|it| it.blocks.iter().map(|steps| (&steps[..], 0)).collect()).collect();
    let (mut queued, mut has_moved) = (HashMap::<Fifo, usize>::new(), true);
    while std::mem::take(&mut has_moved) {
        for blocks in &mut left {
            for id in 0..blocks.len() {
                while let ([step, rest @ ..], done) = blocks[id] {
                    let ([takes, sends], length) = (ends(step), |fifo| queued.get(&fifo).copied().unwrap_or(0));
                    let (can_run, chunks) = match &step.action {
                        &Action::Await { block, step } => {
                            (blocks[block].0.first().is_none_or(|it| it.origin.step > step), 1)
                        }
                        Action::Fold(fold) => (
                            takes.is_none_or(|it| length(it) > 0) && sends.is_none_or(|it| length(it) < FIFO_ROOM),
                            fold.chunks,
                        ),
                        _ => (true, 1),
                    };
                    if !can_run {
                        break;
                    }
                    takes.into_iter().for_each(|fifo| *queued.entry(fifo).or_default() -= 1);
                    sends.into_iter().for_each(|fifo| *queued.entry(fifo).or_default() += 1);
                    blocks[id] = if done + 1 < chunks { (blocks[id].0, done + 1) } else { (rest, 0) };
                    has_moved = true;
                }
            }
        }
    }
    let blocks = ranks.iter().flat_map(|rank| &rank.blocks).zip(left.iter().flatten());
    let stuck = Vec::from_iter(blocks.filter_map(|(all, (left, _))| Some((all, left.first()?))));
    let is_full = |fifo: &Fifo| queued.get(fifo) == Some(&FIFO_ROOM);
    (!stuck.is_empty()).then(|| Stall {
        full: stuck.iter().filter_map(|(_, step)| ends(step)[1]).filter(is_full).collect(),
        unfinished: stuck.iter().filter_map(|(all, _)| all.iter().find_map(|step| ends(step)[1])).collect(),
    })
}
