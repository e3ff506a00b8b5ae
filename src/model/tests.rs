use anyccl_core::algorithms::{Choice, Scaling};
use anyccl_core::topology::GpuModel;

use super::*;
use crate::Algorithm::{self, *};
use crate::raw::Collective::*;
use crate::{DataType, Protocol};

const MIB: usize = 1 << 20;
const GIB: usize = 1 << 30;

fn gpus(name: &str) -> Server {
    Server::Gpus { machine: Arc::new(Machine::typical(GpuModel::named(name).unwrap())), ranks: 8 }
}

fn cpus(ranks: usize) -> Server {
    Server::Cpus { cores: ranks, ranks }
}

fn system(servers: &[Server], ranks: usize, config: &Config) -> System {
    Cluster { servers: servers.into(), ranks, network: Pipe::Fabric }.system(config).unwrap().0
}

fn model(servers: &[Server], ranks: usize) -> Model {
    Model::new(system(servers, ranks, &Config::default()), Config::default())
}

fn quote(model: &mut Model, collective: Collective, bytes: usize) -> Quote {
    model.quote(&Shape::new(collective, bytes, DataType::U8), 0)
}

fn sizes() -> impl Iterator<Item = usize> {
    (3..=30).step_by(3).map(|power| 1 << power)
}

#[track_caller]
fn assert_within(share: f64, found: f64, expected: f64, context: &str) {
    assert!((found / expected - 1.0).abs() <= share, "{context}: {found:.1} is not within {share} of {expected:.1}");
}

/// All-reduce on 8 GPUs with the vendor's library, in microseconds: A100 from Azure's AI benchmarking guide, MI300X from
/// hisohara/ai-scripts, and for H100 a ring's 370 GB/s of bus bandwidth from issue 212 of nccl-tests.
#[test]
fn published_times_follow_from_link_figures() {
    let h100 = 1.75 * GIB as f64 / 370e3;
    for (name, bytes, published, share) in [
        ("A100", GIB, 8238.0, 0.15),
        ("H100", GIB, h100, 0.15),
        ("MI300X", GIB, 5991.0, 0.15),
        ("A100", 32 * MIB, 442.0, 0.35),
        ("MI300X", 32 * MIB, 246.0, 0.35),
    ] {
        // Those libraries ran a ring, with Simple at these sizes, and with slices of 1 MiB in FIFOs of 4 MiB.
        let mut config = Config::default();
        (config.algorithms, config.protocols) = (Ring.into(), Protocol::Simple.into());
        let mut system = system(&[gpus(name)], 8, &config);
        system.tuning.message_bytes = MIB;
        let predicted = quote(&mut Model::new(system, config), AllReduce, bytes).staged.nanoseconds / 1000.0;
        println!("{name}, {bytes} bytes: {predicted:.0} us against {published:.0}");
        assert_within(share, predicted, published, name);
    }
}

#[test]
fn a_few_ranks_stand_for_all() {
    let fleets =
        [(vec![gpus("H100")], 48), (vec![gpus("A100"), gpus("MI300X")], 32), (vec![cpus(1)], 37), (vec![cpus(5)], 23)];
    let (mut misses, mut ratios) = (Vec::new(), Vec::new());
    for (servers, ranks) in fleets.into_iter().chain([(vec![cpus(24)], 24), (vec![cpus(1)], 130)]) {
        let system = system(&servers, ranks, &Config::default());
        for &collective in &Collective::ALL[..Send as usize] {
            for &staged in Algorithm::of(collective).iter().filter(|_| ranks < 100 || collective.has_root()) {
                let (protocol, scaling) = (Protocol::Simple, Scaling::None);
                let choice = Choice { collective, root: 0, staged, protocol, direct: None, scaling };
                let build = |rank| plan(choice, rank, &system.islands).staged;
                let samples = [Sample::of(&system, &build), Sample::of_only(0..ranks, &build)];
                let [few, all] = samples.map(|sample| Profile::new(&system, &sample, protocol));
                for chunk in [8.0, 1e5, 1e8] {
                    let [few, all] = [&few, &all].map(|profile| profile.price(chunk, 1, None).nanoseconds);
                    let miss = || format!("{staged} {collective} on {ranks}, {chunk}: {:.2}", few / all);
                    misses.extend((!(0.7..1.4).contains(&(few / all))).then(miss));
                    ratios.push(few / all);
                }
            }
        }
    }
    assert!(misses.is_empty(), "{misses:#?}");
    let close = ratios.iter().filter(|ratio| (0.9..1.1).contains(*ratio)).count();
    println!("{close} of {} are within 10%", ratios.len());
    assert!(10 * close >= 8 * ratios.len());
}

