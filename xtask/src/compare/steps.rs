//! The calls that a cell makes, and the line that tells a rank of them. `bench/harness.c` reads it.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use itertools::Itertools;

use super::cell::{Buffers, Case, Cell};
use super::workloads;

const ROOT: usize = 0;
/// Calls up to this size are too short to time alone.
const BATCHED_BYTES: usize = 4096;

/// The elements that each rank sends to each.
pub type Counts = Vec<Vec<usize>>;

/// Sizes are the elements of one block.
#[derive(Clone, Debug)]
pub enum Step {
    /// A collective with equal blocks, or a case without buffers.
    Even(Case, usize),
    AllToAllV(Counts),
    /// Sends and receives in a group.
    Exchange(Counts),
    /// A blocking send from the ranks of this parity to their partners.
    Transfer(usize, usize),
}

pub fn counts(ranks: usize, mut count: impl FnMut(usize, usize) -> usize) -> Counts {
    (0..ranks).map(|from| (0..ranks).map(|to| count(from, to)).collect()).collect()
}

pub fn of(cell: &Cell, seed: u64) -> Vec<Step> {
    let (ranks, count, random) = (cell.job.ranks, cell.bytes / cell.unit(), &mut Rng::with_seed(seed));
    match cell.case {
        Case::AllToAllV => vec![Step::AllToAllV(counts(ranks, |_, _| random.usize(count.div_ceil(2)..=count * 3 / 2)))],
        Case::SendRecv => vec![Step::Exchange(counts(ranks, |from, to| count * usize::from(to == (from + 1) % ranks)))],
        Case::PingPong => vec![Step::Transfer(0, count), Step::Transfer(1, count)],
        Case::Climate => workloads::climate(ranks, random),
        Case::Decoding => workloads::decoding(random),
        Case::Experts => workloads::experts(ranks, random),
        case => vec![Step::Even(case, count)],
    }
}

impl Step {
    /// The part of one rank's input that goes into another's output. Buffers and results all follow from this.
    fn part(&self, from: usize, to: usize) -> Range<usize> {
        match *self {
            Self::Even(Case::Broadcast | Case::Scatter, _) if from != ROOT => 0..0,
            Self::Even(Case::Reduce | Case::Gather, _) if to != ROOT => 0..0,
            Self::Even(Case::ReduceScatter | Case::AllToAll | Case::Scatter, count) => to * count..(to + 1) * count,
            Self::Even(_, count) => 0..count,
            Self::AllToAllV(ref counts) | Self::Exchange(ref counts) => {
                let start = counts[from][..to].iter().sum();
                start..start + counts[from][to]
            }
            Self::Transfer(parity, count) => 0..count * usize::from(from % 2 == parity && to == from ^ 1),
        }
    }

    fn words(&self, rank: usize, ranks: usize) -> String {
        use Case::*;
        let (call, case, count, root) = match *self {
            Self::Even(case, count) => (case.to_string().replace('-', "_"), case, count, ROOT),
            Self::AllToAllV(_) => ("all_to_all_v".into(), AllToAllV, 0, 0),
            Self::Exchange(_) => ("exchange".into(), SendRecv, 0, 0),
            Self::Transfer(..) => ("transfer".into(), PingPong, 0, rank ^ 1),
        };
        let in_place = matches!(case, AllReduce | AllReduceAsync | Reduce | Broadcast);
        let sums = matches!(case, AllReduce | AllReduceAsync | Reduce | ReduceScatter);
        let inputs = (0..ranks).map(|to| self.part(rank, to).end).max().unwrap_or(0);
        let outputs: usize = (0..if sums { 1 } else { ranks }).map(|from| self.part(from, rank).len()).sum();
        let peers = (0..ranks).map(|peer| (self.part(rank, peer), self.part(peer, rank)));
        let peers = peers.map(|(sent, received)| format!("{} {} {}", sent.len(), received.len(), received.start));
        let (in_place, sums) = (u8::from(in_place), u8::from(sums));
        format!("{call} {in_place} {sums} {count} {root} {inputs} {outputs} {}", peers.format(" "))
    }
}

/// For each rank, what asks it to time the steps for about so long.
pub fn lines(cell: &Cell, steps: &[Step], checks: bool, time: Duration) -> Vec<String> {
    let batch = match cell.case {
        case if Case::WORKLOADS.contains(&case) => 1,
        _ if cell.bytes <= BATCHED_BYTES => 100,
        _ => 0,
    };
    let (element, ranks) = (cell.element as usize, cell.job.ranks);
    let (own, checks) = (u8::from(cell.buffers == Buffers::Library), u8::from(checks));
    let head = format!("{element} {own} {checks} {batch} {} {}", time.as_micros(), steps.len());
    (0..ranks)
        .map(|rank| format!("{head} {}\n", steps.iter().map(|step| step.words(rank, ranks)).format(" ")))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_says_where_each_part_of_the_output_comes_from() {
        assert_eq!(Step::Even(Case::ReduceScatter, 5).words(1, 2), "reduce_scatter 0 1 5 0 10 5 5 5 5 5 5 5");
        assert_eq!(Step::Even(Case::Broadcast, 5).words(1, 2), "broadcast 1 0 5 0 0 5 0 5 0 0 0 0");
        assert_eq!(Step::Even(Case::Gather, 5).words(0, 2), "gather 0 0 5 0 5 10 5 5 0 0 5 0");
        assert_eq!(Step::AllToAllV(vec![vec![1, 2], vec![3, 4]]).words(1, 2), "all_to_all_v 0 0 0 0 7 6 3 2 1 4 4 3");
        assert_eq!(Step::Transfer(0, 5).words(2, 3), "transfer 0 0 0 3 0 0 0 0 0 0 0 0 0 0 0");
    }
}
