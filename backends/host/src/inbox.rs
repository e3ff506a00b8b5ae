//! The layout of a CPU rank's inbox, and what other threads do to it.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use anyccl_core::device::{Control, Mapping};
use anyccl_core::{Fault, FaultKind, Islands, Result, Team};
use parking_lot::{Mutex, RwLock};

use crate::gate::Gate;
use crate::link::{DEPTH, Lines};
use crate::queue::Belt;
use crate::sync::Padded;
use crate::wait::Doorbell;

/// Lanes that a collective may have. Each has a channel, and one more serves the transfers.
pub const LANES: usize = 2;
pub const TRANSFER_CHANNEL: usize = LANES;
pub const CHANNELS: usize = LANES + 1;

#[repr(C)]
pub struct Head {
    pub gate: Gate,
    pub doorbell: Padded<Doorbell>,
    /// One more than the number of the core on which the owner last waited.
    pub core: Padded<AtomicU32>,
    /// A bit for each position in the island whose rank has left.
    departed: Padded<AtomicU64>,
    /// The exact size, collective and root of the call whose buffers the owner offers. Two fingerprints can be equal by
    /// chance, and that must not take a rank past the end of a peer's buffer.
    pub offered: Padded<[AtomicU64; 2]>,
}

impl Head {
    #[inline]
    pub fn fault(&self) -> Option<Fault> {
        self.gate.fault()
    }

    pub fn departed(&self) -> u64 {
        self.departed.0.load(Acquire)
    }

    pub fn raise(&self, fault: Fault) {
        self.gate.raise(fault);
        self.doorbell.0.ring();
    }
}

/// The same on all ranks of an island, which it numbers by position. A [`Head`], then [`Lines`], a queue and
/// `DEPTH` slots for each channel and peer.
#[derive(Clone, Copy)]
pub struct Layout {
    ranks: usize,
    pub slot_bytes: usize,
}

impl Layout {
    /// What a rank's slots on one channel may add up to. Only those that are used take memory.
    const SLOT_BUDGET: usize = 8 << 20;
    /// Two slots and a tile of the buffer then stay in a core's second-level cache.
    const MAX_SLOT_BYTES: usize = 128 << 10;
    /// What the most ranks get, so every schedule fits it.
    const MIN_SLOT_BYTES: usize = Self::SLOT_BUDGET / (Islands::MOST_RANKS * DEPTH);
    /// In words. A sixteenth of it is the longest message that is queued.
    pub const QUEUE_LAP: usize = 8 << 10;

    pub fn new(ranks: usize, fifo_bytes: Option<usize>) -> Self {
        let affordable = (Self::SLOT_BUDGET / ranks).min(fifo_bytes.unwrap_or(usize::MAX)) / DEPTH / 4096 * 4096;
        Self { ranks, slot_bytes: affordable.clamp(Self::MIN_SLOT_BYTES, Self::MAX_SLOT_BYTES) }
    }

    fn link(&self, channel: usize, peer: usize) -> usize {
        channel * self.ranks + peer
    }

    fn lines_at(&self, link: usize) -> usize {
        size_of::<Head>() + link * size_of::<Lines>()
    }

    fn belt_at(&self, link: usize) -> usize {
        let stride = (Belt::words_for(Self::QUEUE_LAP) * size_of::<u64>()).next_multiple_of(128);
        self.lines_at(CHANNELS * self.ranks) + link * stride
    }

    fn slot_at(&self, link: usize, slot: usize) -> usize {
        // The gap keeps a prefetcher that runs off the end of one slot from taking lines of the next.
        let stride = self.slot_bytes + 4096;
        self.belt_at(CHANNELS * self.ranks).next_multiple_of(4096) + (link * DEPTH + slot) * stride
    }

    pub fn bytes(&self) -> usize {
        self.slot_at(CHANNELS * self.ranks, 0)
    }
}

/// A mapping of some rank's inbox.
pub struct Inbox {
    start: *mut u8,
    pub layout: Layout,
    _mapping: Arc<dyn Mapping>,
}

