//! Proves the schedules that follow machines' links, and measures how they load those links.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyccl_core::algorithms::{Choice, variant, variant_count};
use anyccl_core::schedule::{Operand, Plan};
use anyccl_core::topology::{GpuModel, LinkKind, Machine};
use anyccl_core::verifier::verify;
use anyccl_core::{Algorithm, Collective, Islands};

use crate::support::{ROOMS, is_hierarchical, plain, scalings};

/// Each island is a model and the numbers of its ranks' GPUs. Another name stands for CPUs. The ranks are dealt out in
/// turn, so that those of an island are not consecutive.
fn cluster(islands: &[(&str, &[usize])]) -> Islands {
    let machine = |name| Some(Arc::new(Machine::typical(GpuModel::named(name)?)));
    let machines = BTreeMap::from_iter(islands.iter().map(|&(name, _)| (name, machine(name))));
    let turn = |turn| islands.iter().enumerate().filter_map(move |(island, it)| Some((island, *it.1.get(turn)?)));
    let ranks = Vec::from_iter((0..8).flat_map(turn));
    Islands::new(ranks.iter().map(|rank| rank.0)).placed(|rank| {
        let machine = machines[islands[ranks[rank].0].0].clone()?;
        Some((machine.clone(), machine.gpus()[ranks[rank].1]))
    })
}

const ALL: &[usize] = &[0, 1, 2, 3, 4, 5, 6, 7];
const SHUFFLED: &[usize] = &[5, 2, 7, 0, 3, 6, 1, 4];

fn variants(choice: Choice, islands: &Islands) -> impl Iterator<Item = Vec<Plan>> {
    let plans = move |number| Vec::from_iter((0..islands.ranks()).map(|rank| variant(choice, number, rank, islands)));
    (0..variant_count(choice, islands)).map(plans)
}

#[test]
fn every_variant_is_sound() {
    let clusters: [&[(&str, &[usize])]; 9] = [
        &[("MI300X", SHUFFLED)],
        &[("V100", &[6, 0, 3, 5, 1])],
        &[("MI250X", ALL)],
        &[("MI300X", &[2, 0, 2, 1, 0])],
        &[("H100", &[3])],
        &[("H100", SHUFFLED), ("H100", ALL)],
        &[("MI300X", &[3, 1, 2]), ("V100", &[7, 0, 4, 4, 1]), ("H100", &[5])],
        &[("H100", &[1, 0]), ("CPU", &[0, 0, 0]), ("H100", &[2, 1, 0])],
        &[("A100", &SHUFFLED[..2]); 5],
    ];
    for (islands, &collective) in
        clusters.map(cluster).iter().flat_map(|it| Collective::ALL.iter().map(move |c| (it, c)))
    {
        let follows_links = |it: &&Algorithm| {
            is_hierarchical(it) || matches!(it, Algorithm::Ring | Algorithm::Tree | Algorithm::SplitTree)
        };
        for &staged in Algorithm::of(collective).iter().filter(follows_links) {
            let root = if collective.has_root() { islands.ranks() / 2 } else { 0 };
            let choice = plain(collective, root, staged);
            let has_direct = (collective, staged) == (Collective::AllReduce, Algorithm::Ring);
            let direct = Choice { direct: Some(staged), ..choice };
            let direct = (has_direct && islands.is_one() && islands.ranks() > 1).then_some(direct);
            for choice in scalings(collective).iter().map(|&scaling| Choice { scaling, ..choice }).chain(direct) {
                for (plans, room) in variants(choice, islands).zip(ROOMS.into_iter().cycle()) {
                    assert_eq!(verify(choice.into(), &plans, room), Ok(()), "{choice:?} on {:?}", islands.all());
                }
            }
        }
    }
}

/// By sender and receiver, the chunks that all variants send.
fn traffic(choice: Choice, islands: &Islands) -> BTreeMap<(usize, usize), usize> {
    let mut traffic = BTreeMap::new();
    for (rank, plan) in variants(choice, islands).flat_map(|plans| plans.into_iter().enumerate()) {
        let folds = plan.staged.lanes.iter().flat_map(|lane| &lane.tiled).flat_map(|step| step.folds());
        for destination in folds.flat_map(|fold| &fold.destinations) {
            if let &Operand::Fifo { peer, .. } = destination {
                *traffic.entry((rank, peer)).or_default() += 1;
            }
        }
    }
    traffic
}

#[test]
fn rings_and_trees_load_every_link_of_a_mesh_alike() {
    use Algorithm::*;
    use Collective::*;
    for (model, collective, algorithm) in [
        ("MI300X", AllReduce, Ring),
        ("MI300X", AllGather, Ring),
        ("MI300X", AllReduce, Tree),
        ("V100", AllReduce, Ring),
        ("V100", ReduceScatter, Ring),
    ] {
        let islands = cluster(&[(model, SHUFFLED)]);
        let (machine, gpu) = (islands.place(0).unwrap().machine, |rank| islands.place(rank).unwrap().gpu);
        let traffic = traffic(plain(collective, 0, algorithm), &islands);
        let time = |(&(from, to), &chunks): (&(usize, usize), &usize)| {
            (1e6 * chunks as f64 / machine.links()[machine.link(gpu(from), gpu(to)).unwrap()].bandwidth) as u64
        };
        assert_eq!(BTreeSet::from_iter(traffic.iter().map(time)).len(), 1, "{algorithm} on {model}");
        let fast = machine.links().iter().filter(|link| matches!(link.kind, LinkKind::NvLink | LinkKind::Xgmi));
        assert_eq!(traffic.len(), fast.count());
    }
}

#[test]
fn traffic_between_machines_stays_on_its_rail_and_uses_every_card() {
    let islands = cluster(&[("H100", SHUFFLED), ("H100", ALL), ("H100", &[7, 6, 5, 4, 3, 2, 1, 0]), ("H100", ALL)]);
    let port = |rank| islands.place(rank).unwrap().port.unwrap();
    for algorithm in [Algorithm::Ring, Algorithm::Tree, Algorithm::Hierarchical, Algorithm::HierarchicalDoubling] {
        let mut by_rail = BTreeMap::<_, usize>::new();
        for ((from, to), chunks) in traffic(plain(Collective::AllReduce, 0, algorithm), &islands) {
            if islands.of(from) != islands.of(to) {
                assert_eq!(port(from), port(to), "{algorithm}");
                *by_rail.entry(port(from)).or_default() += chunks;
            }
        }
        assert_eq!((by_rail.len(), BTreeSet::from_iter(by_rail.values()).len()), (8, 1), "{algorithm}");
    }
}
