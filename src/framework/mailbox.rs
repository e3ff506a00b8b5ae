//! Transfers with tags between CPUs, of which none waits for another. A header goes before each message, and a message
//! that is in the way of the one that is wanted is set aside.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use anyccl_host::{Transfer, Turn};

use super::array::room;
use super::{Array, Failure, Owner, Ticket, invalid};
use crate::raw::{Call, Collective, Shape};
use crate::{DataType, Error, Result};

/// A tag and a size.
type Header = [u64; 2];

/// In place of a size: the sender is leaving. A receive from any rank then carries on without it.
const FAREWELL: u64 = u64::MAX;

/// What a send reads, or a receive writes.
pub struct Letter {
    tag: i64,
    array: Array,
    /// Stands in for an array with gaps.
    dense: Option<Vec<u8>>,
    owner: Owner,
    pub ticket: Ticket,
}

impl Letter {
    pub fn new(array: Array, tag: i64, owner: Owner) -> Result<Self> {
        if array.address == 0 && array.len > 0 {
            return Err(invalid("the array has no memory"));
        }
        let dense = (!array.is_dense()).then(|| room(array.bytes())).transpose()?;
        Ok(Self { tag, array, dense, owner, ticket: Ticket::new(true) })
    }

    fn transfer(&mut self, collective: Collective, peer: usize) -> Transfer {
        let address = self.dense.as_mut().map_or(self.array.address, |dense| dense.as_mut_ptr() as usize);
        transfer(collective, peer, address, self.array.bytes())
    }

    fn end(self, outcome: std::result::Result<Option<usize>, Failure>) {
        drop(self.owner);
        self.ticket.end_with(outcome);
    }

    /// Ends a receive with a message that is elsewhere.
    fn fill(self, sender: usize, message: &[u8]) {
        let (sent, expected) = (message.len(), self.array.bytes());
        if sent != expected {
            let cause = format!("rank {sender} has sent {sent} bytes to a receive of {expected}");
            return self.end(Err(Arc::new(Error::InvalidUsage(cause))));
        }
        // SAFETY: the owner keeps the array valid.
        unsafe { self.array.write(message) };
        self.end(Ok(Some(sender)));
    }
}

fn transfer(collective: Collective, peer: usize, address: usize, bytes: usize) -> Transfer {
    let (input, output) = if collective == Collective::Send { (address, 0) } else { (0, address) };
    Transfer::new(Call::new(Shape { root: peer, ..Shape::new(collective, bytes, DataType::U8) }, input, output))
}

fn header_transfer(collective: Collective, peer: usize, header: &mut Header) -> Transfer {
    transfer(collective, peer, header.as_mut_ptr() as usize, size_of::<Header>())
}

enum Inbound {
    Header,
    Wanted(Letter),
    Aside(i64, Vec<u8>),
}

/// The two directions between this rank and another. It stays where it is, since transfers point to its headers.
#[derive(Default)]
struct Route {
    sends: VecDeque<Letter>,
    /// The first send's, and whether that is still its header.
    outbound: Option<(Transfer, bool)>,
    inbound: Option<(Transfer, Inbound)>,
    headers: [Header; 2],
    has_sent: bool,
    has_left: bool,
}

struct Receive {
    /// Any, if none.
    sender: Option<usize>,
    letter: Letter,
}

#[derive(Default)]
struct Matching {
    receives: VecDeque<Receive>,
    /// Senders, tags and messages.
    set_aside: VecDeque<(usize, i64, Vec<u8>)>,
}

impl Matching {
    fn position(&self, sender: usize, tag: i64) -> Option<usize> {
        self.receives.iter().position(|it| it.letter.tag == tag && it.sender.is_none_or(|wanted| wanted == sender))
    }

    fn deliver(&mut self, sender: usize, tag: i64, message: Vec<u8>) {
        match self.position(sender, tag).and_then(|at| self.receives.remove(at)) {
            Some(receive) => receive.letter.fill(sender, &message),
            None => self.set_aside.push_back((sender, tag, message)),
        }
    }
}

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
        let set_aside = &mut self.matching.set_aside;
        let at = set_aside.iter().position(|(from, tag, _)| *tag == letter.tag && sender.is_none_or(|it| it == *from));
        if let Some((from, _, message)) = at.and_then(|at| set_aside.remove(at)) {
            letter.fill(from, &message);
            return Ok(());
        }
        let core = &self.communicator.core;
        for peer in sender.map_or(0..core.ranks(), |peer| peer..peer + 1).filter(|&peer| peer != core.rank()) {
            self.routes.entry(peer).or_default();
        }
        self.matching.receives.push_back(Receive { sender, letter });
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
        let is_receiving = |route: &Route| route.inbound.as_ref().is_some_and(|it| !matches!(it.1, Inbound::Header));
        !self.matching.receives.is_empty() || self.is_sending() || self.routes.values().any(|route| is_receiving(route))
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

    /// Leaves, and tells the ranks that it has sent to if that needs no waiting. What it has sent can still be received.
    pub fn close(self) {
        let Self { communicator, mut routes, mut matching } = self;
        for (&peer, route) in routes.iter_mut().filter(|(_, route)| route.has_sent && route.sends.is_empty()) {
            route.headers[0] = [0, FAREWELL];
            let mut farewell = header_transfer(Collective::Send, peer, &mut route.headers[0]);
            // SAFETY: the route outlives the communicator, and sends nothing after this.
            let _ = unsafe { communicator.take_turn(&mut farewell) };
        }
        drop(communicator);
        end_all(&mut routes, &mut matching, Error::Aborted);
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
        end_all(&mut self.routes, &mut self.matching, error);
    }
}

