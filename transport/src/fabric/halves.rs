//! What a pipe needs of a protocol: [tagged messages](super::protocol), or [writes to a ring](super::ring).

use super::liaison::Liaison;
use super::memory::Span;
use super::protocol::Operation;
use super::seat::Seat;
use crate::{Label, Result};

pub trait Sending: Send {
    /// Whether the memory of a long message must stay mapped after its send.
    const REGISTERS: bool;

    /// How many sends have finished, which is the number of the first that has not.
    fn finished(&self) -> u64;

    fn unfinished(&self) -> usize;

    /// `head` is the send's slot, and has its label and a short message's data.
    ///
    /// # Safety
    /// For a long message, as for `Pipe::send`.
    unsafe fn start(&mut self, head: Span, label: Label, data: *const u8);

    /// Takes completions, and posts what the receiver allows.
    fn advance(&mut self, seat: &mut Seat, liaison: &mut Liaison) -> Result<()>;

    /// Finishes the sends that a peer had received when it left. Their completions may never come.
    fn finish_up_to(&mut self, seat: &mut Seat, received: u64);

    /// Whether it has waited for something that the peer has since said on the socket.
    fn can_go_on(&self, _: &Liaison) -> bool {
        false
    }

    /// Whether it has something to do that no completion will tell of.
    fn must_retry(&self) -> bool;

    fn awaited(&self) -> impl Iterator<Item = Operation>;
}

pub trait Receiving: Send {
    /// How many messages have been handed over, which is the number of the next.
    fn received(&self) -> u64;

    /// # Safety
    /// As for `Pipe::receive`, with its address and capacity as the `room`.
    unsafe fn advance(
        &mut self,
        seat: &mut Seat,
        liaison: &Liaison,
        room: (*mut u8, usize),
        lasts: bool,
    ) -> Result<Option<Label>>;

    /// As for [`Sending`].
    fn must_retry(&self) -> bool;

    fn awaited(&self) -> Operation;
}
