//! How busy a schedule keeps each thing that its lanes share: links, threads, cores and memory.

use std::collections::{BTreeMap, BTreeSet};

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

/// By machine and resource.
pub(super) type Loads = BTreeMap<(usize, Resource), Load>;

/// All of a rank's lanes, for one tile.
#[derive(Default)]
pub(super) struct Totals {
    pub tiled: Work,
    pub closing: Work,
}

impl Totals {
    pub fn of(schedule: &Schedule, system: &System, rank: usize, protocol: Protocol) -> Self {
        let sum = |steps: fn(&Lane) -> &Vec<Step>| {
            let mut sum = Work::default();
            schedule.lanes.iter().flat_map(steps).for_each(|step| sum.add(step, system, rank, protocol));
            sum
        };
        Self { tiled: sum(|lane| &lane.tiled), closing: sum(|lane| &lane.closing) }
    }
}

/// How often in each turn a rank sends and then needs an answer. A step that lags finds one every few turns.
pub(super) fn round_trips(schedule: &Schedule) -> f64 {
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

/// For the machines of the sampled islands, whose other ranks do what their twins do.
pub(super) fn loads(system: &System, sample: &Sample, totals: &BTreeMap<usize, Totals>) -> Loads {
    let firsts = sample.seen.iter().map(|&island| system.islands.all()[island][0]);
    let machines = BTreeSet::from_iter(firsts.map(|rank| system.places[rank].machine));
    let beside = (0..system.ranks()).filter(|&rank| machines.contains(&system.places[rank].machine));
    let mut loads = Loads::new();
    for rank in BTreeSet::from_iter(beside.chain(totals.keys().copied())) {
        let Some(twin) = sample.twin(system, rank) else { continue };
        let (Totals { tiled, closing }, place) = (&totals[&twin], &system.places[rank]);
        let mut add = |resource, per_call: f64, tiled: Cost| {
            let load = loads.entry((place.machine, resource)).or_default();
            *load = Load { per_call: load.per_call + per_call, tiled: load.tiled + tiled };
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
            Engine::Thread { switch, .. } => {
                add(Resource::Thread(rank), closing.lane.fixed, tiled.lane);
                if system.crowding(rank) > 1.0 {
                    let (schedule, depth) = (&sample.schedules[&twin], system.figures(rank).depth as f64);
                    let switches = Cost { fixed: switch * round_trips(schedule).max(1.0 / depth), per_byte: 0.0 };
                    let closes = f64::from(schedule.lanes.iter().any(|lane| !lane.closing.is_empty()));
                    let share = 1.0 / place.cores.max(1) as f64;
                    add(
                        Resource::Cores,
                        (closing.lane.fixed + closes * switch) * share,
                        (tiled.lane + switches) * share,
                    );
                }
            }
        }
    }
    loads
}
