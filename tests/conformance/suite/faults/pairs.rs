//! Two ranks of one island, with every algorithm and protocol.

use std::thread;

use anyccl::{Buffer, Communicator, Error, Op, Operation};
use anyhow::Result;

use crate::platform::Platform;
use crate::support::*;

run_on!([cpu, gpus]:
    abort_from_another_thread,
    a_peer_aborts,
    a_peer_leaves,
    a_peer_leaves_after_its_last_call,
    a_peer_is_killed,
    counts_differ,
    types_or_operations_differ,
    collectives_or_roots_differ,
    a_third_rank_hears_of_a_mismatch,
);

/// The outcome of a call that waits for its peer while `meanwhile` runs.
fn waiting_call(rank: &Communicator, meanwhile: impl FnOnce()) -> Result<anyccl::Result<()>> {
    let mut buffer = filled(rank, 1, 50_000)?;
    Ok(while_waiting(|| rank.run(sum(&mut buffer)), meanwhile))
}

fn abort_from_another_thread(platform: Platform) -> Result<()> {
    for config in all_reduce_configs() {
        let [rank, _absent] = pair(platform, &config)?;
        let outcome = waiting_call(&rank, || rank.abort())?;
        assert!(matches!(outcome, Err(Error::Aborted)), "{config:?}: {outcome:?}");
        assert!(matches!(rank.run(sum(&mut filled(&rank, 1, 1)?)), Err(Error::Aborted)));
    }
    Ok(())
}

fn a_peer_aborts(platform: Platform) -> Result<()> {
    let [rank, peer] = pair(platform, &loopback())?;
    let outcome = waiting_call(&rank, || peer.abort())?;
    assert!(matches!(outcome, Err(Error::PeerAborted { rank: 1 })), "{outcome:?}");
    Ok(())
}

fn a_peer_leaves(platform: Platform) -> Result<()> {
    for config in all_reduce_configs() {
        let [rank, peer] = pair(platform, &config)?;
        let outcome = waiting_call(&rank, || drop(peer))?;
        assert!(matches!(outcome, Err(Error::PeerDeparted { rank: 1 })), "{config:?}: {outcome:?}");
    }
    Ok(())
}

fn a_peer_leaves_after_its_last_call(platform: Platform) -> Result<()> {
    for config in all_reduce_configs() {
        let outcomes = side_by_side(pair(platform, &config)?, |rank| {
            let mut buffer = filled(&rank, 1, 10_000)?;
            rank.run(sum(&mut buffer))?;
            drop(rank);
            anyhow::Ok(buffer)
        });
        outcomes.into_iter().try_for_each(|buffer| buffer.map(|buffer| assert_all(&buffer, 2)))?;
    }
    Ok(())
}

fn a_peer_is_killed(platform: Platform) -> Result<()> {
    let (rank, peer) = with_peer_process(platform)?;
    let mut buffer: Buffer<i32> = rank.buffer(50_000)?;
    rank.run(sum(&mut buffer))?;
    let outcome = thread::scope(|scope| {
        scope.spawn(|| {
            let_others_wait();
            drop(peer);
        });
        (0..).try_for_each(|_: u64| rank.run(sum(&mut buffer)))
    });
    assert!(matches!(outcome, Err(Error::PeerDied { rank: 1 })), "{outcome:?}");
    Ok(())
}

/// Each rank makes the call that `call` gives it, and must get the error now and later.
fn all_see_a_mismatch(ranks: &[Communicator], call: impl Fn(&Communicator) -> anyccl::Result<()> + Sync) {
    for (rank, outcome) in ranks.iter().zip(side_by_side(ranks, call)) {
        assert!(matches!(outcome, Err(Error::Mismatch { .. })), "{rank:?}: {outcome:?}");
        fails_with(rank.status(), "made different calls");
    }
}

fn counts_differ(platform: Platform) -> Result<()> {
    // Left to the library, the second pair of counts leads to different algorithms and protocols.
    let cases = all_reduce_configs().map(|config| (config, [100, 101])).chain([(loopback(), [1, 200_000])]);
    for (config, counts) in cases {
        let ranks = pair(platform, &config)?;
        all_see_a_mismatch(&ranks, |rank| rank.run(sum(&mut Buffer::zeroed(rank.device(), counts[rank.rank()])?)));
    }
    Ok(())
}

fn types_or_operations_differ(platform: Platform) -> Result<()> {
    all_see_a_mismatch(&pair(platform, &loopback())?, |rank| match rank.rank() {
        0 => rank.run(Operation::all_reduce_in_place(&mut rank.buffer::<f32>(2)?, Op::Sum)),
        _ => rank.run(Operation::all_reduce_in_place(&mut rank.buffer::<i32>(2)?, Op::Sum)),
    });
    all_see_a_mismatch(&pair(platform, &loopback())?, |rank| {
        rank.run(Operation::all_reduce_in_place(&mut rank.buffer::<f32>(2)?, [Op::Min, Op::Max][rank.rank()]))
    });
    Ok(())
}

fn collectives_or_roots_differ(platform: Platform) -> Result<()> {
    all_see_a_mismatch(&pair(platform, &loopback())?, |rank| match rank.rank() {
        0 => rank.run(Operation::all_gather_in_place(&mut rank.buffer::<f32>(2)?)),
        _ => rank.run(Operation::all_to_all_in_place(&mut rank.buffer::<f32>(2)?)),
    });
    // Two roots only send, so it is their next call that finds the wrong message.
    all_see_a_mismatch(&pair(platform, &loopback())?, |rank| {
        rank.run(Operation::broadcast_in_place(&mut rank.buffer::<f32>(2)?, rank.rank()))?;
        rank.run(Operation::barrier())
    });
    Ok(())
}

fn a_third_rank_hears_of_a_mismatch(platform: Platform) -> Result<()> {
    for config in all_reduce_configs() {
        let ranks = communicators(platform, 3, &config)?;
        let mut buffers = [filled(&ranks[0], 1, 9)?, filled(&ranks[1], 1, 9)?, filled(&ranks[2], 1, 8)?];
        fails_with(ranks.iter().zip(buffers.iter_mut().map(sum)).collect::<anyccl::Group>().run(), "different calls");
        ranks.iter().for_each(|rank| fails_with(rank.status(), "different calls"));
    }
    Ok(())
}
