//! What one rank of a communicator records. Nothing here locks, allocates or makes a system call.
//!
//! It has two sides, each for one thread at a time: the API's and the device's.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::format::{Layer, RankWords, SIZE_CLASSES};
use crate::process_log::{Pen, ProcessLog};
use crate::storage::Mapped;

const API: usize = 0;
const DEVICE: usize = 1;
/// The calls of one launch may end in any order.
const MOST_CALLS_IN_FLIGHT: u64 = 64;

pub struct RankLog {
    pub process: &'static ProcessLog,
    words: Mapped<RankWords>,
    place: u16,
    pens: [Pen; 2],
    has_gap: AtomicBool,
}

#[derive(Clone, Copy, Debug)]
pub struct Span {
    /// Among the names of calls, or of steps.
    pub name: u8,
    pub start: u64,
    pub end: u64,
    pub bytes: u64,
    /// Or the peer.
    pub root: u16,
}

impl Span {
    #[inline]
    pub(crate) fn ticks(&self) -> u64 {
        self.end.saturating_sub(self.start)
    }
}

#[derive(Clone, Copy, Debug)]
pub enum DeviceCall {
    Transfer,
    /// It `needs_all` if no rank can finish it before all have begun it.
    Collective {
        number: u64,
        needs_all: bool,
    },
}

impl RankLog {
    pub(crate) fn new(process: &'static ProcessLog, words: Mapped<RankWords>, place: u16) -> Self {
        Self { process, words, place, pens: Default::default(), has_gap: AtomicBool::new(false) }
    }

    /// One that has succeeded. All else is on the device's side.
    #[inline]
    pub fn note_api_call(&self, span: &Span) {
        self.words[0].api[usize::from(span.name)].time.note(span.ticks());
        self.process.keep_time(span.end);
        self.write(API, Layer::Api, self.process.thread(), span);
    }

    /// One more than the highest number of a collective so far.
    #[inline]
    pub fn collectives(&self) -> u64 {
        self.words[0].waits.collectives.get()
    }

    #[inline]
    pub fn note_device_call(&self, span: &Span, call: DeviceCall) {
        let words = &self.words[0];
        let class = (u64::BITS - span.bytes.leading_zeros()) as usize;
        let traffic = &words.device[usize::from(span.name)][class.min(SIZE_CLASSES - 1)];
        traffic.bytes.note(span.bytes);
        traffic.time.note(span.ticks());
        let DeviceCall::Collective { number, needs_all } = call else {
            return self.write(DEVICE, Layer::Device, u32::MAX, span);
        };
        if self.has_gap.load(Relaxed) {
            self.has_gap.store(false, Relaxed);
            let first = self.collectives().min(number).saturating_sub(MOST_CALLS_IN_FLIGHT);
            words.waits.spoil(first, number + MOST_CALLS_IN_FLIGHT);
        }
        words.waits.note(number, if needs_all { span.ticks() } else { 0 });
        self.write(DEVICE, Layer::Device, number as u32 & u32::MAX >> 1, span);
    }

    #[inline]
    pub fn note_step(&self, span: &Span, lane: u32) {
        self.write(DEVICE, Layer::Step, lane, span);
    }

    /// A GPU has overwritten the record of a block's part in a call.
    pub fn note_lost_call(&self) {
        self.words[0].lost_records.add(1);
        self.has_gap.store(true, Relaxed);
    }

    pub fn note_lost_step(&self) {
        self.words[0].dropped_events[DEVICE].add(1);
    }

    /// The GPU's clock showed `reading` between these two times of [`now`](crate::clock::now).
    pub fn note_gpu_clock(&self, reading: u64, between: [u64; 2]) {
        self.words[0].gpu_ticks.note(reading, between);
    }

    /// Likewise for rank 0's `now`. It belongs to neither side.
    pub fn note_root_clock(&self, reading: u64, between: [u64; 2]) {
        self.words[0].root_clock.note(reading, between);
    }

    #[inline]
    fn write(&self, side: usize, layer: Layer, detail: u32, span: &Span) {
        self.process.write(&self.pens[side], &self.words[0].dropped_events[side], self.place, layer, detail, span);
    }
}
