//! Communicators made from one that may have failed: with fewer ranks, or with more.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use anyccl_net::regroup::{Attempt, Regrouping, Setback, Trail};
use anyccl_net::{Mesh, Options};
use parking_lot::Mutex;

use crate::device::Device;
use crate::{Communicator, Error, Result, Seat, UniqueId};

#[derive(Default)]
pub(crate) struct Recovery {
    is_revoked: AtomicBool,
    /// For the next growth.
    invitation: Mutex<Option<UniqueId>>,
}

impl Recovery {
    fn is_revoked(&self) -> bool {
        self.is_revoked.load(Acquire)
    }

    /// An earlier failure stays the cause.
    #[cold]
    pub fn explain(&self, error: Error) -> Error {
        if matches!(error, Error::Aborted) && self.is_revoked() { Error::Revoked } else { error }
    }
}

impl<D: Device> Communicator<D> {
    /// Like an abort, but the ranks can still split and grow.
    pub fn revoke(&self) {
        self.recovery.is_revoked.store(true, Release);
        self.abort();
    }

    /// The ranks that a shrink keeps.
    pub fn ranks_without(&self, excluded: &[usize]) -> Result<Vec<usize>> {
        let mut stays = vec![true; self.ranks()];
        for &rank in excluded {
            let outside = || Error::InvalidArgument(format!("rank {rank} is not among the {} ranks", self.ranks()));
            *stays.get_mut(rank).ok_or_else(outside)? = false;
        }
        if excluded.is_empty() || !stays[self.rank()] {
            return Err(Error::InvalidArgument("a shrink excludes at least one rank, and not its caller".into()));
        }
        Ok((0..self.ranks()).filter(|&rank| stays[rank]).collect())
    }

    /// Has the `members`, or else whoever is left, `join` a new communicator, until that has worked on all of them.
    /// Gives also each new rank's number in this one.
    pub fn regroup<T>(
        &self,
        members: Option<Vec<usize>>,
        give_up: &dyn Fn() -> bool,
        join: impl Fn(Seat, &dyn Fn() -> bool) -> Result<(T, Trail)>,
    ) -> Result<(T, Seat, Vec<usize>)> {
        let mut own_error = None;
        let join = |Attempt { id, members, rank }, give_up: &dyn Fn() -> bool| {
            let seat = Seat { id: UniqueId(id), rank, ranks: members.len() };
            own_error = None;
            let made = join(seat, give_up).map(|(made, trail)| ((made, seat, members), trail));
            made.map_err(|error| own_error.insert(error).to_string())
        };
        let regrouping = Regrouping { members, options: &self.options(), timeout: self.config().init_timeout, give_up };
        self.mesh().regroup(regrouping, join).map_err(|setback| match setback {
            Setback::Excluded | Setback::Outnumbered { .. } => Error::Excluded(setback.to_string()),
            Setback::Lost(rank) => Error::PeerDeparted { rank },
            Setback::Late(_) => Error::Timeout(setback.to_string()),
            Setback::Mismatch(..) => Error::InvalidUsage(setback.to_string()),
            Setback::Failed(..) => own_error
                .filter(|own| !matches!(own, Error::Aborted | Error::PeerDeparted { .. }))
                .unwrap_or_else(|| Error::Connection(setback.to_string())),
            Setback::GivenUp => Error::Aborted,
        })
    }

    pub fn trail(&self) -> Trail {
        self.mesh().trail()
    }

    /// The id with which new ranks join at the next growth. It stays the same until then.
    pub fn invite(&self) -> Result<UniqueId> {
        let mut invitation = self.recovery.invitation.lock();
        let id = invitation.map_or_else(|| anyccl_net::UniqueId::new(&self.options()).map(UniqueId), Ok)?;
        Ok(*invitation.insert(id))
    }

    /// All ranks call it, and keep their numbers among so many `ranks`.
    pub fn grow(&self, ranks: usize, give_up: &dyn Fn() -> bool) -> Result<Seat> {
        self.check_growth(ranks)?;
        let own = self.recovery.invitation.lock().take().map(|id| id.to_bytes().to_vec());
        let ids = self.in_council(give_up, |mesh, give_up| Ok(mesh.exchange_unless(&own, give_up)?))?;
        match ids.iter().flatten().collect::<Vec<_>>()[..] {
            [id] => Seat::new(UniqueId::from_bytes(id)?, self.rank(), ranks),
            ref all => Err(Error::InvalidUsage(format!(
                "before a communicator grows, one of its ranks must get its unique id, but {} have",
                all.len()
            ))),
        }
    }

    fn check_growth(&self, ranks: usize) -> Result<()> {
        if (self.ranks() + 1..=crate::MAX_RANKS).contains(&ranks) {
            return Ok(());
        }
        Err(Error::InvalidArgument(format!("a communicator of {} ranks cannot grow to {ranks}", self.ranks())))
    }

    /// Runs exchanges among all ranks. Revoked ranks have withdrawn from their mesh, so they make one for the purpose.
    pub(crate) fn in_council<T>(
        &self,
        give_up: &dyn Fn() -> bool,
        exchanges: impl FnOnce(&Mesh, &dyn Fn() -> bool) -> Result<T>,
    ) -> Result<T> {
        if self.recovery.is_revoked() {
            let join = |Seat { id, rank, ranks }, give_up: &dyn Fn() -> bool| {
                let mesh = Mesh::join(id.0, rank, ranks, &self.options(), self.config().limits(), give_up)?;
                let trail = mesh.trail();
                Ok((mesh, trail))
            };
            return exchanges(&self.regroup(Some((0..self.ranks()).collect()), give_up, join)?.0, give_up);
        }
        let must_stop = || give_up() || matches!(self.status(), Err(Error::Aborted | Error::Revoked));
        // Ranks that are out of step can agree on nothing more.
        exchanges(self.mesh(), &must_stop).map_err(|error| match error {
            Error::Aborted => {
                self.abort();
                error
            }
            _ => self.explain(error),
        })
    }

    fn options(&self) -> Options {
        self.config().network.control_options()
    }
}
