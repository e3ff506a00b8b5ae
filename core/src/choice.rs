//! Picks a schedule by size, from nothing but what all ranks share.

use crate::algorithms::{Choice, Scaling, island_sizes};
use crate::{Algorithm, Collective, Config, Islands, Op, Protocol, Shape};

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
    /// On one island, only one-shot and two-shot are chosen unasked: among ranks that all reach each other, no other
    /// algorithm moves less or has fewer hops.
    pub fn choose(&self, config: &Config, shape: &Shape, has_factor: bool, islands: &Islands) -> Choice {
        use Algorithm::{OneShot, Ring, TwoShot};
        let (collective, bytes, ranks) = (shape.collective, shape.block_bytes(), islands.ranks());
        let must_reproduce = config.reproducible && collective.reduces();
        let candidates = Algorithm::of(collective).iter().copied().filter(|it| !must_reproduce || it.is_reproducible());
        let algorithms = config.algorithms.among(collective, candidates);
        // Between two ranks, a root's one-shot is already a pipeline that keeps both busy.
        let is_large = bytes > self.one_shot_up_to && (ranks > 2 || !collective.has_root());
        let favourite = (!islands.is_one()).then(|| fastest_across(islands, collective, bytes));
        let staged = match (favourite, &algorithms[..]) {
            (Some(favourite), _) if algorithms.contains(&favourite) => favourite,
            (_, &[OneShot, next, ..]) if is_large && Algorithm::of(collective).contains(&TwoShot) => next,
            _ => algorithms[0],
        };

        let by_size =
            if bytes <= self.ll_up_to { [Protocol::Ll, Protocol::Simple] } else { [Protocol::Simple, Protocol::Ll] };
        let protocol = match islands.is_one() {
            true => config.protocols.among(collective, by_size.into_iter().chain([Protocol::Ll128]))[0],
            false => Protocol::Simple,
        };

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
        let offers = islands.is_one() && self.direct_from.is_some_and(|from| config.zero_copy.unwrap_or(bytes >= from));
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

/// A message between islands of up to this size costs little more than an empty one.
const SMALL_BYTES: usize = 16 << 10;

/// With this much in each message, a ring's many hops cost less than the data that it saves.
const RING_BYTES: usize = 32 << 10;

/// Up to here, Bruck's all-to-all saves more in messages than it spends on moving each block several times.
const BRUCK_BYTES: usize = 1 << 10;

/// So many ranks, each an island, may as well all talk to each other.
const MESH_RANKS: usize = 4;

const FEW_FAR_PEERS: usize = 8;

/// For several islands, by the bytes of a block. The links between them decide, so no backend's tuning does.
fn fastest_across(islands: &Islands, collective: Collective, bytes: usize) -> Algorithm {
    use Algorithm::*;
    use Collective::*;
    let (ranks, count, (smallest, largest)) = (islands.ranks(), islands.all().len(), island_sizes(islands));
    let is_mesh = largest == 1 && ranks <= MESH_RANKS;
    let is_small = bytes <= SMALL_BYTES;
    match collective {
        Gather | Scatter | Send | Recv => OneShot,
        AllToAll if ranks - smallest > FEW_FAR_PEERS && bytes <= BRUCK_BYTES => Bruck,
        AllToAll => OneShot,

        // Between two ranks, one-shot moves no more than any other, and keeps the link as full.
        _ if ranks == 2 || (is_mesh && is_small) => OneShot,
        AllGather | ReduceScatter if is_mesh => OneShot,
        AllReduce if is_mesh => TwoShot,

        Barrier => Hierarchical,
        AllGather | ReduceScatter => {
            let has_few_hops = count - 1 <= ranks.ilog2() as usize;
            if has_few_hops || bytes >= RING_BYTES * count / ranks { Hierarchical } else { HalvingDoubling }
        }
        AllReduce | Broadcast | Reduce if is_small => HierarchicalTree,
        AllReduce | Broadcast | Reduce if bytes >= RING_BYTES * smallest * count => Hierarchical,
        // Where no island can share the load among its ranks, halving shares it among the islands.
        AllReduce if largest == 1 && bytes > 4 * SMALL_BYTES => HalvingDoubling,
        AllReduce | Broadcast | Reduce => HierarchicalDoubling,
    }
}
