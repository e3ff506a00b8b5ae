//! Two ranks that call two communicators in opposite order.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;
use std::time::{Duration, Instant};

use anyccl::{Communicator, Error};
use anyhow::Result;
use rustix::process::{Pid, WaitOptions, waitpid};

use super::job::*;
use crate::platform::Platform;

run_on!([cpu]: it_is_an_error_unless_another_thread_could_call);

/// Runs `body` in a process of one thread, which the test runner's never are.
fn fork(body: impl FnOnce()) -> Pid {
    // SAFETY: the other threads hold no lock, being asleep, and the child ends with its parent at the latest.
    unsafe {
        Pid::from_raw(libc::fork()).unwrap_or_else(|| {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            libc::_exit(catch_unwind(AssertUnwindSafe(body)).is_err().into())
        })
    }
}

fn it_is_an_error_unless_another_thread_could_call(platform: Platform) -> Result<()> {
    on_every_route(platform, &[false, true], |job, has_helper| {
        let ids = [job.new_id()?, job.new_id()?];
        let part = |rank: usize| {
            let both = ids.map(|id| job.join(id, rank, 2, || false).unwrap());
            let (first, second): (&Communicator, _) = (&both[rank], &both[1 - rank]);
            if has_helper && rank == 0 {
                return thread::scope(|scope| {
                    scope.spawn(|| {
                        thread::sleep(Duration::from_millis(1200));
                        sum_of(second, 10).unwrap();
                    });
                    sum_of(first, 10).unwrap();
                });
            } else if has_helper {
                return [first, second].into_iter().for_each(|communicator| sum_of(communicator, 10).unwrap());
            }
            let started = Instant::now();
            for error in [sum_of(first, 10).unwrap_err(), async_error(second)] {
                let words = ["order of communicators differs", "rank 0 of communicator", "rank 1 of communicator"];
                let shows_all = words.iter().all(|words| error.to_string().contains(words));
                assert!(matches!(error, Error::Mismatch { rank: 0, peer: 1, .. }) && shows_all, "{error}");
            }
            job.show_time("both communicators have the error", started);
        };
        for child in [0, 1].map(|rank| fork(|| part(rank))) {
            assert_eq!(
                waitpid(Some(child), WaitOptions::empty())?.and_then(|(_, status)| status.exit_status()),
                Some(0)
            );
        }
        Ok(())
    })
}
