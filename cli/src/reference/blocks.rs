//! The blocks of each rank's buffers, and where those of its output come from.

use super::Collective::*;
use super::Trial;

/// A block of one rank's input or, if `rank` is `None`, the reduction of that block of all inputs.
#[derive(Clone, Copy)]
pub(super) struct Source {
    pub rank: Option<usize>,
    pub block: usize,
}

/// One rank's buffers, in bytes. In place, both lie in one buffer, from the given starts on.
#[derive(Clone, Copy)]
pub struct Extent {
    pub input: usize,
    pub output: usize,
    pub input_start: usize,
    pub output_start: usize,
}

impl Extent {
    pub fn larger(self) -> usize {
        self.input.max(self.output)
    }
}

impl Trial {
    /// Of each block.
    pub fn input_counts(&self, rank: usize, ranks: usize) -> Vec<usize> {
        let blocks = match self.collective {
            Barrier => 0,
            Broadcast | Scatter if rank != self.root % ranks => 0,
            AllReduce | Broadcast | Reduce | AllGather | Gather | SendRecv | AllGatherV => 1,
            ReduceScatter | AllToAll | Scatter | AllToAllV | ReduceScatterV => ranks,
        };
        (0..blocks).map(|block| self.count_of(Source { rank: Some(rank), block }, ranks)).collect()
    }

    /// Of each block.
    pub fn output_counts(&self, rank: usize, ranks: usize) -> Vec<usize> {
        self.sources(rank, ranks).into_iter().map(|source| self.count_of(source, ranks)).collect()
    }

    /// In a sendrecv, whom a rank sends to and whom it receives from.
    pub fn partners(&self, rank: usize, ranks: usize) -> [usize; 2] {
        let distance = (self.root + 1) % ranks;
        [distance, ranks - distance].map(|ahead| (rank + ahead) % ranks)
    }

    pub fn extent(&self, rank: usize, ranks: usize) -> Extent {
        let (inputs, outputs) = (self.input_counts(rank, ranks), self.output_counts(rank, ranks));
        let bytes = |counts: &[usize]| counts.iter().sum::<usize>() * self.data_type.bytes();
        let start = |own: &[usize], other: &[usize]| match self.is_in_place() && own.len() == 1 && other.len() > 1 {
            true => bytes(&other[..rank]),
            false => 0,
        };
        Extent {
            input: bytes(&inputs),
            output: bytes(&outputs),
            input_start: start(&inputs, &outputs),
            output_start: start(&outputs, &inputs),
        }
    }

    pub(super) fn sources(&self, rank: usize, ranks: usize) -> Vec<Source> {
        let root = self.root % ranks;
        let copied = |rank, block| Source { rank: Some(rank), block };
        let from_each = |block| (0..ranks).map(|rank| copied(rank, block)).collect();
        match self.collective {
            Barrier => Vec::new(),
            Reduce | Gather if rank != root => Vec::new(),
            AllReduce | Reduce => vec![Source { rank: None, block: 0 }],
            ReduceScatter | ReduceScatterV => vec![Source { rank: None, block: rank }],
            Broadcast => vec![copied(root, 0)],
            Scatter => vec![copied(root, rank)],
            SendRecv => vec![copied(self.partners(rank, ranks)[1], 0)],
            AllGather | AllGatherV | Gather => from_each(0),
            AllToAll | AllToAllV => from_each(rank),
        }
    }

    /// Uneven blocks are as 1 : 2 : ... : `ranks`, and add up to as much as even ones. With a count of 1, one is empty.
    pub(super) fn count_of(&self, Source { rank, block }: Source, ranks: usize) -> usize {
        let rank = rank.unwrap_or(0);
        let position = match self.collective {
            AllGatherV => rank,
            ReduceScatterV => block,
            AllToAllV => block + ranks - rank,
            _ => return self.count,
        };
        let (position, before) = ((position + self.root) % ranks, |n: usize| self.count * n * (n + 1) / (ranks + 1));
        before(position + 1) - before(position)
    }
}

#[cfg(test)]
mod tests {
    use anyccl::DataType;

    use super::*;

    #[test]
    fn uneven_blocks_add_up_to_even_ones() {
        let trial = Trial::new(AllToAllV, 10, DataType::U8);
        assert_eq!([trial.input_counts(1, 3), trial.output_counts(1, 3)], [[15, 5, 10], [10, 5, 15]]);
        assert_eq!(Trial::new(AllGatherV, 1, DataType::U8).output_counts(0, 3), [0, 1, 2]);
    }
}
