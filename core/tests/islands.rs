//! Proves the algorithms on several islands, and checks what they and the choice among them cost.

mod support;

use std::iter::repeat_n;

use anyccl_core::Algorithm::{self, *};
use anyccl_core::Collective::{self, *};
use anyccl_core::Islands;
use anyccl_core::algorithms::{Choice, Scaling, plan};
use anyccl_core::schedule::{Operand, Plan, Step};
use support::{flaw, is_hierarchical, plain, plans, scalings, sizes};

fn keys(sizes: &[usize]) -> Vec<usize> {
    sizes.iter().enumerate().flat_map(|(island, &size)| repeat_n(island, size)).collect()
}

fn consecutive(sizes: &[usize]) -> Islands {
    Islands::new(keys(sizes))
}

/// Numbers below the bounds that it is given.
fn dice(mut state: u64) -> impl FnMut(usize) -> usize {
    move |bound| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) as usize % bound
    }
}

fn interleaved(sizes: &[usize]) -> Islands {
    let (mut keys, mut roll) = (keys(sizes), dice(sizes.len() as u64));
    (1..keys.len()).for_each(|last| keys.swap(last, roll(last + 1)));
    Islands::new(keys)
}

fn seeded(seeds: u64, most_islands: usize, largest: usize) -> impl Iterator<Item = Islands> {
    (0..seeds).map(dice).map(move |mut roll| {
        let sizes = Vec::from_iter((0..2 + roll(most_islands - 1)).map(|_| 1 + roll(largest)));
        if roll(2) == 0 { consecutive(&sizes) } else { interleaved(&sizes) }
    })
}

fn small_layouts() -> impl Iterator<Item = Islands> {
    let equal = (1..=5).flat_map(|count| (1..=4).map(move |size| interleaved(&vec![size; count])));
    let singles = (6..=18).map(|count| consecutive(&vec![1; count]));
    let lopsided = [&[8, 1][..], &[1, 19], &[2, 17, 1], &[8, 6]].map(interleaved);
    equal.chain(singles).chain(lopsided).chain(seeded(24, 5, 6))
}

/// One island of this size beside small ones, 64 ranks at most: the closest to a GPU's limits.
fn one_beside_many(large: usize, small: usize) -> Islands {
    consecutive(&[vec![large], vec![small; (64 - large) / small]].concat())
}

fn large_layouts() -> [Islands; 4] {
    [consecutive(&[8; 32]), interleaved(&[64, 61, 1, 40, 7]), interleaved(&[64; 4]), consecutive(&[1; 256])]
}

/// With every scaling, and the last rank as the root.
fn choices(islands: &Islands, wanted: impl Fn(&Algorithm) -> bool) -> Vec<Choice> {
    let mut choices = Vec::new();
    for &collective in Collective::ALL.iter().filter(|it| !it.is_transfer()) {
        let root = if collective.has_root() { islands.ranks() - 1 } else { 0 };
        for &staged in Algorithm::of(collective).iter().filter(|it| wanted(it)) {
            let choice = plain(collective, root, staged);
            choices.extend(scalings(collective).iter().map(|&scaling| Choice { scaling, ..choice }));
        }
    }
    choices
}

fn steps(plan: &Plan) -> impl Iterator<Item = &Step> {
    plan.staged.lanes.iter().flat_map(|lane| lane.tiled.iter().chain(&lane.closing))
}

fn peer(operand: &Operand) -> Option<usize> {
    if let Operand::Fifo { peer, .. } = *operand { Some(peer) } else { None }
}

/// The sender of each chunk that the plan takes.
fn senders(plan: &Plan) -> impl Iterator<Item = usize> {
    steps(plan).flat_map(Step::folds).flat_map(|fold| &fold.sources).filter_map(peer)
}

/// By rank, the chunks that come from other islands.
fn arrivals(plans: &[Plan], islands: &Islands) -> Vec<usize> {
    let at = |(rank, plan)| senders(plan).filter(|&sender| islands.of(sender) != islands.of(rank)).count();
    plans.iter().enumerate().map(at).collect()
}

#[test]
fn every_algorithm_is_sound_on_small_islands() {
    for islands in small_layouts() {
        for choice in choices(&islands, |_| true) {
            assert_eq!(flaw(choice, &islands), None);
        }
    }
}

#[test]
fn the_hierarchy_is_sound_from_every_root() {
    for islands in small_layouts() {
        for choice in choices(&islands, is_hierarchical).into_iter().filter(|it| it.collective.has_root()) {
            for root in 0..choice.root {
                assert_eq!(flaw(Choice { root, ..choice }, &islands), None);
            }
        }
    }
}

