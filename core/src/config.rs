use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantArray};

use crate::network::Network;
use crate::settings::Settings;
use crate::{Allowed, Collective, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString, VariantArray, Serialize, Deserialize)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
pub enum Algorithm {
    /// Everything goes straight to the ranks that need it: one hop.
    OneShot,
    /// Every rank takes care of one chunk and shares it: two hops, and the least data on any link.
    TwoShot,
    /// Over the links between neighbours only. With a root, a pipelined chain.
    Ring,
    /// Half the data up and then down each of two binary trees, whose leaves are each other's inner nodes.
    Tree,
    /// The same trees, with later data going up while earlier data comes down.
    SplitTree,
    /// Recursive halving to reduce and doubling to gather, for any number of ranks.
    HalvingDoubling,
    /// To the rank 1, 2, 4, ... places on.
    Bruck,
    /// An exchange with one peer at a time.
    Pairwise,
    Binomial,
    /// Rings or chains of islands, side by side on all their ranks: the least data between islands.
    Hierarchical,
    /// Hops logarithmic in the islands, side by side on as many ranks as the smallest has.
    HierarchicalDoubling,
    /// The same hops between one rank of each island: the fewest messages.
    HierarchicalTree,
}

impl Algorithm {
    pub const ALL: &[Self] = Self::VARIANTS;

    /// Those that a collective has.
    pub const fn of(collective: Collective) -> &'static [Self] {
        use Algorithm::*;
        match collective {
            Collective::AllReduce => &[
                OneShot,
                TwoShot,
                Ring,
                SplitTree,
                Tree,
                HalvingDoubling,
                Hierarchical,
                HierarchicalDoubling,
                HierarchicalTree,
            ],
            Collective::Broadcast | Collective::Reduce => {
                &[OneShot, TwoShot, Ring, Binomial, Hierarchical, HierarchicalDoubling, HierarchicalTree]
            }
            Collective::AllGather => &[OneShot, Ring, HalvingDoubling, Bruck, Hierarchical],
            Collective::ReduceScatter => &[OneShot, Ring, HalvingDoubling, Hierarchical],
            Collective::AllToAll => &[OneShot, Pairwise, Bruck],
            Collective::Barrier => &[OneShot, Bruck, Hierarchical],
            Collective::Gather | Collective::Scatter => &[OneShot, Binomial],
            Collective::Send | Collective::Recv => &[OneShot],
        }
    }

    /// Whether it reduces each element in one fold, in rank order. The others round at every hop, in an order that
    /// depends on the element's position.
    pub const fn is_reproducible(self) -> bool {
        matches!(self, Self::OneShot | Self::TwoShot)
    }
}

/// How a FIFO shows that a message has arrived. Between CPUs, both `Ll` and `Ll128` put a short message in the cache
/// line of its flag.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString, VariantArray, Serialize, Deserialize)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Protocol {
    /// Data, a fence, then a counter.
    Simple,
    /// A flag in every 8 bytes.
    Ll,
    /// A flag in every 128 bytes. It needs a link on which such a store is indivisible, so it is chosen only over NVLink.
    Ll128,
}

impl Protocol {
    pub const ALL: &[Self] = Self::VARIANTS;
}

/// How to set up a communicator. All ranks must make the same choices, except for `network` and the times.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Config {
    /// `NCCL_ALGO`.
    pub algorithms: Allowed<Algorithm>,
    /// `NCCL_PROTO`.
    pub protocols: Allowed<Protocol>,
    /// `ANYCCL_REPRODUCIBLE`: reduce only with [reproducible](Algorithm::is_reproducible) algorithms, whatever else
    /// is asked for.
    pub reproducible: bool,
    /// `ANYCCL_PLANS`: a folder of plans that serve the calls within their size ranges. Ranks may name different
    /// folders, which must hold the same plans.
    pub plans: Option<PathBuf>,
    /// Whether ranks work straight in each other's buffers where all can reach them. Chosen by size unless set.
    pub zero_copy: Option<bool>,
    /// `NCCL_P2P_DISABLE`: GPU ranks go through pinned host memory.
    pub p2p_disabled: bool,
    /// `NCCL_BUFFSIZE`: the most bytes in the FIFO from one peer on one channel. Each backend has a least size.
    pub fifo_bytes: Option<usize>,
    /// `NCCL_MIN_CTAS`: the fewest thread blocks that a GPU rank has for a large collective, if they fit.
    pub min_channels: Option<usize>,
    /// `NCCL_MAX_CTAS`: the most, though never fewer than two. It beats `min_channels`.
    pub max_channels: Option<usize>,
    /// `ANYCCL_TUNING_FILE`: a [table](crate::model::table) of measured choices. Ranks need not agree on it.
    pub tuning_file: Option<PathBuf>,
    pub network: Network,
    /// `ANYCCL_INIT_TIMEOUT`: how long to wait for the other ranks to join.
    pub init_timeout: Duration,
    /// `ANYCCL_HEARTBEAT_TIMEOUT`: how long a rank's whole process may be silent. [`Duration::MAX`] for no limit.
    pub heartbeat_timeout: Duration,
    /// `ANYCCL_CALL_TIMEOUT`: how long a call may wait for ranks that are alive.
    pub call_timeout: Option<Duration>,
    /// `ANYCCL_LATE_WARNING`: after how long such a wait is logged.
    pub late_warning: Duration,
    /// Where the counters of messages and calls start. Tests set it to see them wrap.
    #[doc(hidden)]
    pub first_count: u32,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            algorithms: Allowed::default(),
            protocols: Allowed::default(),
            reproducible: false,
            plans: None,
            zero_copy: None,
            p2p_disabled: false,
            fifo_bytes: None,
            min_channels: None,
            max_channels: None,
            tuning_file: None,
            network: Network::default(),
            init_timeout: Duration::from_secs(600),
            heartbeat_timeout: Duration::from_secs(60),
            call_timeout: None,
            late_warning: Duration::from_secs(30),
            first_count: 0,
        }
    }
}

impl Config {
    /// The defaults, changed by the [settings](crate::settings) that the fields name.
    pub fn from_env() -> Result<Self> {
        Settings::from_env().map(|settings| settings.config)
    }

    pub(crate) fn limits(&self) -> anyccl_net::Limits {
        let heartbeat = Some(self.heartbeat_timeout).filter(|limit| !limit.is_zero() && *limit != Duration::MAX);
        anyccl_net::Limits { wait: self.init_timeout, heartbeat }
    }

    /// Equal on ranks that can work together.
    pub(crate) fn terms(&self) -> u64 {
        let Self { init_timeout, heartbeat_timeout, call_timeout, late_warning, network, plans, tuning_file, .. } =
            Self::default();
        let common =
            Self { init_timeout, heartbeat_timeout, call_timeout, late_warning, network, plans, tuning_file, ..*self };
        crate::team::digest(postcard::to_stdvec(&common).expect("it has only numbers left"))
    }
}
