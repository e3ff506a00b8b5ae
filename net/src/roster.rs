use std::sync::Arc;

use parking_lot::Mutex;
use rustix::net::SocketAddrUnix;

use crate::call::listener::is_listening;

/// Outlives a [`Mesh`](crate::Mesh), to tell when its local peers have gone too.
#[derive(Clone)]
pub struct Roster(Arc<Mutex<Vec<SocketAddrUnix>>>);

impl Roster {
    pub(crate) fn new(peers: Vec<SocketAddrUnix>) -> Self {
        Self(Arc::new(Mutex::new(peers)))
    }

    pub fn all_peers_left(&self) -> bool {
        let mut remaining = self.0.lock();
        while remaining.pop_if(|peer| matches!(is_listening(peer), Ok(false))).is_some() {}
        remaining.is_empty()
    }
}
