//! Aborts from another thread.

use std::time::Instant;

use anyccl::{Communicator, Error, Operation};
use anyhow::Result;
use itertools::Itertools;
use rustix::process::Signal;

use super::job::*;
use crate::platform::Platform;
use crate::support::*;

run_on!([cpu, gpus]: stuck_communicators_end_in_any_order, a_frozen_peer_does_not_hold_up_an_abort);

/// Each rank waits in another communicator, and the first to be aborted is destroyed while the other still waits.
fn stuck_communicators_end_in_any_order(platform: Platform) -> Result<()> {
    on_every_route(platform, &[()], |job, ()| {
        for order in (0..2).permutations(2) {
            let ([first, first_peer], [second_peer, second]) = (job.ranks()?, job.ranks()?);
            let mut buffers = [filled(&first, 1, 10)?, filled(&second, 1, 10)?];
            let stuck = [first, second].map(std::sync::Arc::new);
            std::thread::scope(|scope| {
                let start = |(rank, buffer): (std::sync::Arc<Communicator>, _)| {
                    Some((rank.clone(), scope.spawn(move || rank.run(sum(buffer)))))
                };
                let mut calls = stuck.into_iter().zip(&mut buffers).map(start).collect_vec();
                let_others_wait();
                for &which in &order {
                    let ((rank, call), started) = (calls[which].take().unwrap(), Instant::now());
                    rank.abort();
                    assert!(matches!(call.join().unwrap(), Err(Error::Aborted)));
                    drop(rank);
                    job.show_time("aborted and destroyed", started);
                }
            });
            for (peer, aborted) in [(first_peer, 0), (second_peer, 1)] {
                let outcome = peer.run(Operation::recv(&mut filled(&peer, 0, 1)?, aborted));
                assert!(matches!(outcome, Err(Error::PeerAborted { rank }) if rank == aborted), "{outcome:?}");
            }
        }
        Ok(())
    })
}

fn a_frozen_peer_does_not_hold_up_an_abort(platform: Platform) -> Result<()> {
    on_every_route(platform, &[()], |mut job, ()| {
        job.config.heartbeat_timeout = std::time::Duration::MAX;
        let ([rank], victim) = job.with_victim(|rank| Ok(sum_of(&rank, 10).map(|()| rank)?))?;
        let mut registered = rank.buffer(100_000)?;
        sum_of(&rank, 10)?;
        victim.signal(Signal::STOP);
        let mut started = Instant::now();
        let abort = || {
            started = Instant::now();
            rank.abort();
        };
        let outcome = while_waiting(|| rank.run(sum(&mut registered)), abort);
        assert!(matches!(outcome, Err(Error::Aborted)), "{outcome:?}");
        drop(rank);
        job.show_time("aborted and destroyed", started);
        Ok(())
    })
}
