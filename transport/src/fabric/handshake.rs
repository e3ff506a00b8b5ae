//! Each end tells the other, over the authenticated socket, its tag, its terms and the address of its endpoint.

use std::time::Duration;

use super::endpoint::MOST_ADDRESS_BYTES;
use super::pipe::FabricPipe;
use super::protocol::TAG_INDEX_MASK;
use super::receiver::Receiver;
use super::ring::{Ring, Writer};
use super::seat::Seat;
use super::sender::Sender;
use super::trial::Trial;
use crate::opening::{Stage, say};
use crate::{Error, Result, Socket};

const MARK: [u8; 8] = *b"fabric 2";
/// The mark, the tag, whether it may fall back, and the ring.
const WORDS: usize = 7;
pub const GREETING_BYTES: usize = 8 * WORDS + MOST_ADDRESS_BYTES;

#[derive(Clone, Copy, Default)]
pub struct Terms {
    /// For how long the fabric may fail to deliver.
    pub limit: Option<Duration>,
    /// On TCP, if the fabric fails its trial.
    pub may_fall_back: bool,
    /// Even where the provider suits a ring.
    pub posts_receives: bool,
}

pub struct Greeting {
    /// The peer's number in the seat's endpoint, and its tag.
    pub peer: (u64, u64),
    may_fall_back: bool,
    pub ring: Option<Ring>,
}

pub fn greeting(seat: &Seat, may_fall_back: bool, ring: Option<Ring>) -> Vec<u8> {
    let Ring { bytes, address, key, secret } = ring.unwrap_or_default();
    let words: [_; WORDS] =
        [u64::from_le_bytes(MARK), seat.tag, may_fall_back.into(), bytes as u64, address, key, secret];
    let mut greeting = [words.map(u64::to_le_bytes).as_flattened(), &seat.endpoint.address].concat();
    greeting.resize(GREETING_BYTES, 0);
    greeting
}

pub fn read_greeting(seat: &Seat, greeting: &[u8]) -> Result<Greeting> {
    let (words, endpoint) = greeting.split_at(8 * WORDS);
    let [mark, tag, may_fall_back, bytes, address, key, secret] =
        std::array::from_fn(|word| u64::from_le_bytes(words.as_chunks().0[word]));
    let ring = (bytes != 0).then_some(Ring { bytes: bytes as usize, address, key, secret });
    if mark.to_le_bytes() != MARK || ring.is_some_and(|ring| !ring.is_valid()) {
        return Err(Error::invalid("no greeting for libfabric"));
    }
    if tag & (TAG_INDEX_MASK | !seat.endpoint.domain.limits.tag_mask) != 0 {
        return Err(Error::invalid("a tag that this provider cannot carry"));
    }
    Ok(Greeting { peer: (seat.endpoint.resolve(endpoint)?, tag), may_fall_back: may_fall_back != 0, ring })
}

pub fn start(socket: Socket, mut seat: Seat, Terms { limit, may_fall_back, posts_receives }: Terms) -> Result<Stage> {
    let wants_ring = seat.endpoint.domain.limits.is_stream && !posts_receives;
    let (ring, reader) = wants_ring.then(|| seat.open_ring()).transpose()?.unzip();
    say(&socket, &greeting(&seat, may_fall_back, ring))?;
    Ok(Stage::after_reading(socket, GREETING_BYTES, move |socket, greeting| {
        let theirs = read_greeting(&seat, greeting)?;
        let may_fall_back = may_fall_back && theirs.may_fall_back;
        seat.peer = theirs.peer;
        let open = match reader.zip(theirs.ring) {
            Some((reader, ring)) => FabricPipe::opener(Writer::new(ring, &socket), reader, limit),
            None => {
                let mut receiver = Receiver::default();
                receiver.fill_window(&mut seat)?;
                FabricPipe::opener(Sender::default(), receiver, limit)
            }
        };
        Ok(Trial::start(socket, seat, limit, may_fall_back, open))
    }))
}
