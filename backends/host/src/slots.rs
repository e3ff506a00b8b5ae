//! Which of a link's slots an end may write, and how the other end gives them to it.

use crate::link::DEPTH;

/// How many messages an end has consumed, above the slots that it gave for the last `DEPTH`, the latest lowest.
#[derive(Clone, Copy)]
pub struct Receipt(pub u64);

impl Receipt {
    pub const SLOT_BITS: u32 = 4 * DEPTH as u32;

    #[inline(always)]
    pub fn plus(self, given: u64) -> Self {
        let slots = (self.0 << 4 | given) & ((1 << Self::SLOT_BITS) - 1);
        Self((self.0 >> Self::SLOT_BITS).wrapping_add(1) << Self::SLOT_BITS | slots)
    }

    /// How many more messages this covers than the first `known`. An old receipt covers none.
    #[inline(always)]
    pub fn news(self, known: u64) -> u64 {
        let ahead = (self.0 >> Self::SLOT_BITS).wrapping_sub(known) & (u64::MAX >> Self::SLOT_BITS);
        if ahead <= DEPTH as u64 { ahead } else { 0 }
    }
}

/// The slots that an end may write, four bits each, the most recently touched lowest.
#[derive(Clone, Copy, Default)]
pub struct FreeSlots {
    slots: u64,
    pub count: u64,
}

impl FreeSlots {
    #[inline(always)]
    pub fn warmest(self) -> u64 {
        self.slots & 0xf
    }

    #[inline(always)]
    pub fn take_warmest(&mut self) -> u64 {
        let slot = self.warmest();
        *self = Self { slots: self.slots >> 4, count: self.count - 1 };
        slot
    }

    #[inline(always)]
    pub fn take_coldest(&mut self) -> u64 {
        self.count -= 1;
        let slot = self.slots >> (4 * self.count);
        self.slots &= (1 << (4 * self.count)) - 1;
        slot
    }

    #[inline(always)]
    pub fn put_warm(&mut self, slot: u64) {
        *self = Self { slots: self.slots << 4 | slot, count: self.count + 1 };
    }

    #[inline(always)]
    pub fn put_cold(&mut self, slot: u64) {
        *self = Self { slots: self.slots | slot << (4 * self.count), count: self.count + 1 };
    }
}
