//! A lane's links, each made when a plan first needs it.

use anyccl_core::{Islands, Result};

use crate::executor::Setting;
use crate::far::FarLink;
use crate::inbox::{Inbox, Layout, TRANSFER_CHANNEL};
use crate::link::{DEPTH, Link};
use crate::queue::Belt;

/// A link's index among those of its kind.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    Near(usize),
    Far(usize),
}

/// What a lane works with. It lasts from call to call.
pub struct Channel {
    number: usize,
    pub rank: usize,
    pub links: Vec<Link>,
    pub far_links: Vec<FarLink>,
    /// By peer.
    routes: Vec<Option<Route>>,
    pub scratch: Vec<u8>,
    /// As `Memory::Peer` numbers them.
    pub peer_buffers: [usize; 2 * Islands::MOST_RANKS],
    pub sources: Box<[usize]>,
    pub destinations: Box<[usize]>,
}

impl Channel {
    pub fn new(number: usize, rank: usize, ranks: usize) -> Self {
        // A bias is one source more.
        let addresses = || vec![0; ranks + 1].into();
        Self {
            number,
            rank,
            links: Vec::new(),
            far_links: Vec::new(),
            routes: vec![None; ranks],
            scratch: Vec::new(),
            peer_buffers: [0; 2 * Islands::MOST_RANKS],
            sources: addresses(),
            destinations: addresses(),
        }
    }

    pub fn route(&mut self, peer: usize, setting: &mut Setting) -> Result<Route> {
        if let Some(route) = self.routes[peer] {
            return Ok(route);
        }
        // Connecting waits for the peer, which an earlier abort would not end.
        setting.head().fault().map_or(Ok(()), |fault| Err(fault.to_error(self.rank)))?;
        let route = if setting.peers.team.shares_island(peer) {
            self.links.push(self.link(peer, setting)?);
            Route::Near(self.links.len() - 1)
        } else {
            let channel = match self.number {
                TRANSFER_CHANNEL => anyccl_core::Channel::Transfers(0),
                lane => anyccl_core::Channel::Collectives(lane),
            };
            self.far_links.push(FarLink::new(setting.peers.pipe(peer, channel)?, peer, setting.message_bytes)?);
            Route::Far(self.far_links.len() - 1)
        };
        Ok(*self.routes[peer].insert(route))
    }

    fn link(&self, peer: usize, setting: &mut Setting) -> Result<Link> {
        let (team, own) = (&setting.peers.team, &setting.control.inbox);
        let (ours, theirs) = (team.islands.position(self.rank), team.islands.position(peer));
        let other = match &mut setting.inboxes[theirs] {
            Some(inbox) => inbox,
            // SAFETY: the ranks of an island have one layout, and the size has been checked.
            vacant => vacant.insert(unsafe { Inbox::new(setting.peers.inbox(&crate::Host, peer)?, own.layout) }),
        };
        let [(lower, low), (higher, high)] =
            if ours < theirs { [(own, ours), (&*other, theirs)] } else { [(&*other, theirs), (own, ours)] };
        let slots = std::array::from_fn(|slot| match slot.checked_sub(DEPTH) {
            None => lower.slot(self.number, high, slot),
            Some(slot) => higher.slot(self.number, low, slot),
        });
        let (lines, doorbell) = (lower.lines(self.number, high), &other.head().doorbell.0);
        let words = [lower.belt(self.number, high), higher.belt(self.number, low)];
        // SAFETY: the inboxes live as long as the links, and the layout gives each pair its own lines, belts and slots.
        unsafe {
            let belts = [0, 1].map(|end| Belt::new(words[end], Layout::QUEUE_LAP, &(*lines).freed[end].0));
            Ok(Link::new(ours, theirs, lines, slots, belts, doorbell, team.config().first_count.into()))
        }
    }
}
