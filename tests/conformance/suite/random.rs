//! Random teams and sequences of calls. `PROPTEST_RNG_SEED` and `PROPTEST_CASES` explore further.

use anyccl::{Algorithm, DataType, Protocol};
use anyccl_cli::harness::{Batch, Case, Launch, Registered, Team};
use anyccl_cli::reference::{Alignment, Collective, Operator, Trial, Values};
use anyhow::{Result, anyhow};
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::platform::Platform;
use crate::support::{launcher, passes_with};

run_on!([cpu, gpus, kernels]: sequences_of_calls);

fn teams(platform: Platform) -> impl Strategy<Value = Team> {
    let most: usize = if platform.is_cpu() { 9 } else { 5 };
    let layouts =
        (1..=most, select(vec![1, 2, most]), select(&[Registered::None, Registered::All, Registered::EvenRanks]));
    let choices = (option::of(select(Algorithm::ALL)), option::of(select(Protocol::ALL)), any::<Option<bool>>());
    let counters =
        prop_oneof![Just(0), (0..40u32, select(&[1u32 << 24, 1 << 31, 0])).prop_map(|(n, at)| at.wrapping_sub(n))];
    (layouts, choices, prop::bool::weighted(0.2), counters).prop_map(
        move |(layout, choices, reproducible, first_count)| {
            let ((ranks, ranks_per_process, registered), (algorithm, protocol, zero_copy)) = (layout, choices);
            let mut team = Team { ranks_per_process, registered, ..Team::processes(platform.backend, ranks) };
            let config = &mut team.config;
            (config.algorithms, config.protocols, config.zero_copy) = (algorithm.into(), protocol.into(), zero_copy);
            (config.reproducible, config.first_count) = (reproducible, first_count);
            team
        },
    )
}

fn batches(platform: Platform) -> impl Strategy<Value = Batch> {
    let (most_bits, launches) = match platform.is_cpu() {
        true => (17u32, vec![Launch::Eager, Launch::Group]),
        false => (13, vec![Launch::Eager, Launch::Group, Launch::Graph]),
    };
    let counts = prop_oneof![
        select(&[0, 1, 2, 3, 7, 61, 127, 1009, 4099]),
        (3..=most_bits, 0..3usize).prop_map(|(bits, beyond)| (1 << bits) - 1 + beyond),
        (0..=most_bits).prop_flat_map(|bits| 0..=2usize.pow(bits)),
    ];
    let shapes = (select(Collective::ALL), counts, select(DataType::ALL), select(Operator::ALL), 0..9usize);
    let alignments = select(&[Alignment::Full, Alignment::Element, Alignment::Byte]);
    let data = (any::<bool>(), alignments, select(&[Values::Exact, Values::Any]), any::<u64>());
    let trials = (shapes, data).prop_map(|(shape, (in_place, alignment, values, seed))| {
        let (collective, count, data_type, operator, root) = shape;
        Trial { collective, count, data_type, operator, root, in_place, alignment, values, seed }
    });
    (select(launches), vec(trials, 1..8)).prop_map(|(launch, trials)| Batch { launch, trials })
}

fn sequences_of_calls(platform: Platform) -> Result<()> {
    let usual = Config {
        cases: if platform.is_cpu() { 100 } else { 30 },
        rng_seed: RngSeed::Fixed(1),
        max_shrink_time: 30_000,
        failure_persistence: None,
        ..Config::default()
    };
    TestRunner::new(proptest::test_runner::contextualize_config(usual))
        .run(&(teams(platform), vec(batches(platform), 1..4)), |(team, batches)| {
            passes_with(&launcher(), Case { team, batches }).map_err(|error| TestCaseError::fail(format!("{error:#}")))
        })
        .map_err(|error| anyhow!("{error}"))
}
