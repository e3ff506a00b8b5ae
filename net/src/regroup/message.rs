//! What the ranks of an agreement say to each other. They go by their positions among those who take part.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// Those who are left out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Losses {
    pub ranks: BTreeSet<usize>,
    /// Some may be alive, or may have gone on without the others.
    pub is_doubtful: bool,
}

/// A leader, and how many roll calls it has held before.
pub type Ballot = (usize, u32);

/// A communicator to try.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Proposal {
    pub origin: Ballot,
    pub losses: Losses,
    pub id: Vec<u8>,
}

/// The last proposal that a rank has been given.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Held {
    pub proposal: Proposal,
    pub ballot: Ballot,
    pub is_accepted: bool,
}

/// Why a rank has no new communicator.
#[derive(Clone, Debug, PartialEq, thiserror::Error, Serialize, Deserialize)]
pub enum Setback {
    #[error("the other ranks have gone on without this one")]
    Excluded,
    #[error("only {present} of {ranks} ranks can be reached, and the others may have gone on without them")]
    Outnumbered { present: usize, ranks: usize },
    #[error("rank {0} was to stay, but has left or is silent")]
    Lost(usize),
    #[error("ranks {0:?} are alive, but have not begun to shrink the communicator in time")]
    Late(Vec<usize>),
    #[error("ranks {0} and {1} shrink the communicator in different ways")]
    Mismatch(usize, usize),
    #[error("rank {0} cannot make the new communicator: {1}")]
    Failed(usize, String),
    #[error("this rank has given up waiting")]
    GivenUp,
}

pub type Outcome = Result<Proposal, Setback>;

/// All but the first come from a leader.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Question {
    Watch,
    RollCall(Losses),
    Join(Proposal),
    Accept(Ballot, Proposal, Losses),
    End(Outcome),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Answer {
    /// It has not entered the agreement.
    Late,
    /// Ask again.
    Wait,
    Present {
        held: Option<Held>,
        is_doubtful: bool,
    },
    Yes,
    CannotJoin(String),
    /// It counts the asker among the lost.
    Shunned,
    /// It will be in no communicator.
    Left {
        is_doubtful: bool,
    },
    Ended(Outcome),
}

impl Losses {
    pub fn merge(&mut self, other: &Self) {
        self.ranks.extend(&other.ranks);
        self.is_doubtful |= other.is_doubtful;
    }

    /// The number that a rank has among the rest.
    pub fn renumber(&self, rank: usize) -> Option<usize> {
        (!self.ranks.contains(&rank)).then(|| rank - self.ranks.range(..rank).count())
    }

    fn is_within(&self, ranks: usize) -> bool {
        self.ranks.last().is_none_or(|&last| last < ranks)
    }
}

impl Setback {
    /// Whether it befalls all ranks.
    pub fn is_shared(&self) -> bool {
        !matches!(self, Self::Excluded | Self::GivenUp)
    }

    /// Renames the ranks in it. `None` if one has no name.
    pub fn rename(self, name: impl Fn(usize) -> Option<usize>) -> Option<Self> {
        Some(match self {
            Self::Lost(rank) => Self::Lost(name(rank)?),
            Self::Late(ranks) => Self::Late(ranks.into_iter().map(name).collect::<Option<_>>()?),
            Self::Mismatch(one, other) => Self::Mismatch(name(one)?, name(other)?),
            Self::Failed(rank, cause) => Self::Failed(name(rank)?, cause),
            Self::Excluded | Self::Outnumbered { .. } | Self::GivenUp => self,
        })
    }
}

fn is_within(outcome: &Outcome, ranks: usize) -> bool {
    match outcome {
        Ok(proposal) => proposal.losses.is_within(ranks),
        Err(setback) => setback.clone().rename(|rank| (rank < ranks).then_some(rank)).is_some(),
    }
}

impl Question {
    /// Whether a rank could put it to `own`.
    pub fn is_sound(&self, own: usize, ranks: usize) -> bool {
        let spares = |losses: &Losses| losses.is_within(ranks) && !losses.ranks.contains(&own);
        match self {
            Self::Watch => true,
            Self::RollCall(losses) | Self::Join(Proposal { losses, .. }) => spares(losses),
            Self::Accept(_, proposal, losses) => spares(&proposal.losses) && spares(losses),
            Self::End(outcome) => is_within(outcome, ranks),
        }
    }
}

impl Answer {
    pub fn is_sound(&self, ranks: usize) -> bool {
        match self {
            Self::Present { held: Some(held), .. } => held.proposal.losses.is_within(ranks),
            Self::Ended(outcome) => is_within(outcome, ranks),
            _ => true,
        }
    }
}