fn end_all(routes: &mut BTreeMap<usize, Box<Route>>, matching: &mut Matching, error: Error) {
    let failure = Arc::new(error);
    for route in std::mem::take(routes).into_values() {
        route.sends.into_iter().for_each(|letter| letter.end(Err(failure.clone())));
        if let Some((_, Inbound::Wanted(letter))) = route.inbound {
            letter.end(Err(failure.clone()));
        }
    }
    matching.receives.drain(..).for_each(|receive| receive.letter.end(Err(failure.clone())));
}

impl Route {
    fn send(&mut self, peer: usize, communicator: &anyccl_host::Communicator) -> Result<bool> {
        let mut moved = false;
        while let Some(letter) = self.sends.front_mut() {
            let (transfer, is_header) = self.outbound.get_or_insert_with(|| {
                (self.headers[0], self.has_sent) = ([letter.tag as u64, letter.array.bytes() as u64], true);
                (header_transfer(Collective::Send, peer, &mut self.headers[0]), true)
            });
            // SAFETY: the route keeps the header and the letter until they have gone, one after the other.
            match unsafe { communicator.take_turn(transfer) }? {
                Turn::Done if *is_header => self.outbound = Some((letter.transfer(Collective::Send, peer), false)),
                Turn::Done => {
                    self.outbound = None;
                    self.sends.pop_front().into_iter().for_each(|letter| letter.end(Ok(None)));
                }
                turn => return Ok(moved || turn == Turn::Moved),
            }
            moved = true;
        }
        Ok(moved)
    }

    fn receive(
        &mut self,
        peer: usize,
        communicator: &anyccl_host::Communicator,
        matching: &mut Matching,
    ) -> Result<bool> {
        let mut moved = false;
        loop {
            if self.has_left {
                let alone = communicator.core.ranks() == 2;
                let needs_it = |receive: &Receive| receive.sender.map_or(alone, |sender| sender == peer);
                while let Some(receive) =
                    matching.receives.iter().position(needs_it).and_then(|at| matching.receives.remove(at))
                {
                    receive.letter.end(Err(Arc::new(Error::PeerDeparted { rank: peer })));
                }
                return Ok(moved);
            }
            let header = &mut self.headers[1];
            let (transfer, inbound) =
                self.inbound.get_or_insert_with(|| (header_transfer(Collective::Recv, peer, header), Inbound::Header));
            // A message that nobody wants yet stays with its sender.
            let is_heard = |receive: &Receive| receive.sender.is_none_or(|sender| sender == peer);
            if matches!(inbound, Inbound::Header) && !matching.receives.iter().any(is_heard) {
                return Ok(moved);
            }
            // SAFETY: the route keeps the memory of the one transfer until it is done.
            match unsafe { communicator.take_turn(transfer) }? {
                Turn::Done => moved = true,
                turn => return Ok(moved || turn == Turn::Moved),
            }
            match self.inbound.take().map(|(_, inbound)| inbound) {
                Some(Inbound::Wanted(mut letter)) => match letter.dense.take() {
                    Some(message) => letter.fill(peer, &message),
                    None => letter.end(Ok(Some(peer))),
                },
                Some(Inbound::Aside(tag, message)) => matching.deliver(peer, tag, message),
                _ if self.headers[1][1] == FAREWELL => self.has_left = true,
                _ => self.inbound = Some(begin_message(peer, self.headers[1], matching)?),
            }
        }
    }
}

fn begin_message(peer: usize, [tag, bytes]: Header, matching: &mut Matching) -> Result<(Transfer, Inbound)> {
    let (tag, bytes) = (tag as i64, bytes as usize);
    let fitting = matching.position(peer, tag).filter(|&at| matching.receives[at].letter.array.bytes() == bytes);
    if let Some(Receive { mut letter, .. }) = fitting.and_then(|at| matching.receives.remove(at)) {
        return Ok((letter.transfer(Collective::Recv, peer), Inbound::Wanted(letter)));
    }
    let mut message = room(bytes)?;
    Ok((transfer(Collective::Recv, peer, message.as_mut_ptr() as usize, bytes), Inbound::Aside(tag, message)))
}
