//! What ranks say to each other once they have proved themselves.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::board::Departure;
use crate::Error;
use crate::seat::Contact;

/// The first message of a call.
#[derive(Serialize, Deserialize)]
pub enum Opening<'a> {
    /// To rank 0. Answered with a verdict.
    Arrival { ranks: usize, contact: Contact },
    /// Makes the call a link, with the caller as child in the tree of exchanges.
    Child,
    /// Makes the call a link for news alone.
    Neighbour,
    /// Answered with a [`Reply`].
    Request(&'a [u8]),
    /// Makes the call a data socket. Answered with whether it stands.
    Socket { tag: u32 },
    /// Answered at once, by the observer.
    Question(&'a [u8]),
    /// Answered at once, for an agreement on a new communicator.
    Regroup(&'a [u8]),
}

/// The handler's answer, or why there is none.
pub type Reply<'a> = Result<&'a [u8], &'a str>;

/// A message on a link. Round 0 is the join, and each exchange is one more.
#[derive(Serialize, Deserialize)]
pub enum Note<'a> {
    /// To the parent: values, each with its rank.
    Values {
        round: u64,
        #[serde(borrow)]
        values: Vec<(usize, &'a [u8])>,
    },
    /// To the children: the values of all ranks, as encoded by [`Gathered`].
    Outcome(&'a [u8]),
    /// To the parent, which may exit once its children have the outcome.
    Received,
    /// A rank has run out of time, and wants to know who is missing.
    Overdue {
        round: u64,
        waited: Duration,
    },
    /// No round from this one on can be finished.
    Broken {
        round: u64,
        cause: Cause,
    },
    #[serde(borrow)]
    News(Vec<Item<'a>>),
    /// For the peer's observer.
    Whisper(&'a [u8]),
    Ping,
    /// Answers a ping, and is the first note on a link.
    Alive,
    /// When this link ends, the rank has left rather than died.
    Farewell,
    /// This link ends, but nobody has left.
    Unlink,
    /// A rank that is leaving has a new communicator without these. It overtakes the news of that departure.
    LeftBehind(Vec<usize>),
}

/// All that the speaker knows of one rank.
#[derive(Serialize, Deserialize)]
pub struct Item<'a> {
    pub rank: usize,
    pub departure: Option<Departure>,
    /// Of the bulletin. The first is 1.
    pub version: u64,
    pub bulletin: &'a [u8],
}

pub type Gathered<'a> = Vec<&'a [u8]>;

/// An error that all ranks get.
#[derive(Clone, Serialize, Deserialize)]
pub enum Cause {
    Departed(usize),
    Died(usize),
    Silent { rank: usize, limit: Duration },
    Timeout { missing: Vec<usize>, waited: Duration },
    OtherSize { peer: usize, theirs: usize },
    RankTaken(usize),
    Unreachable { from: usize, peer: usize, tried: String },
    Failed { rank: usize, cause: String },
}

impl Cause {
    /// What the others are told of an error on `rank`.
    pub fn of(rank: usize, error: &Error) -> Self {
        match error {
            Error::GivenUp => Self::Departed(rank),
            &Error::Departed(peer) => Self::Departed(peer),
            &Error::Died(peer) => Self::Died(peer),
            &Error::Silent { rank, limit } => Self::Silent { rank, limit },
            &Error::RankTaken(peer) => Self::RankTaken(peer),
            Error::Timeout { missing, waited } => Self::Timeout { missing: missing.clone(), waited: *waited },
            &Error::Unreachable { from, peer, ref tried } => Self::Unreachable { from, peer, tried: tried.clone() },
            other => Self::Failed { rank, cause: other.to_string() },
        }
    }

    pub fn of_departure(rank: usize, departure: Departure) -> Self {
        match departure {
            Departure::Withdrew | Departure::Gone | Departure::Left => Self::Departed(rank),
            Departure::Died => Self::Died(rank),
            Departure::Silent(limit) => Self::Silent { rank, limit },
        }
    }

    pub fn is_within(&self, ranks: usize) -> bool {
        match self {
            Self::Departed(rank) | Self::Died(rank) | Self::RankTaken(rank) => *rank < ranks,
            Self::Silent { rank, .. } | Self::Failed { rank, .. } => *rank < ranks,
            Self::Timeout { missing, .. } => missing.iter().all(|&rank| rank < ranks),
            Self::OtherSize { peer, theirs } => peer < theirs,
            Self::Unreachable { from, peer, .. } => *from.max(peer) < ranks,
        }
    }

    pub fn into_error(self, ranks: usize) -> Error {
        match self {
            Self::Departed(rank) => Error::Departed(rank),
            Self::Died(rank) => Error::Died(rank),
            Self::Silent { rank, limit } => Error::Silent { rank, limit },
            Self::Timeout { missing, waited } => Error::Timeout { missing, waited },
            Self::OtherSize { peer, theirs } => Error::SizeDisagreement { peer, theirs, ours: ranks },
            Self::RankTaken(rank) => Error::RankTaken(rank),
            Self::Unreachable { from, peer, tried } => Error::Unreachable { from, peer, tried },
            Self::Failed { rank, cause } => Error::Failed { rank, cause },
        }
    }
}
