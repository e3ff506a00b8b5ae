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
        let per_block = if collective.has_block_per_rank() { 1 } else { chunks };
        Footprint { input: blocks.input * per_block, output: blocks.output * per_block, ..blocks }
    }

    /// Which input chunk, of which ranks, belongs in a chunk of this rank's output.
    pub fn expected(&self, rank: usize, chunk: usize) -> (usize, Range<usize>) {
        let (all, only) = (0..self.ranks, |rank| rank..rank + 1);
        match self.claim.collective {
            Collective::AllReduce | Collective::Reduce => (chunk, all),
            Collective::ReduceScatter => (rank, all),
            Collective::Broadcast | Collective::Send | Collective::Recv => (chunk, only(self.claim.root)),
            Collective::AllGather | Collective::Gather => (0, only(chunk)),
            Collective::AllToAll => (rank, only(chunk)),
            Collective::Scatter => (rank, only(self.claim.root)),
            Collective::Barrier => unreachable!("a barrier has no output"),
        }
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
        let has_both = |rank| matches!(self.footprint(rank, 1), Footprint { input: 1.., output: 1.., .. });
        (0..self.ranks).any(has_both) && !(is_direct && self.claim.collective == Collective::AllToAll)
    }
}
