//! What frameworks such as PyTorch expect on top of a communicator: arrays with strides and further types, lists of
//! them, calls that return a ticket, transfers with tags, time limits, and ranks whose device is that of their arrays.
//!
//! It is public only for anyccl's Python package, and may change in any release.

mod array;
mod devices;
mod fold;
mod letter;
mod lowering;
mod mailbox;
mod matching;
mod patience;
mod post_office;
mod prepared;
mod process_group;
mod request;
mod route;
mod running;
mod sequencer;
mod ticket;
mod worker;

pub use array::{Array, Axis, ElementType};
pub use fold::Fold;
pub use patience::Patience;
pub use prepared::Prepared;
pub use process_group::ProcessGroup;
pub use request::{Request, Side};
pub use ticket::{Failure, Owner, Ticket};

fn invalid(cause: impl Into<String>) -> crate::Error {
    crate::Error::InvalidArgument(cause.into())
}
