//! Pipes through libfabric: tagged messages or writes between reliable datagram endpoints.

mod abi;
mod adapters;
mod alarm;
mod device;
mod domain;
mod endpoint;
mod halves;
mod handshake;
mod landing;
mod liaison;
mod library;
mod memory;
mod object;
mod pipe;
mod protocol;
mod receiver;
mod ring;
mod seat;
mod sender;
mod stall;
#[cfg(test)]
mod tests;
mod trial;

use std::sync::Arc;
use std::time::Instant;

use anyccl_net::Selection;
use parking_lot::Mutex;

pub use self::adapters::machine_has_rdma;
pub use self::device::{DeviceEnd, DeviceFabric, DeviceInterface, DeviceSlots};
use self::domain::Domain;
pub use self::domain::FabricKind;
use self::endpoint::Endpoint;
pub use self::handshake::Terms;
use self::seat::Seat;
use crate::opening::Stage;
use crate::{Error, Result, Socket};

/// One rank's access to one adapter.
pub struct Fabric {
    domain: Arc<Domain>,
    /// The last takes new pipes until it is full or closed.
    endpoints: Mutex<Vec<Arc<Endpoint>>>,
    terms: Terms,
    announced_at: Mutex<Instant>,
}

impl Fabric {
    /// Uses the first of the providers that has an adapter. Of its adapters it takes `nearest`, or else the one
    /// whose `turn` it is.
    pub fn open(
        providers: &[&str],
        filter: Option<&Selection>,
        nearest: Option<&str>,
        turn: usize,
        terms: Terms,
    ) -> Result<Self> {
        Self::on(Domain::open(providers, filter, nearest, turn)?, terms)
    }

    fn on(domain: Domain, terms: Terms) -> Result<Self> {
        let domain = Arc::new(domain);
        let endpoints = Mutex::new(vec![Endpoint::open(&domain)?]);
        Ok(Self { domain, endpoints, terms, announced_at: Mutex::new(Instant::now()) })
    }

    pub fn kind(&self) -> &FabricKind {
        &self.domain.kind
    }

    pub fn start(&self, socket: Socket, may_fall_back: bool) -> Result<Stage> {
        handshake::start(socket, self.take_seat()?, Terms { may_fall_back, ..self.terms })
    }

    /// Gives the provider a turn. Now and then, each pipe tells its peer how far it has come.
    pub fn tend(&self) {
        let mut announced_at = self.announced_at.lock();
        let announces = self.terms.limit.is_some_and(|limit| announced_at.elapsed() > limit / 8);
        if announces {
            *announced_at = Instant::now();
        }
        self.endpoints.lock().iter().for_each(|endpoint| endpoint.tend(announces));
    }

    fn take_seat(&self) -> Result<Seat> {
        let mut endpoints = self.endpoints.lock();
        if let Some(seat) = Seat::take(endpoints.last().expect("it starts with one"))? {
            return Ok(seat);
        }
        let endpoint = Endpoint::open(&self.domain)?;
        endpoints.push(endpoint.clone());
        Seat::take(&endpoint)?.ok_or_else(|| Error::Unavailable("libfabric's receive queue is too short".into()))
    }
}
