//! Sends and receives.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use anyccl::{Buffer, Communicator, Error, Group, Operation};
use anyhow::Result;
use itertools::{Itertools, iproduct};

use crate::platform::Platform;
use crate::support::*;

run_on!([cpu, gpus]:
    to_oneself_in_order,
    to_oneself_needs_both_halves,
    an_empty_one_is_still_matched,
    several_to_one_peer_keep_their_order,
    an_exchange_in_a_group_does_not_deadlock,
    more_than_one_launch_holds,
    mixed_with_collectives_in_any_order,
    others_carry_on_with_collectives,
    types_may_differ_but_not_sizes,
    a_peer_that_leaves_ends_a_receive,
);

/// More elements than a link holds on the platform.
fn plenty(platform: Platform) -> usize {
    if platform.is_cpu() { 3_000_017 } else { 1_200_007 }
}

/// Buffer `n` is filled with `first + n`.
fn numbered(rank: &Communicator, first: i32, counts: &[usize]) -> Result<Vec<Buffer<i32>>> {
    counts.iter().zip(first..).map(|(&count, value)| filled(rank, value, count)).collect()
}

#[track_caller]
fn assert_numbered(buffers: &[Buffer<i32>], first: i32) {
    buffers.iter().zip(first..).filter(|(buffer, _)| !buffer.is_empty()).for_each(|(it, value)| assert_all(it, value));
}

fn sends(buffers: &[Buffer<i32>], to: usize) -> impl Iterator<Item = Operation<'_>> {
    buffers.iter().map(move |buffer| Operation::send(buffer, to))
}

fn receives(buffers: &mut [Buffer<i32>], from: usize) -> impl Iterator<Item = Operation<'_>> {
    buffers.iter_mut().map(move |buffer| Operation::recv(buffer, from))
}

fn together<'a>(rank: &'a Communicator, operations: impl IntoIterator<Item = Operation<'a>>) -> anyccl::Result<()> {
    operations.into_iter().map(|operation| (rank, operation)).collect::<Group>().run()
}

fn to_oneself_in_order(platform: Platform) -> Result<()> {
    let counts = [3, 0, 3, 70_001];
    for ranks in [1, 2] {
        let ranks = communicators(platform, ranks, &loopback())?;
        let rank = ranks.last().unwrap();
        let (inputs, mut outputs) = (numbered(rank, 1, &counts)?, numbered(rank, -9, &counts)?);
        together(rank, receives(&mut outputs, rank.rank()).chain(sends(&inputs, rank.rank())))?;
        assert_numbered(&outputs, 1);
        assert_usable(&ranks)?;
    }
    Ok(())
}

fn to_oneself_needs_both_halves(platform: Platform) -> Result<()> {
    let ranks = pair(platform, &loopback())?;
    let (rank, input, mut output) = (&ranks[1], filled(&ranks[1], 1, 4)?, filled(&ranks[1], 2, 5)?);
    for outcome in [
        rank.run(Operation::send(&input, 1)),
        rank.run(Operation::recv(&mut output, 1)),
        together(rank, [Operation::send(&input, 1), Operation::send(&input, 0)]),
        together(rank, [Operation::recv(&mut output, 1)]),
        together(rank, [Operation::send(&input, 1), Operation::recv(&mut output, 1)]),
    ] {
        assert!(matches!(outcome, Err(Error::InvalidUsage(_))), "{outcome:?}");
    }
    assert_all(&output, 2);
    assert_usable(&ranks)
}

fn an_empty_one_is_still_matched(platform: Platform) -> Result<()> {
    let has_begun = AtomicBool::new(false);
    on_each(&pair(platform, &loopback())?, |rank| {
        let mut empty = filled(rank, 0, 0)?;
        if rank.rank() == 0 {
            let_others_wait();
            has_begun.store(true, SeqCst);
            return Ok(rank.run(Operation::send(&empty, 1))?);
        }
        rank.run(Operation::recv(&mut empty, 0))?;
        assert!(has_begun.load(SeqCst));
        Ok(())
    })
}

/// In a group on one side only, and then on the other.
fn several_to_one_peer_keep_their_order(platform: Platform) -> Result<()> {
    let counts = [5, 5, 0, 100_003, 5, 1, 9001, 9001];
    let ranks = pair(platform, &loopback())?;
    on_each(&ranks, |rank| {
        for grouping in 0..2 {
            let mut buffers = numbered(rank, if rank.rank() == 0 { 1 } else { -99 }, &counts)?;
            let operations =
                if rank.rank() == 0 { sends(&buffers, 1).collect_vec() } else { receives(&mut buffers, 0).collect() };
            match rank.rank() == grouping {
                true => together(rank, operations)?,
                false => operations.into_iter().try_for_each(|operation| rank.run(operation))?,
            }
            assert_numbered(&buffers, 1);
        }
        Ok(())
    })
}

