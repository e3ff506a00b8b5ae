//! Results against the reference, with guard bytes round every buffer.

use anyccl::{Algorithm, DataType, MAX_RANKS, Op};
use anyccl_cli::harness::{Case, Launch, Launcher, Registered, Team};
use anyccl_cli::reference::{Alignment, Collective, Trial, Values};
use anyhow::Result;
use itertools::{Itertools, iproduct};

use crate::platform::Platform;
use crate::support::*;

run_on!([cpu, gpus, kernels]: every_type_and_operation, misaligned_buffers, counts_at_boundaries);
run_on!([cpu, gpus]: ranks_as_processes, sizes_that_change_the_choice, one_rank, many_calls_in_flight);
run_on!([cpu]: from_one_rank_to_the_most, many_more_ranks_than_cores);
run_on!([gpus]: ranks_that_share_a_gpu);

fn every_type_and_operation(platform: Platform) -> Result<()> {
    for team in with_every_schedule(&Team::threads(platform.backend, 3)) {
        // Where the reference knows the result of any values, exact ones add nothing.
        let kinds = if team.config.algorithm == Some(Algorithm::Ring) { 2 } else { 1 };
        let trials = iproduct!(Collective::ALL, DataType::ALL, Op::ALL, &[Values::Any, Values::Exact][..kinds]).map(
            |(&collective, &data_type, &op, &values)| Trial { values, ..Trial::new(collective, 331, data_type, op) },
        );
        passes(team, &[Launch::Group.of(trials)])?;
    }
    Ok(())
}

fn misaligned_buffers(platform: Platform) -> Result<()> {
    let trials = iproduct!([DataType::Bf16, DataType::F32, DataType::I64], [Alignment::Element, Alignment::Byte])
        .flat_map(|(data_type, alignment)| sums(data_type, &[3, 1543]).map(move |trial| Trial { alignment, ..trial }));
    let batches = [Launch::Group.of(trials)];
    with_every_schedule(&Team::threads(platform.backend, 3)).try_for_each(|team| passes(team, &batches))
}

/// Packs, cache lines, hunks, slots and tiles are powers of two, and chunks are a rank's share of those.
fn counts_at_boundaries(platform: Platform) -> Result<()> {
    let (rank_counts, shifts) = match platform.is_cpu() {
        true => (&[2, 3][..], (2..=19).collect_vec()),
        false => (&[2][..], vec![3, 5, 8, 9, 10, 11, 12, 13, 14, 15, 17]),
    };
    for &ranks in rank_counts {
        let edges = shifts.iter().flat_map(|shift| [1 << shift, ranks << shift]).flat_map(|n| [n - 1, n, n + 1]);
        let counts = [0, 1, 2, 127, 1009].into_iter().chain(edges).unique();
        let batches = iproduct!(Collective::ALL, counts)
            .map(|(&collective, count)| Trial::new(collective, count, DataType::F16, Op::Sum))
            .map(|trial| Trial { in_place: trial.count % 3 == 0, ..trial })
            .chunks(6)
            .into_iter()
            .map(|trials| Launch::Eager.of(trials))
            .collect_vec();
        with_every_schedule(&Team::threads(platform.backend, ranks)).try_for_each(|team| passes(team, &batches))?;
    }
    Ok(())
}

fn ranks_as_processes(platform: Platform) -> Result<()> {
    let batches = [Launch::Eager.of(sums(DataType::F32, &[0, 1, 20_011]))];
    with_every_schedule(&Team::processes(platform.backend, 3)).try_for_each(|team| passes(team, &batches))?;
    passes(Team { ranks_per_process: 2, registered: Registered::All, ..Team::processes(platform.backend, 4) }, &batches)
}

/// The largest goes round every FIFO more than once.
fn sizes_that_change_the_choice(platform: Platform) -> Result<()> {
    let trials = sums(DataType::F32, &[2, 1025, 8193, 40_009, 5]).map(|trial| Trial { values: Values::Any, ..trial });
    let batches = [Launch::Eager.of(trials), Launch::Eager.of(sums(DataType::F64, &[1_200_007]).take(1))];
    passes(Team::threads(platform.backend, 2), &batches)?;
    passes(Team::processes(platform.backend, 2), &batches)
}

fn one_rank(platform: Platform) -> Result<()> {
    let trials = sums(DataType::Bf16, &[0, 1, 70_001])
        .flat_map(|trial| [Alignment::Full, Alignment::Byte].map(|alignment| Trial { alignment, ..trial }))
        .map(|trial| Trial { values: Values::Any, ..trial });
    passes(Team::threads(platform.backend, 1), &[Launch::Eager.of(trials)])
}

/// More than one kernel's parameters hold.
fn many_calls_in_flight(platform: Platform) -> Result<()> {
    let counts = (0..50).map(|call| if call % 16 == 7 { 20_000 } else { call * call % 97 }).collect_vec();
    let batches = [Launch::Eager, Launch::Group].map(|launch| launch.of(sums(DataType::I32, &counts)));
    passes(Team::threads(platform.backend, 3), &batches)?;
    passes(Team::processes(platform.backend, 2), &batches)
}

fn from_one_rank_to_the_most(platform: Platform) -> Result<()> {
    let trials = sums(DataType::Bf16, &[1, 10_007]).map(|trial| Trial { values: Values::Any, ..trial });
    let batches = [Launch::Eager.of(trials)];
    let mut counts = (1..=17).chain([31, 32, 33, MAX_RANKS - 1, MAX_RANKS]);
    counts.try_for_each(|ranks| passes(Team::threads(platform.backend, ranks), &batches))
}

fn many_more_ranks_than_cores(platform: Platform) -> Result<()> {
    let batches = [Launch::Eager.of(sums(DataType::F32, &[1, 30_011]))];
    with_every_schedule(&Team::threads(platform.backend, MAX_RANKS)).try_for_each(|team| passes(team, &batches))?;
    passes(Team { registered: Registered::All, ..Team::processes(platform.backend, MAX_RANKS) }, &batches)
}

fn ranks_that_share_a_gpu(platform: Platform) -> Result<()> {
    let environment = platform.virtual_gpu().devices(1).multiprocessors(16).environment()?;
    let launcher = Launcher { environment, ..launcher() };
    let batches =
        vec![Launch::Eager.of(sums(DataType::F32, &[1, 40_009])), Launch::Graph.of(sums(DataType::F16, &[999]))];
    let run = |ranks| Case { team: Team::threads(platform.backend, ranks), batches: batches.clone() }.run(&launcher);
    for ranks in [2, 8, 16] {
        assert_eq!(run(ranks)?, [""; 0]);
    }
    fails_with(run(17), "17 ranks share one GPU");
    Ok(())
}
