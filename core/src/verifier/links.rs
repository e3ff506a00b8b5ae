//! The FIFOs between one lane of all ranks.

use std::ops::Range;

use smallvec::SmallVec;

use super::Need;
use super::order::{Event, Snapshot};
use super::program::Action;

pub struct Message {
    pub sender: Event,
    /// Where the run keeps its data.
    pub parts: Range<usize>,
    /// What the receiver learns from it. Both are taken when they are learnt, since all would fill the memory.
    pub sent_after: Snapshot,
    /// What the sender learns when it uses the slot again.
    pub freed_after: Snapshot,
}

#[derive(Clone, Default)]
struct Link {
    /// Every message so far.
    sent: SmallVec<[u32; 4]>,
    taken: usize,
}

pub struct Links {
    ranks: usize,
    room: usize,
    /// By sender, then by receiver.
    links: Vec<Link>,
    messages: Vec<Message>,
}

impl Links {
    pub fn new(ranks: usize, room: usize) -> Self {
        Self { ranks, room, links: vec![Link::default(); ranks * ranks], messages: Vec::new() }
    }

    fn link(&self, from: usize, to: usize) -> &Link {
        &self.links[from * self.ranks + to]
    }

    /// Something that keeps the step from running, and the peer that owes it.
    pub fn obstacle(&self, rank: usize, action: &Action<'_>) -> Option<(Need, usize)> {
        let queued = |link: &Link| link.sent.len() - link.taken;
        let empty = action.takes.iter().find(|take| queued(self.link(take.peer, rank)) == 0);
        let full = || action.sends.iter().find(|send| queued(self.link(rank, send.peer)) >= self.room);
        empty.map(|take| (Need::Message, take.peer)).or_else(|| full().map(|send| (Need::Room, send.peer)))
    }

    pub fn send(&mut self, from: usize, to: usize, sender: Event, parts: Range<usize>) {
        self.links[from * self.ranks + to].sent.push(self.messages.len() as u32);
        self.messages.push(Message {
            sender,
            parts,
            sent_after: Snapshot::default(),
            freed_after: Snapshot::default(),
        });
    }

    pub fn take(&mut self, from: usize, to: usize) -> &Message {
        self.links[from * self.ranks + to].taken += 1;
        self.last_taken(from, to)
    }

    pub fn last_taken(&mut self, from: usize, to: usize) -> &mut Message {
        let link = self.link(from, to);
        let index = link.sent[link.taken - 1];
        &mut self.messages[index as usize]
    }

    pub fn last_sent(&mut self, from: usize, to: usize) -> &mut Message {
        let link = self.link(from, to);
        let index = link.sent[link.sent.len() - 1];
        &mut self.messages[index as usize]
    }

    /// What came with the credit for the last message sent. The first few of a call may find their slots free.
    pub fn take_credit(&mut self, from: usize, to: usize) -> Snapshot {
        let sent = &self.link(from, to).sent;
        let predecessor = (sent.len() - 1).checked_sub(self.room).map(|index| sent[index] as usize);
        predecessor.map_or_else(Snapshot::default, |at| std::mem::take(&mut self.messages[at].freed_after))
    }

    /// A message that has not been taken, and its receiver.
    pub fn leftover(&self) -> Option<(&Message, usize)> {
        let (index, link) = self.links.iter().enumerate().find(|(_, link)| link.taken < link.sent.len())?;
        Some((&self.messages[link.sent[link.taken] as usize], index % self.ranks))
    }
}
