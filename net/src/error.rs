use std::time::Duration;

use crate::WIRE_VERSION;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("this is not a unique id of anyccl")]
    BadId,
    #[error("another rank's anyccl has wire version {theirs}, but this one {WIRE_VERSION}; all ranks need the same")]
    Version { theirs: u8 },
    /// A bad argument, option, variable of a launcher or secret file.
    #[error("{0}")]
    Invalid(String),
    #[error("rank {0} has already joined with this unique id")]
    RankTaken(usize),
    #[error("rank {peer} joined a communicator of {theirs} ranks, but this rank one of {ours}")]
    SizeDisagreement { peer: usize, theirs: usize, ours: usize },
    #[error("the other end has another secret; give all ranks the same ANYCCL_SECRET, or the same ~/.anyccl/secret")]
    WrongSecret,
    #[error("ranks {missing:?} did not arrive within {waited:?}")]
    Timeout { missing: Vec<usize>, waited: Duration },
    #[error("ranks {missing:?} did not arrive within {waited:?}; without rank 0, only those on this host can be seen")]
    NoRoot { missing: Vec<usize>, waited: Duration },
    #[error("rank {from} cannot reach rank {peer}: {tried}; NCCL_SOCKET_IFNAME chooses the interfaces")]
    Unreachable { from: usize, peer: usize, tried: String },
    #[error("rank {0} has left the communicator")]
    Departed(usize),
    #[error("rank {0} has died")]
    Died(usize),
    #[error("rank {rank} has been silent for {limit:?}")]
    Silent { rank: usize, limit: Duration },
    #[error("rank {rank} failed: {cause}")]
    Failed { rank: usize, cause: String },
    #[error("this rank has given up waiting")]
    GivenUp,
    #[error("malformed control message: {0}")]
    Malformed(#[from] postcard::Error),
    #[error("control socket: {0}")]
    Io(#[from] std::io::Error),
}

impl Error {
    /// For a message that decodes but makes no sense.
    pub(crate) const NONSENSE: Self = Self::Malformed(postcard::Error::DeserializeBadEncoding);
}

impl From<rustix::io::Errno> for Error {
    fn from(errno: rustix::io::Errno) -> Self {
        Self::Io(errno.into())
    }
}

pub type Result<T, E = Error> = std::result::Result<T, E>;
