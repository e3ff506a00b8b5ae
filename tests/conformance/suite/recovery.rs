//! Shrinking, growing and revoking. `tests/chaos` does so at random moments, and across network namespaces.

use std::env;
use std::time::Duration;

use anyccl::{Communicator, Config, DataType, Error, Operation, Shrunk, UniqueId};
use anyhow::Result;
use itertools::Itertools;
use rustix::process::{Pid, Signal, getpid, kill_process};

use crate::platform::{Child, Platform};
use crate::support::*;

run_on!([cpu, gpus]: survivors_go_on_and_grow_back, revoking_ends_a_call, a_second_rank_dies_in_the_shrink);
run_on!([cpu]:
    a_named_shrink_leaves_its_parent_usable,
    a_named_shrink_fails_on_all_if_one_is_lost,
    ranks_that_name_different_ranks_are_told,
    a_rank_that_never_shrinks_is_named,
    a_frozen_rank_stays_out,
    many_ranks_lose_their_first_machine,
    bench_measures_a_shrink,
);

const PEER_RANK: &str = "ANYCCL_TEST_RANK";

fn spread(platform: Platform, hosts: &[usize]) -> Result<Vec<Communicator>> {
    on_hosts(&(0..).map(|rank| platform.device(rank)).zip(hosts.iter().copied()).collect_vec(), &loopback())
}

/// Each drops the old communicator as soon as it has the new one.
fn shrink_all(survivors: Vec<Communicator>) -> Result<Vec<Communicator>> {
    let expected = survivors.iter().map(Communicator::rank).collect_vec();
    let shrunk = side_by_side(survivors, |rank| rank.shrink_to_survivors(None)).into_iter().enumerate();
    let check = |(rank, shrunk): (usize, anyccl::Result<Shrunk>)| {
        let Shrunk { communicator, former_ranks, .. } = shrunk?;
        assert_eq!((communicator.rank(), &former_ranks), (rank, &expected));
        Ok(communicator)
    };
    shrunk.map(check).collect()
}

fn survivors_go_on_and_grow_back(platform: Platform) -> Result<()> {
    let survivors = spread(platform, &[0, 0, 1, 1])?.split_off(1);
    on_each(&survivors, |rank| {
        fails_with(rank.run(sum(&mut filled(rank, 1, 9000)?)), "rank");
        Ok(())
    })?;
    let three = shrink_all(survivors)?;
    assert_usable(&three)?;

    let id = three[1].invite()?;
    let join = |rank: usize| match three.get(rank) {
        Some(member) => member.grow(4, None),
        None => Communicator::with_config(platform.device(0), id, rank, 4, &on_host(loopback(), 0)),
    };
    let four: Vec<_> = side_by_side(0..4, join).into_iter().try_collect()?;
    on_each(&four, |rank| run_together(of_counts(DataType::I32, &[301]).map(|trial| (rank, trial))))?;
    assert_usable(&three)
}

fn revoking_ends_a_call(platform: Platform) -> Result<()> {
    let ranks = pair(platform, &loopback())?;
    let mut buffer = filled(&ranks[0], 1, 9000)?;
    assert!(matches!(while_waiting(|| ranks[0].run(sum(&mut buffer)), || ranks[0].revoke()), Err(Error::Revoked)));
    assert!(matches!(ranks[0].run(Operation::barrier()), Err(Error::Revoked)));
    fails_with(ranks[1].run(Operation::barrier()), "rank 0");
    ranks[1].revoke();
    let children = side_by_side(&ranks, |rank| rank.split(Some(0), 0, None).map(Option::unwrap));
    assert_usable(&children.into_iter().collect::<Result<Vec<_>, _>>()?)
}

fn a_named_shrink_leaves_its_parent_usable(platform: Platform) -> Result<()> {
    let ranks = communicators(platform, 4, &loopback())?;
    for excluded in [&[0][..], &[0], &[3, 1, 3], &[0, 1, 2]] {
        let staying = ranks.iter().filter(|rank| !excluded.contains(&rank.rank()));
        let rest: Vec<_> = side_by_side(staying, |rank| rank.shrink(excluded, None)).into_iter().try_collect()?;
        assert!(rest.iter().enumerate().all(|(at, rank)| (rank.rank(), rank.ranks()) == (at, rest.len())));
        assert_usable(&rest)?;
    }
    assert_usable(&ranks)
}

fn a_named_shrink_fails_on_all_if_one_is_lost(platform: Platform) -> Result<()> {
    let ranks = communicators(platform, 5, &loopback())?.split_off(2);
    on_each(&ranks, |rank| {
        assert!(matches!(rank.shrink(&[0], None), Err(Error::PeerDeparted { rank: 1 })));
        Ok(rank.shrink(&[0, 1], None)?.run(Operation::barrier())?)
    })
}

