//! Rings, chains and trees that follow a machine's links and spread their load evenly.
//!
//! Each carries an equal share of a collective's data, so a set of them is as fast as its busiest link allows. The
//! searches count steps, not time, so that every rank finds the same.

mod cards;
mod hops;
mod rings;
mod trees;

use hops::Hops;

use crate::{Machine, NodeId};

/// A GPU rank has so many channels, and so many of them in a communicator of several machines.
pub const MOST_LANES: usize = 16;
pub const MOST_CHAINS: usize = 8;

/// More lanes must be this much faster to be worth it.
const GAIN: f64 = 1.1;

/// By GPU, its parent.
pub type Tree = Vec<Option<usize>>;

/// Some rings, chains or trees, in terms of positions among the GPUs that were searched.
#[derive(Clone, Debug, PartialEq)]
pub struct Channels<T> {
    pub lanes: Vec<T>,
    /// The GB/s that they carry together over each hop.
    pub bandwidth: f64,
}

impl Machine {
    /// Orders in which to go round some distinct GPUs. There is at least one.
    pub fn rings(&self, gpus: &[NodeId], most_lanes: usize) -> Channels<Vec<usize>> {
        rings::search(&Hops::new(self, gpus, false), most_lanes.clamp(1, MOST_LANES))
    }

    /// Likewise for rings through several machines: each comes in at its first GPU's network card, and leaves at its
    /// last GPU's.
    pub fn chains(&self, gpus: &[NodeId], most_lanes: usize) -> Channels<Vec<usize>> {
        let mut found = rings::search(&Hops::new(self, gpus, true), most_lanes.clamp(1, MOST_LANES));
        found.lanes.iter_mut().for_each(|ring| ring.retain(|&stop| stop < gpus.len()));
        found
    }

    /// Two or more binary trees. `None` where all GPUs are equally near, so that any trees will do.
    pub fn trees(&self, gpus: &[NodeId], most_lanes: usize) -> Option<Channels<Tree>> {
        let hops = Hops::new(self, gpus, false);
        (!hops.is_star()).then(|| trees::search(&hops, most_lanes.clamp(2, MOST_LANES)))
    }
}

/// The same numbers on every machine.
struct Dice(u64);

impl Dice {
    fn roll(&mut self) -> u32 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as u32
    }
}
