//! Finds the failures that no message shows, and explains those that a [`Fault`] only names.
//!
//! Calls pay for nothing but their [journal](crate::journal). A thread of each rank looks at that a few times a
//! second, and talks to the other ranks over the control plane:
//!
//! | It | To find |
//! |---|---|
//! | Whispers the last collectives to its few neighbours | Ranks that disagree, even if all wait or all only send |
//! | Questions the peer of a call that waits, and whom that waits for | Ranks that wait for each other |
//! | Looks after its rank's pipes | Connections that are lost while their ranks are well |
//! | Posts a bulletin to all, when it stops or any rank calls a *survey* | The first cause; who is late; the report |

mod cause;
mod circle;
mod desk;
mod household;
mod inquiry;
mod ledger;
mod pulse;
mod report;
mod standing;
mod suspicion;
mod verdict;
mod watcher;

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use cause::Cause;
use desk::Desk;
use watcher::Watcher;

use crate::device::Control;
use crate::{Error, Fault, FaultKind, Peers, Result};

pub struct Watch {
    desk: Arc<Desk>,
    peers: Arc<Peers>,
    thread: Option<JoinHandle<()>>,
}

impl Watch {
    pub fn start(peers: Arc<Peers>, control: Arc<dyn Control>) -> Result<Self> {
        let desk = Arc::new(Desk::new(&peers.team, control));
        peers.mesh.observe(desk.clone());
        if peers.team.members[peers.team.rank].card.architecture.is_none() {
            household::move_in(&desk, &peers);
        }
        let watcher = Watcher::new(desk.clone(), peers.clone());
        let thread = thread::Builder::new().name("anyccl-watch".into()).spawn(move || watcher.run());
        Ok(Self { desk, peers, thread: Some(thread.map_err(Error::system("start the watching thread"))?) })
    }

    /// The first cause of a fault. The first time, it may have to wait for word from other ranks.
    #[cold]
    pub fn explain(&self, fault: Fault) -> Error {
        self.desk.judge(fault, &self.peers).into_error(self.desk.rank)
    }

    /// For the error of a call, which may be what has stopped the communicator, or a mere consequence of that.
    #[cold]
    pub fn explain_error(&self, error: Error) -> Error {
        let (Some(fault), rank) = (self.desk.control.fault(), self.desk.rank) else { return error };
        match error {
            Error::InvalidArgument(_) | Error::InvalidUsage(_) => error,
            Error::System { .. } | Error::Driver(_) | Error::Connection(_) | Error::Timeout(_)
                if (fault.kind, fault.rank) == (FaultKind::Aborted, rank) =>
            {
                let own = Cause::Failed { rank, error: error.to_string() };
                let cause = self.desk.conclude(|state| state.alarm.clone().unwrap_or(own.clone()));
                if cause == own { error } else { cause.into_error(rank) }
            }
            _ => self.explain(fault),
        }
    }

    /// After an abort, nobody waits for an explanation.
    pub fn hurry(&self) {
        if let Some(fault) = self.desk.control.fault() {
            self.desk.conclude(|state| state.best_guess(fault, self.desk.rank));
        }
    }

    /// A rank that has died, though no call has missed it yet.
    pub fn death(&self) -> Result<()> {
        self.desk.state.lock().confirmed_death().map_or(Ok(()), |rank| Err(Error::PeerDied { rank }))
    }
}

impl Peers {
    /// The first that is noted explains the rank's fault.
    #[cold]
    pub(crate) fn link_has_failed(&self, peer: usize, error: &dyn std::fmt::Display) -> Fault {
        let rank = self.team.rank;
        log::warn!("rank {rank}: the link to rank {peer} has failed: {error}");
        self.link_failure.get_or_init(|| (peer, error.to_string()));
        Fault { kind: FaultKind::Link, rank, peer }
    }

    /// Has a process that exits call `hook` first, for as long as the result is kept.
    pub fn before_exit(&self, hook: impl Fn() + Send + Sync + 'static) -> Arc<dyn Fn() + Send + Sync> {
        self.mesh.before_exit(Arc::new(hook))
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.desk.update(|state| state.is_closing = true);
        // A panic there has been reported.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
