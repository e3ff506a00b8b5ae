use std::io;
use std::time::Duration;

/// Why a call failed. After [`Aborted`](Self::Aborted), [`Mismatch`](Self::Mismatch) or one of the `Peer` errors the
/// communicator is of no further use.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("invalid argument: {0}")]
    InvalidArgument(String),
    #[error("invalid usage: {0}")]
    InvalidUsage(String),
    #[error("the {backend} backend is unavailable: {reason}")]
    Unavailable { backend: &'static str, reason: String },
    #[error("could not {action}: {cause}")]
    System { action: &'static str, cause: io::Error },
    #[error("GPU driver: {0}")]
    Driver(String),
    #[error("{0}")]
    Timeout(String),
    /// Another rank, or a link to it, could not be set up.
    #[error("{0}")]
    Connection(String),
    #[error("the communicator was aborted")]
    Aborted,
    #[error("the communicator has been revoked")]
    Revoked,
    /// From a shrink in which the survivors agree by themselves.
    #[error("{0}")]
    Excluded(String),
    #[error("rank {rank} aborted the communicator")]
    PeerAborted { rank: usize },
    #[error("rank {rank} has left the communicator, or its process has exited")]
    PeerDeparted { rank: usize },
    #[error("rank {rank} has died: its process was killed, or ended without running its exit handlers")]
    PeerDied { rank: usize },
    /// `rank` may be this one, if it was stopped and has been resumed.
    #[error("rank {rank} was silent for {limit:?}: it is frozen or cut off; ANYCCL_HEARTBEAT_TIMEOUT sets the limit")]
    PeerSilent { rank: usize, limit: Duration },
    #[error("ranks {rank} and {peer} made different calls: {calls}")]
    Mismatch { rank: usize, peer: usize, calls: String },
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// For `map_err`: "could not `action`".
    pub fn system<E: Into<io::Error>>(action: &'static str) -> impl FnOnce(E) -> Self {
        move |cause| Self::System { action, cause: cause.into() }
    }
}

impl From<anyccl_net::Error> for Error {
    fn from(error: anyccl_net::Error) -> Self {
        use anyccl_net::Error as Net;
        match error {
            Net::BadId | Net::Invalid(_) => Self::InvalidArgument(error.to_string()),
            Net::RankTaken(_) | Net::Version { .. } | Net::WrongSecret | Net::SizeDisagreement { .. } => {
                Self::InvalidUsage(error.to_string())
            }
            Net::Timeout { .. } | Net::NoRoot { .. } => {
                Self::Timeout(format!("{error}; ANYCCL_INIT_TIMEOUT sets the limit"))
            }
            Net::Died(rank) => Self::PeerDied { rank },
            Net::Silent { rank, limit } => Self::PeerSilent { rank, limit },
            Net::Departed(rank) => Self::PeerDeparted { rank },
            Net::GivenUp => Self::Aborted,
            Net::Malformed(_) | Net::Unreachable { .. } | Net::Failed { .. } => Self::Connection(error.to_string()),
            Net::Io(cause) => Self::System { action: "use the control socket", cause },
        }
    }
}
