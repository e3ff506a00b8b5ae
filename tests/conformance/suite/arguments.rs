//! Mistakes get an error that names the cause, and leave the communicator usable.

use std::time::Duration;

use anyccl::raw::{Call, Collective, Shape};
use anyccl::{Algorithm, Buffer, Communicator, DataType, Device, Op, Operation, UniqueId};
use anyhow::Result;

use crate::platform::Platform;
use crate::support::*;

run_on!([cpu, gpus]: bad_ranks, ranks_that_disagree_on_settings, bad_buffers, bad_allocations);
run_on!([gpus]: memory_of_the_wrong_kind);

fn bad_ranks(platform: Platform) -> Result<()> {
    let mut config = loopback();
    config.init_timeout = Duration::from_millis(50);
    let join = |rank, ranks| Communicator::with_config(platform.device(0), UniqueId::new()?, rank, ranks, &config);
    fails_with(join(2, 2), "rank 2 is not among the 2 ranks");
    fails_with(join(0, 0), "1 to 4096 ranks, not 0");
    fails_with(join(0, 4097), "1 to 4096 ranks, not 4097");
    assert!(matches!(join(0, 2), Err(anyccl::Error::Timeout(_))));
    fails_with(Communicator::all(&[], &config), "not 0");
    fails_with(Device::new(platform.backend, 99), "device 99");
    Ok(())
}

fn ranks_that_disagree_on_settings(platform: Platform) -> Result<()> {
    let id = UniqueId::new()?;
    let outcomes = side_by_side([None, Some(Algorithm::Ring)].into_iter().enumerate(), |(rank, algorithm)| {
        let mut config = loopback();
        config.algorithms = algorithm.into();
        Communicator::with_config(platform.device(rank), id, rank, 2, &config)
    });
    outcomes.into_iter().for_each(|outcome| fails_with(outcome, "differ in their algorithms"));
    Ok(())
}

fn submit(rank: &Communicator, count: usize, input: usize, output: usize) -> anyccl::Result<()> {
    let shape = Shape::new(Collective::AllReduce, count, DataType::I32);
    // SAFETY: every call made here is empty or refused.
    unsafe { rank.submit(&Call::new(shape, input, output), 0) }
}

fn bad_buffers(platform: Platform) -> Result<()> {
    let ranks = pair(platform, &loopback())?;
    let (rank, buffer) = (&ranks[0], filled(&ranks[0], 5, 64)?);
    let at = buffer.address();
    fails_with(submit(rank, 8, 0, at), "input buffer is NULL");
    fails_with(submit(rank, 8, at, 0), "output buffer is NULL");
    fails_with(submit(rank, usize::MAX / 2, at, at), "overflows");
    fails_with(submit(rank, 8, usize::MAX - 3, at), "overflow");
    fails_with(submit(rank, 8, at, at + 28), "overlap partly");
    fails_with(submit(rank, 8, at + 4, at), "overlap partly");
    on_each(&ranks, |rank| Ok(submit(rank, 0, 0, 0)?))?;
    assert_all(&buffer, 5);
    assert_usable(&ranks)
}

fn bad_allocations(platform: Platform) -> Result<()> {
    let device = platform.device(0);
    fails_with(Buffer::<f64>::zeroed(device, usize::MAX / 4).map(drop), "overflows");
    fails_with(
        Buffer::<u8>::zeroed(device, 1 << 60).map(drop).map_err(|error| error.to_string().to_lowercase()),
        "memory",
    );
    fails_with(Buffer::<u8>::zeroed(device, 4)?.write(3, &[0; 2]), "do not fit");
    Ok(())
}

fn memory_of_the_wrong_kind(platform: Platform) -> Result<()> {
    let ranks = pair(platform, &loopback())?;
    let (rank, mut buffer) = (&ranks[0], filled(&ranks[0], 5, 64)?);
    fails_with(rank.run(Operation::all_reduce(&[1; 64], &mut buffer, Op::Sum)), "host memory that GPU 0 cannot reach");
    fails_with(submit(rank, 1 << 20, buffer.address(), buffer.address()), "its allocation ends");
    fails_with(ranks[1].register(&mut buffer), "cannot register");
    fails_with(
        anyccl::Stream::new(ranks[1].device())?.scope(|queue| queue.push(rank, sum(&mut buffer))),
        "a stream of",
    );
    let on_cpu = Communicator::new(Device::HOST, UniqueId::new()?, 0, 1)?;
    fails_with(on_cpu.run(sum(&mut buffer)), &format!("was given {} memory", platform.backend));
    assert_usable(&ranks)
}
