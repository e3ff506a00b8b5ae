//! How busy a schedule keeps each thing that its lanes share: links, threads, cores and memory.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Add, Mul};

use super::sample::{Sample, peers};
use super::system::Resource;
use super::work::{Cost, Work};
use super::{Engine, System};
use crate::Protocol;
use crate::schedule::{Lane, Schedule, Step};

/// How long one resource is busy.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Load {
    pub per_call: f64,
    /// For each tile of each replica.
    pub tiled: Cost,
}

impl Add for Load {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { per_call: self.per_call + other.per_call, tiled: self.tiled + other.tiled }
    }
}

impl Mul<f64> for Load {
    type Output = Self;

    fn mul(self, factor: f64) -> Self {
        Self { per_call: self.per_call * factor, tiled: self.tiled * factor }
    }
}

/// By machine and resource.
pub(super) type Loads = BTreeMap<(usize, Resource), Load>;

/// All of a rank's lanes, for one tile.
#[derive(Default)]
pub(super) struct Totals {
    pub tiled: Work,
    pub closing: Work,
    pub closes: bool,
    pub round_trips: f64,
}

impl Totals {
    pub fn of(schedule: &Schedule, system: &System, rank: usize, protocol: Protocol) -> Self {
        let sum = |steps: fn(&Lane) -> &Vec<Step>| {
            let mut sum = Work::default();
            schedule.lanes.iter().flat_map(steps).for_each(|step| sum.add(step, system, rank, protocol));
            sum
        };
        Self {
            tiled: sum(|lane| &lane.tiled),
            closing: sum(|lane| &lane.closing),
            closes: schedule.lanes.iter().any(|lane| !lane.closing.is_empty()),
            round_trips: round_trips(schedule),
        }
    }
}

/// How often in each turn a rank sends and then needs an answer. A step that lags finds one every few turns.
fn round_trips(schedule: &Schedule) -> f64 {
    let of_lane = |lane: &Lane| {
        let (mut trips, mut has_sent) = (0.0, false);
        for step in &lane.tiled {
            if peers(step, true).next().is_some() && std::mem::take(&mut has_sent) {
                trips += 1.0 / (1 + step.lag()) as f64;
            }
            has_sent |= peers(step, false).next().is_some();
        }
        trips
    };
    schedule.lanes.iter().map(of_lane).fold(0.0, f64::max)
}

/// What a rank adds to the mean load of its machine's cores. `None` if it has one to itself.
fn on_shared_cores(system: &System, rank: usize, totals: &Totals) -> Option<Load> {
    let figures = system.figures(rank);
    let Engine::Thread { switch, .. } = figures.engine else { return None };
    let switches = Cost { fixed: switch * totals.round_trips.max(1.0 / figures.depth as f64), per_byte: 0.0 };
    let per_call = totals.closing.lane.fixed + f64::from(totals.closes) * switch;
    let share = 1.0 / system.places[rank].cores.max(1) as f64;
    (system.crowding(rank) > 1.0).then_some(Load { per_call, tiled: totals.tiled.lane + switches } * share)
}

/// For the machines of the sampled islands, whose other ranks do what their twins do.
pub(super) fn loads(system: &System, sample: &Sample, totals: &BTreeMap<usize, Totals>) -> Loads {
    let firsts = sample.seen.iter().map(|&island| system.islands.all()[island][0]);
    let machines = BTreeSet::from_iter(firsts.map(|rank| system.places[rank].machine));
    let is_beside = |&rank: &usize| machines.contains(&system.places[rank].machine) && !totals.contains_key(&rank);
    let mut loads = Loads::new();
    for rank in totals.keys().copied().chain((0..system.ranks()).filter(is_beside)) {
        let Some(twin) = sample.twin(system, rank) else { continue };
        let (own @ Totals { tiled, closing, .. }, place) = (&totals[&twin], &system.places[rank]);
        let mut add = |resource, per_call: f64, tiled: Cost| {
            let load = loads.entry((place.machine, resource)).or_default();
            *load = *load + Load { per_call, tiled };
        };
        let bytes = |per_byte| Cost { fixed: 0.0, per_byte };
        for (flow, tiles) in &tiled.flows {
            flow.links(system, rank).for_each(|(link, rate)| add(link, 0.0, bytes(tiles / rate)));
        }
        match system.figures(rank).engine {
            Engine::Blocks { memory_rate, .. } => {
                add(Resource::Memory(place.device), 0.0, bytes(tiled.touched / memory_rate));
                add(Resource::Thread(rank), closing.proxy.fixed, tiled.proxy);
            }
            Engine::Thread { .. } if rank == twin => add(Resource::Thread(rank), closing.lane.fixed, tiled.lane),
            Engine::Thread { .. } => {}
        }
        if let Some(Load { per_call, tiled }) = on_shared_cores(system, rank, own) {
            add(Resource::Cores, per_call, tiled);
        }
    }
    loads
}
