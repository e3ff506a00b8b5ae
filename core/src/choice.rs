//! Picks a schedule by size, from nothing but what all ranks share.

use crate::algorithms::Choice;
use crate::{Algorithm, Collective, Config, Protocol};

/// Where a backend's crossovers lie, in bytes of a call. The same on all ranks of a communicator.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    pub one_shot_up_to: usize,
    pub ll_up_to: usize,
    /// `None` where ranks cannot reach each other's buffers.
    pub direct_from: Option<usize>,
    /// How many lanes, replicas included, may run at once.
    pub channels: usize,
    /// How much is worth another replica.
    pub ll_replica_bytes: usize,
    pub simple_replica_bytes: usize,
}

impl Tuning {
    /// The ring is never chosen unasked: among ranks that all reach each other it moves as much as two-shot, in more
    /// hops, and its result depends on an element's position.
    pub(crate) fn choose(&self, config: &Config, collective: Collective, bytes: usize, ranks: usize) -> Choice {
        let by_size = if bytes <= self.one_shot_up_to { Algorithm::OneShot } else { Algorithm::TwoShot };
        let protocol = if bytes <= self.ll_up_to { Protocol::Ll } else { Protocol::Simple };
        let has_direct_form = ranks > 1 && config.algorithm != Some(Algorithm::OneShot);
        let offers = has_direct_form && self.direct_from.is_some_and(|from| config.zero_copy.unwrap_or(bytes >= from));
        Choice {
            collective,
            staged: config.algorithm.unwrap_or(by_size),
            protocol: config.protocol.unwrap_or(protocol),
            direct: offers.then_some(config.algorithm.unwrap_or(Algorithm::TwoShot)),
        }
    }

    pub(crate) fn replicas(&self, protocol: Protocol, bytes: usize, lanes: usize) -> usize {
        let worth = match protocol {
            Protocol::Ll => self.ll_replica_bytes,
            Protocol::Simple => self.simple_replica_bytes,
        };
        bytes.div_ceil(worth).min(self.channels / lanes).max(1)
    }
}
