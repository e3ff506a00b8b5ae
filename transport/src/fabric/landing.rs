//! The memory that a peer writes its messages to, and how its reader tells that a chunk is whole.
//!
//! A write could bring a completion, but `ofi_rxm` crashes if such a write is cut short. So a chunk ends in a *seal*,
//! which is a secret and the chunk's number. TCP brings the seal last, and the provider writes only under the
//! endpoint's lock.

use super::abi::FI_REMOTE_WRITE;
use super::endpoint::Status;
use super::memory::Buffer;
use super::protocol::Operation::Landing;
use super::ring::{Cursor, Reader, Ring};
use super::seat::Seat;
use crate::opening::random;
use crate::{Label, Result};

/// The next chunk of a ring.
#[derive(Clone, Copy)]
pub struct Chunk {
    pub ring: *const u8,
    pub cursor: Cursor,
    /// Unless it is a message's first: the label, and how many bytes have come before.
    pub begun: Option<(Label, usize)>,
}

// SAFETY: the ring is the endpoint's, not a thread's.
unsafe impl Send for Chunk {}

impl Chunk {
    pub fn start(&self) -> *const u8 {
        self.ring.wrapping_add(self.cursor.offset())
    }

    /// If it is whole, its label and how many of the message's bytes have come before.
    ///
    /// # Safety
    /// The ring's endpoint must be locked.
    pub unsafe fn landed(&self) -> Option<(Label, usize)> {
        // SAFETY: nothing writes now, and even a stale label gives a chunk that fits the overhang.
        unsafe {
            let (label, done) = self.begun.unwrap_or_else(|| (Label::read(self.start()), 0));
            let (label_bytes, data_bytes) = self.cursor.chunk(label, done);
            let seal = self.start().add(label_bytes + data_bytes).cast::<[u8; _]>().read();
            (seal == self.cursor.seal()).then_some((label, done))
        }
    }
}

impl Seat {
    /// The reader must be used with this seat.
    pub fn open_ring(&self) -> Result<(Ring, Reader)> {
        let (domain, mut state) = (&self.endpoint.domain, self.endpoint.state.lock());
        let bytes = Ring::bytes_after(state.rings.len());
        let buffer = Buffer::with_access(domain, Ring::memory_bytes(bytes), FI_REMOTE_WRITE)?;
        let start = buffer.span(0, bytes).expect("the buffer holds the ring").start;
        let address = if domain.limits.reads_by_address { start.addr() as u64 } else { 0 };
        let ring = Ring { bytes, address, key: buffer.key(), secret: u64::from_le_bytes(random()?) };
        state.rings.push(buffer);
        // SAFETY: the endpoint keeps the memory, and the seat the endpoint.
        Ok((ring, unsafe { Reader::new(start, ring) }))
    }

    /// As [`Chunk::landed`]. If it has not, [`Landing`] completes once it has.
    ///
    /// # Safety
    /// It must be in this seat's ring.
    pub unsafe fn await_chunk(&mut self, chunk: Chunk) -> Option<(Label, usize)> {
        let mut state = self.endpoint.state.lock();
        // SAFETY: it is locked.
        let landed = unsafe { chunk.landed() };
        state.occupant(self.index).statuses[Landing.index()] = Status::Idle;
        state.awaited_chunks.retain(|&(seat, _)| seat != self.index);
        state.awaited_chunks.extend(landed.is_none().then_some((self.index, chunk)));
        landed
    }
}