// SAFETY: the pointer is to shared memory, which no thread owns.
unsafe impl Send for Inbox {}
// SAFETY: likewise.
unsafe impl Sync for Inbox {}

impl Inbox {
    /// # Safety
    /// The mapping must have the layout's bytes, which start as zeros.
    pub unsafe fn new(mapping: Arc<dyn Mapping>, layout: Layout) -> Self {
        Self { start: mapping.address() as *mut u8, layout, _mapping: mapping }
    }

    pub fn count_from(&self, first: u32) {
        for (channel, peer) in (0..CHANNELS).flat_map(|channel| (0..self.layout.ranks).map(move |peer| (channel, peer)))
        {
            // SAFETY: they are within the mapping, and valid as zeros.
            unsafe { &*self.lines(channel, peer) }.count_from(first.into());
        }
    }

    #[inline]
    pub fn head(&self) -> &Head {
        // SAFETY: the mapping is large enough and page-aligned, and a head is all atomics, valid as zeros.
        unsafe { &*self.start.cast() }
    }

    pub fn lines(&self, channel: usize, peer: usize) -> *const Lines {
        self.start.wrapping_add(self.layout.lines_at(self.layout.link(channel, peer))).cast()
    }

    pub fn belt(&self, channel: usize, peer: usize) -> *const AtomicU64 {
        self.start.wrapping_add(self.layout.belt_at(self.layout.link(channel, peer))).cast()
    }

    pub fn slot(&self, channel: usize, peer: usize, slot: usize) -> *mut u8 {
        self.start.wrapping_add(self.layout.slot_at(self.layout.link(channel, peer), slot))
    }
}

pub struct HostControl {
    pub inbox: Inbox,
    rank: usize,
    island: Vec<usize>,
    journal: Arc<[AtomicU64]>,
    departed_afar: Mutex<HashSet<usize>>,
    /// By table and peer.
    translations: RwLock<Vec<Vec<u64>>>,
}

impl HostControl {
    pub fn new(inbox: Inbox, team: &Team, journal: Arc<[AtomicU64]>) -> Self {
        let (rank, island) = (team.rank, team.islands.around(team.rank).to_vec());
        Self { inbox, rank, island, journal, departed_afar: Mutex::default(), translations: RwLock::default() }
    }

    pub fn has_departed_afar(&self, peer: usize) -> bool {
        self.departed_afar.lock().contains(&peer)
    }

    /// A buffer's address for `peer`.
    pub fn translate(&self, table: u16, address: usize, peer: usize) -> u64 {
        let offset = if table == 0 { 0 } else { self.translations.read()[usize::from(table)][peer] };
        offset.wrapping_add(address as u64)
    }
}

impl Control for HostControl {
    fn abort(&self) {
        self.raise(Fault { kind: FaultKind::Aborted, rank: self.rank, peer: self.rank });
    }

    fn raise(&self, fault: Fault) {
        self.inbox.head().raise(fault);
    }

    fn journal(&self) -> &[AtomicU64] {
        &self.journal
    }

    fn peer_departed(&self, peer: usize) {
        let head = self.inbox.head();
        match self.island.binary_search(&peer) {
            Ok(position) => _ = head.departed.0.fetch_or(1 << position, Release),
            Err(_) => _ = self.departed_afar.lock().insert(peer),
        }
        head.doorbell.0.ring();
    }

    fn await_outside_peers(&self) {
        while self.inbox.head().gate.is_inside() {
            std::thread::yield_now();
        }
    }

    #[inline]
    fn fault(&self) -> Option<Fault> {
        self.inbox.head().fault()
    }

    fn set_translation(&self, table: u16, offsets: &[u64]) -> Result<()> {
        let (mut tables, table) = (self.translations.write(), usize::from(table));
        if tables.len() <= table {
            tables.resize(table + 1, Vec::new());
        }
        tables[table] = offsets.to_vec();
        Ok(())
    }
}
