//! What one rank's steps cost its lanes, and what they put on the links.

use std::ops::{Add, AddAssign, Mul};

use smallvec::SmallVec;

use super::sample::peers;
use super::system::Resource;
use super::{Carriage, Engine, System};
use crate::Protocol;
use crate::schedule::{Fold, Operand, Step};

/// A time that grows with the bytes of a tile.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Cost {
    pub fixed: f64,
    pub per_byte: f64,
}

impl Cost {
    pub fn at(self, bytes: f64) -> f64 {
        self.fixed + self.per_byte * bytes
    }
}

impl Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { fixed: self.fixed + other.fixed, per_byte: self.per_byte + other.per_byte }
    }
}

impl AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Mul<f64> for Cost {
    type Output = Self;

    fn mul(self, factor: f64) -> Self {
        Self { fixed: self.fixed * factor, per_byte: self.per_byte * factor }
    }
}

/// Where tiles go, seen from one rank, so that a twin elsewhere on an island can be given the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Flow {
    /// To or from the rank that is `ahead` positions on in the island.
    Near {
        ahead: usize,
        is_inbound: bool,
    },
    Far {
        is_remote: bool,
        is_inbound: bool,
    },
}

impl Flow {
    pub fn links(self, system: &System, rank: usize) -> impl Iterator<Item = (Resource, f64)> + use<> {
        let links = match self {
            Self::Near { ahead, is_inbound } => {
                let island = system.islands.around(rank);
                let peer = island[(system.islands.position(rank) + ahead) % island.len()];
                if is_inbound { system.near_links(peer, rank) } else { system.near_links(rank, peer) }
            }
            Self::Far { is_remote, is_inbound } => system.far_links(rank, is_remote, is_inbound),
        };
        links.into_iter()
    }
}

/// Of one step and tile, or summed over several.
#[derive(Clone, Debug, Default)]
pub(super) struct Work {
    pub lane: Cost,
    pub proxy: Cost,
    /// Tiles that are read or written in the device's memory.
    pub touched: f64,
    /// Tiles in messages, either way.
    pub carried: f64,
    /// Tiles' worth of bytes on the links, flags included.
    pub flows: SmallVec<[(Flow, f64); 8]>,
}

fn tally<K: PartialEq>(sums: &mut SmallVec<[(K, f64); 8]>, key: K, amount: f64) {
    match sums.iter_mut().find(|(known, _)| *known == key) {
        Some((_, sum)) => *sum += amount,
        None => sums.push((key, amount)),
    }
}

pub(super) fn is_copy(fold: &Fold) -> bool {
    matches!((&fold.sources[..], &fold.destinations[..]), ([Operand::Local(_)], [Operand::Local(_)]))
}

impl Work {
    pub fn add(&mut self, step: &Step, system: &System, rank: usize, protocol: Protocol) {
        let figures = system.figures(rank);
        let (near, has_proxy) = (figures.carriage(protocol), matches!(figures.engine, Engine::Blocks { .. }));
        self.lane.fixed += figures.step;
        let near_flow = |peer, is_inbound| {
            let (islands, size) = (&system.islands, system.islands.around(rank).len());
            Flow::Near { ahead: (islands.position(peer) + size - islands.position(rank)) % size, is_inbound }
        };
        // Many calls are in place, where a copy from input to output is skipped, so it counts half.
        self.lane.per_byte -= step.folds().iter().filter(|fold| is_copy(fold)).count() as f64 / figures.local_rate;
        for is_inbound in [true, false] {
            let rate = |it: &Carriage| if is_inbound { it.receive_rate } else { it.send_rate };
            let message = |it: &Carriage| if is_inbound { it.receive } else { it.send };
            for peer in peers(step, is_inbound) {
                self.lane.fixed += message(near);
                if !system.is_near(rank, peer) {
                    if has_proxy { &mut self.proxy } else { &mut self.lane }.fixed += message(system.pipe(rank, peer));
                }
            }
            for operand in step.folds().iter().flat_map(|it| if is_inbound { &it.sources } else { &it.destinations }) {
                self.touched += 1.0;
                self.carried += f64::from(matches!(operand, Operand::Fifo { .. }));
                let (lane_rate, flow) = match *operand {
                    Operand::Peer(peer, _) => (figures.peer_rate, Some((near_flow(peer, is_inbound), 1.0))),
                    // The sender writes into the receiver's memory, and answers for the links.
                    Operand::Fifo { peer, .. } if system.is_near(rank, peer) => {
                        (rate(near), (!is_inbound).then(|| (near_flow(peer, false), 1.0 / near.efficiency)))
                    }
                    Operand::Fifo { peer, .. } => {
                        let flow = Flow::Far { is_remote: system.is_remote(rank, peer), is_inbound };
                        let pipe_rate = rate(system.pipe(rank, peer));
                        self.proxy.per_byte += if has_proxy { 1.0 / pipe_rate } else { 0.0 };
                        (if has_proxy { figures.peer_rate } else { pipe_rate }, Some((flow, 1.0)))
                    }
                    _ => (figures.local_rate, None),
                };
                self.lane.per_byte += 1.0 / lane_rate;
                // Between CPU ranks there are no links to load.
                let flow = flow.filter(|(flow, _)| has_proxy || matches!(flow, Flow::Far { is_remote: true, .. }));
                flow.into_iter().for_each(|(flow, tiles)| tally(&mut self.flows, flow, tiles));
            }
        }
    }

    /// For each byte of a tile, how long the busiest link takes if it carries nothing else.
    pub fn wire(&self, system: &System, rank: usize) -> f64 {
        let mut loads = SmallVec::new();
        for (flow, tiles) in &self.flows {
            flow.links(system, rank).for_each(|(link, rate)| tally(&mut loads, link, tiles / rate));
        }
        loads.into_iter().map(|(_, load)| load).fold(0.0, f64::max)
    }
}
