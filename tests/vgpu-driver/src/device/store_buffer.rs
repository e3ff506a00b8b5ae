//! Holds a block's stores back, so that they reach memory late and out of order unless a fence intervenes.

use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::line;

const SLOTS: usize = 256;
/// Long enough for another process or a CPU rank to see a flag and read what should have preceded it.
const STALL: Duration = Duration::from_micros(200);

/// A thread, between two of its block's barriers.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Author {
    pub thread: u32,
    pub barriers: u32,
}

impl Author {
    /// Whether what `self` did so far happens before what `other` does now.
    #[inline]
    fn precedes(self, other: Self) -> bool {
        self.thread == other.thread || self.barriers != other.barriers
    }
}

/// A store of at most 8 bytes. Zero `bytes` marks a free slot.
#[derive(Clone, Copy, Default)]
struct Store {
    address: u64,
    value: u64,
    bytes: u32,
    author: Author,
    /// It arrives together with the rest of its line.
    is_in_line: bool,
}

impl Store {
    #[inline]
    fn arrive(&mut self) {
        let Self { address, value, bytes, .. } = *self;
        // SAFETY: the caller of `StoreBuffer::store` promised an aligned address that stays valid.
        unsafe {
            match bytes {
                0 => {}
                1 => AtomicU8::from_ptr(address as _).store(value as u8, Release),
                2 => AtomicU16::from_ptr(address as _).store(value as u16, Release),
                4 => AtomicU32::from_ptr(address as _).store(value as u32, Release),
                _ => AtomicU64::from_ptr(address as _).store(value, Release),
            }
        }
        (self.bytes, self.is_in_line) = (0, false);
    }
}

/// Stores to one 8-byte word share a slot, so they stay in order. A store that loses its slot arrives.
pub struct StoreBuffer {
    slots: Box<[Store; SLOTS]>,
    /// A bit for each slot that may be in use.
    used: [u64; SLOTS / 64],
    has_new_stores: bool,
    stalled_until: Option<Instant>,
}

#[inline]
fn slot_of(address: u64) -> usize {
    ((address / 8).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOTS.ilog2())) as usize
}

impl StoreBuffer {
    pub fn new() -> Self {
        let slots = Box::new([Store::default(); SLOTS]);
        Self { slots, used: [0; SLOTS / 64], has_new_stores: false, stalled_until: None }
    }

    pub fn is_empty(&self) -> bool {
        self.used == [0; SLOTS / 64]
    }

    /// # Safety
    /// `address` is aligned to `bytes`, which is 1, 2, 4 or 8, and stays valid until the buffer is empty.
    #[inline]
    pub unsafe fn store(&mut self, address: u64, bytes: u32, value: u64, author: Author) {
        self.hold(Store { address, value, bytes, author, is_in_line: false });
    }

    /// # Safety
    /// `address` is that of an aligned line, which stays valid until the buffer is empty.
    pub unsafe fn store_line(&mut self, address: u64, words: &line::Words, author: Author) {
        // Neighbouring words never share a slot, so none of these evicts another.
        for (address, &value) in (address..).step_by(8).zip(words.as_flattened()) {
            self.hold(Store { address, value, bytes: 8, author, is_in_line: true });
        }
    }

    #[inline]
    fn hold(&mut self, store: Store) {
        let slot = slot_of(store.address);
        self.vacate(slot);
        self.slots[slot] = store;
        self.used[slot / 64] |= 1 << (slot % 64);
        self.has_new_stores = true;
    }

    #[inline]
    fn vacate(&mut self, slot: usize) {
        if !self.slots[slot].is_in_line {
            return self.slots[slot].arrive();
        }
        let start = self.slots[slot].address / line::BYTES * line::BYTES;
        (start..start + line::BYTES).step_by(8).for_each(|address| self.slots[slot_of(address)].arrive());
    }

    /// # Safety
    /// `address` is valid and aligned to `bytes`, which is 1, 2, 4 or 8.
    #[inline]
    pub unsafe fn load(&mut self, address: u64, bytes: u32, reader: Author) -> u64 {
        let pending = &self.slots[slot_of(address)];
        if pending.address / 8 == address / 8 && pending.author.precedes(reader) {
            if (pending.address, pending.bytes) == (address, bytes) {
                return pending.value;
            }
            self.vacate(slot_of(address));
        }
        // SAFETY: the caller's promise.
        unsafe {
            match bytes {
                1 => AtomicU8::from_ptr(address as _).load(Acquire).into(),
                2 => AtomicU16::from_ptr(address as _).load(Acquire).into(),
                4 => AtomicU32::from_ptr(address as _).load(Acquire).into(),
                _ => AtomicU64::from_ptr(address as _).load(Acquire),
            }
        }
    }

    /// Makes way for an atomic operation.
    pub fn deliver_word(&mut self, address: u64) {
        self.vacate(slot_of(address));
    }

    /// Delivers the thread's own stores, and those that others made before the last barrier.
    pub fn fence(&mut self, thread: Author) {
        self.deliver(|store| store.author.precedes(thread));
    }

    /// Lets some stores arrive at the end of a turn, and returns whether any did.
    pub fn trickle(&mut self, random: &mut Rng) -> bool {
        let has_new_stores = std::mem::take(&mut self.has_new_stores);
        if self.is_empty() || (!has_new_stores && self.stalled_until.is_some_and(|end| Instant::now() < end)) {
            return false;
        }
        let arrived = self.deliver(|_| random.u8(..4) != 0);
        self.stalled_until = (has_new_stores && random.u8(..8) == 0).then(|| Instant::now() + STALL);
        arrived
    }

    fn deliver(&mut self, mut is_due: impl FnMut(&Store) -> bool) -> bool {
        let before = self.used;
        for (index, mut remaining) in before.into_iter().enumerate() {
            while remaining != 0 {
                let bit = remaining.trailing_zeros();
                remaining &= remaining - 1;
                let slot = 64 * index + bit as usize;
                // One word decides for a line, or lines would hardly ever be late.
                let store = &self.slots[slot];
                if (!store.is_in_line || store.address.is_multiple_of(line::BYTES)) && is_due(store) {
                    self.vacate(slot);
                    self.used[index] &= !(1 << bit);
                }
            }
        }
        self.used != before
    }
}
