//! A rank's last calls, and what it waits for. Whatever runs the calls writes it, with a few relaxed stores each: the
//! calling thread on a CPU, and the kernel on a GPU, so that replays of graphs count. Any thread may read it.
//!
//! | Words | Hold |
//! |---|---|
//! | 1 | How many calls have begun, on all tracks: the *order* of the last. |
//! | [`WAITS`] | Each a wait: 16 bits each for track, peer, the call's number and a *pulse*, from the top down. |
//! | 3 for each of the last [`DEPTH`] or more calls of each track | Order above number; number above 48 bits of bytes; number, with its top bit set, above [`kinds`]. |
//! | 1 | The [`Horizon`], which the host writes. |
//!
//! A track numbers its calls in 31 bits. An entry counts only if its three words have one number, so they may arrive in
//! any order. A wait is never cleared: it lasts for as long as its pulse keeps changing.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};

use crate::device::{Task, Track};
use crate::{Collective, DataType, Op, Reduction};

/// More than a GPU's FIFO holds, so a rank that only sends has not forgotten the call that its peer is in.
pub const DEPTH: usize = 16;
/// Likewise for a CPU's, in a communicator of up to so many ranks. Beyond, the journal would take too long to read.
pub const CPU_DEPTH: (usize, usize) = (128, 256);
pub const WAITS: usize = 64;
pub const ENTRY_WORDS: usize = 3;
const ENTRIES_AT: usize = 1 + WAITS;
/// Among the [`kinds`].
const IS_EMPTY: u32 = 1 << 14;
const NUMBER_MASK: u32 = u32::MAX >> 1;

pub const fn words_for(ranks: usize) -> usize {
    entry_at(1 + 2 * ranks, 0, DEPTH) + 1
}

/// Calls that can begin even though the rank waits. Until they have, its waits prove no deadlock.
#[derive(Clone, Copy)]
pub enum Horizon {
    /// All up to this order, since a device need not start all of a launch at once.
    Order(u32),
    /// Any, from now on: a graph may be replayed beside other work.
    Open,
}

impl Horizon {
    /// By one thread at a time.
    pub fn note(self, journal: &[AtomicU64]) {
        let word = match self {
            Self::Order(order) => 1 << 32 | u64::from(order),
            Self::Open => u64::MAX,
        };
        journal.last().filter(|old| old.load(Relaxed) != u64::MAX).inspect(|old| old.store(word, Relaxed));
    }
}

#[inline(always)]
pub fn index_of(track: Track) -> usize {
    match track {
        Track::Collectives => 0,
        Track::Send(peer) => 1 + 2 * peer,
        Track::Recv(peer) => 2 + 2 * peer,
    }
}

/// What a call is, but for its size: the root or peer in the upper half, and the collective in the lowest four bits.
#[inline(always)]
pub fn kinds(task: &Task) -> u32 {
    let (shape, has_factor) = (&task.shape, task.scaling == Reduction::Scale);
    let small = shape.collective as u32 | (shape.data_type as u32) << 4 | (shape.op as u32) << 10;
    small | if task.bytes == 0 { IS_EMPTY } else { 0 } | u32::from(has_factor) << 15 | (shape.root as u32) << 16
}

/// The depth is a power of two.
#[inline(always)]
const fn entry_at(track: usize, number: u32, depth: usize) -> usize {
    ENTRIES_AT + (track * depth + (number as usize & (depth - 1))) * ENTRY_WORDS
}

/// Writes a journal from the CPU.
pub struct Recorder {
    words: Arc<[AtomicU64]>,
    depth: usize,
    order: u32,
    /// By track: that of its next call.
    numbers: Box<[u32]>,
}

impl Recorder {
    /// Each track counts from `first`.
    pub fn new(ranks: usize, first: u32) -> Self {
        let depth = if ranks <= CPU_DEPTH.1 { CPU_DEPTH.0 } else { DEPTH };
        // SAFETY: zero is an atomic integer. Only the pages that are used take memory.
        let words = unsafe { Arc::new_zeroed_slice(entry_at(1 + 2 * ranks, 0, depth) + 1).assume_init() };
        Self { words, depth, order: 0, numbers: vec![first; 1 + 2 * ranks].into() }
    }

    pub fn words(&self) -> Arc<[AtomicU64]> {
        self.words.clone()
    }

    /// Once for each call, as it begins. Returns its number.
    #[inline(always)]
    pub fn begin(&mut self, task: &Task) -> u32 {
        let track = index_of(task.track);
        let number = self.numbers[track] & NUMBER_MASK;
        (self.numbers[track], self.order) = (number + 1, self.order.wrapping_add(1));
        let (order, tag) = (u64::from(self.order), u64::from(number));
        let entry = &self.words[entry_at(track, number, self.depth)..][..ENTRY_WORDS];
        entry[0].store(order << 32 | tag, Relaxed);
        entry[1].store(tag << 48 | task.bytes as u64, Relaxed);
        entry[2].store((1 << 31 | tag) << 32 | u64::from(kinds(task)), Relaxed);
        self.words[0].store(order, Relaxed);
        number
    }

