//! The one form of a plan, whatever its format: ranks, blocks, and steps that remember where they stood in the file.

use std::fmt::{self, Display, Formatter};
use std::ops::RangeInclusive;

use anyccl_core::Collective;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Program {
    pub name: String,
    pub format: Format,
    pub purpose: Purpose,
    /// Where the name gives it.
    pub root: Option<usize>,
    /// The call styles for which it was written. At least one holds.
    pub in_place: bool,
    pub out_of_place: bool,
    /// The sizes of the larger buffer for which it is meant.
    pub bytes: RangeInclusive<u64>,
    /// Of the larger buffer, if the file states them apart from each rank's.
    pub chunks: Option<usize>,
    /// Block groups cut at multiples of it.
    pub alignment: u64,
    /// The bytes of scratch, where these do not grow with the chunks.
    pub fixed_scratch: Option<u64>,
    /// Output chunks beyond the end stand for scratch, as ncclize can have it.
    pub scratch_follows_output: bool,
    pub ranks: Vec<Rank>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Format {
    #[strum(to_string = "MSCCL XML")]
    Xml,
    #[strum(to_string = "MSCCL++ JSON v1")]
    JsonV1,
    #[strum(to_string = "MSCCL++ JSON v2")]
    JsonV2,
}

/// What a plan is meant to compute.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Collective(Collective),
    /// Each rank's output is the input of another.
    SendRecv,
    /// Whatever it computes.
    Custom,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rank {
    /// In place, a plan may leave one of these two at zero.
    pub input_chunks: usize,
    pub output_chunks: usize,
    pub scratch_chunks: usize,
    /// Where chunks may be uneven: into how many groups of equal length its input's chunks fall.
    pub chunk_groups: Option<usize>,
    /// What each starts with.
    pub semaphores: Vec<usize>,
    pub blocks: Vec<Vec<Step>>,
}

/// An operation of the file is any number of steps with the same origin.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    pub origin: Origin,
    pub action: Action,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    pub rank: usize,
    pub block: usize,
    pub step: usize,
    /// Within a pipeline's body.
    pub inner: Option<usize>,
    /// As the file spells it.
    pub name: &'static str,
    pub line: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    Fold(Box<Fold>),
    /// A relaxed signal or wait orders what happens, but makes no write visible.
    Signal {
        link: Link,
        is_relaxed: bool,
    },
    Wait {
        link: Link,
        is_relaxed: bool,
    },
    Flush(Link),
    Acquire(usize),
    Release(usize),
    Barrier {
        id: usize,
        blocks: usize,
    },
    /// Tells the rank's other blocks that this step is done.
    Publish,
    /// Waits until a block has published this step or a later one.
    Await {
        block: usize,
        step: usize,
    },
    /// Ends a pipeline, whose body starts at index `from` and runs once for each `unit` bytes of so many chunks.
    Repeat {
        from: usize,
        unit: u64,
        chunks: usize,
    },
}

/// Folds the sources in order, and writes the result to every destination.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fold {
    /// Comes before the other sources.
    pub takes: Option<Link>,
    pub sources: Vec<Operand>,
    pub destinations: Vec<Operand>,
    pub sends: Option<Link>,
    /// The length of every operand.
    pub chunks: usize,
    /// A port does it some time after the block has asked.
    pub port: Option<Link>,
    /// It does not wait for the packets that it reads.
    pub ignores_flags: bool,
    /// Its first source is the sum of the step before, which has not been rounded yet.
    pub continues: bool,
    /// It handles only this slice, of so many, of its operands.
    pub slice: Option<(usize, usize)>,
    /// In a pipeline: how many bytes each iteration handles.
    pub unit: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operand {
    pub rank: usize,
    pub buffer: Buffer,
    pub index: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Buffer {
    Input,
    Output,
    Scratch,
    /// Scratch, in the form that carries its own ready flags.
    #[strum(to_string = "packet")]
    Packets,
}

/// One rank's end of a channel. The peer's end has the same kind and number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Link {
    pub peer: usize,
    pub kind: LinkKind,
    pub number: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, strum::Display)]
pub enum LinkKind {
    #[strum(to_string = "channel")]
    Fifo,
    #[strum(to_string = "memory channel")]
    Memory,
    #[strum(to_string = "port channel")]
    Port,
}

/// A plan's name, which must not fill or drive a terminal.
pub(crate) fn printable(name: &str) -> String {
    name.chars().filter(|it| !it.is_control()).take(200).collect()
}

impl Program {
    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.ranks.iter().flat_map(|rank| &rank.blocks).flatten()
    }

    pub fn folds(&self) -> impl Iterator<Item = (Origin, &Fold)> {
        self.steps().filter_map(|step| match &step.action {
            Action::Fold(fold) => Some((step.origin, &**fold)),
            _ => None,
        })
    }
}

impl Fold {
    pub fn operands(&self) -> impl Iterator<Item = Operand> {
        self.sources.iter().chain(&self.destinations).copied()
    }
}

impl Purpose {
    /// Knows the spellings of all formats.
    pub fn named(name: &str) -> Self {
        Self::Collective(match &*name.to_ascii_lowercase().replace(['_', '-', ' '], "") {
            "allreduce" => Collective::AllReduce,
            "allgather" => Collective::AllGather,
            "reducescatter" => Collective::ReduceScatter,
            "alltoall" => Collective::AllToAll,
            "broadcast" => Collective::Broadcast,
            "reduce" => Collective::Reduce,
            "gather" => Collective::Gather,
            "scatter" => Collective::Scatter,
            "sendrecv" => return Self::SendRecv,
            _ => return Self::Custom,
        })
    }

    pub fn collective(self) -> Option<Collective> {
        if let Self::Collective(collective) = self { Some(collective) } else { None }
    }
}

impl Display for Purpose {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Collective(collective) => collective.fmt(f),
            Self::SendRecv => f.write_str("sendrecv"),
            Self::Custom => f.write_str("custom"),
        }
    }
}

impl Display for Origin {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "rank {}, block {}, step {}", self.rank, self.block, self.step)?;
        self.inner.map_or(Ok(()), |inner| write!(f, ".{inner}"))?;
        write!(f, " ({}, line {})", self.name, self.line)
    }
}

impl Display for Operand {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} chunk {} of rank {}", self.buffer, self.index, self.rank)
    }
}

impl Display for Link {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} with rank {}", self.kind, self.number, self.peer)
    }
}