#[test]
fn the_hierarchy_is_sound_on_dozens_of_ranks() {
    for islands in
        [one_beside_many(21, 2), consecutive(&[64]), interleaved(&[1; 65])].into_iter().chain(seeded(3, 8, 12))
    {
        for choice in choices(&islands, is_hierarchical) {
            assert_eq!(flaw(choice, &islands), None);
        }
    }
}

#[test]
fn the_hierarchy_is_sound_on_hundreds_of_ranks() {
    for islands in [consecutive(&[8; 32]), interleaved(&[64, 50, 1, 7])] {
        // The rings take long to verify, and scaling does not depend on the layout.
        let is_quick =
            |it: &Choice| it.staged != Hierarchical || it.collective.has_root() || it.scaling == Scaling::None;
        for choice in choices(&islands, is_hierarchical).into_iter().filter(is_quick) {
            assert_eq!(flaw(choice, &islands), None);
        }
    }
}

#[test]
fn the_hierarchy_fits_a_gpu() {
    let operands = |step: &Step| {
        step.folds().iter().flat_map(|fold| fold.operands()).count() + step.waits().len() + step.signals().len()
    };
    let lopsided = (1..=64).flat_map(|large| [1, 2, 3, 7, 31].map(|small| one_beside_many(large, small)));
    for islands in lopsided.chain(seeded(20, 8, 8)) {
        // An island's first rank keeps the most.
        let firsts = || islands.all().iter().take(3).map(|members| members[0]);
        for choice in choices(&islands, is_hierarchical) {
            for plan in firsts().chain([choice.root]).map(|rank| plan(choice, rank, &islands)) {
                let schedule = &plan.staged;
                let words = steps(&plan).map(|step| 1 + operands(step)).sum::<usize>();
                let steps_fit = steps(&plan).all(|step| step.folds().len() <= 64 && operands(step) <= 256);
                let sizes_fit = schedule.chunks <= 128 && schedule.parts <= 8 && schedule.scratch <= schedule.parts;
                assert!(words <= 2040 && steps_fit && sizes_fit, "{choice:?} on {:?}", sizes(&islands));
            }
        }
    }
}

#[test]
fn the_least_possible_crosses_between_islands() {
    for islands in small_layouts().chain(large_layouts()) {
        let (count, ranks) = (islands.all().len(), islands.ranks());
        for collective in [AllReduce, ReduceScatter, AllGather, Broadcast, Reduce] {
            let plans = plans(plain(collective, 0, Hierarchical), &islands);
            let (arrivals, chunks) = (arrivals(&plans, &islands), plans[0].staged.chunks);
            let passes = if collective == AllReduce { 2 } else { 1 };
            let context = format!("{collective} on {:?}", sizes(&islands));
            assert_eq!(arrivals.iter().sum::<usize>(), passes * (count - 1) * chunks, "{context}");
            for members in islands.all() {
                let entering = members.iter().map(|&rank| arrivals[rank]).sum::<usize>();
                match collective {
                    AllReduce => assert_eq!(entering * count, 2 * (count - 1) * chunks, "{context}"),
                    AllGather => assert_eq!(entering, ranks - members.len(), "{context}"),
                    _ => assert!(entering <= chunks, "{context}"),
                }
            }
        }
    }
}

#[test]
fn all_ranks_share_the_traffic_of_an_all_reduce() {
    for sizes in [&[8, 8][..], &[8, 6], &[8, 1], &[3, 5, 7], &[64, 9, 33]] {
        let islands = interleaved(sizes);
        let arrivals = arrivals(&plans(plain(AllReduce, 0, Hierarchical), &islands), &islands);
        let even_share = arrivals.iter().sum::<usize>() / sizes.len() / sizes.iter().min().unwrap();
        assert!(arrivals.iter().all(|chunks| (1..=even_share).contains(chunks)), "{sizes:?}: {arrivals:?}");
    }
}

#[test]
fn a_small_all_reduce_takes_a_hop_for_every_factor_of_four_islands() {
    for (count, hops) in [(2, 1), (4, 1), (5, 2), (16, 2), (17, 3), (64, 3), (100, 4)] {
        let islands = interleaved(&vec![2; count]);
        let plans = plans(plain(AllReduce, 0, HierarchicalTree), &islands);
        let rounds = plans.iter().enumerate().map(|(rank, plan)| {
            let is_far = |operand| peer(operand).is_some_and(|peer| islands.of(peer) != islands.of(rank));
            steps(plan).flat_map(Step::folds).filter(|fold| fold.sources.iter().any(is_far)).count()
        });
        assert_eq!(rounds.max(), Some(hops), "{count} islands");
    }
}

#[test]
fn the_flat_ring_enters_each_island_once() {
    for islands in small_layouts().filter(|it| !it.is_one()) {
        let arrivals = arrivals(&plans(plain(AllReduce, 0, Ring), &islands), &islands);
        assert_eq!(arrivals.iter().filter(|&&chunks| chunks > 0).count(), islands.all().len());
    }
}