#[test]
fn a_tree_slows_with_its_depth_alone() {
    let time = |ranks| {
        let quotes = model(&[gpus("H100"), gpus("MI300X")], ranks).candidates(AllReduce, 64 * MIB);
        quotes.iter().find(|it| it.pick.algorithm == SplitTree).unwrap().staged.nanoseconds
    };
    assert_within(0.5, time(2048), time(128), "16 times the machines");
}

#[test]
fn shared_cores_shun_long_paths_and_one_busy_rank() {
    let mut system = system(&[cpus(1)], 8, &Config::default());
    system.places = vec![Place { machine: 0, sharers: 8, cores: 2, pipes: [Pipe::Tcp; 2], ..system.places[0] }; 8];
    let mut model = Model::new(system, Config::default());
    let mut time = |collective, algorithm, bytes| {
        let quotes = model.candidates(collective, bytes);
        quotes.iter().find(|it| it.pick.algorithm == algorithm).unwrap().staged.in_burst
    };
    // The trees have fewer messages, and a star has as many as a chain.
    assert!(time(AllReduce, HierarchicalDoubling, 64) < time(AllReduce, SplitTree, 64));
    assert!(time(Broadcast, Ring, 64) < time(Broadcast, OneShot, 64));
    assert!(time(Broadcast, TwoShot, 4 * MIB) < time(Broadcast, Ring, 4 * MIB));
}

#[test]
fn a_transfer_between_cpus_fills_its_slots() {
    for cores in [1, 2] {
        let mut model = model(&[Server::Cpus { cores, ranks: 2 }], 2);
        for bytes in (10..26).map(|power| 3 << power) {
            assert_eq!(model.pick(&Shape { root: 1, ..Shape::new(Send, bytes, DataType::U8) }, 0).tile_bytes, None);
        }
    }
}

#[test]
fn floors_hide_no_better_candidate() {
    for (servers, ranks) in [(vec![gpus("H100"), gpus("MI300X")], 1024), (vec![cpus(8)], 640), (vec![cpus(1)], 600)] {
        let mut model = model(&servers, ranks);
        for (collective, bytes) in sizes().flat_map(|it| [AllReduce, AllGather, Broadcast].map(|of| (of, it))) {
            let affordable = |it: &Quote| it.pipes <= 32 && it.pipe_bytes <= 32 * MIB;
            let all = model.candidates(collective, bytes).into_iter().filter(affordable);
            let least = all.map(|it| it.staged.in_burst).fold(f64::INFINITY, f64::min);
            let chosen = quote(&mut model, collective, bytes);
            assert!(chosen.staged.in_burst <= 1.05 * least, "{collective} of {bytes} on {ranks}: {chosen:?}, {least}");
        }
    }
}

#[test]
fn the_choice_follows_size_and_shape() {
    let mut surprises = Vec::new();
    for (server, ranks, collective, bytes, expected) in [
        (cpus(2), 2, AllReduce, 8, &[OneShot][..]),
        (cpus(32), 32, AllReduce, 8, &[OneShot]),
        (cpus(32), 32, AllReduce, 32 * MIB, &[TwoShot]),
        (cpus(1), 2, AllReduce, 8, &[OneShot]),
        (cpus(1), 64, AllReduce, 256 << 10, &[HalvingDoubling, SplitTree]),
        (cpus(8), 256, AllReduce, 8, &[HierarchicalTree, HierarchicalDoubling]),
        (cpus(8), 256, AllReduce, 32 * MIB, &[Hierarchical]),
        (cpus(8), 256, AllGather, MIB, &[Hierarchical, Ring]),
        (cpus(8), 256, AllToAll, 8, &[Bruck]),
        (cpus(8), 8, Scatter, 8, &[OneShot]),
        (cpus(1), 64, Scatter, 8, &[Binomial]),
        (cpus(8), 256, AllToAll, MIB, &[OneShot, Pairwise]),
        (gpus("H100"), 8, AllReduce, 1024, &[OneShot]),
        (gpus("H100"), 8, AllReduce, GIB, &[TwoShot]),
        (gpus("H100"), 64, AllReduce, GIB, &[Hierarchical]),
        (gpus("L40S"), 8, AllReduce, GIB, &[Ring, SplitTree]),
    ] {
        let chosen = quote(&mut model(std::slice::from_ref(&server), ranks), collective, bytes).pick.algorithm;
        surprises.extend((!expected.contains(&chosen)).then_some((ranks, collective, bytes, chosen)));
    }
    assert_eq!(surprises, []);
}

