//! What a backend provides. It executes schedules and knows no algorithm.
//!
//! Each rank has an *inbox*: memory that the ranks of its island map, and that holds the FIFOs to it. The other ranks
//! reach it through pipes. There, a message's parts lie as far apart as its tile is long, rounded up to 16 bytes, and
//! a message of several parts is that long for each. Its label has the call's fingerprint and, for a collective,
//! `0x9e37_79b1` times the number of collectives before it added to that.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use anyccl_topology::BusId;
use serde::{Deserialize, Serialize};

use crate::model::Figures;
use crate::schedule::{Binding, Plan};
use crate::{Error, Fault, Footprint, Peers, Reduction, Result, Scalar, Shape, Tuning};

/// How many translation tables an executor has. Table 0 is all zeros.
pub const TRANSLATION_TABLES: usize = 1024;

pub trait Device: Clone + Send + Sync + 'static {
    type Executor: Executor;

    /// Whether its executors get each inbox from [`Peers::inbox`], rather than all in [`Executor::connect`].
    const CONNECTS_ON_FIRST_USE: bool;

    fn card(&self) -> Card;

    /// How fast it is. Equal for all devices of one backend and architecture.
    fn figures(&self) -> Figures;

    /// The name of its model, by which a tuning table knows it.
    fn hardware(&self) -> String;

    /// Where inboxes can be, best first. The first that works for all ranks of an island is used.
    fn placements(&self) -> &'static [Placement];

    /// Makes this rank's inbox. It must outlast the peers' use of it, whose end their roster shows.
    fn executor(&self, peers: &Arc<Peers>, placement: Placement) -> Result<(Self::Executor, Export)>;

    /// Checks that this device can use a buffer.
    fn locate(&self, address: usize, bytes: usize) -> Result<Located>;

    /// The allocation around a buffer, for other processes to map; `None` if they cannot.
    fn export(&self, address: usize, bytes: usize) -> Result<Option<Export>>;

    fn import(&self, export: Export) -> Result<Arc<dyn Mapping>>;
}

/// Runs one rank's plans. Dropping it waits for what it has launched.
pub trait Executor: Send + Sized + 'static {
    type Control: Control;

    /// Maps the inboxes of the island's other ranks, and writes `probe` into this rank's word in each.
    fn connect(&mut self, _inboxes: Vec<(usize, Export)>, _probe: u64) -> Result<()> {
        Ok(())
    }

    /// By rank, what the probes left in this rank's inbox.
    fn probes(&self) -> Result<Vec<u64>> {
        Ok(Vec::new())
    }

    /// What it can do.
    fn tuning(&self) -> Tuning;

    /// What all ranks will use, which is within that.
    fn agree(&mut self, tuning: &Tuning);

    fn control(&self) -> Arc<Self::Control>;

    /// Makes the channels that the plan needs, and returns the number by which a [`Task`] names it.
    fn load(&mut self, plan: &Plan, is_transfer: bool) -> Result<usize>;

    /// Likewise for the [variants](crate::algorithms::variants) of a collective's plan. Replica `r` runs the one at
    /// `r % plans.len()`, so an executor that has only one replica needs only the first.
    fn load_variants(&mut self, plans: &[Plan]) -> Result<usize> {
        self.load(&plans[0], false)
    }

    /// Runs each track's works in order, and all tracks of all rows side by side. A CPU returns when they are done, a GPU when they
    /// are in their streams. Rows come sorted by communicator, in the same order in every process.
    ///
    /// # Safety
    /// Each work's buffers must stay valid, and otherwise untouched, until it is done; its stream must be live.
    unsafe fn launch(rows: &mut [Row<'_, Self>]) -> Result<()>;
}

/// The side of an executor that any thread may use at any time.
pub trait Control: Send + Sync + 'static {
    /// Ends this rank's waits, now and in future.
    fn abort(&self);

    /// Likewise, for that reason. The first fault stays.
    fn raise(&self, fault: Fault);

    /// Where the executor keeps its [journal](crate::journal).
    fn journal(&self) -> &[AtomicU64];

    /// Ends the waits for messages that `peer` has not sent.
    fn peer_departed(&self, peer: usize);

    fn fault(&self) -> Option<Fault>;

    /// Before a peer's buffer is unmapped, since a peer that has failed does not wait for ever for this rank to leave it.
    fn await_outside_peers(&self) {}

    /// `offsets[r]`, added to an address in a registered buffer, gives that address for rank `r`.
    fn set_translation(&self, table: u16, offsets: &[u64]) -> Result<()>;
}

/// Another process's memory, mapped until this is dropped.
pub trait Mapping: Send + Sync {
    fn address(&self) -> u64;
}

/// What the other ranks need to know of a device.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Card {
    pub backend: String,
    /// `None` for the CPU.
    pub architecture: Option<String>,
    /// Equal for ranks that share a GPU.
    pub identity: [u8; 16],
    /// `None` for the CPU.
    pub bus: Option<BusId>,
    /// The numbers of the CPUs that the rank may run on, or of the GPU's multiprocessors, as a bit set.
    pub processors: Vec<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display, Serialize, Deserialize)]
pub enum Placement {
    #[strum(to_string = "device memory")]
    Device,
    #[strum(to_string = "host memory")]
    Host,
}

/// An allocation, as its owner describes it.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Export {
    pub address: u64,
    pub bytes: u64,
    /// The backend's handle, if it needs one.
    pub token: Vec<u8>,
    /// Travels beside the message.
    #[serde(skip)]
    pub file: Option<OwnedFd>,
}

impl Export {
    pub fn duplicate(&self) -> Result<Self> {
        let file = self.file.as_ref().map(OwnedFd::try_clone).transpose().map_err(Error::system("share memory"))?;
        Ok(Self { token: self.token.clone(), file, ..*self })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Located {
    /// As the device addresses it.
    pub address: usize,
    /// Whether the other ranks of this process can use that address as it is.
    pub shared_in_process: bool,
}

/// What all calls of one shape have in common.
#[derive(Clone, Copy, Debug)]
pub struct Task {
    pub shape: Shape,
    pub footprint: Footprint,
    pub track: Track,
    pub fingerprint: u32,
    pub program: usize,
    pub replicas: usize,
    /// No tile of the staged schedule is longer. It binds only where all ranks [can shorten](Tuning::shortens_tiles) them.
    pub tile_bytes: usize,
    /// Where the last chunks are cut off.
    pub bytes: usize,
    pub staged: Binding,
    pub direct: Option<Binding>,
    pub reduction: Reduction,
    /// For the steps that scale.
    pub scaling: Reduction,
    pub(crate) mean_scalar: u64,
}

/// A sequence of a rank's calls. Transfers have channels of their own and no sequence numbers. On those channels a
/// send uses only the link to its peer, and a receive only the one from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Track {
    Collectives,
    /// To the rank itself, it is a copy.
    Send(usize),
    Recv(usize),
}

/// One rank's part in one call.
#[derive(Clone, Copy, Debug)]
pub struct Work<'a> {
    pub task: &'a Task,
    /// A buffer that the call does not use has the other's address.
    pub input: usize,
    pub output: usize,
    /// For the task's `scaling`.
    pub scalar: Scalar,
    /// The translation tables of input and output, if the task has a direct schedule and all peers reach both.
    pub translations: Option<[u16; 2]>,
    /// The driver's handle. A CPU has none.
    pub stream: usize,
}

/// One rank's works in one launch.
pub struct Row<'a, E> {
    pub executor: &'a mut E,
    /// Never empty. Sorted by track.
    pub works: &'a [Work<'a>],
}
