//! A schedule on a system, reduced to a few numbers from which its time at any size follows.

use std::collections::BTreeMap;

use super::loads::{Load, Loads, Totals, loads};
use super::system::Resource;
use super::timeline::Timeline;
use super::work::Cost;
use super::{Engine, Sample, System, pipes_of};
use crate::Protocol;

/// The pace of a long call is that of so many tiles after the first.
const STEADY_TILES: usize = 2;

/// The calls in a burst.
const BURST: f64 = 4.0;

/// Stands for the tile of a schedule that has no FIFO to fit.
const UNBUFFERED_TILE_BYTES: f64 = (1 << 20) as f64;

/// What a call waits for most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Limit {
    /// The launch, and the hops of the critical path.
    Latency,
    /// The rate at which a lane moves bytes.
    Lanes,
    /// A thread that runs several lanes, or a proxy.
    Thread,
    /// Cores that ranks share.
    Cores,
    Memory,
    Links,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Price {
    /// Of a call that all ranks begin together.
    pub nanoseconds: f64,
    /// Of each call in a burst. Where no rank waits for an answer, a call begins before the last has ended.
    pub in_burst: f64,
    pub limit: Limit,
}

/// Of each kind of resource, the one with the most to do for each byte, or for each tile.
const WATCHED: [(Limit, fn(Cost) -> f64); 6] = [
    (Limit::Thread, |it| it.per_byte),
    (Limit::Thread, |it| it.fixed),
    (Limit::Cores, |it| it.per_byte),
    (Limit::Cores, |it| it.fixed),
    (Limit::Memory, |it| it.per_byte),
    (Limit::Links, |it| it.per_byte),
];

type Busiest = [Load; WATCHED.len()];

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
        self.busiest.push(WATCHED.map(|(kind, measure)| {
            let all = self.loads.iter().filter(|((_, resource), _)| limit_of(*resource) == kind).map(|(_, &load)| load);
            all.max_by(|one, other| measure(one.tiled).total_cmp(&measure(other.tiled))).unwrap_or_default()
        }));
    }

    pub fn variants(&self) -> usize {
        self.busiest.len() - 1
    }

    /// What the busiest rank spends on the messages of one empty tile, without waiting for any.
    pub(super) fn effort(&self) -> f64 {
        self.busiest[1].iter().map(|load| load.tiled.fixed).fold(0.0, f64::max)
    }

    pub(super) fn launch(&self) -> f64 {
        self.launch
    }

    /// It takes only the four operations and `ceil`, which give the same bits on every machine.
    pub fn price(&self, chunk_bytes: f64, replicas: usize, tile_bytes: Option<usize>) -> Price {
        let (rounds, rest) = (replicas / self.variants(), replicas % self.variants());
        let abreast = replicas.div_ceil(self.variants());
        let (replicas, longest) = (replicas as f64, self.longest_tile.into_iter().chain(tile_bytes).min());
        let share = chunk_bytes / replicas;
        let tiles = longest.map_or(1.0, |longest| (share / longest.max(1) as f64).ceil().max(1.0));
        let tile = share / tiles;
        let spilt = if tile > self.cached_tile { 1.0 - self.cached_tile / tile } else { 0.0 };
        let felt = tile * (1.0 + self.spill * spilt);

        let start = self.launch + self.block * replicas * self.lanes as f64;
        let (in_lanes, on_wires) = (self.first.per_byte * felt, self.wire * tile * abreast as f64);
        let first = self.first.fixed + in_lanes.max(on_wires);
        let mut nanoseconds = start + first + (tiles - 1.0) * self.turn.at(felt);
        let mut pace = self.turn.at(felt);
        let waiting = start + self.first.fixed + (tiles - 1.0) * self.turn.fixed;
        let mut limit = match 2.0 * waiting > nanoseconds {
            true => Limit::Latency,
            false if on_wires > in_lanes && tiles == 1.0 => Limit::Links,
            false => Limit::Lanes,
        };
        for (at, (resource, _)) in WATCHED.into_iter().enumerate() {
            let tiled = self.busiest[self.variants()][at].tiled * rounds as f64 + self.busiest[rest][at].tiled;
            let per_call = self.busiest[1][at].per_call;
            let is_cpu = matches!(resource, Limit::Thread | Limit::Cores);
            let turn = tiled.at(if is_cpu { felt } else { tile });
            if turn + per_call == 0.0 {
                continue;
            }
            pace = pace.max(turn);
            // A thread's own steps are part of the critical path already.
            let lead = if is_cpu { self.idle } else { self.first.fixed };
            let bound = start + (lead + per_call + turn).max(first) + (tiles - 1.0) * turn;
            if bound > nanoseconds {
                nanoseconds = bound;
                limit = if 2.0 * (start + lead) > bound { Limit::Latency } else { resource };
            }
        }
        let next = if self.is_one_way { nanoseconds.min(start + tiles * pace) } else { nanoseconds };
        Price { nanoseconds, in_burst: (nanoseconds + (BURST - 1.0) * next) / BURST, limit }
    }
}

fn limit_of(resource: Resource) -> Limit {
    match resource {
        Resource::Thread(_) => Limit::Thread,
        Resource::Core(_) => Limit::Cores,
        Resource::Memory(_) => Limit::Memory,
        Resource::Link(_) | Resource::Port { .. } | Resource::HostPort { .. } | Resource::Card { .. } => Limit::Links,
    }
}
