//! A schedule on a system, reduced to a few numbers from which its time at any size follows.

mod price;

use std::collections::BTreeMap;

pub use price::{Limit, Price};

use super::loads::{Load, Loads, Totals, loads};
use super::system::Resource;
use super::timeline::Timeline;
use super::work::Cost;
use super::{Engine, Sample, System, pipes_of};
use crate::Protocol;

/// The pace of a long call is that of so many tiles after the first.
const STEADY_TILES: usize = 2;

/// Stands for the tile of a schedule that has no FIFO to fit.
const UNBUFFERED_TILE_BYTES: f64 = (1 << 20) as f64;

/// The busiest of each kind of resource: for each byte and, among threads, also for each tile.
#[derive(Clone, Copy, Debug, Default)]
struct Busiest {
    threads: [Load; 2],
    memory: Load,
    link: Load,
    cores: Load,
}

#[derive(Clone, Debug)]
pub struct Profile {
    pub protocol: Protocol,
    pub chunks: usize,
    pub parts: usize,
    pub lanes: usize,
    /// `None` if tiles have no limit. Zero if the schedule does not fit the FIFOs.
    pub longest_tile: Option<usize>,
    /// The most connections to other islands that a rank needs for each replica.
    pub pipes: usize,
    launch: f64,
    block: f64,
    /// The critical path of one tile.
    first: Cost,
    /// What its bytes take on the links along that path, and what its messages take to arrive.
    wire: f64,
    idle: f64,
    /// What each further tile adds.
    turn: Cost,
    is_one_way: bool,
    /// The longest tile whose messages stay in the cache, and the cost of leaving it.
    cached_tile: f64,
    spill: f64,
    /// The most ranks for each core.
    crowding: f64,
    /// If every variant has one replica.
    loads: Loads,
    /// If only the first 0, 1, 2, ... variants have one.
    busiest: Vec<Busiest>,
}

fn totals(system: &System, sample: &Sample, protocol: Protocol) -> BTreeMap<usize, Totals> {
    sample.schedules.iter().map(|(&rank, schedule)| (rank, Totals::of(schedule, system, rank, protocol))).collect()
}

impl Profile {
    /// The schedules' own protocol has no part in this, so that one sample serves all.
    pub fn new(system: &System, sample: &Sample, protocol: Protocol) -> Self {
        let (tuning, schedules) = (&system.tuning, || sample.schedules.values());
        let tiles = schedules().filter_map(|it| it.tile_bytes(tuning.room(protocol), tuning.scratch_bytes));
        let longest_tile = tiles.min();
        let full = longest_tile.map_or(UNBUFFERED_TILE_BYTES, |bytes| bytes.max(1) as f64);
        let (timeline, totals) = (Timeline::new(system, sample, protocol, full), totals(system, sample, protocol));
        let loads = loads(system, sample, &totals);
        let (one, more) = (timeline.end(1), timeline.end(1 + STEADY_TILES));
        let cost = |empty: f64, lanes: f64| Cost { fixed: empty, per_byte: (lanes - empty).max(0.0) / full };
        let pipes = sample.schedules.iter().map(|(&rank, it)| pipes_of(it, rank, &system.islands, 1).len());
        let mut profile = Self {
            protocol,
            parts: schedules().map(|it| it.parts).max().unwrap_or(1),
            chunks: schedules().map(|it| it.chunks).max().unwrap_or(1).max(1),
            lanes: schedules().map(|it| it.lanes.len()).max().unwrap_or(1).max(1),
            longest_tile,
            pipes: pipes.max().unwrap_or(0),
            launch: 0.0,
            block: 0.0,
            first: cost(one.empty, one.lanes) * sample.stretch,
            wire: (one.wires - one.empty) / full * sample.stretch,
            idle: one.idle * sample.stretch,
            turn: cost(more.empty - one.empty, more.lanes - one.lanes) * (1.0 / STEADY_TILES as f64),
            is_one_way: totals.values().all(|it| it.round_trips == 0.0 && !it.closes),
            cached_tile: f64::INFINITY,
            spill: 0.0,
            crowding: 1.0,
            loads: Loads::new(),
            busiest: vec![Busiest::default()],
        };
        profile.add_loads(loads);
        for (&rank, totals) in &totals {
            let figures = system.figures(rank);
            profile.launch = profile.launch.max(figures.launch);
            match figures.engine {
                Engine::Blocks { block, .. } => profile.block = profile.block.max(block),
                Engine::Thread { cache_bytes, spill, .. } => {
                    // Messages that get no answer pass through all the slots of their FIFO.
                    let slots = if profile.is_one_way { figures.depth as f64 } else { 1.0 };
                    profile.cached_tile = profile.cached_tile.min(cache_bytes / (slots * totals.tiled.carried));
                    profile.spill = profile.spill.max(spill);
                    profile.crowding = profile.crowding.max(system.crowding(rank));
                }
            }
        }
        profile
    }

    /// Replicas take the variants in turn. They are one schedule over other links and proxies, such as each ring of a mesh.
    pub fn add_variant(&mut self, system: &System, sample: &Sample) {
        self.add_loads(loads(system, sample, &totals(system, sample, self.protocol)));
    }

    fn add_loads(&mut self, loads: Loads) {
        for (resource, load) in loads {
            self.loads.entry(resource).and_modify(|sum| *sum = *sum + load).or_insert(load);
        }
        let most = |is_wanted: fn(Resource) -> bool, measure: fn(Cost) -> f64| {
            let all = self.loads.iter().filter(|((_, resource), _)| is_wanted(*resource)).map(|(_, &load)| load);
            all.max_by(|one, other| measure(one.tiled).total_cmp(&measure(other.tiled))).unwrap_or_default()
        };
        let (is_thread, by_byte) = (|it| matches!(it, Resource::Thread(_)), |it: Cost| it.per_byte);
        self.busiest.push(Busiest {
            threads: [most(is_thread, by_byte), most(is_thread, |it| it.fixed)],
            memory: most(|it| matches!(it, Resource::Memory(_)), by_byte),
            link: most(|it| !matches!(it, Resource::Thread(_) | Resource::Memory(_) | Resource::Cores), by_byte),
            cores: most(|it| it == Resource::Cores, |it| it.fixed),
        });
    }

    pub fn variants(&self) -> usize {
        self.busiest.len() - 1
    }

    /// What the busiest rank spends on the messages of one empty tile, without waiting for any.
    pub(super) fn effort(&self) -> f64 {
        self.busiest[1].threads[1].tiled.fixed.max(self.busiest[1].cores.tiled.fixed)
    }

    pub(super) fn launch(&self) -> f64 {
        self.launch
    }
}
