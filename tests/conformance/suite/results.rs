//! Results against the reference, with guard bytes round every buffer.

use anyccl::{DataType, Islands, Protocol};
use anyccl_cli::harness::{Case, Launch, Launcher, Registered, Team};
use anyccl_cli::reference::{Alignment, Collective, Operator, Trial, Values};
use anyhow::Result;
use itertools::{Itertools, iproduct};

use crate::platform::Platform;
use crate::support::*;

run_on!([cpu, gpus, kernels]: misaligned_buffers, counts_at_boundaries);
run_on!([cpu, gpus]:
    every_collective_and_schedule,
    every_algorithm_at_several_rank_counts,
    every_root,
    ranks_as_processes,
    sizes_that_change_the_choice,
    more_than_the_fifos_hold,
    one_rank,
    many_calls_in_flight,
    counters_wrap,
);
run_on!([cpu]: from_one_rank_to_the_most, many_more_ranks_than_cores);
run_on!([gpus]: ranks_that_share_a_gpu);

fn every_collective_and_schedule(platform: Platform) -> Result<()> {
    let batches = [
        Launch::Eager.of(of_counts(DataType::F32, &[0, 1])),
        Launch::Group.of(of_counts(DataType::F32, &[2503]).flat_map(in_place_and_not)),
    ];
    with_every_schedule(&Team::threads(platform.backend, 3)).try_for_each(|team| passes(team, &batches))
}

/// Each rank count gives an algorithm another protocol.
fn every_algorithm_at_several_rank_counts(platform: Platform) -> Result<()> {
    let (rank_counts, large) =
        if platform.is_cpu() { (&[1, 2, 4, 5, 6, 7, 8, 12][..], 20_011) } else { (&[1, 2, 4, 5, 7][..], 601) };
    let averages = of_counts(DataType::F32, &[35]).filter(|trial| trial.collective.reduces());
    let scaled =
        iproduct!(averages, [Operator::Avg, Operator::MulSum]).map(|(trial, operator)| Trial { operator, ..trial });
    let batches = [Launch::Group.of(of_counts(DataType::I32, &[1, large]).chain(scaled))];
    let mut teams = rank_counts.iter().enumerate().map(|(turn, &ranks)| (turn, Team::threads(platform.backend, ranks)));
    teams.try_for_each(|(turn, team)| with_every_algorithm(&team, turn).try_for_each(|team| passes(team, &batches)))
}

fn every_root(platform: Platform) -> Result<()> {
    let ranks = if platform.is_cpu() { 6 } else { 3 };
    let rooted = Collective::ALL.iter().filter(|&&it| it.has_root() || it == Collective::SendRecv);
    let trials = iproduct!(rooted, 0..ranks).map(|(&it, root)| Trial { root, ..Trial::new(it, 307, DataType::U32) });
    let batches = [Launch::Group.of(trials.flat_map(in_place_and_not))];
    with_every_algorithm(&Team::threads(platform.backend, ranks), 2).try_for_each(|team| passes(team, &batches))
}

fn misaligned_buffers(platform: Platform) -> Result<()> {
    let forms =
        [(DataType::U8, Alignment::Byte), (DataType::Bf16, Alignment::Element), (DataType::I64, Alignment::Byte)];
    let trials = forms.into_iter().enumerate().flat_map(|(turn, (data_type, alignment))| {
        of_counts(data_type, &[3, 773]).map(move |it| Trial { alignment, in_place: it.in_place ^ (turn == 1), ..it })
    });
    let batches = [Launch::Group.of(trials)];
    with_every_algorithm(&Team::threads(platform.backend, 3), 1).try_for_each(|team| passes(team, &batches))
}

/// Packs, cache lines, hunks, slots and tiles are powers of two, and chunks are a rank's share of those. An LL128
/// line holds 60 of these elements.
fn counts_at_boundaries(platform: Platform) -> Result<()> {
    let (ranks, shifts) = match platform.is_cpu() {
        true => (3, (2..=17).collect_vec()),
        false => (2, vec![3, 5, 8, 9, 10, 11, 12, 13, 14]),
    };
    let edges = shifts.iter().map(|shift| 1 << shift).chain([60, 240, 1920]).flat_map(|n| [n, ranks * n]);
    let counts = [0, 1, 2, 127, 1009].into_iter().chain(edges.flat_map(|n| [n - 1, n, n + 1])).unique().collect_vec();
    let team = Team::threads(platform.backend, ranks);
    with_every_algorithm(&team, 0).try_for_each(|team| {
        // Each count gets an all-reduce, and one of the other collectives in turn.
        let collectives = team.collectives();
        let trials = counts.iter().zip(collectives.iter().cycle()).flat_map(|(&count, &other)| {
            let trial = move |collective| Trial {
                in_place: count % 3 == 0,
                root: count,
                ..Trial::new(collective, count, DataType::F16)
            };
            [Collective::AllReduce, other].into_iter().dedup().map(trial)
        });
        passes(team, &trials.chunks(12).into_iter().map(|trials| Launch::Eager.of(trials)).collect_vec())
    })
}

