//! How a failure passes between islands.

use anyccl::{Buffer, Communicator, Device, Error, Operation};
use anyhow::Result;
use itertools::Itertools;

use super::ranks;
use crate::platform::Platform;
use crate::support::*;

run_on!([gpus]:
    abort_from_another_thread,
    a_peer_aborts_or_leaves,
    a_fault_reaches_a_rank_through_another_island,
    a_peer_leaves_after_its_last_call,
    calls_differ,
);

/// Rank 0 is on a GPU. Its peer is on a GPU of another machine, or on the CPU of the same one or of another.
fn pairs(platform: Platform) -> impl Iterator<Item = [Communicator; 2]> {
    let peers = [(platform.device(1), 1), (Device::HOST, 0), (Device::HOST, 1)];
    peers.into_iter().map(move |peer| ranks([(platform.device(0), 0), peer]).unwrap())
}

fn abort_from_another_thread(platform: Platform) -> Result<()> {
    for [rank, _absent] in pairs(platform) {
        let mut buffer = filled(&rank, 1, 50_000)?;
        let outcome = while_waiting(|| rank.run(sum(&mut buffer)), || rank.abort());
        assert!(matches!(outcome, Err(Error::Aborted)), "{outcome:?}");
    }
    Ok(())
}

fn a_peer_aborts_or_leaves(platform: Platform) -> Result<()> {
    for (aborts, has_called) in [(true, true), (false, true), (true, false)] {
        for pair in pairs(platform) {
            if has_called {
                on_each(&pair, |rank| Ok(rank.run(sum(&mut filled(rank, 1, 10)?))?))?;
            }
            let ([rank, peer], mut kept) = (pair, None);
            let mut buffer = filled(&rank, 1, 10)?;
            let end = || if aborts { kept.insert(peer).abort() } else { drop(peer) };
            let outcome = while_waiting(|| rank.run(sum(&mut buffer)), end);
            let is_the_cause = match outcome {
                Err(Error::PeerAborted { rank: 1 }) => aborts,
                Err(Error::PeerDeparted { rank: 1 }) => !aborts,
                _ => false,
            };
            assert!(is_the_cause, "{outcome:?}");
        }
    }
    Ok(())
}

/// The kernel that meets the fault has no far link.
fn a_fault_reaches_a_rank_through_another_island(platform: Platform) -> Result<()> {
    let [sender, receiver, far] = ranks([(platform.device(0), 0), (platform.device(1), 0), (Device::HOST, 1)])?;
    sender.run(Operation::send(&filled(&sender, 1, 3)?, 1))?;
    fails_with(receiver.run(Operation::recv(&mut filled(&receiver, 0, 4)?, 0)), "different calls");
    let outcome = far.run(Operation::recv(&mut filled(&far, 0, 1)?, 1));
    assert!(matches!(outcome, Err(Error::Mismatch { rank: 0, peer: 1, .. })), "{outcome:?}");
    Ok(())
}

/// The receiver comes late. By then the sender has gone or, if its pipe is still opening, waits to be dropped.
fn a_peer_leaves_after_its_last_call(platform: Platform) -> Result<()> {
    let in_reverse = pairs(platform).map(|[gpu, peer]| [peer, gpu]);
    for [sender, receiver] in pairs(platform).chain(in_reverse) {
        let (from, to, mut buffer) = (sender.rank(), receiver.rank(), filled(&receiver, 0, 1000)?);
        let messages = [filled(&sender, 5, 1000)?, filled(&sender, 6, 1000)?];
        let send_and_leave = || {
            let sender = sender;
            messages.iter().try_for_each(|message| sender.run(Operation::send(message, to)))
        };
        while_waiting(send_and_leave, || {
            for value in [5, 6] {
                receiver.run(Operation::recv(&mut buffer, from)).unwrap();
                assert_all(&buffer, value);
            }
        })?;
        let outcome = receiver.run(Operation::recv(&mut buffer, from));
        assert!(matches!(outcome, Err(Error::PeerDeparted { rank }) if rank == from), "{outcome:?}");
    }
    Ok(())
}

/// The rank that sees it first closes its pipes, which may be all that the other sees.
fn calls_differ(platform: Platform) -> Result<()> {
    for counts in [[100, 101], [1, 200_000]] {
        for pair in pairs(platform) {
            let call = |rank: &Communicator| rank.run(sum(&mut Buffer::zeroed(rank.device(), counts[rank.rank()])?));
            let errors = side_by_side(&pair, call).into_iter().map(Result::unwrap_err).collect_vec();
            assert!(errors.iter().any(|error| matches!(error, Error::Mismatch { .. })), "{errors:?}");
            assert!(pair.iter().all(|rank| rank.status().is_err()));
        }
    }
    Ok(())
}
