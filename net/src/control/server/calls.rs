//! Answers the connections that others make.

use super::Server;
use crate::call::gate::Call;
use crate::call::handshake::Header;
use crate::call::listener::Listener;
use crate::call::wire::{Wire, decode, encode};
use crate::control::link::{Link, Role};
use crate::control::message::{Cause, Opening};
use crate::control::requests::Request;
use crate::id::Venue;
use crate::patience::Ready;
use crate::rendezvous::door::{self, Verdict};
use crate::seat::Contact;
use crate::status::Visitor;

impl Server {
    pub(super) fn take_calls(&mut self, ready: &Ready) -> Vec<Call> {
        let seat = &self.shared.seat;
        let secrets = |header: &Header| {
            let is_here =
                header.instance == seat.contact.instance || header.instance == door::INSTANCE && self.door.is_some();
            (is_here && header.name == seat.id.name && header.to == seat.rank).then_some(seat.id.secret)
        };
        let listeners = self.listeners.iter().chain(self.door.iter().flat_map(|door| &door.listeners));
        self.gate.turn(ready, listeners, &secrets)
    }

    pub(super) fn answer(&mut self, Call { header: Header { from: peer, .. }, opening, mut wire }: Call) {
        match decode(&opening) {
            Ok(Opening::Arrival { ranks, contact }) if peer < ranks => self.admit(peer, ranks, contact, wire),
            _ if peer >= self.shared.seat.ranks => {}
            Ok(Opening::Child) => self.add_link(Link::new(peer, Role::Child, wire)),
            Ok(Opening::Neighbour) => self.add_link(Link::new(peer, Role::Neighbour, wire)),
            Ok(Opening::Request(body)) => self.requests.add(Request { peer, body: body.to_vec(), wire }, &self.shared),
            Ok(Opening::Socket { tag }) if !wire.is_unix() => {
                self.shared.parking.offer(self.shared.seat.rank, (peer, tag), wire);
            }
            Ok(Opening::Question(question)) => {
                // It fits an empty socket.
                wire.post(&self.board.observer.as_ref().map_or(Vec::new(), |observer| observer.answer(peer, question)));
            }
            Ok(Opening::Regroup(body))
                if let Ok(reply) = self.shared.desk.answer(self.shared.seat.rank, peer, body) =>
            {
                wire.post(&reply);
            }
            _ => log::debug!("rank {peer} has opened a call with nonsense"),
        }
    }

    fn admit(&mut self, peer: usize, ranks: usize, contact: Contact, mut wire: Wire) {
        let Some(door) = &mut self.door else { return };
        let was_full = door.is_full();
        let verdict = door.admit(peer, ranks, contact);
        wire.post(&encode(&verdict));
        match verdict {
            Verdict::Admitted(_) => self.add_link(Link::new(peer, Role::Entry, wire)),
            Verdict::OtherSize(_) if !was_full => {
                self.gather.break_now(Cause::OtherSize { peer, theirs: ranks }, &mut self.links);
            }
            Verdict::OtherSize(_) | Verdict::RankTaken => {}
        }
        self.close_spent_door();
    }

    /// A fixed address is free for the next communicator before any rank has finished joining this one. Any other door
    /// stays, to refuse a second holder of a rank.
    pub(super) fn close_spent_door(&mut self) {
        if matches!(self.shared.seat.id.venue, Venue::Fixed(_)) {
            self.door.take_if(|door| door.is_full());
        }
    }

    pub(super) fn admit_visitor(&mut self, ready: &Ready) {
        match (
            self.visitors.as_ref().filter(|&listener| ready.has(listener)).map(Listener::accept),
            &self.board.observer,
        ) {
            (Some(Ok(Some(wire))), Some(observer)) => observer.visit(Visitor(wire)),
            // The caller that there is no room for would keep this thread awake.
            (Some(Err(_)), _) => self.visitors = None,
            _ => {}
        }
    }
}
