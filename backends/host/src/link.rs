//! The FIFOs between two CPU ranks, laid out so that as few cache lines as possible change cores.
//!
//! A write to a line that the peer has read must first take the line back, which costs as much as the read did. So
//! both ends write where they have just read. The two directions' notices share lines, and the slots belong to no
//! direction: a receiver keeps the slot that it has emptied for its own next message, and hands back its coldest.
//!
//! Where an end keeps sending and hears nothing, there is nothing to answer in, and short messages take a
//! [queue](crate::queue) instead. The receiver merges the two by the number of notices that each entry comes after.

use std::cell::UnsafeCell;

use crate::cache::{LINE_BYTES, prefetch};
use crate::queue::{self, Belt};
use crate::slots::{FreeSlots, Receipt};
use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{AtomicU64, Padded};
use crate::wait::Doorbell;

/// Notices that may be on their way in each direction.
pub const DEPTH: usize = 8;
/// What fits beside a notice.
pub const INLINE_BYTES: usize = 16;

const NUMBER_BITS: u32 = 24;
pub const NUMBER_MASK: u64 = (1 << NUMBER_BITS) - 1;
/// Beside a slot's number: the message's data is in the notice, and the slot only stands for its room.
const UNTOUCHED: u64 = 0x10;
/// Likewise: the slot is still being written, as far as [`Lines::progress`] says.
const EARLY: u64 = 0x20;
const WHOLE: u64 = u64::MAX;
/// So many messages without one from the peer make a flow one-way.
const MONOLOGUE: u64 = 2;
/// A longer message is faster in a slot, and is queued only if none is free.
const SHORT_BYTES: usize = 768;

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
    /// For each notice, the bytes of an early message that are in its slot.
    progress: [Padded<[AtomicU64; DEPTH]>; 2],
    /// For the queue from that end.
    pub freed: [Padded<AtomicU64>; 2],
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

