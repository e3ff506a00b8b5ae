//! Ranks that are killed, exit, freeze or never arrive.

use std::cell::Cell;
use std::thread;
use std::time::{Duration, Instant};

use anyccl::{Algorithm, Communicator, Error, Operation};
use anyhow::Result;
use rustix::process::Signal;

use super::job::*;
use crate::platform::Platform;
use crate::support::*;

run_on!([cpu, gpus]:
    a_kill_reaches_every_survivor,
    calls_that_a_rank_completed_outlive_it,
    a_frozen_rank_is_given_up,
);
// Ranks meet before they use their devices.
run_on!([cpu]: an_init_ends_without_all_ranks);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Moment {
    InACall,
    /// One survivor waits for another, which is idle, and none for the victim.
    BetweenCalls,
}

fn sum_for_ever(rank: &Communicator) -> anyccl::Result<()> {
    let mut buffer = rank.buffer(20_000)?;
    (0..).try_for_each(|_: u64| rank.run(sum(&mut buffer)))
}

fn a_kill_reaches_every_survivor(platform: Platform) -> Result<()> {
    on_every_route(platform, &[Moment::InACall, Moment::BetweenCalls], |mut job, moment| {
        // Rank 1 is no neighbour of the victim.
        job.config.algorithms = Algorithm::Ring.into();
        let (ranks, victim) = job.with_victim::<3, _>(|rank| {
            sum_of(&rank, 10)?;
            println!("ready");
            (moment == Moment::InACall).then(|| sum_for_ever(&rank)).transpose()?;
            Ok(rank)
        })?;
        on_each(&ranks, |rank| Ok(sum_of(rank, 10)?))?;
        victim.0.prints("ready")?;
        let (log, mut killed) = (Log::start()?, Instant::now());
        let survive = |rank: &Communicator| match (moment, rank.rank()) {
            (Moment::InACall, _) => sum_for_ever(rank).unwrap_err(),
            (_, 0) => rank.run(Operation::recv(&mut filled(rank, 0, 1).unwrap(), 1)).unwrap_err(),
            _ => async_error(rank),
        };
        let kill = || {
            killed = Instant::now();
            drop(victim);
        };
        let errors = while_waiting(|| side_by_side(&ranks, survive), kill);
        job.show_time("all have the error", killed);
        for error in errors.into_iter().chain(side_by_side(&ranks, |rank| sum_of(rank, 10).unwrap_err())) {
            assert!(matches!(error, Error::PeerDied { rank: 3 }), "{error}");
        }
        log.await_words("rank 3: dead");
        drop(ranks);
        assert_usable(&job.ranks::<2>()?)
    })
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum End {
    Destroy,
    Exit,
    /// As with `_exit`, which nothing tells from a kill.
    Vanish,
}

fn broadcast_from_last(rank: &Communicator) -> Result<()> {
    let mut buffer = filled(rank, rank.rank() as i32, 100)?;
    rank.run(Operation::broadcast_in_place(&mut buffer, 2))?;
    assert_all(&buffer, 2);
    Ok(())
}

fn calls_that_a_rank_completed_outlive_it(platform: Platform) -> Result<()> {
    on_every_route(platform, &[End::Destroy, End::Exit, End::Vanish], |mut job, end| {
        job.config.algorithms = Algorithm::OneShot.into();
        let ([early, late], mut victim) = job.with_victim::<2, ()>(|rank| {
            sum_of(&rank, 10)?;
            broadcast_from_last(&rank)?;
            match end {
                End::Destroy => drop(rank),
                End::Exit => {}
                End::Vanish => {
                    rank.finish()?;
                    rustix::process::kill_process(rustix::process::getpid(), Signal::KILL)?;
                }
            }
            std::process::exit(0)
        })?;
        side_by_side([&early, &late], |rank| sum_of(rank, 10)).into_iter().collect::<anyccl::Result<()>>()?;
        broadcast_from_last(&early)?;
        // Over libfabric, a send may wait until its receiver polls.
        let can_be_late = !job.uses_libfabric();
        (!can_be_late).then(|| broadcast_from_last(&late)).transpose()?;
        assert_eq!(victim.0.process.wait()?.success(), end != End::Vanish);
        let is_the_cause = |error: Error| match error {
            Error::PeerDied { rank: 2 } => end == End::Vanish,
            Error::PeerDeparted { rank: 2 } => end != End::Vanish,
            _ => panic!("{error}"),
        };
        // Nor does it matter that another rank has got to a call that fails.
        assert!(is_the_cause(sum_of(&early, 10).unwrap_err()));
        thread::sleep(Duration::from_millis(500));
        can_be_late.then(|| broadcast_from_last(&late)).transpose()?;
        assert!(end == End::Vanish || late.status().is_ok());
        assert!(is_the_cause(sum_of(&late, 10).unwrap_err()));
        Ok(())
    })
}

fn a_frozen_rank_is_given_up(platform: Platform) -> Result<()> {
    const LIMIT: Duration = Duration::from_millis(1500);

    on_every_route(platform, &[()], |mut job, ()| {
        job.config.heartbeat_timeout = LIMIT;
        let ([waiting, idle], victim) = job.with_victim(|rank| {
            println!("ready");
            println!("resumed: {}", async_error(&rank));
            Ok(rank)
        })?;
        let _registered = waiting.buffer::<i32>(100_000)?;
        victim.0.prints("ready")?;
        victim.signal(Signal::STOP);
        let frozen = Instant::now();
        for error in [sum_of(&waiting, 10).unwrap_err(), async_error(&idle)] {
            assert!(matches!(error, Error::PeerSilent { rank: 2, limit: LIMIT }), "{error}");
        }
        job.show_time("all have the error", frozen);
        drop((waiting, idle));
        victim.signal(Signal::CONT);
        victim.0.prints("resumed: rank 2 was silent")
    })
}

#[derive(Clone, Copy, Debug)]
enum Absence {
    Killed,
    NeverArrives,
    NorDoesRankZero,
}

/// The routes meet in the same way, but over Unix sockets or TCP.
fn an_init_ends_without_all_ranks(platform: Platform) -> Result<()> {
    on_every_route(platform, &[Absence::Killed, Absence::NeverArrives, Absence::NorDoesRankZero], |mut job, absence| {
        let errors = |job: &Job, id, ranks: [usize; 2]| side_by_side(ranks, |rank| job.join(id, rank, 4, || false));
        let (outcomes, words) = match absence {
            Absence::Killed => {
                let (id, victim) = job.victim(|id| {
                    // It is asked 20 times a second, and a few times more on the way in.
                    let asked = Cell::new(0);
                    let tell = || {
                        (asked.replace(asked.get() + 1) == 25).then(|| println!("waiting"));
                        false
                    };
                    Ok(job.join(id, 3, 4, tell)?)
                })?;
                let kill = move || victim.0.prints("waiting").unwrap();
                (while_waiting(|| errors(&job, id, [0, 1]), kill), "rank 3 has died")
            }
            Absence::NeverArrives => {
                job.config.init_timeout = Duration::from_secs(1);
                (errors(&job, job.new_id()?, [0, 2]), "ranks [1, 3] did not arrive within 1s")
            }
            Absence::NorDoesRankZero => {
                job.config.init_timeout = Duration::from_secs(1);
                let is_one_host = job.config.network.transport.is_none();
                (errors(&job, job.new_id()?, [1, 2]), if is_one_host { "ranks [0, 3] did not" } else { "ranks [0, " })
            }
        };
        outcomes.into_iter().for_each(|outcome| fails_with(outcome, words));
        Ok(())
    })
}
