//! An algorithm as data: what one rank does, in terms that fit every size and every device.
//!
//! The buffers are cut into equal *chunks*. At launch each lane is replicated, each replica takes its *share* of every
//! chunk, and works through that in *tiles* that fit a FIFO slot. A lane talks to the same lane of its peers.

use crate::Protocol;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schedule {
    pub chunks: usize,
    pub protocol: Protocol,
    pub lanes: Vec<Lane>,
}

impl Schedule {
    pub fn uses_fifos(&self) -> bool {
        let folds = self.lanes.iter().flat_map(|lane| &lane.tiled).flat_map(|step| &step.folds);
        folds.flat_map(Fold::operands).any(|operand| matches!(operand, Operand::Fifo(_)))
    }
}

/// A thread block on a GPU; a resumable state machine on a CPU.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lane {
    /// Run once for each tile.
    pub tiled: Vec<Step>,
    /// Run once, after the last tile. They only wait and signal.
    pub closing: Vec<Step>,
}

/// Takes a message from each peer in `waits`, does the folds, and sends a message to each peer in `signals`.
///
/// A step uses each direction of a link at most once. Its folds are independent, and alike in their numbers of
/// operands. An executor may wait for all that the step needs before it does any of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    pub(crate) form: Form,
    pub(crate) waits: Vec<usize>,
    pub(crate) folds: Vec<Fold>,
    pub(crate) signals: Vec<usize>,
}

impl Step {
    pub fn form(&self) -> Form {
        self.form
    }

    pub fn waits(&self) -> &[usize] {
        &self.waits
    }

    pub fn folds(&self) -> &[Fold] {
        &self.folds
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
}

impl Fold {
    pub fn operands(&self) -> impl Iterator<Item = &Operand> {
        self.sources.iter().chain(&self.destinations)
    }

    /// The chunk whose length the fold has.
    pub fn extent(&self) -> usize {
        let mut chunks = self.operands().filter_map(|operand| match operand {
            Operand::Local(chunk) | Operand::Peer(_, chunk) => Some(chunk.index),
            Operand::Fifo(_) => None,
        });
        chunks.next().expect("every fold names a chunk")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    Local(Chunk),
    /// The next message from this peer or, as a destination, to it.
    Fifo(usize),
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
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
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
/// that schedule if all offers are good. Otherwise they run the staged one, which touches only FIFOs.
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

    pub fn new(bytes: usize, chunks: usize, replicas: usize) -> Self {
        let part = |whole: usize, parts| whole.div_ceil(parts).next_multiple_of(Self::GRAIN);
        let chunk_bytes = part(bytes, chunks);
        Self { chunk_bytes, share_bytes: part(chunk_bytes, replicas) }
    }

    /// What a replica handles of every chunk.
    #[inline]
    pub fn share(&self, replica: usize) -> std::ops::Range<usize> {
        let start = (replica * self.share_bytes).min(self.chunk_bytes);
        start..(start + self.share_bytes).min(self.chunk_bytes)
    }
}
