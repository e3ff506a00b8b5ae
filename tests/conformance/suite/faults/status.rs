//! `anyccl status`.

use std::os::unix::process::CommandExt;
use std::process;

use anyccl::Operation;
use anyhow::Result;
use rustix::process::geteuid;

use super::job::*;
use crate::platform::Platform;
use crate::support::*;

run_on!([cpu, gpus]: it_shows_each_rank_of_each_communicator);
run_on!([cpu]: it_answers_only_its_own_user);

fn status() -> process::Command {
    anyccl(&format!("status {}", process::id()))
}

fn it_shows_each_rank_of_each_communicator(platform: Platform) -> Result<()> {
    on_every_route(platform, &[()], |job, ()| {
        // The victim's rank is in another process than the one that is asked.
        let ([first, second], _victim) = job.with_victim(|rank| Ok(sum_of(&rank, 10).map(|()| rank)?))?;
        let _other = job.ranks::<1>()?;
        side_by_side([&first, &second], |rank| sum_of(rank, 10)).into_iter().collect::<anyccl::Result<()>>()?;
        let expected = [
            "of 1 ranks, as rank 0 sees it\n  rank 0: before its first call\n",
            "of 3 ranks, as rank 0 sees it\n  \
             ranks 0-1: waiting in collective #2 (barrier)\n  \
             rank 2: in or after collective #1 (all_reduce of 10 x i32, sum)\n  \
             the last calls of rank 0:\n    \
             collective #1 (all_reduce of 10 x i32, sum)\n    \
             collective #2 (barrier)\n",
        ];
        let ask = || {
            let shows_all = |text: &String| expected.iter().all(|lines| text.contains(lines));
            eventually(|| Some(output(&mut status()).unwrap()).filter(shows_all));
            first.abort();
            second.abort();
        };
        while_waiting(|| side_by_side([&first, &second], |rank| rank.run(Operation::barrier())), ask);
        Ok(())
    })
}

fn it_answers_only_its_own_user(platform: Platform) -> Result<()> {
    fails_with(output(&mut status()), "has no communicator");
    let _ranks = pair(platform, &loopback())?;
    assert!(output(&mut status())?.contains("ranks 0-1: before its first call"));
    // Only root can be somebody else, who may not be able to reach the program.
    if geteuid().is_root()
        && let Ok(refusal) = status().uid(65534).output()
    {
        assert!(refusal.stdout.is_empty() && String::from_utf8(refusal.stderr)?.contains("belongs to another user"));
    }
    Ok(())
}