    /// Now and then while the last calls of these tracks wait in vain, each for that peer.
    pub fn note_waits(&self, waits: impl Iterator<Item = (Track, usize)>) {
        for (word, (track, peer)) in self.words[1..ENTRIES_AT].iter().zip(waits) {
            let (track, pulse) = (index_of(track), (word.load(Relaxed) as u16).wrapping_add(1));
            let quarters = [track as u16, peer as u16, self.numbers[track].wrapping_sub(1) as u16, pulse];
            word.store(quarters.into_iter().fold(0, |word, quarter| word << 16 | u64::from(quarter)), Relaxed);
        }
    }
}

/// A call that a rank has begun.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub order: u32,
    /// On its track, from 0.
    pub number: u32,
    bytes: u64,
    kinds: u32,
}

impl Entry {
    #[cfg(test)]
    pub fn example(collective: Collective, number: u32, root: u32) -> Self {
        Self { order: number, number, bytes: 4, kinds: collective as u32 | root << 16 }
    }

    fn collective(self) -> Option<Collective> {
        Collective::ALL.get(self.kinds as usize & 0xf).copied()
    }

    fn root(self) -> usize {
        self.kinds as usize >> 16
    }

    pub fn track(self) -> Track {
        match self.collective() {
            Some(Collective::Send) => Track::Send(self.root()),
            Some(Collective::Recv) => Track::Recv(self.root()),
            _ => Track::Collectives,
        }
    }

    pub fn is_transfer(self) -> bool {
        self.track() != Track::Collectives
    }

    /// Whether no rank can finish it before all have begun it.
    pub fn needs_all(self) -> bool {
        self.collective().is_some_and(Collective::needs_all)
    }

    /// Whether all that `rank` can wait for in it, once `peer` has ended it, is for `peer` to take its data.
    pub fn only_sends(self, rank: usize, peer: usize) -> bool {
        match self.collective() {
            Some(Collective::Broadcast | Collective::Scatter) => self.root() == rank,
            Some(Collective::Reduce | Collective::Gather) => self.root() == peer,
            _ => false,
        }
    }

    /// Whether a rank that has begun this call has begun the one of that number on the same track. Numbers wrap.
    pub fn has_reached(self, number: u32) -> bool {
        (self.number.wrapping_sub(number) << 1) as i32 >= 0
    }

    /// For two ranks' calls on tracks that pair up. The ends of a transfer need only agree on its size.
    pub fn conflicts_with(self, other: Self) -> bool {
        self.number == other.number && (self.bytes != other.bytes || !self.is_transfer() && self.kinds != other.kinds)
    }

