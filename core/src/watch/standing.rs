//! What ranks tell each other of themselves.

use serde::{Deserialize, Serialize};

use super::cause::Cause;
use crate::journal::{Entry, Wait};

/// A rank, among those of all communicators.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Place {
    pub communicator: u128,
    pub rank: usize,
    pub ranks: usize,
}

/// Where a rank is.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Standing {
    pub last: Option<Entry>,
    pub last_collective: Option<Entry>,
    /// In a bulletin, only the first few.
    pub waits: Vec<Wait>,
    /// Whether those are all, and no other call can begin until they have ended.
    pub is_conclusive: bool,
}

impl Standing {
    pub fn has_begun_collective(&self, number: u32) -> bool {
        self.last_collective.is_some_and(|last| last.has_reached(number))
    }

    /// The number of the collective that it waits in.
    pub fn awaited_collective(&self) -> Option<u32> {
        self.waits.iter().find(|wait| !wait.call.is_transfer()).map(|wait| wait.call.number)
    }
}

/// To all ranks.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Bulletin {
    /// The latest that it knows of. A higher number than all others calls one.
    pub survey: u64,
    pub standing: Standing,
    pub cause: Option<Cause>,
    /// It has stopped, or is about to leave.
    pub is_final: bool,
}

/// About a rank's dealings with this peer.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Question {
    /// Answered with the last call of each track.
    Waits(usize),
    /// Answered with all that it remembers.
    History(usize),
}

/// The answer.
#[derive(Default, Serialize, Deserialize)]
pub struct Testimony {
    pub standing: Standing,
    /// If it has no waits: those in other communicators that must end before it can begin a call.
    pub held_by: Vec<(Place, Wait)>,
    /// The last collectives, and the last transfers to and from that peer.
    pub calls: Vec<Entry>,
}

pub fn encode(message: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(message).expect("our own messages can be encoded")
}
