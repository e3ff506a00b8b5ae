//! How an executor gets its channels, when it first needs them. None needs the peer's own thread.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, OnceLock};

use anyccl_net::Mesh;
use anyccl_transport::{Dial, Pipe, Transport};
use parking_lot::Mutex;

use crate::agent::{Answer, Inboxes, Request};
use crate::device::{Device, Export, Mapping};
use crate::profile::RankLog;
use crate::{Error, Fault, FaultKind, Result, Roster, Team};

/// In a larger communicator, transfers with all peers would take too many descriptors if each had several sockets.
const MOST_RANKS_WITH_STRIPED_TRANSFERS: usize = 64;

/// Dropping it tells the peers that this rank has left.
pub struct Peers {
    pub team: Team,
    /// `None` unless the process is being profiled.
    pub profile: Option<Arc<RankLog>>,
    pub(crate) mesh: Mesh,
    pub(crate) inboxes: Arc<Mutex<Inboxes>>,
    /// With each rank's card. `None` in a communicator of one island.
    pub(crate) transport: Option<(Transport, Vec<anyccl_transport::Card>)>,
    /// The first pipe that has failed: its peer, and why.
    pub(crate) link_failure: OnceLock<(usize, String)>,
}

impl Peers {
    pub fn roster(&self) -> Roster {
        self.mesh.roster()
    }

    /// Maps the inbox of a rank of this island, and has that rank map this one's.
    pub fn inbox(&self, device: &impl Device, peer: usize) -> Result<Arc<dyn Mapping>> {
        let known = || self.inboxes.lock().swapped.get(&peer).cloned();
        if let Some(mapping) = known() {
            return Ok(mapping);
        }
        let mut own = self.inboxes.lock().own()?;
        let file = own.file.take();
        match self.ask(peer, &Request::SwapInboxes(own), file.as_ref().map(AsFd::as_fd)) {
            Ok(theirs) => self.inboxes.lock().adopt(device, peer, theirs),
            // It may have asked, done its part and left just now.
            Err(error) => known().ok_or(error),
        }
    }

    /// This rank's end of a channel to a rank of another island. Each end opens it once.
    pub fn pipe(self: &Arc<Self>, peer: usize, channel: Channel) -> Result<Box<dyn Pipe>> {
        let (transport, cards) = self.transport.as_ref().expect("the peer is on another island");
        let tag = channel.tag();
        let socket = Box::new(self.mesh.socket(peer, tag)?);
        let may_stripe =
            matches!(channel, Channel::Collectives(_)) || self.team.ranks() <= MOST_RANKS_WITH_STRIPED_TRANSFERS;
        let dial = may_stripe.then(|| self.dial(peer, tag));
        let pipe = transport.open_with(socket, dial, &cards[peer], self.team.shares_host(peer), self.team.rank < peer);
        pipe.map_err(|error| Error::Connection(format!("cannot connect to rank {peer}: {error}")))
    }

    /// A pipe must not keep its rank from leaving, so this holds on to nothing.
    fn dial(self: &Arc<Self>, peer: usize, tag: u32) -> Dial {
        use anyccl_transport::Error::{Closed, Unavailable};
        let peers = Arc::downgrade(self);
        Box::new(move |number| match peers.upgrade().ok_or(Closed)?.mesh.socket(peer, tag | (number as u32) << 24) {
            Ok(socket) => Ok(Box::new(socket)),
            Err(anyccl_net::Error::Departed(_) | anyccl_net::Error::GivenUp) => Err(Closed),
            Err(error) => Err(Unavailable(error.to_string())),
        })
    }

    /// What a pipe's error means for the communicator.
    #[cold]
    pub fn fault_of(&self, peer: usize, error: &anyccl_transport::Error) -> Fault {
        let rank = self.team.rank;
        let kind = match error {
            anyccl_transport::Error::Closed => FaultKind::PeerDeparted,
            anyccl_transport::Error::TooLong { .. } => FaultKind::Mismatch,
            other => return self.link_has_failed(peer, other),
        };
        Fault { kind, rank, peer }
    }

    /// Tells all peers that this rank will do no more, so that none waits for it. May be repeated.
    pub fn withdraw(&self) {
        self.mesh.withdraw();
    }

    pub(crate) fn ask(&self, peer: usize, request: &Request, file: Option<BorrowedFd<'_>>) -> Result<Export> {
        self.ask_unless(peer, request, file, &|| false)
    }

    pub(crate) fn ask_unless(
        &self,
        peer: usize,
        request: &Request,
        file: Option<BorrowedFd<'_>>,
        give_up: &dyn Fn() -> bool,
    ) -> Result<Export> {
        let body = postcard::to_stdvec(request).map_err(anyccl_net::Error::from)?;
        let (answer, file) = self.mesh.request_unless(peer, body, file, give_up)?;
        let answer = postcard::from_bytes::<Answer>(&answer).map_err(anyccl_net::Error::from)?;
        Ok(Export { file, ..answer.map_err(|cause| Error::Connection(format!("on rank {peer}: {cause}")))? })
    }
}

/// Replica `r` of lane `l` has the number `r * lanes + l`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Channel {
    Collectives(usize),
    Transfers(usize),
}

impl Channel {
    /// Names its socket.
    pub(crate) fn tag(self) -> u32 {
        match self {
            Self::Collectives(number) => 2 * number as u32,
            Self::Transfers(number) => 2 * number as u32 + 1,
        }
    }
}
