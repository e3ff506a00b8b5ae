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
pub const OPERATIONS: usize = RECEIVES + 2 * DEPTH + 1;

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
}

impl Operation {
    /// The receives come first.
    pub fn index(self) -> usize {
        match self {
            Self::ReceiveHead(number) => number as usize % WINDOW,
            Self::ReceiveBody => WINDOW,
            Self::ReceiveGrant => WINDOW + 1,
            Self::SendHead(number) | Self::SendLabel(number) => RECEIVES + number as usize % DEPTH,
            Self::SendBody(number) => RECEIVES + DEPTH + number as usize % DEPTH,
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

/// What a pipe says on its socket as it is dropped, since the fabric may lose its last acknowledgements.
#[derive(Clone, Copy)]
pub struct Farewell {
    pub received: u64,
    pub sent: u64,
}

impl Farewell {
    pub fn to_bytes(self) -> [u8; 16] {
        (u128::from(self.sent) << 64 | u128::from(self.received)).to_le_bytes()
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let both = u128::from_le_bytes(bytes.try_into().ok()?);
        Some(Self { received: both as u64, sent: (both >> 64) as u64 })
    }
}
