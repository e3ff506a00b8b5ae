//! For a trace, the first rank of each other machine reads rank 0's clock now and then, over the control plane.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::{RankLog, now};
use crate::Peers;
use crate::agent::{Answer, Request};

/// The quickest counts.
const TRIES: usize = 5;
const LIMIT: Duration = Duration::from_secs(2);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub struct ClockWatch {
    is_closing: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl ClockWatch {
    pub fn start(peers: &Arc<Peers>) -> Option<Self> {
        let (team, log) = (&peers.team, peers.profile.clone().filter(|log| log.process.is_tracing())?);
        if team.rank == 0 || (0..team.rank).any(|peer| team.shares_host(peer)) {
            return None;
        }
        compare(peers, &log, &|| false);
        let (peers, is_closing) = (peers.clone(), Arc::new(AtomicBool::new(false)));
        let must_stop = is_closing.clone();
        let watch = move || {
            for pause in std::iter::successors(Some(FIRST_PAUSE), |&pause| Some(LONGEST_PAUSE.min(2 * pause))) {
                thread::park_timeout(pause);
                if must_stop.load(Acquire) || peers.mesh.departure(0).is_some() {
                    return;
                }
                compare(&peers, &log, &|| must_stop.load(Acquire));
            }
        };
        Some(Self { is_closing, thread: thread::Builder::new().name("anyccl-clock".into()).spawn(watch).ok() })
    }
}

fn compare(peers: &Peers, log: &RankLog, give_up: &dyn Fn() -> bool) -> Option<()> {
    let request = postcard::to_stdvec(&Request::Clock).ok()?;
    for _ in 0..TRIES {
        let (answer, between) = peers.mesh.timed_request(0, &request, LIMIT, give_up, now).ok()?;
        log.note_root_clock(postcard::from_bytes::<Answer>(&answer).ok()?.ok()?.address, between);
    }
    Some(())
}

impl Drop for ClockWatch {
    fn drop(&mut self) {
        self.is_closing.store(true, Release);
        if let Some(thread) = self.thread.take() {
            thread.thread().unpark();
            // A panic there has been reported.
            let _ = thread.join();
        }
    }
}
