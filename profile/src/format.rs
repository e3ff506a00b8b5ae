//! The file, in little-endian words of 64 bits: [`MAGIC`], [`VERSION`], and then chunks.
//!
//! A chunk has three words (its kind, the bytes of its description, the words of its body), a description in
//! postcard's encoding, padded to whole words, and a body that its process keeps changing. Kind 0 ends the file.
//!
//! Stored files must open in every later release. So no structure here ever changes: a description or a body may grow at
//! its end, and all else that is new takes a new kind of chunk. Readers skip what they do not know. The version goes up
//! only if they would otherwise be misled.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use serde::{Deserialize, Serialize};

pub const MAGIC: [u8; 16] = *b"anyccl profile\n\0";
pub const VERSION: u64 = 1;
pub const EXTENSION: &str = "anyprof";

/// The first chunk: a [`ProcessInfo`] and [`ProcessWords`].
pub(crate) const PROCESS: u64 = 1;
/// No description, and any number of [`Event`]s.
pub(crate) const EVENTS: u64 = 2;
/// For each communicator of the process: a [`RankInfo`] and [`RankWords`].
pub(crate) const RANK: u64 = 3;

pub const MOST_RANKS: usize = 2048;
pub const MOST_EVENTS: usize = 1 << 28;
pub const MOST_CALL_NAMES: usize = 32;
/// The calls that a device runs come first among the names.
pub const MOST_DEVICE_CALL_NAMES: usize = 16;
/// Class `c` has the sizes whose highest bit is bit `c - 1`, and the last has all above too.
pub(crate) const SIZE_CLASSES: usize = 40;
pub(crate) const BINS: usize = 1024;
pub(crate) const SAMPLES: usize = 128;
/// In an event of no rank.
pub(crate) const NO_RANK: u16 = u16::MAX;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProcessInfo {
    pub host: String,
    pub program: String,
    pub pid: u32,
    /// Equal for processes whose [clocks](crate::clock::now) are one.
    pub clock: String,
    /// One moment, on that clock and in nanoseconds since 1970.
    pub born: u64,
    pub born_on_wall: u64,
    pub calls: Vec<String>,
    pub steps: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RankInfo {
    /// The same on all its ranks.
    pub communicator: u128,
    pub rank: u32,
    pub ranks: u32,
    pub backend: String,
    /// Equal for ranks that share a GPU. `None` on a CPU, whose device time is in its process's ticks.
    pub gpu: Option<[u8; 16]>,
}

/// Unless said otherwise, one thread at a time changes it.
#[repr(transparent)]
pub(crate) struct Word(AtomicU64);

impl Word {
    #[inline]
    pub fn get(&self) -> u64 {
        u64::from_le(self.0.load(Acquire))
    }

    #[inline]
    pub fn set(&self, value: u64) {
        self.0.store(value.to_le(), Release);
    }

    #[inline]
    pub fn add(&self, amount: u64) {
        self.set(self.get().saturating_add(amount));
    }

    /// From any thread. Returns the value before.
    pub fn add_shared(&self, amount: u64) -> u64 {
        let add = |word| Some(u64::from_le(word).saturating_add(amount).to_le());
        u64::from_le(self.0.fetch_update(Relaxed, Relaxed, add).unwrap_or_else(|word| word))
    }
}

impl From<[u8; 8]> for Word {
    fn from(bytes: [u8; 8]) -> Self {
        Self(u64::from_ne_bytes(bytes).into())
    }
}

/// # Safety
/// The type consists of [`Word`]s alone.
pub(crate) unsafe trait Words: Sized {
    const WORDS: usize = size_of::<Self>() / 8;

    /// As many as fit.
    #[inline]
    fn view(words: &[Word]) -> &[Self] {
        // SAFETY: any words are a valid value, and are aligned for it.
        unsafe { std::slice::from_raw_parts(words.as_ptr().cast(), words.len() / Self::WORDS) }
    }
}

// SAFETY: it is one.
unsafe impl Words for Word {}
// SAFETY: an array has no padding.
unsafe impl<T: Words, const N: usize> Words for [T; N] {}

macro_rules! words {
    ($($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty,)* })*) => {$(
        $(#[$doc])*
        #[repr(C)]
        pub(crate) struct $name { $($(#[$field_doc])* pub $field: $type,)* }

        const _: () = assert!(size_of::<$name>() == 0 $(+ 8 * <$type as Words>::WORDS)*);
        // SAFETY: so do its fields, as just asserted.
        unsafe impl Words for $name {}
    )*};
}

words! {
    Tally {
        count: Word,
        total: Word,
        min: Word,
        max: Word,
    }

    /// In the process's ticks.
    ApiTally {
        time: Tally,
        errors: Word,
    }

    /// In the device's ticks.
    Traffic {
        time: Tally,
        bytes: Tally,
    }

    /// Another clock showed `reading` within `error` nanoseconds of `time` on the process's. Void if `error` is 0.
    Sample {
        reading: Word,
        time: Word,
        error: Word,
    }

    /// The best sample of each of a series of ever longer periods.
    Samples {
        since: Word,
        best: [Sample; SAMPLES],
    }

    /// A rank's device time in those collectives that need all ranks, by their number among all collectives.
    Waits {
        /// One more than the highest number.
        collectives: Word,
        /// A bin covers `1 << level` numbers, and `bins[level % 2]` is in use.
        level: Word,
        /// All ones where a call is missing.
        bins: [[Word; BINS]; 2],
    }

    Event {
        start: Word,
        end: Word,
        /// The root or peer, above 48 bits of bytes.
        size: Word,
        /// From the top: 32 bits of detail, 16 of the rank's place among the file's, 8 of name and 8 of [`Layer`].
        /// It is written last.
        tag: Word,
    }

    ProcessWords {
        /// Nonzero once the process has begun to exit.
        has_ended: Word,
        threads: Word,
        /// No event lies beyond so many.
        events_taken: Word,
        dropped_events: Word,
        unrecorded_ranks: Word,
        /// Of the process's ticks.
        ticks: Samples,
        /// The calls that belong to no one rank.
        api: [ApiTally; MOST_CALL_NAMES],
    }

    RankWords {
        /// Of the API, and of the device.
        dropped_events: [Word; 2],
        /// Records of calls that a GPU overwrote before they were read.
        lost_records: Word,
        api: [ApiTally; MOST_CALL_NAMES],
        device: [[Traffic; SIZE_CLASSES]; MOST_DEVICE_CALL_NAMES],
        waits: Waits,
        gpu_ticks: Samples,
        /// Of the clock of rank 0.
        root_clock: Samples,
    }
}

/// What an event is, and what its detail then means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Layer {
    /// A call as its thread sees it, in the process's ticks. The detail is the thread's id.
    Api = 1,
    /// A call as the device runs it. The detail is a collective's number, or all ones.
    Device = 2,
    /// A primitive. The detail is its lane.
    Step = 3,
}

impl Tally {
    #[inline]
    pub fn note(&self, value: u64) {
        let count = self.count.get();
        self.min.set(if count == 0 { value } else { self.min.get().min(value) });
        self.max.set(self.max.get().max(value));
        self.total.add(value);
        self.count.set(count + 1);
    }
}
