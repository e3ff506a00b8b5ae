//! The calls that three kinds of program make, without their computation.

use fastrand::Rng;
use itertools::Itertools;

use super::cell::Case;
use super::steps::{Step, counts};

/// Time steps in `f32`, of 19 broadcasts that average 79 B, an all-reduce that averages 51 B, and a halo of about
/// 110 kB to each neighbour on a ring.
pub fn climate(ranks: usize, random: &mut Rng) -> Vec<Step> {
    const TIME_STEPS: usize = 20;
    let broadcasts = lengths(19 * TIME_STEPS, 19 * TIME_STEPS * 79 / 4, random);
    let mut steps = Vec::new();
    for (broadcasts, sum) in broadcasts.chunks(19).zip(lengths(TIME_STEPS, TIME_STEPS * 51 / 4, random)) {
        steps.extend(broadcasts.iter().map(|&count| Step::Even(Case::Broadcast, count)));
        steps.push(Step::Even(Case::AllReduce, sum));
        let halo = random.usize(100_000..=120_000) / 4;
        let are_neighbours = |a: usize, b: usize| [1, ranks - 1].contains(&a.abs_diff(b));
        steps.push(Step::Exchange(counts(ranks, |from, to| halo * usize::from(are_neighbours(from, to)))));
    }
    steps
}

/// So many lengths with this total: most short, and a few long.
fn lengths(count: usize, total: usize, random: &mut Rng) -> Vec<usize> {
    let cuts = random.choose_multiple(1..total, count - 1).into_iter().chain([0, total]).sorted();
    cuts.tuple_windows().map(|(start, end)| end - start).collect()
}

/// A token of a model with 32 layers, each with two all-reduces of 4096 `bf16` for each sequence, at seven batch sizes
/// from 1 to 64. That is 8 to 512 KiB.
pub fn decoding(random: &mut Rng) -> Vec<Step> {
    let between = (1..6).map(|doublings| (f64::from(doublings) + random.f64() - 0.5).exp2().round() as usize);
    let batches = [1].into_iter().chain(between).chain([64]);
    batches.flat_map(|sequences| vec![Step::Even(Case::AllReduce, 4096 * sequences); 64]).collect()
}

/// Layers that dispatch 8 to 1024 tokens of 2048 `bf16` from each rank, and combine them again. In each layer the ranks'
/// experts have another order of popularity, and the nth gets 1/n as many tokens as the first.
pub fn experts(ranks: usize, random: &mut Rng) -> Vec<Step> {
    let layer = |doublings: u32| {
        let mut places = (1..=ranks).collect_vec();
        random.shuffle(&mut places);
        let shares = places.iter().map(|&place| 1.0 / place as f64);
        let bounds = shares.scan(0.0, |sum, share| Some(*sum + share).inspect(|next| *sum = *next)).collect_vec();
        let mut dispatch = counts(ranks, |_, _| 0);
        for row in &mut dispatch {
            for _ in 0..1 << doublings {
                let draw = random.f64() * bounds[ranks - 1];
                row[bounds.partition_point(|&bound| bound < draw)] += 2048;
            }
        }
        let combine = counts(ranks, |from, to| dispatch[to][from]);
        [Step::AllToAllV(dispatch), Step::AllToAllV(combine)]
    };
    (3..=10).flat_map(layer).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sizes(steps: &[Step], wanted: Case) -> Vec<usize> {
        let size = |step: &Step| match *step {
            Step::Even(case, count) if case == wanted => Some(count),
            _ => None,
        };
        steps.iter().filter_map(size).collect()
    }

    #[test]
    fn the_workloads_have_their_stated_sizes() {
        let random = &mut Rng::with_seed(1);
        let climate = climate(4, random);
        for (case, calls, mean) in [(Case::Broadcast, 380, 79), (Case::AllReduce, 20, 51)] {
            let sizes = sizes(&climate, case);
            assert_eq!((sizes.len(), 4 * sizes.iter().sum::<usize>()), (calls, calls * mean));
        }
        let bytes = sizes(&decoding(random), Case::AllReduce).into_iter().map(|count| 2 * count);
        assert_eq!(bytes.minmax().into_option(), Some((8 << 10, 512 << 10)));

        let Step::AllToAllV(dispatch) = &experts(4, random)[14] else { panic!("not an all-to-all") };
        assert!(dispatch.iter().all(|row| row.iter().sum::<usize>() == 1024 * 2048));
        assert!(dispatch[0].iter().max().unwrap() / dispatch[0].iter().min().unwrap() >= 3);
    }
}
