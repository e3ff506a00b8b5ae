//! Pipes through libfabric: tagged messages between reliable datagram endpoints.

mod abi;
mod adapters;
mod alarm;
mod device;
mod domain;
mod endpoint;
mod handshake;
mod library;
mod memory;
mod object;
mod pipe;
mod protocol;
mod receiver;
mod seat;
mod sender;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use anyccl_net::Selection;
use parking_lot::Mutex;

pub use self::adapters::machine_has_rdma;
pub use self::device::{DeviceEnd, DeviceFabric, DeviceInterface, DeviceSlots};
use self::domain::Domain;
pub use self::domain::FabricKind;
use self::endpoint::Endpoint;
use self::seat::Seat;
use crate::opening::Stage;
use crate::{Error, Result, Socket};

/// One rank's access to one adapter.
pub struct Fabric {
    domain: Arc<Domain>,
    /// Takes new pipes until it is full or closed.
    endpoint: Mutex<Arc<Endpoint>>,
}

impl Fabric {
    /// Uses the first of the providers that has an adapter. Of its adapters it takes `nearest`, or else the one
    /// whose `turn` it is.
    pub fn open(providers: &[&str], filter: Option<&Selection>, nearest: Option<&str>, turn: usize) -> Result<Self> {
        Self::on(Domain::open(providers, filter, nearest, turn)?)
    }

    fn on(domain: Domain) -> Result<Self> {
        let domain = Arc::new(domain);
        Ok(Self { endpoint: Mutex::new(Endpoint::open(&domain)?), domain })
    }

    pub fn kind(&self) -> &FabricKind {
        &self.domain.kind
    }

    pub fn start(&self, socket: Socket) -> Result<Stage> {
        handshake::start(socket, self.take_seat()?)
    }

    fn take_seat(&self) -> Result<Seat> {
        let mut endpoint = self.endpoint.lock();
        if let Some(seat) = Seat::take(&endpoint)? {
            return Ok(seat);
        }
        *endpoint = Endpoint::open(&self.domain)?;
        Seat::take(&endpoint)?.ok_or_else(|| Error::Unavailable("libfabric's receive queue is too short".into()))
    }
}
