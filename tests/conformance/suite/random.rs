//! Random teams and sequences of calls. `PROPTEST_RNG_SEED` and `PROPTEST_CASES` explore further.

use anyccl::{Algorithm, DataType, Op, Protocol};
use anyccl_cli::harness::{Batch, Launch, Registered, Team};
use anyccl_cli::reference::{Alignment, Collective, Trial, Values};
use anyhow::{Result, anyhow};
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::platform::Platform;
use crate::support::passes;

run_on!([cpu, gpus, kernels]: sequences_of_calls);

fn teams(platform: Platform) -> impl Strategy<Value = Team> {
    let most: usize = if platform.is_cpu() { 9 } else { 5 };
    let layouts =
        (1..=most, select(vec![1, 2, most]), select(&[Registered::None, Registered::All, Registered::EvenRanks]));
    let choices = (option::of(select(Algorithm::ALL)), option::of(select(Protocol::ALL)), any::<Option<bool>>());
    (layouts, choices).prop_map(move |((ranks, ranks_per_process, registered), choices)| {
        let mut team = Team { ranks_per_process, registered, ..Team::processes(platform.backend, ranks) };
        (team.config.algorithm, team.config.protocol, team.config.zero_copy) = choices;
        team
    })
}

fn batches(platform: Platform) -> impl Strategy<Value = Batch> {
    let (most_bits, launches) = match platform.is_cpu() {
        true => (18u32, vec![Launch::Eager, Launch::Group]),
        false => (15, vec![Launch::Eager, Launch::Group, Launch::Graph]),
    };
    let counts = (0..=most_bits).prop_flat_map(|bits| 0..=2usize.pow(bits));
    let shapes = (select(Collective::ALL), counts, select(DataType::ALL), select(Op::ALL));
    let alignments = select(&[Alignment::Full, Alignment::Element, Alignment::Byte]);
    let data = (any::<bool>(), alignments, select(&[Values::Exact, Values::Any]), any::<u64>());
    let trials =
        (shapes, data).prop_map(|((collective, count, data_type, op), (in_place, alignment, values, seed))| Trial {
            collective,
            count,
            data_type,
            op,
            in_place,
            alignment,
            values,
            seed,
        });
    (select(launches), vec(trials, 1..6)).prop_map(|(launch, trials)| Batch { launch, trials })
}

fn sequences_of_calls(platform: Platform) -> Result<()> {
    let usual = Config {
        cases: if platform.is_cpu() { 60 } else { 20 },
        rng_seed: RngSeed::Fixed(1),
        max_shrink_time: 30_000,
        failure_persistence: None,
        ..Config::default()
    };
    TestRunner::new(proptest::test_runner::contextualize_config(usual))
        .run(&(teams(platform), vec(batches(platform), 1..4)), |(team, batches)| {
            passes(team, &batches).map_err(|error| TestCaseError::fail(format!("{error:#}")))
        })
        .map_err(|error| anyhow!("{error}"))
}
