//! The messages between this rank and one other. A header goes before each.

use std::collections::VecDeque;
use std::sync::Arc;

use anyccl_host::{Transfer, Turn};

use super::array::room;
use super::letter::{Letter, transfer};
use super::matching::Matching;
use crate::raw::Collective;
use crate::{Error, Result};

/// A tag and a size.
type Header = [u64; 2];

/// In place of a size: the sender is leaving. A receive from any rank then carries on without it.
const FAREWELL: u64 = u64::MAX;

enum Inbound {
    Header,
    Wanted(Letter),
    Aside(i64, Vec<u8>),
}

/// It stays where it is, since transfers point to its headers.
#[derive(Default)]
pub struct Route {
    pub sends: VecDeque<Letter>,
    /// The first send's, and whether that is still its header.
    outbound: Option<(Transfer, bool)>,
    inbound: Option<(Transfer, Inbound)>,
    headers: [Header; 2],
    has_sent: bool,
    has_left: bool,
}

impl Route {
    pub fn is_receiving(&self) -> bool {
        self.inbound.as_ref().is_some_and(|(_, inbound)| !matches!(inbound, Inbound::Header))
    }

    pub fn into_letters(self) -> impl Iterator<Item = Letter> {
        let wanted = if let Some((_, Inbound::Wanted(letter))) = self.inbound { Some(letter) } else { None };
        self.sends.into_iter().chain(wanted)
    }

    /// Tells a peer that has been sent to that this rank is leaving, if that needs no waiting.
    ///
    /// # Safety
    /// The route must outlive the communicator, and send nothing after this.
    pub unsafe fn bid_farewell(&mut self, peer: usize, communicator: &anyccl_host::Communicator) {
        if self.has_sent && self.sends.is_empty() {
            self.headers[0] = [0, FAREWELL];
            // SAFETY: passed on from the caller.
            let _ =
                unsafe { communicator.take_turn(&mut header_transfer(Collective::Send, peer, &mut self.headers[0])) };
        }
    }

    pub fn send(&mut self, peer: usize, communicator: &anyccl_host::Communicator) -> Result<bool> {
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

    pub fn receive(
        &mut self,
        peer: usize,
        communicator: &anyccl_host::Communicator,
        matching: &mut Matching,
    ) -> Result<bool> {
        let mut moved = false;
        loop {
            if self.has_left {
                while let Some(letter) = matching.take_needing(peer, communicator.core.ranks() == 2) {
                    letter.end(Err(Arc::new(Error::PeerDeparted { rank: peer })));
                }
                return Ok(moved);
            }
            let header = &mut self.headers[1];
            let (transfer, inbound) =
                self.inbound.get_or_insert_with(|| (header_transfer(Collective::Recv, peer, header), Inbound::Header));
            // A message that nobody wants yet stays with its sender.
            if matches!(inbound, Inbound::Header) && !matching.hears(peer) {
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
    if let Some(mut letter) = matching.take_fitting(peer, tag, bytes) {
        return Ok((letter.transfer(Collective::Recv, peer), Inbound::Wanted(letter)));
    }
    let mut message = room(bytes)?;
    Ok((transfer(Collective::Recv, peer, message.as_mut_ptr() as usize, bytes), Inbound::Aside(tag, message)))
}

fn header_transfer(collective: Collective, peer: usize, header: &mut Header) -> Transfer {
    transfer(collective, peer, header.as_mut_ptr() as usize, size_of::<Header>())
}
