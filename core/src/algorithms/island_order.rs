//! Renumbers the ranks island by island, so that neighbours in a ring or a tree mostly share one.

use super::{Outline, Seat};
use crate::schedule::{Buffer, Operand};
use crate::{Collective, Islands};

/// Builds a staged outline for the seat's new number, and puts it in terms of the real ranks.
pub fn build(collective: Collective, seat: Seat, islands: &Islands, outline: impl Fn(Seat) -> Outline) -> Outline {
    let ranks = islands.all().concat();
    let number = |rank| ranks.iter().position(|&it| it == rank).expect("every rank is on an island");
    let mut outline = outline(Seat { rank: number(seat.rank), root: number(seat.root), ..seat });
    let blocks = collective.footprint(seat.root, seat.rank, seat.ranks);
    let has_block_per_rank = |buffer| 1 < if buffer == Buffer::Input { blocks.input } else { blocks.output };
    for step in outline.lanes.iter_mut().flat_map(|lane| lane.tiled.iter_mut().chain(&mut lane.closing)) {
        let operands = step.folds.iter_mut().flat_map(|fold| fold.sources.iter_mut().chain(&mut fold.destinations));
        let in_folds = operands.filter_map(|operand| match operand {
            Operand::Fifo { peer, .. } => Some(peer),
            Operand::Local(chunk) if has_block_per_rank(chunk.buffer) => Some(&mut chunk.index),
            _ => None,
        });
        in_folds.chain(&mut step.waits).chain(&mut step.signals).for_each(|number| *number = ranks[*number]);
    }
    outline
}
