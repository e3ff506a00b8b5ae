//! Carrying on after a loss. `docs/recovery.md` describes it.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use crate::communicator::with_core;
use crate::{Communicator, Config, Error, Result, Seat, UniqueId};

/// What a shrink has made.
#[derive(Debug)]
#[non_exhaustive]
pub struct Shrunk {
    pub communicator: Communicator,
    /// For each of its ranks, that rank's number in the communicator before. They keep their order.
    pub former_ranks: Vec<usize>,
    pub seat: Seat,
}

impl Communicator {
    /// Ends this rank's calls, from any thread, and waits until they have let go of their buffers. Later ones fail
    /// with [`Error::Revoked`]. It can still be shrunk, and if all ranks revoke it, split and
    /// grown. Peers get an error as soon as they need this rank.
    pub fn revoke(&self) {
        self.begin_revoking();
        let _ = self.finish();
    }

    /// [`revoke`](Self::revoke) without the wait.
    pub fn begin_revoking(&self) {
        with_core!(self, core => core.revoke())
    }

    /// Makes a communicator of all ranks but the `excluded`, who take no part and may be dead. The others all call it
    /// with the same ranks, and it fails on all of them if one is lost too.
    ///
    /// It waits for this rank's calls, so [`revoke`](Self::revoke) first if they may not end. Otherwise this
    /// communicator stays as it is. The new one has its configuration unless given another.
    pub fn shrink(&self, excluded: &[usize], config: Option<&Config>) -> Result<Self> {
        self.shrink_unless(Some(excluded), config, || false).map(|shrunk| shrunk.communicator)
    }

    /// Revokes this communicator, and makes one of the ranks that are left. They all call it, and agree by themselves
    /// on who is lost: any rank that has ended, has dropped this communicator or is silent, even during this call.
    ///
    /// All that succeed have the same communicator. A rank that the others have gone on without gets
    /// [`Error::Excluded`], as does a minority that cannot reach the rest.
    pub fn shrink_to_survivors(&self, config: Option<&Config>) -> Result<Shrunk> {
        self.shrink_unless(None, config, || false)
    }

    /// [`shrink`](Self::shrink) or, with no list, [`shrink_to_survivors`](Self::shrink_to_survivors). While it waits
    /// it asks `give_up` ten times a second, and ends with [`Error::Aborted`] if told to.
    pub fn shrink_unless(
        &self,
        excluded: Option<&[usize]>,
        config: Option<&Config>,
        give_up: impl Fn() -> bool,
    ) -> Result<Shrunk> {
        let members = excluded.map(|excluded| self.ranks_without(excluded)).transpose()?;
        if members.is_none() {
            self.begin_revoking();
        }
        self.finish_unless(&give_up)?;
        let config = config.unwrap_or(self.config());
        let join = |seat, give_up: &dyn Fn() -> bool| {
            let joined = Self::join(self.device(), seat, config, give_up)?;
            let trail = with_core!(joined, core => core.trail());
            Ok((joined, trail))
        };
        let (communicator, seat, former_ranks) = with_core!(self, core => core.regroup(members, &give_up, join))?;
        Ok(Shrunk { communicator, former_ranks, seat })
    }

    /// If it is told to give up, it revokes this communicator, since the wait cannot end otherwise.
    fn finish_unless(&self, give_up: &dyn Fn() -> bool) -> Result<()> {
        let (unfinished, finished) = mpsc::channel::<()>();
        thread::scope(|scope| {
            // Its failure is the usual reason to shrink.
            let waiter = thread::Builder::new().spawn_scoped(scope, move || drop((self.finish(), unfinished)));
            waiter.map_err(Error::system("start a thread"))?;
            while finished.recv_timeout(Duration::from_millis(100)) == Err(RecvTimeoutError::Timeout) {
                if give_up() {
                    self.begin_revoking();
                    return Err(Error::Aborted);
                }
            }
            Ok(())
        })
    }

    /// The ranks that a [`shrink`](Self::shrink) would keep, or what is wrong with the list.
    #[doc(hidden)]
    pub fn ranks_without(&self, excluded: &[usize]) -> Result<Vec<usize>> {
        with_core!(self, core => core.ranks_without(excluded))
    }

    /// One rank calls it before each [`grow`](Self::grow), and passes the id to the new ranks. They join with
    /// [`Communicator::new`], as the ranks after this communicator's.
    pub fn invite(&self) -> Result<UniqueId> {
        with_core!(self, core => core.invite())
    }

    /// All ranks call it, and keep their numbers in a communicator of so many `ranks`. It returns when the
    /// [invited](Self::invite) ones have joined too. This communicator stays as it is.
    pub fn grow(&self, ranks: usize, config: Option<&Config>) -> Result<Self> {
        Self::join(self.device(), self.seat_in_growth(ranks, || false)?, config.unwrap_or(self.config()), || false)
    }

    /// The first half of a [`grow`](Self::grow), as [`seat_in_split`](Self::seat_in_split) is of a split.
    pub fn seat_in_growth(&self, ranks: usize, give_up: impl Fn() -> bool) -> Result<Seat> {
        with_core!(self, core => core.grow(ranks, &give_up))
    }
}
