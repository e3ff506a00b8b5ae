//! The connections that the control thread has other threads make, so that it never waits for a peer.

use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use super::Server;
use crate::call::dial::Miss;
use crate::control::link::{Link, Role};
use crate::control::shared::{Event, Shared};
use crate::control::ties::{Duty, Mending};
use crate::patience::Patience;
use crate::rendezvous::door::{self, Door};
use crate::{Error, Result};

/// How long a peer may take to answer a call that mends a link.
const MEND_LIMIT: Duration = Duration::from_secs(30);

impl Server {
    fn send_on_errand(&mut self, errand: impl FnOnce(&Shared) -> Event + Send + 'static) -> Result<()> {
        self.errands.extract_if(.., |errand| errand.is_finished()).for_each(|errand| drop(errand.join()));
        let shared = self.shared.clone();
        self.errands
            .push(thread::Builder::new().name("anyccl-dial".into()).spawn(move || shared.tell(errand(&shared)))?);
        Ok(())
    }

    pub(super) fn advertise(&mut self) -> Result<()> {
        if self.door.as_ref().is_none_or(Door::is_full) {
            return Ok(());
        }
        self.send_on_errand(|shared| {
            let is_needless = || shared.is_closing.load(Relaxed) || shared.table.get().is_some();
            Event::Advertised(door::advertise(&shared.seat, Patience::new(Duration::MAX, &is_needless)))
        })
    }

    pub(super) fn mend(&mut self) {
        let shared = self.shared.clone();
        let Some(table) = shared.table.get() else { return };
        if !std::mem::replace(&mut self.has_joined, true) {
            self.ties.tie_up(table);
        }
        for duty in [Duty::Tree, Duty::Ring] {
            let Some(peer) = self.ties.next_call(duty, table, &self.board) else { continue };
            let contact = table.rows[peer].contact.clone();
            let errand = move |shared: &Shared| {
                let is_closing = || shared.is_closing.load(Relaxed);
                let patience = Patience::new(MEND_LIMIT, &is_closing);
                Event::Mended {
                    duty,
                    peer,
                    outcome: Link::open(&shared.seat, peer, &contact, Role::Neighbour, patience),
                }
            };
            if let Err(error) = self.send_on_errand(errand) {
                self.take_mended(duty, peer, Err(error.into()));
            }
        }
    }

    pub(super) fn take_mended(&mut self, duty: Duty, peer: usize, outcome: Result<Link, Miss>) {
        let rank = self.shared.seat.rank;
        let result = match outcome {
            Ok(link) => {
                self.add_link(link);
                Mending::Linked
            }
            // Whatever objects to the secret or the version has taken over the peer's port.
            Err(Miss::Gone | Miss::Refused(_) | Miss::Failed(Error::WrongSecret | Error::Version { .. })) => {
                Mending::Gone
            }
            Err(miss @ Miss::Unreachable(_)) => {
                log::warn!("{}", miss.into_error(rank, peer));
                Mending::Unreachable
            }
            Err(Miss::Failed(error)) => {
                log::debug!("rank {rank} cannot link to rank {peer} now: {error}");
                Mending::Postponed
            }
        };
        self.ties.mended(duty, peer, result, &mut self.board);
    }
}
