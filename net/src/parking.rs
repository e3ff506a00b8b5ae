//! Data sockets. The control thread parks one that a peer has dialled until this end asks for it. If both ends dial at
//! once, the lower rank's connection stands.

use std::collections::HashMap;
use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::call::wire::{Wire, encode};
use crate::private::PrivateSocket;

/// A TCP connection to a peer, in non-blocking mode and with `TCP_NODELAY`. A forked child does not keep it.
pub struct Socket(Arc<PrivateSocket>);

impl Socket {
    pub(crate) fn new(wire: Wire) -> Self {
        Self(Arc::new(wire.into_socket()))
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl fmt::Debug for Socket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Socket").field(&self.as_fd()).finish()
    }
}

/// A peer and a tag.
pub type Key = (usize, u32);

#[derive(Default)]
struct Bay {
    /// This end has asked.
    is_claimed: bool,
    was_parked: bool,
    parked: Option<Socket>,
    /// The one that this end uses.
    taken: Weak<PrivateSocket>,
}

#[derive(Default)]
pub struct Parking {
    bays: Mutex<HashMap<Key, Bay>>,
    arrived: Condvar,
}

impl Parking {
    /// Answers a peer's call with whether its connection stands.
    pub fn offer(&self, own_rank: usize, key: Key, mut wire: Wire) {
        let mut bays = self.bays.lock();
        let bay = bays.entry(key).or_default();
        let stands = !bay.was_parked && (!bay.is_claimed || key.0 < own_rank);
        // It fits an empty socket, and so is out before any data.
        wire.post(&encode(&stands));
        if stands {
            (bay.was_parked, bay.parked) = (true, Some(Socket::new(wire)));
            self.arrived.notify_all();
        }
    }

    /// False if this end has asked before.
    pub fn claim(&self, key: Key) -> bool {
        !std::mem::replace(&mut self.bays.lock().entry(key).or_default().is_claimed, true)
    }

    /// After this end has failed to connect, the peer may try.
    pub fn renounce(&self, key: Key) {
        self.bays.lock().entry(key).or_default().is_claimed = false;
    }

    pub fn note_use(&self, key: Key, socket: &Socket) {
        self.bays.lock().entry(key).or_default().taken = Arc::downgrade(&socket.0);
    }

    /// Each with its peer.
    pub fn in_use(&self) -> Vec<(usize, Socket)> {
        self.bays.lock().iter().filter_map(|(&(peer, _), bay)| Some((peer, Socket(bay.taken.upgrade()?)))).collect()
    }

    pub fn take(&self, key: Key, wait: Duration) -> Option<Socket> {
        let mut bays = self.bays.lock();
        if !wait.is_zero() {
            self.arrived.wait_while_for(&mut bays, |bays| bays.get(&key).is_none_or(|bay| bay.parked.is_none()), wait);
        }
        bays.get_mut(&key)?.parked.take()
    }
}
