//! What the supervisor and a worker tell each other.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::holdings::Holdings;
use crate::layout::Layout;

/// The first line that a worker reads.
#[derive(Serialize, Deserialize)]
pub struct Assignment {
    pub layout: Layout,
    pub slot: usize,
    pub heartbeat_limit: Duration,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Order {
    /// Make an id, and tell of it.
    Invite,
    /// Join, and then make calls until ordered otherwise.
    Join {
        id: Vec<u8>,
        rank: usize,
        ranks: usize,
    },
    /// To all ranks: grow to full size. Rank 0 tells of the id.
    Grow,
    Revoke,
    Dawdle(Duration),
    /// Drop the communicator, if there is one.
    Leave,
    /// Create, use and destroy so many communicators with the other workers.
    Cycle {
        id: Vec<u8>,
        cycles: usize,
    },
    Audit,
}

/// A communicator goes by a part of its id's name.
pub type Name = u64;

#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    /// It has no communicator, for this reason.
    Idle(String),
    Invited(Vec<u8>),
    Joined {
        name: Name,
        ranks: usize,
        shrunk_from: Option<Name>,
    },
    /// The results were right.
    Checked {
        name: Name,
        round: u64,
        digests: Vec<u64>,
    },
    Shrinking(String),
    Dawdled,
    /// It has carried out an order to leave.
    Left,
    /// Another hundred cycles are over.
    Cycling,
    Audited {
        before: Holdings,
        after: Holdings,
    },
}