/// What a message may travel in.
#[derive(Clone, Copy)]
pub enum Size {
    /// So many bytes, which fit a notice.
    Inline(usize),
    Bytes(usize),
    /// It is written in parts, and may fill a slot.
    Slot,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Carrier {
    Notice,
    Slot,
    /// The slot of the message that it answers.
    Turn,
    Queue,
}

pub enum Arrival {
    NotYet,
    /// The peer is in another call.
    Mismatch,
    /// So many bytes are there, and the rest is being written.
    Partly(*mut u8, usize),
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
    written: [u8; 2],
    /// Which of the likely slots was last right.
    pattern: usize,
    outgoing: queue::Sender,
    incoming: queue::Receiver,
    /// What `sent` was when this end last consumed a message.
    answered: u64,
    /// Likewise `received`, when it last sent a notice.
    heard: u64,
    /// That of the last [`room`](Self::room).
    leaving_in: Carrier,
    /// That of the last [`arrival`](Self::arrival).
    arrived_in: Carrier,
    /// Its position in the island.
    pub peer: usize,
}

// SAFETY: the pointers are to shared memory, which no thread owns.
unsafe impl Send for Link {}

impl Link {
    /// `doorbell` is the peer's. The lower rank's `slots` and `belts` come first. Both ends count from `first`.
    ///
    /// # Safety
    /// All pointers must outlive the link, `lines` must be unused, and the only other user of lines, slots and belts
    /// must be the peer's link.
    pub unsafe fn new(
        rank: usize,
        peer: usize,
        lines: *const Lines,
        slots: [*mut u8; 2 * DEPTH],
        belts: [Belt; 2],
        doorbell: *const Doorbell,
        first: u64,
    ) -> Self {
        let end = usize::from(rank > peer);
        let mut free = FreeSlots::default();
        (0..DEPTH).for_each(|slot| free.put_cold((end * DEPTH + slot) as u64));
        Self {
            lines,
            end,
            doorbell,
            sent: first,
            acknowledged: first,
            received: first,
            receipt: Receipt(first << Receipt::SLOT_BITS),
            free,
            slots,
            written: [0; 2],
            pattern: 0,
            outgoing: queue::Sender::new(belts[end]),
            incoming: queue::Receiver::new(belts[1 - end]),
            answered: first,
            heard: first,
            leaving_in: Carrier::Slot,
            arrived_in: Carrier::Slot,
            peer,
        }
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
    fn take_in(&mut self, receipt: Receipt, put: impl Fn(&mut FreeSlots, u64)) {
        let news = receipt.news(self.acknowledged);
        self.acknowledged += news;
        (0..news).rev().for_each(|age| put(&mut self.free, receipt.0 >> (4 * age) & 0xf));
    }

    /// Where to write the next message, if there is room for it. Changes nothing that the peer sees.
    #[inline(always)]
    pub fn room(&mut self, size: Size) -> Option<*mut u8> {
        let queued = match size {
            Size::Inline(bytes) | Size::Bytes(bytes) if self.sent - self.answered >= MONOLOGUE => Some(bytes),
            _ => None,
        };
        let is_short = queued.is_some_and(|bytes| bytes <= SHORT_BYTES && self.outgoing.takes(bytes));
        // Long messages keep to the few slots that come back, which stay in the cache and spare the rest page faults.
        let is_long = queued.is_some_and(|bytes| !self.outgoing.takes(bytes));
        if is_long || !is_short && self.free.count == 0 {
            let put = if is_long { FreeSlots::put_warm } else { FreeSlots::put_cold };
            self.take_in(Receipt(self.lines().receipts[!self.end & 1].0.load(Acquire)), put);
        }
        if is_short || self.free.count == 0 {
            self.leaving_in = Carrier::Queue;
            return queued.filter(|&bytes| self.outgoing.takes(bytes)).and_then(|bytes| self.outgoing.room(bytes));
        }
        let inline = matches!(size, Size::Inline(_));
        self.leaving_in = if inline { Carrier::Notice } else { Carrier::Slot };
        Some(if inline { self.next_out().inline.get().cast() } else { self.slot(self.free.warmest()) })
    }

    /// Makes the arrival's slot the room, if both are slots. It must then be consumed before the answer is posted.
    #[inline(always)]
    pub fn answer_in_place(&mut self) -> bool {
        let can = self.leaving_in == Carrier::Slot && self.arrived_in == Carrier::Slot;
        if can {
            self.leaving_in = Carrier::Turn;
        }
        can
    }

    /// Sends what was written to [`room`](Self::room).
    #[inline(always)]
    pub fn post(&mut self, fingerprint: u32) {
        if self.leaving_in == Carrier::Queue {
            self.outgoing.post(fingerprint, self.sent as u8);
            return self.wake_peer();
        }
        self.post_notice(fingerprint, 0);
    }

    /// Sends a slot of which only so many bytes are written. No other message may be sent before [`finish`](Self::finish).
    #[inline(always)]
    pub fn post_early(&mut self, fingerprint: u32, bytes: usize) {
        assert!(self.leaving_in == Carrier::Slot);
        self.progress(self.end, self.sent).store(bytes as u64, Relaxed);
        self.post_notice(fingerprint, EARLY);
    }

    #[inline(always)]
    pub fn extend(&self, bytes: usize) {
        self.progress(self.end, self.sent - 1).store(bytes as u64, Release);
    }

    #[inline(always)]
    pub fn finish(&self) {
        self.progress(self.end, self.sent - 1).store(WHOLE, Release);
        self.wake_peer();
    }

    #[inline(always)]
    fn progress(&self, end: usize, message: u64) -> &AtomicU64 {
        &self.lines().progress[end & 1].0[message as usize % DEPTH]
    }

    #[inline(always)]
    fn post_notice(&mut self, fingerprint: u32, flags: u64) {
        let inline = self.leaving_in == Carrier::Notice;
        let slot = if inline { self.free.take_coldest() | UNTOUCHED } else { self.free.take_warmest() };
        if !inline {
            self.written = [self.written[1], slot as u8];
        }
        let notice = self.next_out();
        notice.receipt.store(self.receipt.0, Relaxed);
        let number = (self.sent + 1) & NUMBER_MASK;
        notice.stamp.store(u64::from(fingerprint) << 32 | (slot | flags) << NUMBER_BITS | number, Release);
        (self.sent, self.heard) = (self.sent + 1, self.received);
        self.wake_peer();
    }

    /// Where the next message may come. Where both ends send and then receive, it is the slot that this end sent before
    /// its last; where they take turns, its last; and where messages flow one way, the one that it gave longest ago.
    #[inline(always)]
    fn likely_slots(&self) -> [u8; 3] {
        [self.written[0], self.written[1], (self.receipt.0 >> (Receipt::SLOT_BITS - 4)) as u8 & 0xf]
    }

    /// Fetches the next message from where the pattern of the last would have it, so that data and notice travel at
    /// the same time.
    #[inline(always)]
    pub fn anticipate(&self, bytes: usize) {
        let slot = match self.arrived_in {
            Carrier::Queue => self.incoming.data(bytes),
            _ => self.slot(self.likely_slots()[self.pattern].into()),
        };
        for at in (0..bytes).step_by(LINE_BYTES) {
            prefetch(slot.wrapping_add(at));
        }
    }

    #[inline(always)]
    pub fn arrival(&mut self, fingerprint: u32) -> Arrival {
        // The notice first: if it has come, so have the entries before it.
        let notice = self.next_in();
        let stamp = notice.stamp.load(Acquire);
        let (carrier, theirs, data) = match self.incoming.first() {
            Some(entry) if entry.mark == self.received as u8 => (Carrier::Queue, entry.fingerprint, entry.data),
            _ if (stamp ^ (self.received + 1)) & NUMBER_MASK != 0 => return Arrival::NotYet,
            _ if stamp >> NUMBER_BITS & UNTOUCHED != 0 => {
                (Carrier::Notice, (stamp >> 32) as u32, notice.inline.get().cast())
            }
            _ => (Carrier::Slot, (stamp >> 32) as u32, self.slot(stamp >> NUMBER_BITS)),
        };
        self.arrived_in = carrier;
        if theirs != fingerprint {
            return Arrival::Mismatch;
        }
        let is_early = carrier == Carrier::Slot && stamp >> NUMBER_BITS & EARLY != 0;
        match if is_early { self.progress(!self.end, self.received).load(Acquire) } else { WHOLE } {
            WHOLE => Arrival::At(data),
            bytes => Arrival::Partly(data, bytes as usize),
        }
    }

    /// Whether the last message came in the queue.
    #[inline(always)]
    pub fn is_streaming(&self) -> bool {
        self.arrived_in == Carrier::Queue
    }

    /// Frees the message that [`arrival`](Self::arrival) showed.
    #[inline(always)]
    pub fn consume(&mut self) {
        self.answered = self.sent;
        if self.arrived_in == Carrier::Queue {
            if self.incoming.consume() {
                self.wake_peer();
            }
            return;
        }
        let notice = self.next_in();
        let (slot, receipt) = (notice.stamp.load(Relaxed) >> NUMBER_BITS, Receipt(notice.receipt.load(Relaxed)));
        self.take_in(receipt, FreeSlots::put_cold);
        let mut given = slot & 0xf;
        if slot & UNTOUCHED == 0 {
            let likely = self.likely_slots();
            if u64::from(likely[self.pattern]) != given {
                self.pattern = likely.iter().position(|&it| u64::from(it) == given).unwrap_or(self.pattern);
            }
            // An end that only listens has no use for it.
            if self.received - self.heard < MONOLOGUE || self.leaving_in == Carrier::Turn {
                self.free.put_warm(given);
                given = self.free.take_coldest();
            }
        }
        self.received += 1;
        self.receipt = self.receipt.plus(given);
        self.lines().receipts[self.end & 1].0.store(self.receipt.0, Release);
        self.wake_peer();
    }
}
