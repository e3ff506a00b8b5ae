use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Error, Fault, FaultKind};

/// Why a rank has stopped. A rank that stops for want of another has that one's cause.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    /// A [`Fault`] that says all there is to say.
    Plain(u32),
    /// That rank could not carry out a call.
    Failed {
        rank: usize,
        error: String,
    },
    /// A pipe of that rank has failed.
    Link {
        rank: usize,
        peer: usize,
        error: String,
    },
    Died(usize),
    Silent {
        rank: usize,
        limit: Duration,
    },
    Mismatch {
        ranks: [usize; 2],
        calls: String,
    },
    Overdue(String),
}

impl Cause {
    pub fn left(rank: usize) -> Self {
        Self::Plain(Fault { kind: FaultKind::PeerDeparted, rank, peer: rank }.to_word())
    }

    /// Whether it stops all ranks at once. Otherwise they go on until they need a rank that has stopped, since they may
    /// still be in calls that it has completed.
    pub fn is_alarm(&self) -> bool {
        match self {
            Self::Plain(word) => Fault::from_word(*word).is_some_and(|fault| {
                !matches!(fault.kind, FaultKind::Aborted | FaultKind::PeerDeparted | FaultKind::Link)
            }),
            Self::Failed { .. } | Self::Link { .. } | Self::Died(_) => false,
            Self::Silent { .. } | Self::Mismatch { .. } | Self::Overdue(_) => true,
        }
    }

    /// The error as rank `reader` should see it.
    pub fn into_error(self, reader: usize) -> Error {
        match self {
            Self::Plain(word) => Fault::from_word(word).map_or(Error::Aborted, |fault| fault.to_error(reader)),
            Self::Failed { rank, error } => Error::Connection(format!("rank {rank} failed: {error}")),
            Self::Link { rank, peer, error } => {
                Error::Connection(format!("the link from rank {rank} to rank {peer} has failed: {error}"))
            }
            Self::Died(rank) => Error::PeerDied { rank },
            Self::Silent { rank, limit } => Error::PeerSilent { rank, limit },
            Self::Mismatch { ranks: [a, b], calls } => Error::Mismatch { rank: a.min(b), peer: a.max(b), calls },
            Self::Overdue(wait) => Error::Timeout(format!("{wait}; ANYCCL_CALL_TIMEOUT sets the limit")),
        }
    }
}
