//! Short messages that flow one way between two CPU ranks, packed one after the other. Several then change cores in one
//! cache line, and a sender can run far ahead of a receiver that has no core at the moment.
//!
//! An entry is a head word and the data. The word after the last entry is zero, so old data never passes for a head.

use crate::cache::{LINE_BYTES, prefetch_to_write};
use crate::sync::AtomicU64;
use crate::sync::Ordering::{Acquire, Relaxed, Release};

/// The most messages that a queue holds.
pub const DEPTH: usize = 112;
/// In a head, between the fingerprint above and the mark and the length below.
const PRESENT: u64 = 1 << 24;
const LINE_WORDS: usize = LINE_BYTES / size_of::<u64>();
/// From this length on, data begins a cache line, since copies are faster so.
const ALIGNED_WORDS: usize = 32;
/// How far ahead the sender takes back the lines that the receiver has read in the lap before.
const FETCHED_WORDS: usize = 256;

/// A queue's words. An entry begins within the *lap*, and may end beyond it; the next then begins at word 0.
#[derive(Clone, Copy)]
pub struct Belt {
    words: *const AtomicU64,
    lap: usize,
    least_charge: usize,
    /// How much of the lap the receiver has freed, in all.
    freed: *const AtomicU64,
}

impl Belt {
    /// How many words a queue with this lap needs.
    pub const fn words_for(lap: usize) -> usize {
        lap + LINE_WORDS + Self::longest_data(lap)
    }

    #[inline(always)]
    const fn longest_data(lap: usize) -> usize {
        lap / 16
    }

    /// Where the data of an entry begins, given its head's place and the data's length.
    #[inline(always)]
    fn start(at: usize, words: usize) -> usize {
        if words < ALIGNED_WORDS { at + 1 } else { (at + 1).next_multiple_of(LINE_WORDS) }
    }

    /// # Safety
    /// There must be [`words_for`](Self::words_for) the lap, which is under 2^16. They and `freed` must start as zeros,
    /// outlive both ends, and have no user but one [`Sender`] and one [`Receiver`].
    pub unsafe fn new(words: *const AtomicU64, lap: usize, freed: *const AtomicU64) -> Self {
        Self { words, lap, least_charge: lap.div_ceil(DEPTH), freed }
    }

    #[inline(always)]
    fn head(&self, at: usize) -> &AtomicU64 {
        // SAFETY: an entry begins within the lap, whose words were promised to `new`.
        unsafe { &*self.words.add(at) }
    }

    #[inline(always)]
    fn data(&self, at: usize, words: usize) -> *mut u8 {
        self.words.wrapping_add(Self::start(at, words)).cast_mut().cast()
    }

    #[inline(always)]
    fn freed(&self) -> &AtomicU64 {
        // SAFETY: promised to `new`.
        unsafe { &*self.freed }
    }

    /// Where the next entry begins, and how much of the lap this one counts for. The least charge limits their number.
    #[inline(always)]
    fn pass(&self, at: usize, words: usize) -> (usize, u64) {
        let end = Self::start(at, words) + words;
        (if end < self.lap { end } else { 0 }, (end - at).max(self.least_charge) as u64)
    }
}

pub struct Sender {
    belt: Belt,
    at: usize,
    /// Those of the data that [`room`](Self::room) was last asked about.
    words: usize,
    charged: u64,
    known_freed: u64,
    /// The lines before this word have been asked for.
    fetched: usize,
}

impl Sender {
    pub fn new(belt: Belt) -> Self {
        Self { belt, at: 0, words: 0, charged: 0, known_freed: 0, fetched: 0 }
    }

    #[inline(always)]
    pub fn takes(&self, bytes: usize) -> bool {
        bytes.div_ceil(8) <= Belt::longest_data(self.belt.lap)
    }

    /// Where to write a message that it [`takes`](Self::takes), if there is room for it.
    #[inline(always)]
    pub fn room(&mut self, bytes: usize) -> Option<*mut u8> {
        self.words = bytes.div_ceil(8);
        let (_, charge) = self.belt.pass(self.at, self.words);
        // Less than the lap, for the zero that follows.
        let fits = |freed: u64| self.charged + charge - freed < self.belt.lap as u64;
        if !fits(self.known_freed) {
            let freed = self.belt.freed().load(Acquire);
            if !fits(freed) {
                return None;
            }
            self.known_freed = freed;
        }
        Some(self.belt.data(self.at, self.words))
    }

    /// Sends what was written to the room.
    #[inline(always)]
    pub fn post(&mut self, fingerprint: u32, mark: u8) {
        let (next, charge) = self.belt.pass(self.at, self.words);
        self.belt.head(next).store(0, Relaxed);
        let head = u64::from(fingerprint) << 32 | PRESENT | u64::from(mark) << 16 | self.words as u64;
        self.belt.head(self.at).store(head, Release);
        (self.at, self.charged) = (next, self.charged + charge);
        self.fetched = if next == 0 { 0 } else { self.fetched.max(next) };
        while self.fetched < self.belt.lap.min(next + FETCHED_WORDS) {
            prefetch_to_write(self.belt.words.wrapping_add(self.fetched).cast());
            self.fetched += LINE_WORDS;
        }
    }
}

pub struct Entry {
    pub fingerprint: u32,
    /// As the sender gave it.
    pub mark: u8,
    pub data: *mut u8,
}

pub struct Receiver {
    belt: Belt,
    at: usize,
    freed: u64,
    told: u64,
}

impl Receiver {
    pub fn new(belt: Belt) -> Self {
        Self { belt, at: 0, freed: 0, told: 0 }
    }

    #[inline(always)]
    pub fn first(&self) -> Option<Entry> {
        let head = self.belt.head(self.at).load(Acquire);
        let data = || self.belt.data(self.at, (head as u16).into());
        (head != 0).then(|| Entry { fingerprint: (head >> 32) as u32, mark: (head >> 16) as u8, data: data() })
    }

    /// Where the first entry's data will be, if it is so long.
    #[inline(always)]
    pub fn data(&self, bytes: usize) -> *mut u8 {
        self.belt.data(self.at, bytes.div_ceil(8))
    }

    /// Frees the first entry, and returns whether the sender was told. Telling it each time would cost a cache line.
    #[inline(always)]
    pub fn consume(&mut self) -> bool {
        let words = usize::from(self.belt.head(self.at).load(Relaxed) as u16);
        let (next, charge) = self.belt.pass(self.at, words);
        (self.at, self.freed) = (next, self.freed + charge);
        let tells = self.freed - self.told >= self.belt.lap as u64 / 8;
        if tells {
            self.told = self.freed;
            self.belt.freed().store(self.freed, Release);
        }
        tells
    }
}
