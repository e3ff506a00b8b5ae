//! Picks a schedule by size, from nothing but what all ranks share.

use crate::algorithms::{Choice, Scaling};
use crate::{Algorithm, Collective, Config, Op, Protocol, Shape};

/// Where a backend's crossovers lie, in bytes of a block. The same on all ranks of a communicator.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct Tuning {
    /// For collectives that have a two-shot form too.
    pub one_shot_up_to: usize,
    pub ll_up_to: usize,
    /// `None` where ranks cannot reach each other's buffers.
    pub direct_from: Option<usize>,
    /// How many lanes of a collective, replicas included, may run at once. At least 2.
    pub channels: usize,
    /// Likewise for one transfer. At least 1.
    pub transfer_channels: usize,
    /// How much is worth another replica.
    pub ll_replica_bytes: usize,
    pub simple_replica_bytes: usize,
    /// What a Simple message and a lane's scratch hold, from which [`Schedule::tile_bytes`] follows.
    ///
    /// [`Schedule::tile_bytes`]: crate::schedule::Schedule::tile_bytes
    pub message_bytes: usize,
    pub scratch_bytes: usize,
}

impl Tuning {
    /// What every rank can do. There is at least one.
    pub(crate) fn common(all: &[Self], islands: &crate::Islands) -> Self {
        let least = |field: fn(&Self) -> usize| all.iter().map(field).min().unwrap_or(0);
        let most = |field: fn(&Self) -> usize| all.iter().map(field).max().unwrap_or(0);
        Self {
            one_shot_up_to: least(|it| it.one_shot_up_to),
            ll_up_to: least(|it| it.ll_up_to),
            direct_from: all[0].direct_from.filter(|_| islands.is_one()),
            channels: least(|it| it.channels),
            transfer_channels: least(|it| it.transfer_channels),
            ll_replica_bytes: most(|it| it.ll_replica_bytes),
            simple_replica_bytes: most(|it| it.simple_replica_bytes),
            message_bytes: least(|it| it.message_bytes),
            scratch_bytes: least(|it| it.scratch_bytes),
        }
    }
}

impl Tuning {
    /// Only one-shot and two-shot are chosen unasked: among ranks that all reach each other, no other algorithm moves
    /// less or has fewer hops.
    pub(crate) fn choose(&self, config: &Config, shape: &Shape, has_factor: bool, ranks: usize) -> Choice {
        use Algorithm::{OneShot, Ring, TwoShot};
        let (collective, bytes) = (shape.collective, shape.block_bytes());
        let must_reproduce = config.reproducible && collective.reduces();
        let candidates = Algorithm::of(collective).iter().copied().filter(|it| !must_reproduce || it.is_reproducible());
        let algorithms = config.algorithms.among(collective, candidates);
        // Between two ranks, a root's one-shot is already a pipeline that keeps both busy.
        let is_large = bytes > self.one_shot_up_to && (ranks > 2 || !collective.has_root());
        let staged = match algorithms[..] {
            [OneShot, next, ..] if is_large && Algorithm::of(collective).contains(&TwoShot) => next,
            _ => algorithms[0],
        };

        let by_size =
            if bytes <= self.ll_up_to { [Protocol::Ll, Protocol::Simple] } else { [Protocol::Simple, Protocol::Ll] };
        let protocol = config.protocols.among(collective, by_size.into_iter().chain([Protocol::Ll128]))[0];

        let scaling = match shape.op {
            _ if has_factor => Scaling::Inputs,
            Op::Avg if ranks == 1 => Scaling::None,
            Op::Avg if shape.data_type.is_integer() || staged.is_reproducible() => Scaling::Result,
            Op::Avg => Scaling::Inputs,
            _ => Scaling::None,
        };

        let direct = match collective {
            Collective::AllReduce if staged == Ring => Some(Ring),
            Collective::AllReduce | Collective::Broadcast | Collective::Reduce => Some(TwoShot),
            _ => collective.has_block_per_rank().then_some(OneShot),
        };
        let offers = self.direct_from.is_some_and(|from| config.zero_copy.unwrap_or(bytes >= from));
        // Only its owner knows what to multiply an input by.
        let direct = direct.filter(|it| offers && ranks > 1 && scaling != Scaling::Inputs && algorithms.contains(it));
        Choice { collective, root: shape.root, staged, protocol, direct, scaling }
    }

    pub(crate) fn replicas(&self, choice: &Choice, bytes: usize, lanes: usize) -> usize {
        let worth = match choice.protocol {
            Protocol::Ll | Protocol::Ll128 => self.ll_replica_bytes,
            Protocol::Simple => self.simple_replica_bytes,
        };
        let channels = if choice.collective.is_transfer() { self.transfer_channels } else { self.channels };
        bytes.div_ceil(worth).min(channels / lanes).max(1)
    }
}
