use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use anyccl_net::Selection;

use crate::fabric::{DeviceFabric, DeviceInterface, Fabric, FabricKind, Terms, machine_has_rdma};
use crate::network::Network;
use crate::opening::OpeningPipe;
use crate::stripes::{self, MOST_SOCKETS, Stripes, USUAL_SOCKETS};
use crate::tcp::TcpPipe;
use crate::{Dial, Error, Pipe, Result, Socket, shared};

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// `NCCL_SHM_DISABLE`.
    pub shared_memory_disabled: bool,
    /// `NCCL_IB_DISABLE`.
    pub rdma_disabled: bool,
    /// `NCCL_IB_HCA`.
    pub adapters: Option<Selection>,
    /// The adapter that is nearest to the rank's device.
    pub nearest_adapter: Option<String>,
    /// `NCCL_NET`.
    pub network: Option<String>,
    /// How many sockets a TCP pipe spreads long messages over, if the user has said.
    pub sockets: Option<usize>,
    /// `ANYCCL_HEARTBEAT_TIMEOUT`. A fabric that delivers nothing for twice as long has failed.
    pub silence_limit: Option<Duration>,
    /// Has a fabric over TCP use the protocol that is made for RDMA, so that this can be tested anywhere.
    pub posts_receives: bool,
}

/// What a rank tells all others of its transports.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Card {
    shares_memory: bool,
    fabric: Option<FabricKind>,
    demands_fabric: bool,
    sockets: Option<usize>,
}

/// A kind of pipe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// It gives way to TCP if the peer is another user, or in another network namespace.
    SharedMemory,
    Fabric,
    Tcp,
}

impl Card {
    /// Whether its fabric's messages cost what those of TCP do.
    pub fn has_fabric_over_tcp(&self) -> bool {
        self.fabric.as_ref().is_some_and(FabricKind::is_over_tcp)
    }

    /// The best kind of pipe that both have. The peer comes to the same answer.
    pub fn route(&self, peer: &Self, is_local: bool) -> Result<Route> {
        let is_demanded = self.demands_fabric || peer.demands_fabric;
        if is_local && self.shares_memory && peer.shares_memory {
            Ok(Route::SharedMemory)
        } else if self.fabric.is_some() && self.fabric == peer.fabric && (is_demanded || !is_local) {
            Ok(Route::Fabric)
        } else if is_demanded && !is_local {
            let [own, other] = [self, peer].map(|card| card.fabric.as_ref().map_or("none".into(), ToString::to_string));
            Err(Error::Unavailable(format!("NCCL_NET demands a fabric, but this rank has {own} and its peer {other}")))
        } else {
            Ok(Route::Tcp)
        }
    }
}

/// One rank's means of making pipes. They may outlive it.
pub struct Transport {
    card: Card,
    fabric: Option<Fabric>,
    device_fabrics: Mutex<Vec<Weak<Fabric>>>,
    shared_pipes: AtomicUsize,
}

impl Transport {
    /// Quick unless the rank `has_remote_peers`, or must use a fabric in place of shared memory.
    pub fn new(options: &Options, has_remote_peers: bool) -> Result<Self> {
        Self::for_local_rank(options, has_remote_peers, 0)
    }

    /// As [`new`](Self::new), but a machine's ranks that have no nearest adapter take them in turn.
    pub fn for_local_rank(options: &Options, has_remote_peers: bool, local_rank: usize) -> Result<Self> {
        let setting = options.network.as_deref().unwrap_or_default();
        let network = Network::parse(setting)?;
        let (providers, demands_fabric) = (network.providers(options.rdma_disabled), network.demands_fabric());
        let open_fabric = || {
            if providers.is_empty() {
                return Err(Error::Unavailable("NCCL_IB_DISABLE is set".into()));
            }
            let terms =
                Terms { limit: options.silence_limit, posts_receives: options.posts_receives, ..Terms::default() };
            Fabric::open(&providers, options.adapters.as_ref(), options.nearest_adapter.as_deref(), local_rank, terms)
        };
        let fabric = if demands_fabric && (has_remote_peers || options.shared_memory_disabled) {
            let unmet = |error| Error::Unavailable(format!("NCCL_NET={setting} demands a fabric, but: {error}"));
            Some(open_fabric().map_err(unmet)?)
        } else if has_remote_peers && !providers.is_empty() && machine_has_rdma() {
            open_fabric().inspect_err(|error| log::warn!("this machine has RDMA, but TCP is used: {error}")).ok()
        } else {
            None
        };
        let kind = fabric.as_ref().map(|fabric| fabric.kind().clone());
        let card = Card {
            shares_memory: !options.shared_memory_disabled,
            fabric: kind,
            demands_fabric,
            sockets: options.sockets,
        };
        Ok(Self { card, fabric, device_fabrics: Mutex::default(), shared_pipes: AtomicUsize::new(0) })
    }

    pub fn card(&self) -> Card {
        self.card.clone()
    }

    /// Call a few times a second from any thread, for what must go on while the pipes' owners are elsewhere.
    pub fn tend(&self) {
        self.fabric.iter().for_each(Fabric::tend);
        self.device_fabrics.lock().iter().filter_map(Weak::upgrade).for_each(|fabric| fabric.tend());
    }

    /// The rank's adapter once more, for device memory. `None` if it has none, or the provider offers none.
    pub fn device_fabric(&self, interface: DeviceInterface) -> Result<Option<DeviceFabric>> {
        let fabric = self.fabric.as_ref().map_or(Ok(None), |fabric| fabric.for_devices(interface))?;
        Ok(fabric.inspect(|fabric| self.device_fabrics.lock().push(Arc::downgrade(&fabric.0))))
    }

    /// The best pipe that both ends have. It does not wait for the peer to open its end. The first send may not finish
    /// until the peer has called `push` or `receive`.
    pub fn open(&self, socket: Socket, peer: &Card, is_local: bool, is_lower_rank: bool) -> Result<Box<dyn Pipe>> {
        self.open_with(socket, None, peer, is_local, is_lower_rank)
    }

    /// As [`open`](Self::open), but a TCP pipe may `dial` for more sockets. Both ends must have one, or neither.
    pub fn open_with(
        &self,
        socket: Socket,
        dial: Option<Dial>,
        peer: &Card,
        is_local: bool,
        is_lower_rank: bool,
    ) -> Result<Box<dyn Pipe>> {
        let first_stage = match (self.card.route(peer, is_local)?, &self.fabric) {
            (Route::SharedMemory, _) => {
                shared::start(socket, is_lower_rank, shared::Size::after(self.shared_pipes.fetch_add(1, Relaxed)))?
            }
            (Route::Fabric, Some(fabric)) => fabric.start(socket, !self.card.demands_fabric)?,
            _ => {
                let asked = self.card.sockets.into_iter().chain(peer.sockets).min();
                let sockets = asked.unwrap_or(USUAL_SOCKETS).min(MOST_SOCKETS);
                // Nothing caps a flow within a machine.
                let is_wanted = asked.is_some() || stripes::leaves_machine(&socket);
                let stripes = dial.filter(|_| sockets > 1).map(|dial| Stripes::new(dial, sockets, is_wanted));
                return Ok(Box::new(TcpPipe::new(socket).with_stripes(stripes)));
            }
        };
        Ok(Box::new(OpeningPipe::new(first_stage)))
    }
}
