use super::board::Departure;
use super::message::{Note, Opening};
use crate::call::dial::Miss;
use crate::call::wire::{Wire, encode};
use crate::patience::Patience;
use crate::seat::{Contact, Seat};

/// What the peer is to this rank.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Parent,
    Child,
    /// Between rank 0 and a rank that it has admitted, until that has its other links.
    Entry,
    /// Carries only news.
    Neighbour,
}

pub struct Link {
    pub peer: usize,
    pub role: Role,
    pub wire: Wire,
    /// The serial of the last change to the board that it has been told of.
    pub told: u64,
    /// What its end would mean. A call that the peer has yet to take up may end whichever way that goes.
    pub ending: Departure,
    pub quiet_beats: u32,
    /// A child has not yet confirmed the last outcome.
    pub owes_receipt: bool,
}

impl Link {
    pub fn new(peer: usize, role: Role, wire: Wire) -> Self {
        Self { peer, role, wire, told: 0, ending: Departure::Gone, quiet_beats: 0, owes_receipt: false }
    }

    /// Calls a peer that is to be this rank's parent or neighbour.
    pub fn open(seat: &Seat, peer: usize, contact: &Contact, role: Role, patience: Patience<'_>) -> Result<Self, Miss> {
        let mut line = seat.call(peer, contact, patience)?;
        line.tell(&encode(&if role == Role::Parent { Opening::Child } else { Opening::Neighbour }), None, patience)?;
        Ok(Self::new(peer, role, line.wire))
    }

    pub fn is_in_tree(&self) -> bool {
        self.role != Role::Neighbour
    }

    pub fn say(&mut self, note: &Note<'_>) {
        self.wire.post(&encode(note));
    }
}

/// Says the same on each.
pub fn say_all<'a>(links: impl Iterator<Item = &'a mut Link>, note: &Note<'_>) {
    let frame = encode(note);
    links.for_each(|link| link.wire.post(&frame));
}