    /// For a communicator of so many ranks.
    pub fn describe(self, ranks: usize) -> impl fmt::Display {
        fmt::from_fn(move |f| {
            let (data_type, op) = (self.kinds as usize >> 4 & 0x3f, self.kinds as usize >> 10 & 0xf);
            let (Some(collective), Some(data_type), Some(op)) =
                (self.collective(), DataType::ALL.get(data_type), Op::ALL.get(op))
            else {
                return f.write_str("an unknown call");
            };
            let blocks = if collective.has_block_per_rank() { ranks } else { 1 };
            let (count, number) = (self.bytes as usize / data_type.bytes() / blocks, self.number + 1);
            let size = format_args!("{count} x {data_type}");
            match self.track() {
                Track::Send(peer) => return write!(f, "send #{number} to rank {peer} ({size})"),
                Track::Recv(peer) => return write!(f, "recv #{number} from rank {peer} ({size})"),
                _ if collective == Collective::Barrier => return write!(f, "collective #{number} (barrier)"),
                Track::Collectives => write!(f, "collective #{number} ({collective} of {size}")?,
            }
            if collective.reduces() {
                write!(f, ", {}{op}", if self.kinds >> 15 & 1 == 0 { "" } else { "pre-multiplied " })?;
            }
            if collective.has_root() {
                write!(f, ", root {}", self.root())?;
            }
            f.write_str(")")
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Wait {
    pub call: Entry,
    pub peer: usize,
    pub pulse: u16,
}

/// Reads one.
#[derive(Clone, Copy)]
pub(crate) struct Journal<'a> {
    words: &'a [AtomicU64],
    depth: usize,
    /// The number that each track began with.
    first: u32,
}

impl<'a> Journal<'a> {
    pub fn new(words: &'a [AtomicU64], ranks: usize, first: u32) -> Self {
        Self { words, depth: (words.len() - ENTRIES_AT) / ((1 + 2 * ranks) * ENTRY_WORDS), first }
    }

    pub fn order(self) -> u32 {
        self.words[0].load(Relaxed) as u32
    }

    /// In no order.
    pub fn calls(self, track: Track) -> impl Iterator<Item = Entry> {
        self.calls_at(index_of(track))
    }

    fn calls_at(self, track: usize) -> impl Iterator<Item = Entry> {
        self.entries(entry_at(track, 0, self.depth)..entry_at(track + 1, 0, self.depth))
    }

    /// Likewise.
    pub fn all_calls(self) -> impl Iterator<Item = Entry> {
        self.entries(ENTRIES_AT..self.words.len())
    }

    pub fn last(self, track: Track) -> Option<Entry> {
        last_of(self.calls(track))
    }

    fn entries(self, words: std::ops::Range<usize>) -> impl Iterator<Item = Entry> {
        self.words.get(words).unwrap_or_default().as_chunks::<ENTRY_WORDS>().0.iter().filter_map(move |words| {
            let [stamp, size, kinds] = words.each_ref().map(|word| word.load(Relaxed));
            let number = stamp as u32;
            let entry = Entry {
                order: (stamp >> 32) as u32,
                number: number.wrapping_sub(self.first) & NUMBER_MASK,
                bytes: size << 16 >> 16,
                kinds: kinds as u32,
            };
            // A word that has yet to be written would pass for the size of a call with number 0.
            let has_size = size != 0 || entry.kinds & IS_EMPTY != 0;
            (kinds >> 32 == u64::from(1 << 31 | number) && (size >> 48) as u16 == number as u16 && has_size)
                .then_some(entry)
        })
    }

    /// Whether no call can begin until its waits have ended.
    pub fn is_at_horizon(self) -> bool {
        let word = self.words.last().map_or(0, |word| word.load(Relaxed));
        let has_reached = |order: u32| order.wrapping_sub(word as u32) as i32 >= 0;
        word == 0 || word != u64::MAX && self.all_calls().any(|call| has_reached(call.order))
    }

    pub fn wait_words(self) -> [u64; WAITS] {
        std::array::from_fn(|slot| self.words[1 + slot].load(Relaxed))
    }

    /// `None` if the rank has gone on to another collective. A block that sits out short transfers does not count them,
    /// so the number of a transfer's wait says nothing.
    pub fn wait(self, word: u64) -> Option<Wait> {
        let [track, peer, number, pulse] = [48, 32, 16, 0].map(|shift| (word >> shift) as u16);
        let call = last_of(self.calls_at(track.into()))?;
        (call.is_transfer() || call.number.wrapping_add(self.first) as u16 == number).then_some(Wait {
            call,
            peer: peer.into(),
            pulse,
        })
    }
}

/// Of one track.
pub(crate) fn last_of(calls: impl Iterator<Item = Entry>) -> Option<Entry> {
    calls.reduce(|last, call| if call.has_reached(last.number) { call } else { last })
}

const _: () = assert!(Collective::ALL.len() <= 16 && Op::ALL.len() <= 16, "`kinds` has four bits for each");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_proves_nothing_short_of_the_horizon() {
        let words: Vec<_> = (0..words_for(2)).map(|_| AtomicU64::new(0)).collect();
        let journal = Journal::new(&words, 2, 0);
        let begin_send = |order: u64, number: u64| {
            let entry = [order << 32 | number, number << 48 | 4, (1 << 31 | number) << 32 | Collective::Send as u64];
            words[entry_at(1, number as u32, DEPTH)..]
                .iter()
                .zip(entry)
                .for_each(|(word, new)| word.store(new, Relaxed));
            journal.is_at_horizon()
        };
        assert!(begin_send(1, 0));
        Horizon::Order(69).note(&words);
        assert_eq!([begin_send(35, 1), begin_send(69, 2)], [false, true]);
        [Horizon::Open, Horizon::Order(1)].into_iter().for_each(|horizon| horizon.note(&words));
        assert!(!journal.is_at_horizon());
        // From a block that has sat out the first two.
        assert_eq!(journal.wait(1 << 48 | 7).map(|wait| wait.call.number), Some(2));
    }

    #[test]
    fn an_entry_is_never_read_with_a_size_or_kind_that_has_yet_to_arrive() {
        let words_of = |number: u64, bytes: u64| [number, number << 48 | bytes, (1 << 31 | number) << 32 | bytes << 16];
        for (old, number) in [([0; ENTRY_WORDS], 0), (words_of(0, 4), DEPTH as u64)] {
            for arrived in 0..1 << ENTRY_WORDS {
                let words: Vec<_> = (0..words_for(1)).map(|_| AtomicU64::new(0)).collect();
                for (at, new) in words_of(number, 8).into_iter().enumerate() {
                    words[ENTRIES_AT + at].store(if arrived >> at & 1 == 0 { old[at] } else { new }, Relaxed);
                }
                let last = Journal::new(&words, 1, 0).last(Track::Collectives);
                let read = last.filter(|call| u64::from(call.number) == number).map(|call| (call.bytes, call.root()));
                assert!(read == Some((8, 8)) || read.is_none() && arrived != 0b111, "{arrived:b}: {read:?}");
            }
        }
    }
}
