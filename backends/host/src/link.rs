//! The FIFOs between two CPU ranks, laid out so that as few cache lines as possible change cores.
//!
//! A write to a line that the peer has read must first take the line back, which costs as much as the read did. So
//! both ends write where they have just read. The two directions' notices share lines, and the slots belong to no
//! direction: a receiver keeps the slot that it has emptied for its own next message, and hands back its coldest.

use std::cell::UnsafeCell;

use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{AtomicU64, Padded};
use crate::wait::Doorbell;

/// Messages that may be on their way in each direction.
pub const DEPTH: usize = 8;
/// What fits beside a notice.
pub const INLINE_BYTES: usize = 16;

const NUMBER_BITS: u32 = 24;
pub const NUMBER_MASK: u64 = (1 << NUMBER_BITS) - 1;
/// Beside a slot's number: the message's data is in the notice, and the slot only stands for its room.
const UNTOUCHED: u64 = 0x10;

#[derive(Default)]
#[repr(C)]
struct Notice {
    inline: UnsafeCell<[u64; 2]>,
    /// The sender's latest [`Receipt`], which spares the receiver a look at `Lines::receipts`.
    receipt: AtomicU64,
    /// Fingerprint, slot and message number, from the top down. Written last.
    stamp: AtomicU64,
}

/// Indexed by end: 0 for the lower rank.
#[derive(Default)]
#[repr(C)]
pub struct Lines {
    notices: [Padded<[Notice; 2]>; DEPTH],
    receipts: [Padded<AtomicU64>; 2],
}

impl Lines {
    /// Before either end uses them. Zeros could otherwise pass for the stamp or receipt of a message that has yet to come.
    pub fn count_from(&self, first: u64) {
        self.notices
            .iter()
            .flat_map(|ends| &ends.0)
            .for_each(|notice| notice.stamp.store(first & NUMBER_MASK, Relaxed));
        self.receipts.iter().for_each(|receipt| receipt.0.store(first << Receipt::SLOT_BITS, Relaxed));
    }
}

/// How many messages an end has consumed, above the slots that it gave for the last `DEPTH`, the latest lowest.
#[derive(Clone, Copy)]
struct Receipt(u64);

impl Receipt {
    const SLOT_BITS: u32 = 4 * DEPTH as u32;

    #[inline(always)]
    fn plus(self, given: u64) -> Self {
        let slots = (self.0 << 4 | given) & ((1 << Self::SLOT_BITS) - 1);
        Self((self.0 >> Self::SLOT_BITS).wrapping_add(1) << Self::SLOT_BITS | slots)
    }

    /// How many more messages this covers than the first `known`. An old receipt covers none.
    #[inline(always)]
    fn news(self, known: u64) -> u64 {
        let ahead = (self.0 >> Self::SLOT_BITS).wrapping_sub(known) & (u64::MAX >> Self::SLOT_BITS);
        if ahead <= DEPTH as u64 { ahead } else { 0 }
    }
}

/// The slots that an end may write, four bits each, the most recently touched lowest.
#[derive(Clone, Copy)]
struct FreeSlots {
    slots: u64,
    count: u64,
}

impl FreeSlots {
    #[inline(always)]
    fn warmest(self) -> u64 {
        self.slots & 0xf
    }

    #[inline(always)]
    fn take_warmest(&mut self) -> u64 {
        let slot = self.warmest();
        *self = Self { slots: self.slots >> 4, count: self.count - 1 };
        slot
    }

    #[inline(always)]
    fn take_coldest(&mut self) -> u64 {
        self.count -= 1;
        let slot = self.slots >> (4 * self.count);
        self.slots &= (1 << (4 * self.count)) - 1;
        slot
    }

    #[inline(always)]
    fn put_warm(&mut self, slot: u64) {
        *self = Self { slots: self.slots << 4 | slot, count: self.count + 1 };
    }

    #[inline(always)]
    fn put_cold(&mut self, slot: u64) {
        *self = Self { slots: self.slots | slot << (4 * self.count), count: self.count + 1 };
    }
}

pub enum Arrival {
    NotYet,
    /// The peer is in another call.
    Mismatch,
    At(*mut u8),
}

/// One end of a link.
pub struct Link {
    lines: *const Lines,
    end: usize,
    doorbell: *const Doorbell,
    sent: u64,
    /// How many of those the peer is known to have consumed.
    acknowledged: u64,
    received: u64,
    receipt: Receipt,
    free: FreeSlots,
    slots: [*mut u8; 2 * DEPTH],
    /// The slots of the last two messages sent that had data, the latest last.
    written: [*mut u8; 2],
    /// Its position in the island.
    pub peer: usize,
}

// SAFETY: the pointers are to shared memory, which no thread owns.
unsafe impl Send for Link {}