fn ranks_that_name_different_ranks_are_told(platform: Platform) -> Result<()> {
    let ranks = communicators(platform, 4, &loopback())?;
    on_each(&ranks[..2], |rank| {
        fails_with(
            rank.shrink(&[2, 3][rank.rank()..], None),
            "ranks 0 and 1 shrink the communicator in different ways",
        );
        Ok(())
    })
}

fn a_rank_that_never_shrinks_is_named(platform: Platform) -> Result<()> {
    let mut config = loopback();
    config.init_timeout = Duration::from_secs(2);
    let ranks = communicators(platform, 3, &config)?;
    on_each(&ranks[..2], |rank| {
        fails_with(rank.shrink_to_survivors(None), "ranks [2] are alive");
        Ok(())
    })?;
    fails_with(ranks[2].shrink_to_survivors(None), "ranks [2] are alive");
    Ok(())
}

/// The calling test starts again for each rank, and there this runs `body`. The first process gets the others.
fn in_processes(
    platform: Platform,
    ranks: usize,
    config: &Config,
    body: impl Fn(Communicator) -> Result<()>,
) -> Result<Vec<Child>> {
    if let Ok(rank) = env::var(PEER_RANK) {
        let rank = rank.parse()?;
        body(Communicator::with_config(platform.device(rank), id_from_parent()?, rank, ranks, config)?)?;
        return Ok(Vec::new());
    }
    let id = UniqueId::local()?;
    (0..ranks).map(|rank| start_again(PEER_RANK, &rank.to_string(), id)).collect()
}

/// Rank 0 is dead, and rank 1, which leads, dies as it joins the new communicator.
fn a_second_rank_dies_in_the_shrink(platform: Platform) -> Result<()> {
    let die = || kill_process(getpid(), Signal::KILL).is_ok();
    let mut children = in_processes(platform, 4, &loopback(), |mut rank| {
        let own = rank.rank();
        if own == 0 {
            let_others_wait();
            die();
        }
        // Each communicator has one such thread.
        let has_second_mesh = || {
            let names = std::fs::read_dir("/proc/self/task").unwrap().flatten();
            let names = names.filter_map(|task| std::fs::read_to_string(task.path().join("comm")).ok());
            names.filter(|name| name.starts_with("anyccl-control")).count() > 1
        };
        let shrunk = rank.shrink_unless(None, None, || own == 1 && has_second_mesh() && die())?;
        assert_eq!(shrunk.former_ranks, [2, 3]);
        rank = shrunk.communicator;
        let mut buffer = filled(&rank, own as i32, 100)?;
        rank.run(sum(&mut buffer))?;
        assert_all(&buffer, 5);
        Ok(())
    })?;
    children.drain(children.len().min(2)..).try_for_each(Child::passes)
}

/// It wakes when the others have ended, and so finds nobody who could tell it.
fn a_frozen_rank_stays_out(platform: Platform) -> Result<()> {
    let mut config = loopback();
    config.heartbeat_timeout = Duration::from_secs(3);
    let mut children = in_processes(platform, 3, &config, |rank| {
        if rank.rank() == 0 {
            kill_process(getpid(), Signal::STOP)?;
            assert!(matches!(rank.shrink_to_survivors(None), Err(Error::Excluded(_))));
        } else {
            assert_eq!(rank.shrink_to_survivors(None)?.former_ranks, [1, 2]);
        }
        Ok(())
    })?;
    children.drain(children.len().min(1)..).try_for_each(Child::passes)?;
    let Some(frozen) = children.pop() else { return Ok(()) };
    kill_process(Pid::from_raw(frozen.process.id() as i32).unwrap(), Signal::CONT)?;
    frozen.passes()
}

fn many_ranks_lose_their_first_machine(platform: Platform) -> Result<()> {
    let hosts = (0..40).map(|rank| rank / 8).collect_vec();
    let survivors = spread(platform, &hosts)?.split_off(8);
    on_each(&shrink_all(survivors)?, |rank| Ok(rank.run(Operation::barrier())?))
}

fn bench_measures_a_shrink(platform: Platform) -> Result<()> {
    let report: serde_json::Value = serde_json::from_str(&output_on(platform, "bench shrink --ranks 3 -n 1 --json")?)?;
    assert!(report["shrink_ms"]["median"].as_f64().is_some_and(|time| time > 0.0), "{report}");
    fails_with(output_on(platform, "bench shrink --threads"), "no --threads");
    Ok(())
}
