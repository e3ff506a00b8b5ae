//! What the verifier reports.

use std::fmt::{self, Display, Formatter};

use crate::Collective;
use crate::schedule::{Buffer, Chunk, Operand};

/// The first thing found wrong.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Flaw {
    /// Whether it is in the direct schedule.
    pub is_direct: bool,
    /// `None` if it shows without running anything.
    pub scenario: Option<Scenario>,
    pub site: Site,
    pub defect: Defect,
}

/// The circumstances of one run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scenario {
    pub in_place: bool,
    pub tiles: usize,
    pub room: usize,
}

/// A place in a run, as far as it is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Site {
    pub rank: usize,
    pub lane: Option<usize>,
    pub step: Option<Position>,
    pub tile: Option<usize>,
}

/// Names a step of a lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    Offer,
    Tiled(usize),
    Closing(usize),
}

/// A reduction of the same input chunk of these ranks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Contents {
    pub chunk: usize,
    pub ranks: Vec<usize>,
}

/// A step that never runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Blocked {
    pub site: Site,
    pub need: Need,
    pub peer: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    Message,
    Room,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Defect {
    #[error("there is no collective {collective} of {ranks} ranks with this root")]
    NoSuchCollective { collective: Collective, ranks: usize },
    #[error("differs from rank 0 in its {0}")]
    RanksDiffer(&'static str),
    #[error("has no {0}")]
    Lacks(&'static str),
    #[error("has {0} chunks, but this collective has equally many for each rank")]
    ChunksAreNotBlocks(usize),
    #[error("has {direct} lanes, but the staged schedule has {staged}")]
    LanesDiffer { staged: usize, direct: usize },
    #[error("rank {0} is not a peer that it may use in this way")]
    NoSuchPeer(usize),
    #[error("has two messages on one link with rank {0}")]
    TwoMessages(usize),
    #[error("uses {operand} where part {due} is due")]
    PartOutOfOrder { operand: Operand, due: usize },
    #[error("uses {operand}, but there are only {limit}")]
    OutOfRange { operand: Operand, limit: usize },
    #[error("uses {0}, but the call does not use that buffer")]
    UnusedBuffer(Operand),
    #[error("writes {0}")]
    WritesInput(Operand),
    #[error("uses {0}, which only a direct schedule can reach")]
    PeerInStaged(Operand),
    #[error("fold {0} differs from the first in its numbers of operands")]
    FoldsUnlike(usize),
    #[error("a closing step has folds")]
    ClosingFolds,
    #[error("a fold has the length of chunk {extent}, but there are only {chunks}")]
    NoSuchExtent { extent: usize, chunks: usize },
    #[error("a fold has the length of chunk {extent}, but {operand} has that of chunk {actual}")]
    LengthsDiffer { extent: usize, operand: Operand, actual: usize },

    #[error("deadlock: {}", Chain(.0))]
    Deadlock(Vec<Blocked>),
    #[error("rank {0} never takes its message")]
    MessageLeft(usize),
    #[error("takes {taken} parts, but the message from {sender} has {sent}")]
    PartsDiffer { sender: Site, sent: usize, taken: usize },
    #[error("reads {operand}, which holds tile {actual}")]
    WrongTile { operand: Operand, actual: usize },
    #[error("reads {0}, which holds nothing")]
    Uninitialised(Operand),
    #[error("its use of {operand} races with that by {other}")]
    Race { operand: Operand, other: Site },
    #[error("two of its folds race on {0}")]
    FoldsRace(Operand),
    #[error("uses {0} when that rank's call may have ended")]
    OutlivesCall(Operand),
    #[error("may leave the barrier before rank {0} has entered it")]
    LeavesBarrier(usize),

    #[error("reduces in a collective that only moves data")]
    Reduces,
    #[error("reduces input chunk {0} with input chunk {1}")]
    MixesChunks(usize, usize),
    #[error("counts input chunk {chunk} of rank {rank} twice")]
    CountsTwice { rank: usize, chunk: usize },
    #[error("reduces input chunk {0} other than in one fold in rank order")]
    NotReproducible(usize),
    #[error("scales {0}, which it must not")]
    ScalesWrongly(Contents),
    #[error("leaves {0} unscaled")]
    Unscaled(Contents),
    #[error("output chunk {0} is never written")]
    OutputMissing(usize),
    #[error("output chunk {chunk} ends up with {found} instead of {expected}")]
    WrongOutput { chunk: usize, found: Contents, expected: Contents },
    #[error("output chunk {0} is reduced in another order than on rank 0, so their bits can differ")]
    BitsDiffer(usize),
}

impl Site {
    pub(super) fn of_rank(rank: usize) -> Self {
        Self { rank, lane: None, step: None, tile: None }
    }

    /// The callers that know the schedule and the scenario fill those in.
    #[cold]
    pub(super) fn flaw(self, defect: Defect) -> Box<Flaw> {
        Box::new(Flaw { is_direct: false, scenario: None, site: self, defect })
    }
}

impl std::error::Error for Flaw {}

impl Display for Flaw {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {} ({} schedule", self.site, self.defect, if self.is_direct { "direct" } else { "staged" })?;
        if let Some(Scenario { in_place, tiles, room }) = self.scenario {
            let (place, plural) = (if in_place { "in" } else { "out of" }, if tiles == 1 { "" } else { "s" });
            write!(f, ", {place} place, {tiles} tile{plural}, FIFO room {room}")?;
        }
        write!(f, ")")
    }
}

impl Display for Site {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "rank {}", self.rank)?;
        self.lane.map_or(Ok(()), |lane| write!(f, ", lane {lane}"))?;
        match self.step {
            Some(Position::Offer) => write!(f, ", offer")?,
            Some(Position::Tiled(step)) => write!(f, ", step {step}")?,
            Some(Position::Closing(step)) => write!(f, ", closing step {step}")?,
            None => {}
        }
        self.tile.map_or(Ok(()), |tile| write!(f, ", tile {tile}"))
    }
}

impl Display for Contents {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "input chunk {} of rank{}", self.chunk, if self.ranks.len() == 1 { "" } else { "s" })?;
        for (index, run) in self.ranks.chunk_by(|&low, &high| low + 1 == high).enumerate() {
            write!(f, "{} {}", if index == 0 { "" } else { "," }, run[0])?;
            if let [_, .., last] = run {
                write!(f, "-{last}")?;
            }
        }
        Ok(())
    }
}

impl Display for Operand {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Local(Chunk { buffer: Buffer::Input, index }) => write!(f, "input chunk {index}"),
            Self::Local(Chunk { buffer: Buffer::Output, index }) => write!(f, "output chunk {index}"),
            Self::Scratch(index) => write!(f, "scratch chunk {index}"),
            Self::Fifo { peer, part } => write!(f, "part {part} of its message with rank {peer}"),
            Self::Peer(peer, chunk) => write!(f, "{} of rank {peer}", Self::Local(chunk)),
        }
    }
}

/// Steps of which each waits for the next, and the last for an earlier one or for a lane that has ended.
struct Chain<'a>(&'a [Blocked]);

impl Display for Chain<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (index, Blocked { site, need, peer }) in self.0.iter().enumerate() {
            let need = if *need == Need::Message { "a message from" } else { "room at" };
            write!(f, "{}{site} waits for {need} rank {peer}", if index == 0 { "" } else { "; " })?;
            if self.0.iter().all(|blocked| blocked.site.rank != *peer) {
                write!(f, ", which has ended")?;
            }
        }
        Ok(())
    }
}
