//! Proves every algorithm that takes no notice of islands, and those that follow the links of machines.

mod placed;
mod support;

use anyccl_core::algorithms::{Choice, Scaling, plan};
use anyccl_core::schedule::Lane;
use anyccl_core::verifier::verify_transfer;
use anyccl_core::{Algorithm, Collective, Islands};
use support::{ROOMS, flaw, is_hierarchical, plain, plans, scalings};

/// One island, as far as it has room.
fn together(ranks: usize) -> Islands {
    Islands::new(vec![0; ranks])
}

fn rank_counts() -> impl Iterator<Item = usize> {
    (1..=33).chain([64, 128])
}

fn roots(collective: Collective, ranks: usize) -> Vec<usize> {
    match ranks {
        _ if !collective.has_root() => vec![0],
        ..=33 => (0..ranks).collect(),
        _ => vec![0, ranks / 3, ranks - 1],
    }
}

/// Each staged schedule with and without offers before it, and each direct one.
fn choices(collective: Collective, root: usize, ranks: usize) -> Vec<Choice> {
    let mut choices = Vec::new();
    for &staged in Algorithm::of(collective).iter().filter(|it| !is_hierarchical(it)) {
        for &scaling in scalings(collective) {
            let choice = Choice { scaling, ..plain(collective, root, staged) };
            choices.push(choice);
            let direct = match collective {
                Collective::AllReduce if staged == Algorithm::Ring => Algorithm::Ring,
                _ if collective.has_block_per_rank() => Algorithm::OneShot,
                _ => Algorithm::TwoShot,
            };
            if (2..=Islands::MOST_RANKS).contains(&ranks)
                && scaling != Scaling::Inputs
                && collective != Collective::Barrier
            {
                choices.push(Choice { direct: Some(direct), ..choice });
            }
        }
    }
    choices
}

fn flaws(collective: Collective) -> Vec<String> {
    let mut flaws = Vec::new();
    for ranks in rank_counts() {
        for choice in roots(collective, ranks).into_iter().flat_map(|root| choices(collective, root, ranks)) {
            flaws.extend(flaw(choice, &together(ranks)));
        }
    }
    flaws
}

macro_rules! prove {
    ($($test:ident: $collective:ident,)*) => {$(
        #[test]
        fn $test() {
            let flaws = flaws(Collective::$collective);
            assert!(flaws.is_empty(), "{} plans are flawed:\n{}", flaws.len(), flaws[..flaws.len().min(12)].join("\n"));
        }
    )*};
}

prove! {
    every_all_reduce_is_sound: AllReduce,
    every_broadcast_is_sound: Broadcast,
    every_reduce_is_sound: Reduce,
    every_all_gather_is_sound: AllGather,
    every_reduce_scatter_is_sound: ReduceScatter,
    every_all_to_all_is_sound: AllToAll,
    every_gather_is_sound: Gather,
    every_scatter_is_sound: Scatter,
    every_barrier_is_sound: Barrier,
}

#[test]
fn every_transfer_is_sound() {
    for ranks in rank_counts() {
        let (ends, islands) = (roots(Collective::Send, ranks), together(ranks));
        for (sender, receiver) in ends.iter().flat_map(|&sender| ends.iter().map(move |&receiver| (sender, receiver))) {
            for &algorithm in Algorithm::of(Collective::Send) {
                let send = plan(plain(Collective::Send, receiver, algorithm), sender, &islands);
                let recv = plan(plain(Collective::Recv, sender, algorithm), receiver, &islands);
                for room in ROOMS {
                    assert_eq!(verify_transfer((sender, &send), (receiver, &recv), room), Ok(()), "{ranks} ranks");
                }
            }
        }
    }
}

#[test]
fn the_leaves_of_each_tree_are_the_inner_nodes_of_the_other() {
    let is_inner = |lane: &&Lane| lane.tiled.iter().flat_map(|step| step.folds()).any(|fold| fold.sources.len() > 1);
    for ranks in rank_counts().skip(1) {
        for algorithm in [Algorithm::Tree, Algorithm::SplitTree] {
            let plans = plans(plain(Collective::AllReduce, 0, algorithm), &together(ranks));
            let inner_in = plans.iter().map(|plan| plan.staged.lanes.iter().filter(is_inner).count());
            // An odd number of ranks leaves one over, which is a leaf in both.
            let expected = (0..ranks).map(|rank| usize::from(rank > 0 || ranks % 2 == 0));
            assert_eq!(Vec::from_iter(inner_in), Vec::from_iter(expected), "{algorithm} on {ranks} ranks");
        }
    }
}
