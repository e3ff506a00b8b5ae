//! What the checker reports.

use std::fmt::{self, Display, Formatter};

use crate::program::{Link, Operand, Origin};

/// The first thing found wrong with a plan.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Flaw {
    /// The step to blame, if there is one.
    pub at: Option<Origin>,
    pub defect: Defect,
    /// The kind of call that shows it, unless every one does.
    pub when: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Defect {
    #[error("wrong shape: {0}")]
    Shape(String),
    #[error("too large: {0}")]
    TooLarge(String),
    #[error("out of range: it uses {chunks} from {operand} on, but that buffer has {limit}")]
    OutOfRange { operand: Operand, chunks: usize, limit: usize },
    #[error("out of range: {0} is used up before the pipeline's last iteration")]
    Exhausted(Operand),
    #[error("deadlock: {}", Chain(.0))]
    Deadlock(Vec<Blocked>),
    #[error("race: it {} {operand}, in no order with {other}", if *.writes { "writes" } else { "reads" })]
    Race { operand: Operand, writes: bool, other: Origin },
    #[error("race: it reads {operand}, but only a relaxed signal or a packet says that {other} has written that")]
    Invisible { operand: Operand, other: Origin },
    #[error("race: it writes {0}, which overlaps one of its sources in part")]
    Overlap(Operand),
    #[error("race: it uses {operand}, where {other} has packets")]
    AmongPackets { operand: Operand, other: Origin },
    #[error("race: it writes other data to {operand} than {other} did, but a packet carries one value in a launch")]
    PacketReused { operand: Operand, other: Origin },
    #[error("race: it uses the same end of {link} as {other}")]
    SharedFifo { link: Link, other: Origin },
    #[error("wrong count: it receives {received} chunks where {sender} sends {sent}")]
    CountsDiffer { received: usize, sender: Origin, sent: usize },
    #[error("left over: {0}, which would mislead the next launch")]
    LeftOver(String),
    #[error("wrong result: {output} ends up as {found}, not {expected}")]
    WrongResult { output: Operand, found: String, expected: String },
}

/// A step that never runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Blocked {
    pub at: Origin,
    /// In words.
    pub need: String,
}

impl Defect {
    pub(super) fn at(self, origin: impl Into<Option<Origin>>) -> Box<Flaw> {
        Box::new(Flaw { at: origin.into(), defect: self, when: Vec::new() })
    }
}

impl std::error::Error for Flaw {}

impl Display for Flaw {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.at.map_or(Ok(()), |at| write!(f, "{at}: "))?;
        self.defect.fmt(f)?;
        if self.when.is_empty() { Ok(()) } else { write!(f, " ({})", self.when.join(", ")) }
    }
}

/// Steps of which each waits for the next.
struct Chain<'a>(&'a [Blocked]);

impl Display for Chain<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(index, Blocked { at, need })| match index {
            0 => write!(f, "it waits for {need}"),
            _ => write!(f, "; {at} waits for {need}"),
        })
    }
}