/// One after the other, each rank's send would wait for a receive that comes after a send.
fn an_exchange_in_a_group_does_not_deadlock(platform: Platform) -> Result<()> {
    for ranks in [2, 3] {
        on_each(&communicators(platform, ranks, &loopback())?, |rank| {
            let [to, from] = [1, ranks - 1].map(|ahead| (rank.rank() + ahead) % ranks);
            let (input, mut output) =
                (filled(rank, rank.rank() as i32, plenty(platform))?, filled(rank, -1, plenty(platform))?);
            together(rank, [Operation::send(&input, to), Operation::recv(&mut output, from)])?;
            assert_all(&output, from as i32);
            Ok(())
        })?;
    }
    Ok(())
}

/// All of a rank's sends come before its receives, and are more messages than a link holds.
fn more_than_one_launch_holds(platform: Platform) -> Result<()> {
    let counts = (0..120).map(|transfer| if transfer % 50 == 9 { 20_000 } else { transfer % 7 }).collect_vec();
    on_each(&communicators(platform, 3, &loopback())?, |rank| {
        let inputs = numbered(rank, 1000 * rank.rank() as i32, &counts)?;
        let mut outputs: Vec<_> = (0..3).map(|_| numbered(rank, -999, &counts)).try_collect()?;
        let receives = outputs.iter_mut().enumerate().flat_map(|(from, buffers)| receives(buffers, from));
        together(rank, (0..3).flat_map(|to| sends(&inputs, to)).chain(receives))?;
        outputs.iter().zip(0..).for_each(|(buffers, from)| assert_numbered(buffers, 1000 * from));
        Ok(())
    })
}

/// Transfers are matched apart from the collectives, so each rank may put them elsewhere in its group.
fn mixed_with_collectives_in_any_order(platform: Platform) -> Result<()> {
    on_each(&communicators(platform, 3, &loopback())?, |rank| {
        let (own, count) = (rank.rank(), if platform.is_cpu() { plenty(platform) } else { 100_003 });
        let (input, mut output) = (filled(rank, own as i32, count)?, filled(rank, -1, count)?);
        let (mut first, mut second) = (filled(rank, 1, 50_000)?, filled(rank, 10, 3)?);
        let mut operations = vec![sum(&mut first), sum(&mut second)];
        operations.insert(own, Operation::send(&input, (own + 1) % 3));
        operations.insert(3 - own, Operation::recv(&mut output, (own + 2) % 3));
        together(rank, operations)?;
        assert_all(&output, (own as i32 + 2) % 3);
        assert_all(&first, 3);
        assert_all(&second, 30);
        Ok(())
    })
}

/// The ranks that take no part in a transfer have made fewer calls than those that do.
fn others_carry_on_with_collectives(platform: Platform) -> Result<()> {
    on_each(&communicators(platform, 3, &loopback())?, |rank| {
        for (from, to) in iproduct!(0..3, 0..3).filter(|(from, to)| from != to) {
            let mut buffer = filled(rank, 1 << rank.rank(), 700)?;
            if rank.rank() == from {
                rank.run(Operation::send(&buffer, to))?;
            } else if rank.rank() == to {
                rank.run(Operation::recv(&mut buffer, from))?;
            }
            rank.run(sum(&mut buffer))?;
            assert_all(&buffer, 7 + (1 << from) - (1 << to));
        }
        Ok(())
    })
}

fn types_may_differ_but_not_sizes(platform: Platform) -> Result<()> {
    for [sent, expected] in [[8, 9], [0, 1], [1, 0], [100_000, 1], [1, 100_000]] {
        let [sender, receiver] = pair(platform, &loopback())?;
        let (bytes, mut word) = (Buffer::from_slice(sender.device(), &[1u8; 4])?, filled(&receiver, 0, 1)?);
        Group::from_iter([(&sender, Operation::send(&bytes, 1)), (&receiver, Operation::recv(&mut word, 0))]).run()?;
        assert_all(&word, 0x0101_0101);

        let (input, mut output) = (filled(&sender, 1, sent)?, filled(&receiver, 2, expected + 1)?);
        let receive = Operation::recv(output.view_mut(..expected), 0);
        let outcome = Group::from_iter([(&sender, Operation::send(&input, 1)), (&receiver, receive)]).run();
        assert!(matches!(outcome, Err(Error::Mismatch { .. })), "{sent} for {expected}: {outcome:?}");
        assert_eq!(output.to_vec()?[expected], 2);
    }
    Ok(())
}

fn a_peer_that_leaves_ends_a_receive(platform: Platform) -> Result<()> {
    let [rank, peer] = pair(platform, &loopback())?;
    let mut buffer = filled(&rank, 0, 10)?;
    let outcome = while_waiting(|| rank.run(Operation::recv(&mut buffer, 1)), || drop(peer));
    assert!(matches!(outcome, Err(Error::PeerDeparted { rank: 1 })), "{outcome:?}");
    Ok(())
}
