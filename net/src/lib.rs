//! Rendezvous and the control plane: how the ranks of a communicator find each other, pass small messages and file
//! descriptors, and learn that one has gone. It knows no collective.

mod id;
mod mesh;
mod private;
mod service;
mod socket;

use std::time::Duration;

pub use id::UniqueId;
pub use mesh::{Mesh, Roster};
pub use service::Handler;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("this is not a unique id of this version of anyccl")]
    BadId,
    #[error("rank {0} has already joined with this unique id")]
    RankTaken(usize),
    #[error("rank {peer} joined a communicator of {theirs} ranks, but this rank one of {ours}")]
    SizeDisagreement { peer: usize, theirs: usize, ours: usize },
    #[error("ranks {missing:?} did not arrive within {waited:?}; all ranks must be on one machine and have one user")]
    Timeout { missing: Vec<usize>, waited: Duration },
    #[error("rank {0} has left the communicator")]
    Departed(usize),
    #[error("this rank has given up waiting")]
    GivenUp,
    #[error("malformed control message: {0}")]
    Malformed(#[from] postcard::Error),
    #[error("control socket: {0}")]
    Io(#[from] std::io::Error),
}

impl From<rustix::io::Errno> for Error {
    fn from(errno: rustix::io::Errno) -> Self {
        Self::Io(errno.into())
    }
}

pub type Result<T> = std::result::Result<T, Error>;
