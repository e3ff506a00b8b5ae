//! Each end tells the other, over the authenticated socket, its tag and the address of its endpoint.

use super::endpoint::MOST_ADDRESS_BYTES;
use super::pipe::FabricPipe;
use super::protocol::TAG_INDEX_MASK;
use super::receiver::Receiver;
use super::seat::Seat;
use crate::opening::{Stage, say};
use crate::{Error, Result, Socket};

const MARK: &[u8; 8] = b"fabric 1";
pub const GREETING_BYTES: usize = MARK.len() + size_of::<u64>() + MOST_ADDRESS_BYTES;

pub fn greeting(seat: &Seat) -> Vec<u8> {
    let mut greeting = [MARK.as_slice(), &seat.tag.to_le_bytes(), &seat.endpoint.address].concat();
    greeting.resize(GREETING_BYTES, 0);
    greeting
}

/// The peer's number in the seat's endpoint, and its tag.
pub fn read_greeting(seat: &Seat, greeting: &[u8]) -> Result<(u64, u64)> {
    let parts = greeting.strip_prefix(MARK).and_then(|rest| rest.split_first_chunk());
    let (tag, address) = parts.ok_or_else(|| Error::invalid("no greeting for libfabric"))?;
    let tag = u64::from_le_bytes(*tag);
    if tag & (TAG_INDEX_MASK | !seat.endpoint.domain.limits.tag_mask) != 0 {
        return Err(Error::invalid("a tag that this provider cannot carry"));
    }
    Ok((seat.endpoint.resolve(address)?, tag))
}

pub fn start(socket: Socket, mut seat: Seat) -> Result<Stage> {
    let mut receiver = Receiver::default();
    receiver.fill_window(&mut seat)?;
    say(&socket, &greeting(&seat))?;
    Ok(Stage::after_reading(socket, GREETING_BYTES, move |socket, greeting| {
        seat.peer = read_greeting(&seat, greeting)?;
        Ok(Stage::Open(Box::new(FabricPipe::new(socket, seat, receiver))))
    }))
}
