//! Ranks that disagree. Rank 2 makes no call unless a case says so, and learns all the same.

use std::thread;
use std::time::{Duration, Instant};

use anyccl::raw::{Call, Collective, Shape};
use anyccl::{Buffer, Communicator, DataType, Element, Error, Group, Op, Operation, Stream};
use anyhow::Result;

use super::job::*;
use crate::platform::Platform;
use crate::support::*;

run_on!([cpu, gpus]: every_rank_sees_both_calls);
run_on!([cpu]: a_rank_that_is_far_ahead_is_still_compared, a_circle_through_a_rank_with_many_waits);
run_on!([gpus]: a_replay_shows_its_call);

/// More than any FIFO and socket hold.
const MANY: usize = 32 << 20;

type Part = fn(&Communicator) -> anyccl::Result<()>;

fn reduce<T: Element>(rank: &Communicator, count: usize, op: Op) -> anyccl::Result<()> {
    rank.run(Operation::all_reduce_in_place(&mut Buffer::<T>::zeroed(rank.device(), count)?, op))
}

fn broadcast(rank: &Communicator, root: usize) -> anyccl::Result<()> {
    rank.run(Operation::broadcast_in_place(&mut Buffer::<u8>::zeroed(rank.device(), 4)?, root))
}

fn send(rank: &Communicator, count: usize, to: usize) -> anyccl::Result<()> {
    rank.run(Operation::send(&Buffer::<u8>::zeroed(rank.device(), count)?, to))
}

fn recv(rank: &Communicator, count: usize, from: usize) -> anyccl::Result<()> {
    rank.run(Operation::recv(&mut Buffer::<u8>::zeroed(rank.device(), count)?, from))
}

/// Each rank's part, which may succeed only if it receives nothing, and what the error says of it.
const CASES: &[&[(Part, &str)]] = &[
    &[
        (|it| reduce::<f32>(it, 1024, Op::Sum), "rank 0 made collective #1 (all_reduce of 1024 x f32, sum)"),
        (|it| reduce::<f32>(it, 1025, Op::Sum), "rank 1 made collective #1 (all_reduce of 1025 x f32, sum)"),
    ],
    &[(|it| reduce::<u8>(it, 8, Op::Sum), "of 8 x u8"), (|it| reduce::<u8>(it, 8_000_000, Op::Sum), "of 8000000 x")],
    &[(|it| reduce::<f32>(it, 2, Op::Sum), "2 x f32"), (|it| reduce::<i32>(it, 2, Op::Sum), "2 x i32")],
    &[(|it| reduce::<f32>(it, 2, Op::Sum), "f32, sum"), (|it| reduce::<f32>(it, 2, Op::Avg), "f32, avg")],
    &[(|it| it.run(Operation::barrier()), "(barrier)"), (|it| broadcast(it, 0), "(broadcast of 4 x u8, root 0)")],
    // The second call of rank 0 must not take the place of its first.
    &[
        (|it| reduce::<u8>(it, 0, Op::Sum).and_then(|()| reduce::<u8>(it, 4, Op::Sum)), "#1 (all_reduce of 0 x u8"),
        (|it| reduce::<u8>(it, 4, Op::Sum), "rank 1 made collective #1 (all_reduce of 4 x u8"),
    ],
    // Both wait.
    &[(|it| broadcast(it, 1), "root 1), but"), (|it| broadcast(it, 0), "root 0)")],
    // Neither does.
    &[
        (|it| broadcast(it, 0).and(Err(async_error(it))), "root 0), but"),
        (|it| broadcast(it, 1).and(Err(async_error(it))), "root 1)"),
    ],
    &[
        (|it| broadcast(it, 0).and_then(|()| reduce::<u8>(it, 4, Op::Max)), "rank 0 made collective #1 (broadcast"),
        (|it| reduce::<u8>(it, 4, Op::Max).and_then(|()| broadcast(it, 0)), "rank 1 made collective #1 (all_reduce"),
    ],
    &[
        (|it| send(it, 7, 1).and(Err(async_error(it))), "rank 0 made send #1 to rank 1 (7 x u8)"),
        (|it| recv(it, 8, 0), "rank 1 made recv #1 from rank 0 (8 x u8)"),
    ],
    &[(|it| send(it, MANY, 1), "rank 0 is in send #1 to rank 1"), (|it| send(it, MANY, 0), "rank 1 is in send #1")],
    &[(|it| reduce::<u8>(it, 4, Op::Sum), "rank 0 is in collective #1"), (|it| recv(it, 4, 0), "rank 1 is in recv #1")],
    &[
        (|it| recv(it, 1, 1), "rank 0 is in recv #1 from rank 1"),
        (|it| recv(it, 1, 2), "rank 1 is in recv #1 from rank 2"),
        (|it| recv(it, 1, 0), "rank 2 is in recv #1 from rank 0"),
    ],
];

