//! The bits of a reduction. The reference knows nothing of sizes, positions or backends, so results that match it do
//! not depend on them.

use anyccl::{Algorithm, Buffer, DataType, f16};
use anyccl_cli::harness::{Batch, Launch, Team};
use anyccl_cli::reference::{Alignment, Collective, Operator, Trial, Values};
use anyhow::Result;
use itertools::{Itertools, iproduct};

use crate::platform::Platform;
use crate::support::*;

run_on!([cpu, gpus, kernels]: every_type_and_operation);
run_on!([cpu, gpus]:
    every_algorithm_and_operation,
    two_ranks_round_as_documented_under_any_algorithm,
    a_result_does_not_depend_on_size_or_position,
    reproducible_overrides_a_forced_ring,
);

/// Among the values are subnormals, infinities and NaN.
fn trials(
    collective: Collective,
    count: usize,
    data_types: &[DataType],
    values: Values,
) -> impl Iterator<Item = Trial> {
    iproduct!(data_types, Operator::ALL).enumerate().map(move |(position, (&data_type, &operator))| Trial {
        operator,
        values,
        root: position,
        in_place: position % 2 == 1,
        ..Trial::new(collective, count, data_type)
    })
}

fn every_type_and_operation(platform: Platform) -> Result<()> {
    let count = if platform.is_cpu() { 1021 } else { 331 };
    let aligned = trials(Collective::AllReduce, count, DataType::ALL, Values::Any);
    let misaligned = trials(Collective::Reduce, 67, DataType::ALL, Values::Any);
    let batches = [Launch::Group.of(aligned.chain(misaligned.map(|it| Trial { alignment: Alignment::Byte, ..it })))];
    with_every_protocol(&Team::threads(platform.backend, 3)).try_for_each(|team| passes(team, &batches))?;
    // Enough ranks for long products to overflow, and for sources to be folded in several passes.
    passes(Team::threads(platform.backend, if platform.is_cpu() { 11 } else { 8 }), &batches)
}

/// Where the order is the algorithm's own, exact values must match the reference and others agree between ranks.
fn every_algorithm_and_operation(platform: Platform) -> Result<()> {
    let (ranks, data_types) = if platform.is_cpu() {
        (5, DataType::ALL)
    } else {
        (3, &[DataType::I8, DataType::E5M2, DataType::Bf16, DataType::F64][..])
    };
    let exact = reducing().flat_map(|collective| trials(collective, 53, data_types, Values::Exact));
    let batches = [Launch::Group.of(exact.chain(trials(Collective::AllReduce, 211, data_types, Values::Any)))];
    with_every_algorithm(&Team::threads(platform.backend, ranks), 2).try_for_each(|team| passes(team, &batches))
}

/// With one addition there is one order, so the reference knows how the ring rounds an average.
fn two_ranks_round_as_documented_under_any_algorithm(platform: Platform) -> Result<()> {
    let mut team = Team::threads(platform.backend, 2);
    team.config.algorithms = Algorithm::Ring.into();
    let averages =
        trials(Collective::AllReduce, 1021, DataType::ALL, Values::Any).filter(|it| it.operator == Operator::Avg);
    passes(team, &[Launch::Group.of(averages)])
}

/// The reference's data repeats, so each call has the same operands at many positions.
fn a_result_does_not_depend_on_size_or_position(platform: Platform) -> Result<()> {
    let counts: &[_] = if platform.is_cpu() { &[9, 1021, 9001, 150_001] } else { &[9, 1021, 70_001] };
    let trials = iproduct!(counts, [Collective::AllReduce, Collective::Reduce, Collective::ReduceScatter]).map(
        |(&count, collective)| Trial { values: Values::Any, seed: 1, ..Trial::new(collective, count, DataType::Bf16) },
    );
    let batches = [Batch { launch: Launch::Eager, trials: trials.collect() }];
    passes(Team::threads(platform.backend, 4), &batches)?;
    passes(Team::processes(platform.backend, 4), &batches)
}

fn reproducible_overrides_a_forced_ring(platform: Platform) -> Result<()> {
    let distinct_sums = |reproducible| {
        let mut config = loopback();
        (config.algorithms, config.reproducible) = (Algorithm::Ring.into(), reproducible);
        let ranks = communicators(platform, 3, &config)?;
        let of_rank = |(rank, value)| Buffer::from_slice(platform.device(rank), &[f16::from_f32(value); 3000]);
        let mut buffers: Vec<_> = [2048.0, 1.0, 1.0].into_iter().enumerate().map(of_rank).try_collect()?;
        sum_together(&ranks, &mut buffers)?;
        anyhow::Ok(buffers[0].to_vec()?.into_iter().map(|sum| sum.to_f32() as u32).unique().sorted().collect_vec())
    };
    assert_eq!(distinct_sums(false)?, [2048, 2050]);
    assert_eq!(distinct_sums(true)?, [2050]);
    Ok(())
}
