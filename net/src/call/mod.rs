//! One authenticated connection: dialling it, accepting it, and the frames on it.

pub mod dial;
pub mod gate;
pub mod handshake;
pub mod listener;
pub mod wire;
