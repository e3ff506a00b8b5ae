//! The proxy's side of a far link's pinned memory. Messages are numbered, and the numbers wrap.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use anyccl_kernels::abi::{FarLink, Room, SLOTS};
use anyccl_transport::{DeviceFabric, Label};

use crate::driver::Address;
use crate::pool::Lot;

/// A link's inbound slots, each followed by its outbound ones.
pub struct Slots {
    pub pinned: Lot,
    /// Those for long messages, if they are in device memory.
    pub long: Option<Address>,
    /// The longest message.
    pub bytes: usize,
}

impl Slots {
    /// Of one pinned slot.
    pub fn pinned_bytes(long: Option<Address>, bytes: usize) -> usize {
        if long.is_some() { DeviceFabric::SHORT_BYTES } else { bytes }
    }
}

pub struct Fifos {
    head: *mut FarLink,
    pinned: Lot,
    pinned_bytes: usize,
    pub slot_bytes: usize,
}

// SAFETY: the memory is lent to this, not to a thread.
unsafe impl Send for Fifos {}

macro_rules! word {
    ($atomic:ident, $fifos:expr, $($field:tt)*) => {
        // SAFETY: the head is valid and aligned, and kernels access its words atomically too.
        unsafe { $atomic::from_ptr(&raw mut (*$fifos.head).$($field)*) }
    };
}

fn place(message: u32) -> usize {
    message as usize % SLOTS
}

impl Fifos {
    /// Starts as if `count` messages had gone each way.
    ///
    /// # Safety
    /// `head` and `slots` must be zeroed, aligned room for a link, which no kernel uses yet and which outlives the result.
    pub unsafe fn new(head: *mut FarLink, peer: usize, slots: Slots, count: u32) -> Self {
        let (Slots { pinned, long, bytes: slot_bytes }, rank) = (slots, peer as u32);
        let pinned_bytes = Slots::pinned_bytes(long, slot_bytes);
        let rooms = [(pinned.address, pinned_bytes), (long.unwrap_or(pinned.address), slot_bytes)];
        let rooms = rooms.map(|(address, bytes)| Room { address, slot_bytes: bytes as u64 });
        let (credit, sent, received, wanted, released) = (count, count, count, count, count);
        // SAFETY: promised by the caller.
        unsafe { head.write(FarLink { rooms, rank, credit, sent, received, wanted, released, ..head.read() }) };
        Self { head, pinned, pinned_bytes, slot_bytes }
    }

    pub fn slot_in(&self, message: u32) -> *mut u8 {
        self.pinned.pointer.wrapping_add(place(message) * self.pinned_bytes)
    }

    pub fn slot_out(&self, message: u32) -> *const u8 {
        self.slot_in(message).wrapping_add(SLOTS * self.pinned_bytes)
    }

    /// The label of an outbound message, if a kernel has posted it.
    pub fn posted(&self, message: u32) -> Option<Label> {
        let stamp = word!(AtomicU64, self, stamps_out[place(message)]).load(Acquire);
        let bytes = || word!(AtomicU32, self, lengths_out[place(message)]).load(Relaxed);
        (stamp as u32 == message).then(|| Label { fingerprint: (stamp >> 32) as u32, bytes: bytes() })
    }

    /// Gives back the outbound slots up to this message's.
    pub fn release(&self, message: u32) {
        word!(AtomicU32, self, credit).store(message, Release);
    }

    /// The last inbound message that a kernel has asked for.
    pub fn wanted(&self) -> u32 {
        word!(AtomicU32, self, wanted).load(Acquire)
    }

    pub fn has_room_for(&self, message: u32) -> bool {
        message.wrapping_sub(word!(AtomicU32, self, released).load(Acquire)) <= SLOTS as u32
    }

    /// The kernel checks fingerprint and length with one load.
    pub fn post(&self, message: u32, label: Label) {
        let stamp = u64::from(label.fingerprint.wrapping_add(label.bytes)) << 32 | u64::from(message);
        word!(AtomicU64, self, stamps_in[place(message)]).store(stamp, Release);
    }
}