impl Link {
    /// `doorbell` is the peer's. The lower rank's `slots` come first. Both ends count from `first`.
    ///
    /// # Safety
    /// All pointers must outlive the link, `lines` must be unused, and the only other user of lines and slots must be
    /// the peer's link.
    pub unsafe fn new(
        rank: usize,
        peer: usize,
        lines: *const Lines,
        slots: [*mut u8; 2 * DEPTH],
        doorbell: *const Doorbell,
        first: u64,
    ) -> Self {
        let end = usize::from(rank > peer);
        let mut free = FreeSlots { slots: 0, count: 0 };
        (0..DEPTH).for_each(|slot| free.put_cold((end * DEPTH + slot) as u64));
        let (sent, acknowledged, received, receipt) = (first, first, first, Receipt(first << Receipt::SLOT_BITS));
        Self { lines, end, doorbell, sent, acknowledged, received, receipt, free, slots, written: [slots[0]; 2], peer }
    }

    #[inline(always)]
    fn lines(&self) -> &Lines {
        // SAFETY: promised to `new`.
        unsafe { &*self.lines }
    }

    #[inline(always)]
    fn next_out(&self) -> &Notice {
        &self.lines().notices[self.sent as usize % DEPTH].0[self.end & 1]
    }

    #[inline(always)]
    fn next_in(&self) -> &Notice {
        &self.lines().notices[self.received as usize % DEPTH].0[!self.end & 1]
    }

    #[inline(always)]
    fn slot(&self, slot: u64) -> *mut u8 {
        self.slots[slot as usize % (2 * DEPTH)]
    }

    #[inline(always)]
    fn wake_peer(&self) {
        // SAFETY: promised to `new`.
        unsafe { &*self.doorbell }.ring();
    }

    #[inline(always)]
    fn take_in(&mut self, receipt: Receipt) {
        let news = receipt.news(self.acknowledged);
        self.acknowledged += news;
        (0..news).rev().for_each(|age| self.free.put_cold(receipt.0 >> (4 * age) & 0xf));
    }

    /// Where to write the next message, if there is room for it. Changes nothing that the peer sees.
    #[inline(always)]
    pub fn room(&mut self, inline: bool) -> Option<*mut u8> {
        if self.free.count == 0 {
            self.take_in(Receipt(self.lines().receipts[!self.end & 1].0.load(Acquire)));
            if self.free.count == 0 {
                return None;
            }
        }
        Some(if inline { self.next_out().inline.get().cast() } else { self.slot(self.free.warmest()) })
    }

    /// Sends what was written to [`room`](Self::room). If a message in a slot is consumed between the two, that slot
    /// is sent instead.
    #[inline(always)]
    pub fn post(&mut self, inline: bool, fingerprint: u32) {
        let slot = if inline { self.free.take_coldest() | UNTOUCHED } else { self.free.take_warmest() };
        if !inline {
            self.written = [self.written[1], self.slot(slot)];
        }
        let notice = self.next_out();
        notice.receipt.store(self.receipt.0, Relaxed);
        notice.stamp.store(u64::from(fingerprint) << 32 | slot << NUMBER_BITS | (self.sent + 1) & NUMBER_MASK, Release);
        self.sent += 1;
        self.wake_peer();
    }

    /// Fetches the slot in which the next message will probably come, so that data and notice travel at the same time.
    /// Where both ends send and then receive, it is the one that this end sent before its last. Where messages flow one
    /// way, it is the one that this end gave longest ago.
    #[inline(always)]
    pub fn anticipate(&self, bytes: usize, is_one_way: bool) {
        let slot = if is_one_way { self.slot(self.receipt.0 >> (Receipt::SLOT_BITS - 4)) } else { self.written[0] };
        for at in (0..bytes).step_by(64) {
            prefetch(slot.wrapping_add(at));
        }
    }

    #[inline(always)]
    pub fn arrival(&self, fingerprint: u32) -> Arrival {
        let notice = self.next_in();
        let stamp = notice.stamp.load(Acquire);
        if (stamp ^ (self.received + 1)) & NUMBER_MASK != 0 {
            Arrival::NotYet
        } else if (stamp >> 32) as u32 != fingerprint {
            Arrival::Mismatch
        } else if stamp >> NUMBER_BITS & UNTOUCHED != 0 {
            Arrival::At(notice.inline.get().cast())
        } else {
            Arrival::At(self.slot(stamp >> NUMBER_BITS))
        }
    }

    /// Frees the message that [`arrival`](Self::arrival) showed.
    #[inline(always)]
    pub fn consume(&mut self) {
        let notice = self.next_in();
        let (slot, receipt) = (notice.stamp.load(Relaxed) >> NUMBER_BITS, Receipt(notice.receipt.load(Relaxed)));
        self.take_in(receipt);
        let mut given = slot & 0xf;
        if slot & UNTOUCHED == 0 {
            self.free.put_warm(given);
            given = self.free.take_coldest();
        }
        self.received += 1;
        self.receipt = self.receipt.plus(given);
        self.lines().receipts[self.end & 1].0.store(self.receipt.0, Release);
        self.wake_peer();
    }
}

#[inline(always)]
fn prefetch(line: *const u8) {
    // SAFETY: a prefetch changes nothing and never faults.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(line.cast());
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) line, options(nostack, readonly, preserves_flags));
    }
}
