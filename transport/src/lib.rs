//! Ordered messages between two ranks that share no inbox. It moves bytes, and knows no collective.

mod pipe;
mod tcp;
mod transport;

pub use pipe::{DEPTH, Label, Pipe, Socket};
pub use transport::{Card, Options, Transport};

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

pub type Result<T> = std::result::Result<T, Error>;