fn ranks_as_processes(platform: Platform) -> Result<()> {
    let batches = [Launch::Eager.of(of_counts(DataType::F32, &[1, 5003]))];
    let team = Team::processes(platform.backend, 3);
    with_every_algorithm(&team, 0).try_for_each(|team| passes(team, &batches))?;
    passes(Team { ranks_per_process: 2, registered: Registered::All, ..Team::processes(platform.backend, 4) }, &batches)
}

fn sizes_that_change_the_choice(platform: Platform) -> Result<()> {
    let counts: &[_] = if platform.is_cpu() { &[2, 1025, 8193, 40_009, 300_007, 5] } else { &[2, 8193, 40_009, 5] };
    let batches = [Launch::Eager.of(of_counts(DataType::F32, counts).map(|it| Trial { values: Values::Any, ..it }))];
    passes(Team::threads(platform.backend, 3), &batches)?;
    passes(Team::processes(platform.backend, 2), &batches)
}

/// Every FIFO goes round more than once, so a sender has to wait for room.
fn more_than_the_fifos_hold(platform: Platform) -> Result<()> {
    let teams = with_every_algorithm(&Team::threads(platform.backend, 3), 1);
    for team in teams.filter(|team| team.registered == Registered::None) {
        // On a GPU the LL protocols have small slots.
        let count =
            if platform.is_cpu() || team.config.protocols == Protocol::Simple.into() { 300_007 } else { 20_011 };
        passes(team, &of_counts(DataType::F64, &[count]).map(|trial| Launch::Eager.of([trial])).collect_vec())?;
    }
    let huge = [Collective::AllReduce, Collective::SendRecv].map(|it| Trial::new(it, 1_200_007, DataType::F64));
    passes(Team::processes(platform.backend, 2), &[Launch::Eager.of(huge)])
}

fn one_rank(platform: Platform) -> Result<()> {
    let sized = of_counts(DataType::Bf16, &[0, 1, 20_011]).flat_map(in_place_and_not);
    let arithmetic = iproduct!(reducing(), [DataType::I8, DataType::E5M2, DataType::F32], Operator::ALL)
        .map(|(collective, data_type, &operator)| Trial { operator, ..Trial::new(collective, 211, data_type) });
    let trials = sized.chain(arithmetic.flat_map(in_place_and_not));
    let trials = trials.map(|trial| Trial { alignment: Alignment::Byte, values: Values::Any, ..trial });
    passes(Team::threads(platform.backend, 1), &[Launch::Eager.of(trials)])
}

/// More than one kernel's parameters hold.
fn many_calls_in_flight(platform: Platform) -> Result<()> {
    let counts = (0..10).map(|call| if call == 7 { 9000 } else { call * call % 47 }).collect_vec();
    let batches = [Launch::Eager, Launch::Group].map(|launch| launch.of(of_counts(DataType::I32, &counts)));
    passes(Team::threads(platform.backend, 3), &batches)?;
    passes(Team::processes(platform.backend, 2), &batches)
}

/// Notices hold 24 bits of a counter, and flags 32.
fn counters_wrap(platform: Platform) -> Result<()> {
    let batches = [Launch::Eager.of(of_counts(DataType::I32, &[3, 1500, 1]))];
    let limits = [1u32 << 24, 1 << 31, 0];
    for (mut team, limit) in iproduct!(with_every_protocol(&Team::threads(platform.backend, 2)).collect_vec(), limits) {
        team.config.first_count = limit.wrapping_sub(5);
        passes(team, &batches)?;
    }
    Ok(())
}

fn from_one_rank_to_the_most(platform: Platform) -> Result<()> {
    let trials = of_counts(DataType::Bf16, &[1, 71]).chain(sums(DataType::Bf16, &[10_007]));
    let batches = [Launch::Eager.of(trials.map(|trial| Trial { values: Values::Any, ..trial }))];
    let mut counts = (1..=17).chain([31, 32, 33, Islands::MOST_RANKS - 1]);
    counts.try_for_each(|ranks| passes(Team::threads(platform.backend, ranks), &batches))
}

fn many_more_ranks_than_cores(platform: Platform) -> Result<()> {
    let batches = [Launch::Eager.of(of_counts(DataType::I32, &[67]).chain(sums(DataType::I32, &[30_011]).take(1)))];
    // The last case has zero copy. Joining is what takes the time.
    let teams = with_every_algorithm(&Team::threads(platform.backend, Islands::MOST_RANKS), 0);
    teams.filter(|team| team.registered == Registered::None).try_for_each(|team| passes(team, &batches))?;
    passes(Team { registered: Registered::All, ..Team::processes(platform.backend, Islands::MOST_RANKS) }, &batches)
}

fn ranks_that_share_a_gpu(platform: Platform) -> Result<()> {
    let environment = platform.virtual_gpu().devices(1).multiprocessors(16).environment()?;
    let launcher = Launcher { environment, ..launcher() };
    let batches =
        vec![Launch::Eager.of(sums(DataType::F32, &[1, 40_009])), Launch::Graph.of(of_counts(DataType::F16, &[99]))];
    let run =
        |ranks| passes_with(&launcher, Case { team: Team::threads(platform.backend, ranks), batches: batches.clone() });
    [2, 8].into_iter().try_for_each(run)?;
    fails_with(run(17), "17 ranks share one GPU");
    Ok(())
}