#[test]
fn small_calls_take_few_blocks_and_flags_and_large_ones_many() {
    let mut model = model(&[gpus("A100")], 8);
    let [small, large] = [64, GIB].map(|bytes| quote(&mut model, AllReduce, bytes).pick);
    assert_eq!((small.protocol, small.replicas, small.zero_copy), (Protocol::Ll, 1, false));
    assert!(large.protocol != Protocol::Ll && large.replicas >= 8 && large.zero_copy, "{large:?}");
}

#[test]
fn sums_keep_rank_order_unless_the_links_make_it_costly() {
    for (name, keeps) in [("H100", true), ("MI300X", true), ("L40S", false), ("V100", false), ("MI250X", false)] {
        let mut model = model(&[gpus(name)], 8);
        assert_eq!(model.sums_in_rank_order(), keeps, "{name}");
        assert_eq!(sizes().all(|bytes| quote(&mut model, AllReduce, bytes).pick.algorithm.is_reproducible()), keeps);
    }
    for ranks in [2, 3, 8, 64] {
        assert!(model(&[cpus(ranks)], ranks).sums_in_rank_order());
    }
}

#[test]
fn a_reproducible_choice_folds_once_anywhere() {
    let mut config = Config::default();
    config.reproducible = true;
    for (forced, (server, ranks)) in
        [(None, (gpus("L40S"), 8)), (Some(Hierarchical), (cpus(3), 20)), (None, (cpus(1), 5))]
    {
        config.algorithms = forced.into();
        let mut model = Model::new(system(&[server], ranks, &config), config.clone());
        for (collective, bytes) in sizes().flat_map(|it| [(AllReduce, it), (Reduce, it), (ReduceScatter, it)]) {
            assert!(quote(&mut model, collective, bytes).pick.algorithm.is_reproducible());
        }
    }
}

#[test]
fn ll128_is_a_candidate_only_over_nvlink() {
    for (server, ranks, is_safe) in [
        (gpus("H100"), 8, true),
        (gpus("V100"), 4, true),
        (gpus("V100"), 8, false),
        (gpus("H100"), 16, false),
        (gpus("H100-PCIe"), 8, false),
        (gpus("MI300X"), 8, false),
        (cpus(4), 4, false),
    ] {
        let candidates = model(&[server], ranks).candidates(AllReduce, MIB);
        assert_eq!(candidates.iter().any(|it| it.pick.protocol == Protocol::Ll128), is_safe, "{ranks}");
    }
}

#[test]
fn a_pick_depends_on_neither_rank_nor_earlier_calls() {
    let servers = [gpus("H100"), cpus(3)];
    let (mut rising, mut falling) = (model(&servers, 44), model(&servers, 44));
    let shapes = sizes().flat_map(|bytes| [AllReduce, Broadcast].map(|it| Shape::new(it, bytes + 1, DataType::U8)));
    let shapes = Vec::from_iter(shapes);
    let mut picks = Vec::from_iter(shapes.iter().rev().map(|shape| falling.pick(shape, 43)));
    picks.reverse();
    assert_eq!(Vec::from_iter(shapes.iter().map(|shape| rising.pick(shape, 0))), picks);
    for (from, to) in [(0, 1), (7, 8), (43, 2)] {
        let send = Shape { root: to, ..Shape::new(Send, MIB, DataType::U8) };
        let recv = Shape { root: from, ..Shape::new(Recv, MIB / 4, DataType::F32) };
        assert_eq!(rising.pick(&send, from), falling.pick(&recv, to));
    }
}

#[test]
fn large_communicators_need_few_connections() {
    for (server, ranks) in [(cpus(8), 1024), (cpus(1), 1024), (gpus("H100"), 1024)] {
        let mut model = model(&[server], ranks);
        let calls = [AllReduce, AllGather, ReduceScatter, Broadcast, Reduce, Barrier].into_iter();
        for (collective, bytes) in calls.flat_map(|it| sizes().map(move |bytes| (it, bytes))).chain([(AllToAll, 8)]) {
            let Quote { pick, pipes, pipe_bytes, .. } = quote(&mut model, collective, bytes);
            assert_eq!((pick.protocol, pick.zero_copy), (Protocol::Simple, false));
            assert!(pipes <= 64 && pipe_bytes <= 32 * MIB, "{pipes} for {collective} of {bytes} bytes: {pick:?}");
        }
    }
}
