//! What a schedule takes of a rank besides time: connections and memory.

use super::sample::{peers, steps};
use crate::Islands;
use crate::schedule::{Fold, Schedule, Step};

/// The channel and the peer of each connection to another island.
pub fn pipes_of(schedule: &Schedule, rank: usize, islands: &Islands, replicas: usize) -> Vec<(usize, usize)> {
    let mut pipes = Vec::new();
    for (number, lane) in schedule.lanes.iter().enumerate() {
        let all = steps(lane).flat_map(|step| peers(step, true).chain(peers(step, false)));
        let mut far = Vec::from_iter(all.filter(|&peer| islands.of(peer) != islands.of(rank)));
        far.sort_unstable();
        far.dedup();
        for channel in (0..replicas).map(|replica| replica * schedule.lanes.len() + number) {
            pipes.extend(far.iter().map(|&peer| (channel, peer)));
        }
    }
    pipes
}

/// What it holds of the heap, until an executor has turned it into a program.
pub fn bytes_of(schedule: &Schedule) -> usize {
    fn held<T>(items: &Vec<T>) -> usize {
        items.capacity() * size_of::<T>()
    }
    let of_fold = |fold: &Fold| held(&fold.sources) + held(&fold.destinations);
    let of_step = |step: &Step| {
        held(&step.waits) + held(&step.signals) + held(&step.folds) + step.folds.iter().map(of_fold).sum::<usize>()
    };
    let lanes = schedule.lanes.iter();
    lanes.map(|lane| held(&lane.tiled) + held(&lane.closing) + steps(lane).map(of_step).sum::<usize>()).sum()
}
