//! Ranks that are alive but late.

use std::thread;
use std::time::Duration;

use anyccl::{Communicator, Error, Operation};
use anyhow::Result;

use super::job::*;
use crate::platform::Platform;
use crate::support::*;

run_on!([cpu, gpus]: a_late_rank_is_an_error_only_with_a_limit);

const SOON: Duration = Duration::from_millis(300);

#[derive(Clone, Copy, Debug)]
enum Case {
    Collective,
    Pipeline,
    Limit,
}

fn a_late_rank_is_an_error_only_with_a_limit(platform: Platform) -> Result<()> {
    on_every_route(platform, &[Case::Collective, Case::Pipeline, Case::Limit], |mut job, case| {
        job.config.late_warning = SOON;
        job.config.call_timeout = matches!(case, Case::Limit).then_some(2 * SOON);
        let (log, ranks) = (Log::start()?, job.ranks::<3>()?);
        match case {
            Case::Collective => in_a_collective(&ranks, &log),
            Case::Pipeline => in_a_pipeline(&ranks, &log),
            Case::Limit => past_the_limit(&ranks),
        }
    })
}

/// Rank 2 does its part well after the warnings.
fn with_latecomer(
    ranks: &[Communicator],
    log: &Log,
    warnings: &[&str],
    part: impl Fn(&Communicator) -> Result<()> + Sync,
) -> Result<String> {
    on_each(ranks, |rank| {
        if rank.rank() == 2 {
            warnings.iter().for_each(|words| log.await_words(words));
            thread::sleep(2 * SOON);
        }
        part(rank)
    })?;
    assert_usable(ranks)?;
    Ok(log.text())
}

fn in_a_collective(ranks: &[Communicator], log: &Log) -> Result<()> {
    let text = with_latecomer(ranks, log, &["rank 0 has waited 300ms for rank"], |rank| Ok(sum_of(rank, 10)?))?;
    // On a crowded machine, rank 1 may be late too or be the first to wait.
    assert_eq!(text.matches("rank 0 has waited").count(), 1, "{text}");
    assert!(text.contains("2 in collective #1 (all_reduce of 10 x i32, sum); rank "), "{text}");
    assert!(text.split_once("rank 0 has waited").is_some_and(|(_, rest)| !rest.contains("waited")), "{text}");
    Ok(())
}

/// Rank 0 sends before rank 1 is ready for that, which is no circle since the message is short.
fn in_a_pipeline(ranks: &[Communicator], log: &Log) -> Result<()> {
    let pass_down = |rank: &Communicator| {
        let (mut token, number) = (filled(rank, rank.rank() as i32, 1)?, rank.rank());
        (number == 0).then(|| rank.run(Operation::send(&token, 1))).transpose()?;
        (number < 2).then(|| rank.run(Operation::recv(&mut token, number + 1))).transpose()?;
        assert_all(&token, 2);
        (number > 0).then(|| rank.run(Operation::send(&token, number - 1))).transpose()?;
        (number == 1).then(|| rank.run(Operation::recv(&mut token, 0))).transpose()?;
        Ok(())
    };
    // A pipe opens when both ends have used it.
    on_each(ranks, |rank| {
        let (token, mut other, peer) = (filled(rank, 0, 1)?, filled(rank, 0, 1)?, rank.rank() ^ 1);
        let exchange = [(rank, Operation::send(&token, peer)), (rank, Operation::recv(&mut other, peer))];
        Ok(if peer < 2 { anyccl::Group::from_iter(exchange).run() } else { Ok(()) }?)
    })?;
    let warnings = ["rank 0 has waited 300ms for rank 1 in recv #2", "rank 1 has waited 300ms for rank 2 in recv #1"];
    let text = with_latecomer(ranks, log, &warnings, pass_down)?;
    // A rank that gets no time to poll does not count as waiting.
    assert!(
        text.contains("rank 1 is held up by rank 2: before its first") || text.contains("1: in or after"),
        "{text}"
    );
    Ok(())
}

fn past_the_limit(ranks: &[Communicator]) -> Result<()> {
    let error = |rank: &Communicator| if rank.rank() == 2 { async_error(rank) } else { sum_of(rank, 10).unwrap_err() };
    for error in side_by_side(ranks, error) {
        assert!(matches!(error, Error::Timeout(_)), "{error}");
        fails_with(Err::<(), _>(error), "2 in collective #1 (all_reduce of 10 x i32, sum)");
    }
    Ok(())
}
