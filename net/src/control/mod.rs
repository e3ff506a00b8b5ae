//! A rank's one control thread, which sleeps until a peer calls, speaks or goes.
//!
//! Ranks are *linked* by lasting connections in a tree and in a ring. Exchanges travel over the tree, and news over
//! all links. The end of a link, or its silence, is a departure; both shapes then mend, and the ring sees to it that a
//! rank is missed even if all its neighbours went with it. A rank that has only withdrawn keeps its links.

mod board;
mod exit;
mod gather;
mod heartbeat;
pub mod link;
pub mod message;
mod observer;
mod requests;
mod server;
pub mod shared;
pub mod table;
mod ties;
pub mod tree;

pub use board::Departure;
pub use observer::Observer;
pub use requests::Handler;
pub use server::Service;
