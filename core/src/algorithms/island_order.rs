//! Renumbers the ranks, so that neighbours in a ring or a tree are near each other.

use super::{Outline, Seat};
use crate::Collective;
use crate::islands::position_in;
use crate::schedule::{Buffer, Operand};

/// Builds an outline for the seat's position in an order of all ranks, and puts it in terms of the real ranks.
pub fn build(collective: Collective, seat: Seat, ranks: &[usize], outline: impl Fn(Seat) -> Outline) -> Outline {
    let number = |rank| position_in(ranks, &rank);
    let mut outline = outline(Seat { rank: number(seat.rank), root: number(seat.root), ..seat });
    let blocks = collective.footprint(seat.root, seat.rank, seat.ranks);
    let has_block_per_rank = |buffer| 1 < if buffer == Buffer::Input { blocks.input } else { blocks.output };
    for step in outline.lanes.iter_mut().flat_map(|lane| lane.tiled.iter_mut().chain(&mut lane.closing)) {
        let operands = step.folds.iter_mut().flat_map(|fold| fold.sources.iter_mut().chain(&mut fold.destinations));
        let in_folds = operands.filter_map(|operand| match operand {
            // Only an all-reduce is renumbered in its direct form, and its chunks are not blocks.
            Operand::Fifo { peer, .. } | Operand::Peer(peer, _) => Some(peer),
            Operand::Local(chunk) if has_block_per_rank(chunk.buffer) => Some(&mut chunk.index),
            _ => None,
        });
        in_folds.chain(&mut step.waits).chain(&mut step.signals).for_each(|number| *number = ranks[*number]);
    }
    outline
}