/// Each rank takes itself for the root of so many broadcasts of so many bytes.
fn keep_broadcasting(rank: &Communicator, calls: usize, bytes: usize) -> anyccl::Result<()> {
    let mut buffer = Buffer::<u8>::zeroed(rank.device(), bytes)?;
    (0..calls).try_for_each(|_| rank.run(Operation::broadcast_in_place(&mut buffer, rank.rank())))?;
    Err(async_error(rank))
}

/// Rank 0 is far ahead, as far as its link lets it be, when rank 1 begins.
fn a_rank_that_is_far_ahead_is_still_compared(platform: Platform) -> Result<()> {
    on_every_route(platform, &[100, usize::MAX], |job, calls| {
        let ranks = job.ranks::<2>()?;
        on_each(&ranks, |rank| Ok((0..2).try_for_each(|root| broadcast(rank, root))?))?;
        let part = |rank: &Communicator| match rank.rank() {
            0 => keep_broadcasting(rank, calls, 8),
            _ => {
                thread::sleep(Duration::from_millis(300));
                keep_broadcasting(rank, 1, MANY)
            }
        };
        let ahead = if calls == 100 { "#3 (broadcast of 8 x" } else { "(broadcast of 8 x" };
        for outcome in side_by_side(&ranks, part) {
            assert_shows(outcome.unwrap_err(), [ahead, "#3 (broadcast of 33554432 x u8, root 1)"]);
        }
        Ok(())
    })
}

/// Rank 0 receives from all others, of which only the last is in a call.
fn a_circle_through_a_rank_with_many_waits(platform: Platform) -> Result<()> {
    const RANKS: usize = 12;

    let ranks = communicators(platform, RANKS, &loopback())?;
    let part = |rank: &Communicator| match rank.rank() {
        0 => {
            let mut buffers = [(); RANKS - 1].map(|()| filled(rank, 0, 1).unwrap());
            (1..).zip(&mut buffers).map(|(from, into)| (rank, Operation::recv(into, from))).collect::<Group>().run()
        }
        last if last == RANKS - 1 => recv(rank, 4, 0),
        _ => Err(async_error(rank)),
    };
    for outcome in side_by_side(&ranks, part) {
        assert_shows(outcome.unwrap_err(), ["rank 0 is in recv #1 from rank 11", "rank 11 is in recv #1 from rank 0"]);
    }
    Ok(())
}

fn assert_shows(error: Error, words: impl IntoIterator<Item = &'static str>) {
    let shows_all = words.into_iter().all(|words| error.to_string().contains(words));
    assert!(matches!(error, Error::Mismatch { .. }) && shows_all, "{error}");
}

fn every_rank_sees_both_calls(platform: Platform) -> Result<()> {
    const SHARES: usize = 3;

    on_every_route(platform, &[0, 1, 2], |job, share| {
        for (number, parts) in CASES.iter().enumerate().skip(share).step_by(SHARES) {
            let (ranks, started) = (job.ranks::<3>()?, Instant::now());
            let error = |rank: &Communicator| match parts.get(rank.rank()) {
                Some((part, _)) => part(rank).unwrap_err(),
                None => async_error(rank),
            };
            let errors = side_by_side(&ranks, error);
            job.show_time(&format!("all have the error of case {number}"), started);
            errors.into_iter().for_each(|error| assert_shows(error, parts.iter().map(|&(_, words)| words)));
        }
        Ok(())
    })
}

fn a_replay_shows_its_call(platform: Platform) -> Result<()> {
    on_every_route(platform, &[()], |job, ()| {
        let [replaying, eager] = job.ranks()?;
        let (buffer, stream) = (filled(&replaying, 1, 10)?, Stream::new(replaying.device())?);
        let call = Call::new(Shape::new(Collective::AllReduce, 10, DataType::I32), buffer.address(), buffer.address());
        // SAFETY: the stream has no scope, and the buffer is left alone until it has been waited for.
        let _graph = unsafe {
            let graph = stream.capture(|| replaying.submit(&call, stream.handle()))?;
            (0..3).try_for_each(|_| stream.replay(&graph))?;
            graph
        };
        (0..2).try_for_each(|_| sum_of(&eager, 10))?;
        let error = sum_of(&eager, 11).unwrap_err();
        stream.synchronize()?;
        for error in [error, async_error(&replaying)] {
            assert_shows(error, ["rank 0 made collective #3 (all_reduce of 10 x i32, sum)", "#3 (all_reduce of 11 x"]);
        }
        Ok(())
    })
}
