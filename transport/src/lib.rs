//! Ordered messages between two ranks that share no inbox. It moves bytes, and knows no collective.

mod fabric;
mod lifeline;
mod network;
mod opening;
mod pipe;
mod shared;
mod stripes;
mod tcp;
mod transport;

pub use fabric::{DeviceEnd, DeviceFabric, DeviceInterface, DeviceSlots};
pub use pipe::{DEPTH, Label, Pipe, Socket};
pub use stripes::Dial;
pub use transport::{Card, Options, Route, Transport};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the peer has closed the connection")]
    Closed,
    #[error("a message has {bytes} bytes, where at most {capacity} were expected")]
    TooLong { bytes: usize, capacity: usize },
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    Io(#[from] std::io::Error),
}

impl Error {
    pub(crate) fn invalid(what: &str) -> Self {
        Self::Io(std::io::Error::new(std::io::ErrorKind::InvalidData, format!("the peer has sent {what}")))
    }
}

impl From<rustix::io::Errno> for Error {
    fn from(errno: rustix::io::Errno) -> Self {
        Self::Io(errno.into())
    }
}

pub type Result<T> = std::result::Result<T, Error>;
