//! Operations that start together.

use anyccl::{Communicator, DataType, Group, Op, Operation};
use anyccl_cli::reference::{Collective, Trial};
use anyhow::Result;
use itertools::{Itertools, iproduct};

use crate::platform::Platform;
use crate::support::*;

run_on!([cpu, gpus]:
    one_thread_drives_all_ranks,
    communicators_come_in_any_order,
    many_operations_of_several_communicators,
    one_invalid_operation_starts_none,
);
run_on!([gpus]: cpu_and_gpu_ranks_share_a_group);

fn one_thread_drives_all_ranks(platform: Platform) -> Result<()> {
    for config in all_reduce_configs() {
        let ranks = communicators(platform, 3, &config)?;
        // On the CPU, more than the FIFOs hold: no rank can finish before the others have begun.
        let count = if platform.is_cpu() { 1_000_003 } else { 5_003 };
        let mut buffers: Vec<_> = ranks.iter().map(|rank| filled(rank, 1 << rank.rank(), count)).try_collect()?;
        ranks.iter().zip(buffers.iter_mut().map(sum)).rev().collect::<Group>().run()?;
        buffers.iter().for_each(|buffer| assert_all(buffer, 7));
    }
    Ok(())
}

fn communicators_come_in_any_order(platform: Platform) -> Result<()> {
    let ([a0, a1], [b0, b1]) = (pair(platform, &loopback())?, pair(platform, &loopback())?);
    let threads = [[(&a0, 1), (&b0, 10)], [(&b1, 10), (&a1, 1)]];
    let outcomes = side_by_side(threads, |[(first, x), (second, y)]| {
        let (mut xs, mut ys) = (filled(first, x, 50_000)?, filled(second, y, 50_000)?);
        Group::from_iter([(first, sum(&mut xs)), (second, sum(&mut ys))]).run()?;
        assert_all(&xs, 2 * x);
        assert_all(&ys, 2 * y);
        Ok(())
    });
    outcomes.into_iter().collect()
}

/// More than one kernel's parameters hold, and more blocks than a device does.
fn many_operations_of_several_communicators(platform: Platform) -> Result<()> {
    let teams: Vec<_> =
        [2, 3, 4, 2].map(|ranks| communicators(platform, ranks, &loopback())).into_iter().try_collect()?;
    let calls: Vec<(usize, &Communicator)> = iproduct!(0..45, teams.iter().flatten()).collect();
    let trial = |call: usize| {
        let (collective, count) =
            (Collective::ALL[call % Collective::ALL.len()], if call.is_multiple_of(20) { 20_000 } else { call });
        Trial { root: call, in_place: call % 2 == 1, ..Trial::new(collective, count, DataType::I32) }
    };
    run_together(calls.into_iter().map(|(call, rank)| (rank, trial(call))))
}

fn one_invalid_operation_starts_none(platform: Platform) -> Result<()> {
    let ranks = pair(platform, &loopback())?;
    let (mut valid, input, mut output) = (filled(&ranks[0], 1, 8)?, filled(&ranks[1], 1, 8)?, filled(&ranks[1], 1, 7)?);
    let invalid = Operation::all_reduce(&input, &mut output, Op::Sum);
    fails_with(
        Group::from_iter([(&ranks[0], sum(&mut valid)), (&ranks[1], invalid)]).run(),
        "the output has 7 elements",
    );
    assert_all(&valid, 1);
    assert_usable(&ranks)
}

fn cpu_and_gpu_ranks_share_a_group(platform: Platform) -> Result<()> {
    let ranks = [pair(Platform::CPU, &loopback())?, pair(platform, &loopback())?];
    let mut buffers: Vec<_> = ranks.iter().flatten().map(|rank| filled(rank, 3, 1000)).try_collect()?;
    ranks.iter().flatten().zip(buffers.iter_mut().map(sum)).collect::<Group>().run()?;
    buffers.iter().for_each(|buffer| assert_all(buffer, 6));
    Ok(())
}
