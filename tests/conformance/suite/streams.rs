//! Calls that do not block.

use std::panic::{AssertUnwindSafe, catch_unwind};

use anyccl::{Communicator, Error, Group, Op, Operation, Stream};
use anyhow::Result;

use crate::platform::Platform;
use crate::support::*;

run_on!([cpu, gpus]:
    a_queued_call_does_not_block,
    each_call_sees_what_the_last_wrote,
    a_rank_keeps_its_order_across_streams,
    ranks_on_one_device_share_a_queue,
    lent_buffers_stay_in_their_queue,
    a_panic_aborts_the_queued_calls,
);

fn a_queued_call_does_not_block(platform: Platform) -> Result<()> {
    let [early, late] = pair(platform, &loopback())?;
    let (mut first, mut second) = (filled(&early, 1, 9000)?, filled(&late, 2, 9000)?);
    let stream = Stream::new(early.device())?;
    stream.scope(|queue| {
        queue.push(&early, sum(&mut first))?;
        assert!(!stream.is_idle()?);
        late.run(sum(&mut second))
    })?;
    assert!(stream.is_idle()?);
    assert_all(&first, 3);
    assert_all(&second, 3);
    Ok(())
}

fn each_call_sees_what_the_last_wrote(platform: Platform) -> Result<()> {
    let outcomes = side_by_side(&pair(platform, &loopback())?, |rank| {
        let (mut here, mut there) = (filled(rank, 1, 40_000)?, filled(rank, 0, 40_000)?);
        Stream::new(rank.device())?.scope(|queue| {
            let (here, there) = (queue.lend(&mut here), queue.lend(&mut there));
            for _ in 0..3 {
                queue.push(rank, Operation::all_reduce(here, there, Op::Sum))?;
                queue.push(rank, Operation::all_reduce(there.slice(..10), here.slice(..10), Op::Sum))?;
                queue.push(rank, Operation::all_reduce(there.slice(10..), here.slice(10..), Op::Sum))?;
            }
            Ok(())
        })?;
        assert_all(&here, 64);
        assert_all(&there, 32);
        Ok(())
    });
    outcomes.into_iter().collect()
}

fn a_rank_keeps_its_order_across_streams(platform: Platform) -> Result<()> {
    let [queued, blocking] = pair(platform, &loopback())?;
    let (mut large, mut small) = (filled(&queued, 1, 20_000)?, filled(&queued, 10, 3)?);
    let mut partners = [filled(&blocking, 1, 20_000)?, filled(&blocking, 10, 3)?];
    let (first, second) = (Stream::new(queued.device())?, Stream::new(queued.device())?);
    first.scope(|queue| {
        queue.push(&queued, sum(&mut large))?;
        second.scope(|queue| {
            queue.push(&queued, sum(&mut small))?;
            partners.iter_mut().try_for_each(|buffer| blocking.run(sum(buffer)))
        })
    })?;
    assert_all(&large, 2);
    assert_all(&small, 20);
    Ok(())
}

fn ranks_on_one_device_share_a_queue(platform: Platform) -> Result<()> {
    let ranks = Communicator::all(&[platform.device(0); 2], &loopback())?;
    let mut buffers = [filled(&ranks[0], 1, 5000)?, filled(&ranks[1], 2, 5000)?];
    Stream::new(platform.device(0))?.scope(|queue| {
        let lent = buffers.each_mut().map(|buffer| queue.lend(buffer));
        let group = || ranks.iter().zip(lent.map(|buffer| Operation::all_reduce_in_place(buffer, Op::Sum))).collect();
        queue.push_group(group())?;
        queue.push_group(group())
    })?;
    buffers.iter().for_each(|buffer| assert_all(buffer, 6));
    Ok(())
}

fn lent_buffers_stay_in_their_queue(platform: Platform) -> Result<()> {
    let rank = communicators(platform, 1, &loopback())?.remove(0);
    let mut buffer = filled(&rank, 1, 8)?;
    let (stream, other) = (Stream::new(rank.device())?, Stream::new(rank.device())?);
    Ok(stream.scope(|queue| {
        let lent = queue.lend(&mut buffer);
        let operation = || Operation::all_reduce_in_place(lent, Op::Sum);
        fails_with(rank.run(operation()), "lent to a queue");
        fails_with(other.scope(|other| other.push(&rank, operation())), "lent to a queue");
        let twice = Group::from_iter([(&rank, operation()), (&rank, operation())]);
        fails_with(queue.push_group(twice), "writes a buffer that another uses");
        fails_with(queue.push(&rank, Operation::all_reduce(lent.slice(..4), lent.slice(2..6), Op::Sum)), "overlap");
        Ok(())
    })?)
}

fn a_panic_aborts_the_queued_calls(platform: Platform) -> Result<()> {
    let [rank, _absent] = pair(platform, &loopback())?;
    let (mut buffer, stream) = (filled(&rank, 1, 8)?, Stream::new(rank.device())?);
    let panicked = catch_unwind(AssertUnwindSafe(|| {
        stream.scope::<()>(|queue| {
            queue.push(&rank, sum(&mut buffer))?;
            panic!("on purpose")
        })
    }));
    assert!(panicked.is_err() && stream.is_idle()?);
    assert!(matches!(rank.status(), Err(Error::Aborted)));
    Ok(())
}
