//! Pipes through shared memory, between processes of one user on one machine.

mod handshake;
mod pipe;
mod ring;

pub use handshake::start;
pub use ring::Size;
