//! How messages cross a fabric.
//!
//! A message's head is its label and, if it is short, its data. A receiver keeps a window of receives posted for
//! heads. A long message's data follows as a body, once the receiver has checked the length, posted a receive of
//! exactly that length, and said so in a grant. Grants also move the window on. So data never arrives unexpected, which
//! providers answer with copies, stalls or unbounded queues. Each receive has its own tag, so order does not depend on
//! the provider.

use crate::{DEPTH, Label};

pub const SHORT_BYTES: usize = 8 << 10;
pub const HEAD_BYTES: usize = (Label::BYTES + SHORT_BYTES).next_multiple_of(64);
pub const GRANT_BYTES: usize = 8;
pub const WINDOW: usize = 8;
/// The low bits of a tag name a receive. The others are random, and name the pipe.
pub const TAG_INDEX_MASK: u64 = 0xf;
pub const RECEIVES: usize = WINDOW + 2;
pub const WRITES: usize = 2 * DEPTH;
pub const OPERATIONS: usize = RECEIVES + WRITES + 1;

pub fn is_short(label: Label) -> bool {
    label.bytes as usize <= SHORT_BYTES
}

pub fn head_bytes(label: Label) -> usize {
    Label::BYTES + if is_short(label) { label.bytes as usize } else { 0 }
}

/// What a pipe can have posted. The numbers count messages.
#[derive(Clone, Copy)]
pub enum Operation {
    ReceiveHead(u64),
    ReceiveBody,
    ReceiveGrant,
    /// With the data. Like a body, it completes only once it no longer depends on its endpoint.
    SendHead(u64),
    /// The head of a long message, whose grant shows that it has arrived.
    SendLabel(u64),
    SendBody(u64),
    /// Reads back from the body that has just come into device memory.
    Flush,
    /// In place of all those: a chunk on its way to the peer's ring, by its own number.
    Write(u64),
    /// Is never posted, and completes when the awaited chunk has come into the pipe's ring.
    Landing,
}

impl Operation {
    /// The receives come first.
    pub fn index(self) -> usize {
        match self {
            Self::ReceiveHead(number) => number as usize % WINDOW,
            Self::ReceiveBody | Self::Landing => WINDOW,
            Self::ReceiveGrant => WINDOW + 1,
            Self::SendHead(number) | Self::SendLabel(number) => RECEIVES + number as usize % DEPTH,
            Self::SendBody(number) => RECEIVES + DEPTH + number as usize % DEPTH,
            Self::Write(number) => RECEIVES + number as usize % WRITES,
            Self::Flush => OPERATIONS - 1,
        }
    }
}

/// How far a receiver has come. It only grows, so grants may arrive in any order.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Grant(pub u64);

impl Grant {
    pub fn new(received: u64, awaits_body: bool) -> Self {
        Self(2 * received + u64::from(awaits_body))
    }

    /// # Safety
    /// Its bytes must be readable there.
    pub unsafe fn read(from: *const u8) -> Self {
        // SAFETY: passed on from the caller.
        Self(u64::from_le_bytes(unsafe { from.cast::<[u8; GRANT_BYTES]>().read() }))
    }

    pub fn received(self) -> u64 {
        self.0 / 2
    }

    pub fn allows_head(self, number: u64) -> bool {
        number < self.received() + WINDOW as u64
    }

    pub fn allows_body(self, number: u64) -> bool {
        self >= Self::new(number, true)
    }
}

impl Label {
    /// # Safety
    /// Its bytes must be readable there.
    pub(super) unsafe fn read(from: *const u8) -> Self {
        // SAFETY: passed on from the caller.
        Self::from_bytes(unsafe { from.cast::<[u8; Self::BYTES]>().read() })
    }
}
