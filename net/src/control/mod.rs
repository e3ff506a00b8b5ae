//! A rank's one control thread, which sleeps until a peer calls, speaks or goes.
//!
//! Ranks are *linked* by lasting connections in a tree and in a ring. Exchanges travel over the tree, and news of
//! departures over all links. The end of a link is a departure; both shapes then mend, and the ring sees to it that a
//! rank is missed even if all its neighbours went with it. Heartbeats would be one more note on these links.

mod gather;
pub mod link;
pub mod message;
mod news;
mod requests;
mod server;
pub mod shared;
pub mod table;
pub mod tree;

pub use requests::Handler;
pub use server::Service;
