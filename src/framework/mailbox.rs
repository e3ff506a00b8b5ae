//! Transfers with tags between CPUs, of which none waits for another. A message that is in the way of the one that is
//! wanted is set aside.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::array::room;
use super::letter::{Letter, transfer};
use super::matching::Matching;
use super::route::Route;
use crate::raw::{Collective, Shape};
use crate::{DataType, Error, Result};

pub struct Mailbox {
    /// First, since it may still be using the memory of the others.
    communicator: Arc<anyccl_host::Communicator>,
    routes: BTreeMap<usize, Box<Route>>,
    matching: Matching,
}

impl Mailbox {
    /// Nothing else may make transfers on the communicator, or keep it for longer.
    pub fn new(communicator: Arc<anyccl_host::Communicator>) -> Self {
        Self { communicator, routes: BTreeMap::new(), matching: Matching::default() }
    }

    pub fn send(&mut self, peer: usize, mut letter: Letter) -> Result<()> {
        self.check(peer)?;
        if peer == self.communicator.core.rank() {
            let mut message = room(letter.array.bytes())?;
            // SAFETY: the owner keeps the array valid.
            unsafe { letter.array.read(&mut message) };
            self.matching.deliver(peer, letter.tag, message);
            letter.end(Ok(None));
            return Ok(());
        }
        if let Some(dense) = &mut letter.dense {
            // SAFETY: likewise.
            unsafe { letter.array.read(dense) };
        }
        self.routes.entry(peer).or_default().sends.push_back(letter);
        Ok(())
    }

    pub fn receive(&mut self, sender: Option<usize>, letter: Letter) -> Result<()> {
        self.check(sender.unwrap_or(0))?;
        if !self.matching.expect(sender, letter) {
            return Ok(());
        }
        let core = &self.communicator.core;
        for peer in sender.map_or(0..core.ranks(), |peer| peer..peer + 1).filter(|&peer| peer != core.rank()) {
            self.routes.entry(peer).or_default();
        }
        Ok(())
    }

    fn check(&self, peer: usize) -> Result<()> {
        let core = &self.communicator.core;
        Shape { root: peer, ..Shape::new(Collective::Send, 0, DataType::U8) }.footprint(core.rank(), core.ranks())?;
        core.status()
    }

    pub fn is_sending(&self) -> bool {
        self.routes.values().any(|route| !route.sends.is_empty())
    }

    pub fn is_busy(&self) -> bool {
        self.matching.has_receives() || self.is_sending() || self.routes.values().any(|route| route.is_receiving())
    }

    /// Gives each transfer a turn, and returns whether any has moved.
    pub fn advance(&mut self) -> bool {
        let Self { communicator, routes, matching } = self;
        let mut turns = routes
            .iter_mut()
            .map(|(&peer, route)| Ok(route.send(peer, communicator)? | route.receive(peer, communicator, matching)?));
        let moved = turns.try_fold(false, |any, moved: Result<bool>| Ok(any | moved?));
        // An abort also ends the receives that no transfer serves.
        moved.and_then(|moved| communicator.core.status().map(|()| moved)).unwrap_or_else(|error| {
            self.fail(error);
            true
        })
    }

    /// Ends all transfers, now and in future.
    fn fail(&mut self, error: Error) {
        if self.communicator.core.status().is_ok() {
            self.communicator.core.abort();
        }
        if let Some(&peer) = self.routes.keys().next() {
            // SAFETY: it has no buffer. It fails, and so takes the others' out of use.
            let _ = unsafe { self.communicator.take_turn(&mut transfer(Collective::Recv, peer, 0, 0)) };
        }
        let failure = Arc::new(error);
        let letters = std::mem::take(&mut self.routes).into_values().flat_map(|route| route.into_letters());
        letters.chain(self.matching.take_all()).for_each(|letter| letter.end(Err(failure.clone())));
    }
}

/// What it has sent can still be received.
impl Drop for Mailbox {
    fn drop(&mut self) {
        // SAFETY: the communicator is dropped next, and before the routes.
        self.routes.iter_mut().for_each(|(&peer, route)| unsafe { route.bid_farewell(peer, &self.communicator) });
    }
}
