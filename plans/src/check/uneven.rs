//! Whether a proof for equal chunks holds for the uneven ones of MSCCL++ v1.
//!
//! There a buffer is a row of equally long groups, and a chunk's length depends only on its place in its group. If each
//! step's operands start at the same place, data never changes its place, and every byte has the history that it would
//! have in equal chunks.

use super::layout::Layout;
use crate::program::{Buffer, Fold, Program, Purpose, Rank};

#[derive(Clone, Copy)]
pub enum Unevenness {
    /// The plan never has uneven chunks.
    Absent,
    /// It is sound whenever each of the collective's blocks is so many equal groups.
    Sound {
        groups: usize,
    },
    Unproven,
}

impl Unevenness {
    pub fn of(program: &Program, layout: &Layout) -> Self {
        let places = |rank: &Rank| {
            let chunks = if rank.input_chunks > 0 { rank.input_chunks } else { rank.output_chunks };
            rank.chunk_groups.map(|groups| (chunks / groups, chunks % groups))
        };
        let first = places(&program.ranks[0]);
        let Some((period @ 2.., rest)) = first.filter(|_| program.purpose != Purpose::Custom) else {
            return Self::Absent;
        };
        let keeps_places = |fold: &Fold| fold.operands().all(|it| it.index % period == fold.sources[0].index % period);
        let uses = |buffer| program.folds().any(|(_, fold)| fold.operands().any(|it| it.buffer == buffer));
        // Twice the room of a long chunk is more than that of two chunks, so packets could reach into plain data.
        let is_sound = !(uses(Buffer::Packets) && uses(Buffer::Scratch))
            && rest == 0
            && layout.per_block.is_multiple_of(period)
            && program.ranks.iter().all(|rank| places(rank) == first)
            && program.folds().all(|(_, fold)| keeps_places(fold));
        if is_sound { Self::Sound { groups: layout.per_block / period } } else { Self::Unproven }
    }
}
