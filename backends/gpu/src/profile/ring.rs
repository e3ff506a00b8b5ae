//! The rings of [`Record`]s. A kernel overwrites what has not been read, and the laps in the words show that.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyccl_core::{Result, SharedMemory};
use anyccl_kernels::abi::{LOG_RECORDS, Log, Record};

use crate::Gpu;
use crate::driver::Address;
use crate::memory::Pinned;
use crate::retire::Retiring;

const RECORD_WORDS: usize = size_of::<Record>() / 8;
const RING_WORDS: usize = LOG_RECORDS * RECORD_WORDS;
/// The probe's word comes first.
const RINGS_AT: usize = 16;

/// A [`Record`], with times that count from the first probe.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Entry {
    pub start: u64,
    pub end: u64,
    pub bytes: u64,
    pub kinds: u32,
    pub number: u32,
    pub blocks: u8,
    pub block: u8,
    pub form: u8,
}

pub struct Rings {
    memory: Retiring<Pinned>,
    count: usize,
    /// By [`Log`]: records read or lost so far.
    passed: [u32; 2],
    origin: Option<u64>,
}

impl Rings {
    pub fn new(gpu: Gpu, has_steps: bool) -> Result<Self> {
        let count = 1 + usize::from(has_steps);
        let bytes = (8 * (RINGS_AT + count * RING_WORDS)).next_multiple_of(4096);
        let memory = Retiring::new(Pinned::new(gpu, SharedMemory::new(bytes)?.0)?, bytes, None);
        Ok(Self { memory, count, passed: [0; 2], origin: None })
    }

    fn words(&self) -> &[AtomicU64] {
        // SAFETY: the memory is aligned and that long, and kernels access it atomically too.
        unsafe { std::slice::from_raw_parts(self.memory.pointer().cast(), RINGS_AT + self.count * RING_WORDS) }
    }

    pub fn addresses(&self) -> [Address; 2] {
        let address = |ring| self.memory.device_address + 8 * (RINGS_AT + ring * RING_WORDS) as u64;
        std::array::from_fn(|ring| if ring < self.count { address(ring) } else { 0 })
    }

    pub fn clock_address(&self) -> Address {
        self.memory.device_address
    }

    pub fn probed_clock(&mut self) -> u64 {
        let reading = self.words()[0].load(Relaxed);
        since(*self.origin.get_or_insert(reading), reading)
    }

    /// Visits what has arrived, with `None` for each record that is lost.
    pub fn drain(&mut self, log: Log, visit: impl FnMut(Option<Entry>)) {
        if let Some(ring) = self.words()[RINGS_AT..].chunks(RING_WORDS).nth(log as usize) {
            self.passed[log as usize] =
                drain(ring.as_chunks().0, self.passed[log as usize], self.origin.unwrap_or(0), visit);
        }
    }
}

/// Records have 56 bits of the clock.
fn since(origin: u64, reading: u64) -> u64 {
    reading.wrapping_sub(origin) << 8 >> 8
}

/// Returns the next index to read. It ends even if kernels keep ahead of it.
fn drain(ring: &[[AtomicU64; RECORD_WORDS]], mut index: u32, origin: u64, mut visit: impl FnMut(Option<Entry>)) -> u32 {
    for _ in 0..128 * ring.len() {
        let (lap, at) = (index as usize / ring.len(), index as usize % ring.len());
        let words = ring[at].each_ref().map(|word| word.load(Relaxed));
        let is_of = |lap: usize, word: u64| word as u8 == lap as u8 | 128;
        let is_old = |word: u64| word == 0 || is_of(lap.wrapping_sub(1), word);
        if words.iter().any(|&word| !is_of(lap, word) && !is_old(word)) {
            visit(None);
        } else if words.into_iter().any(is_old) {
            break;
        } else {
            let [start, end, bytes, kinds, place] = words.map(|word| word >> 8);
            let ([form, block, blocks, ..], number) = (place.to_le_bytes(), (place >> 24) as u32);
            let (start, end) = (since(origin, start), since(origin, end));
            visit(Some(Entry { start, end, bytes, kinds: kinds as u32, number, blocks, block, form }));
        }
        index = index.wrapping_add(1);
    }
    index
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_is_read_once_when_it_is_whole_and_counted_if_overwritten() {
        let ring: [[AtomicU64; RECORD_WORDS]; 4] = Default::default();
        let write = |index: u64, words: usize| {
            ring[index as usize % 4][..words]
                .iter()
                .for_each(|word| word.store(index << 8 | 128 | (index / 4), Relaxed));
        };
        let mut next = 0;
        let mut read = || {
            let mut seen = Vec::new();
            next = drain(&ring, next, 0, |entry| seen.push(entry.map(|entry| entry.bytes)));
            seen
        };
        [(0, 5), (1, 4), (2, 5)].into_iter().for_each(|(index, words)| write(index, words));
        assert_eq!(read(), [Some(0)]);
        write(1, 5);
        assert_eq!(read(), [Some(1), Some(2)]);
        (3..13).for_each(|index| write(index, 5));
        assert_eq!(read(), [vec![None; 6], (9..13).map(Some).collect()].concat());
        assert_eq!(read(), []);
    }
}
