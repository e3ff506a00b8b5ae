//! What a call's buffers are, and what must end up in them.

use std::ops::Range;

use super::Claim;
use crate::{Collective, Footprint};

#[derive(Clone, Copy)]
pub struct Goal {
    /// The root of a transfer is its sender.
    pub claim: Claim,
    pub ranks: usize,
    /// Of a transfer.
    pub receiver: Option<usize>,
}

impl Goal {
    /// In chunks.
    pub fn footprint(&self, rank: usize, chunks: usize) -> Footprint {
        let Claim { collective, root, .. } = self.claim;
        let blocks = match self.receiver {
            Some(receiver) => {
                Footprint { input: (rank == root).into(), output: (rank == receiver).into(), in_place: 0 }
            }
            None => collective.footprint(root, rank, self.ranks),
        };
        blocks.times(self.per_block(chunks))
    }

    fn per_block(&self, chunks: usize) -> usize {
        if self.claim.collective.has_block_per_rank() { chunks / self.ranks } else { chunks }
    }

    /// Which input chunk, of which ranks, belongs in a chunk of this rank's output.
    pub fn expected(&self, rank: usize, chunk: usize, chunks: usize) -> (usize, Range<usize>) {
        let per_block = self.per_block(chunks);
        let (block, ranks) = self.claim.collective.origin(self.claim.root, rank, self.ranks, chunk / per_block);
        (block * per_block + chunk % per_block, ranks)
    }

    /// Whether two chunks are equally long at every size. Where a schedule cuts a block, it can end in any chunk.
    pub fn lengths_agree(&self, chunk: usize, other: usize) -> bool {
        chunk == other || self.claim.collective.has_block_per_rank()
    }

    /// A transfer shares its channel with the one in the opposite direction, so it may use only its own link.
    pub fn has_link(&self, from: usize, to: usize) -> bool {
        let is_allowed = self.receiver.is_none_or(|receiver| (from, to) == (self.claim.root, receiver));
        from != to && from.max(to) < self.ranks && is_allowed
    }

    /// In an all-to-all in place, a rank declines the offer.
    pub fn runs_in_place(&self, is_direct: bool) -> bool {
        let has_both = |rank| matches!(self.footprint(rank, self.ranks), Footprint { input: 1.., output: 1.., .. });
        (0..self.ranks).any(has_both) && !(is_direct && self.claim.collective == Collective::AllToAll)
    }
}
