//! An algorithm as data: what one rank does, in terms that fit every size and every device.
//!
//! The buffers are cut into equal *chunks*. At launch each lane is replicated, each replica takes its *share* of every
//! chunk, and works through that in *tiles* that fit a FIFO slot. A lane talks to the same lane of its peers.

use crate::Protocol;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schedule {
    pub chunks: usize,
    /// No message has more parts. The same on all ranks, like `scratch`, since both limit the size of a tile.
    pub parts: usize,
    /// No lane uses more chunks of scratch.
    pub scratch: usize,
    /// Where ranks all talk to each other, the most peers that one has on other islands; otherwise 0. The same on all
    /// ranks too.
    pub far_peers: usize,
    pub protocol: Protocol,
    pub lanes: Vec<Lane>,
}

impl Schedule {
    /// What one message to each far peer may add up to, since each may have to wait in a buffer of its own.
    const FAR_BUDGET_BYTES: usize = 4 << 20;
    const LEAST_FAR_MESSAGE_BYTES: usize = 4 << 10;

    /// The longest tile that fits a message and a lane's scratch of these sizes; `None` if neither is used.
    pub fn tile_bytes(&self, message_bytes: usize, scratch_bytes: usize) -> Option<usize> {
        let folds = self.lanes.iter().flat_map(|lane| &lane.tiled).flat_map(|step| &step.folds);
        let uses_fifos = folds.flat_map(Fold::operands).any(|operand| matches!(operand, Operand::Fifo { .. }));
        let affordable = Self::FAR_BUDGET_BYTES.checked_div(self.far_peers).unwrap_or(usize::MAX);
        let message_bytes = message_bytes.min(affordable.max(Self::LEAST_FAR_MESSAGE_BYTES));
        let longest = (message_bytes / self.parts).min(scratch_bytes.checked_div(self.scratch).unwrap_or(usize::MAX));
        let grain = if longest >= 8 * Binding::GRAIN { Binding::GRAIN } else { 16 };
        (uses_fifos || self.scratch > 0).then_some(longest / grain * grain)
    }
}

/// A thread block on a GPU; a resumable state machine on a CPU.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lane {
    /// Run in turns, until each step has run once for each tile. There is always a tile, even if it is empty.
    pub tiled: Vec<Step>,
    /// Run once, after the last tile. They only wait and signal.
    pub closing: Vec<Step>,
}

/// Takes a message from each peer in `waits`, does the folds, and sends a message to each peer in `signals`.
///
/// A step takes at most one message from a peer and sends it at most one. Its folds are independent, and alike in
/// their numbers of operands. An executor may wait for all that the step needs before it does any of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    pub(crate) form: Form,
    pub(crate) waits: Vec<usize>,
    pub(crate) folds: Vec<Fold>,
    pub(crate) signals: Vec<usize>,
    pub(crate) lag: usize,
    pub(crate) scales: bool,
    /// Its results hold every rank's contribution.
    pub(crate) completes: bool,
}

impl Step {
    /// In the general form. It `completes` if its results hold every rank's contribution.
    pub fn new(waits: Vec<usize>, folds: Vec<Fold>, signals: Vec<usize>, completes: bool) -> Self {
        let form = match folds.first().map(|fold| fold.sources.len()) {
            None => Form::Synchronize,
            Some(1) => Form::Move,
            Some(_) => Form::Reduce,
        };
        Self { form, waits, folds, signals, lag: 0, scales: false, completes }
    }

    pub fn form(&self) -> Form {
        self.form
    }

    pub fn waits(&self) -> &[usize] {
        &self.waits
    }

    pub fn folds(&self) -> &[Fold] {
        &self.folds
    }

    /// In turn `t` the step works on tile `t - lag`, if there is one. So a lane can be busy with several tiles.
    pub fn lag(&self) -> usize {
        self.lag
    }

    /// Whether its folds compute the task's `scaling`, even of one source. Otherwise one source is copied, bit for bit,
    /// and several get the task's `reduction`.
    pub fn scales(&self) -> bool {
        self.scales
    }

    /// A signal is seen after everything that the lane did before it.
    pub fn signals(&self) -> &[usize] {
        &self.signals
    }
}

/// The one data step: fold the sources in order, and write the result to every destination.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fold {
    pub sources: Vec<Operand>,
    pub destinations: Vec<Operand>,
    /// The chunk whose length the fold has.
    pub extent: usize,
}

impl Fold {
    pub fn operands(&self) -> impl Iterator<Item = &Operand> {
        self.sources.iter().chain(&self.destinations)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    Local(Chunk),
    /// One tile of the lane's own memory. It holds nothing from one turn to the next.
    Scratch(usize),
    /// A tile of the next message from this peer or, as a destination, to it. A step uses a message's parts in order,
    /// from 0.
    Fifo {
        peer: usize,
        part: usize,
    },
    /// In this peer's own buffer. Only in the direct schedule of a [`Plan`].
    Peer(usize, Chunk),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Chunk {
    pub buffer: Buffer,
    pub index: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Buffer {
    Input,
    Output,
}

/// Which primitive made a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Form {
    /// Does nothing, unless it scales, where source and destination are the same memory.
    Copy,
    Send,
    Recv,
    RecvCopySend,
    RecvReduceSend,
    RecvReduceCopySend,
    DirectRecvReduceCopySend,
    DirectRecvCopySend,
    DirectRecv,
    Move,
    Reduce,
    Synchronize,
}

/// What a call runs. If there is a direct schedule, each lane first *offers* its buffers to every peer, and all run
/// that schedule if all offers are good. Otherwise they run the staged one, which touches no peer's buffer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    pub staged: Schedule,
    /// Has as many lanes as `staged`.
    pub direct: Option<Schedule>,
}

/// A schedule's chunks in bytes. Chunk `k` starts at `k * chunk_bytes`, and the buffer's end cuts it short.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Binding {
    pub chunk_bytes: usize,
    pub share_bytes: usize,
}

impl Binding {
    /// Keeps two ranks or lanes from sharing a cache line, and vector accesses aligned.
    const GRAIN: usize = 128;

    pub fn of_whole(bytes: usize, chunks: usize, replicas: usize) -> Self {
        Self::of_chunk(if chunks == 1 { bytes } else { Self::part(bytes, chunks) }, replicas)
    }

    pub fn of_chunk(chunk_bytes: usize, replicas: usize) -> Self {
        Self { chunk_bytes, share_bytes: Self::part(chunk_bytes, replicas) }
    }

    fn part(whole: usize, parts: usize) -> usize {
        whole.div_ceil(parts).next_multiple_of(Self::GRAIN)
    }

    /// What a replica handles of every chunk.
    #[inline]
    pub fn share(&self, replica: usize) -> std::ops::Range<usize> {
        let start = (replica * self.share_bytes).min(self.chunk_bytes);
        start..(start + self.share_bytes).min(self.chunk_bytes)
    }
}
