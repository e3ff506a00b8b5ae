//! Rendezvous and the control plane: how the ranks of a communicator find each other, pass small messages and file
//! descriptors, connect their data sockets, and learn that one has gone. It knows no collective.

mod call;
mod control;
mod error;
#[cfg(test)]
mod fuzz;
mod id;
mod interfaces;
pub mod launcher;
mod liveness;
mod mesh;
mod parking;
mod patience;
mod private;
pub mod regroup;
mod rendezvous;
mod roster;
mod seat;
mod secret;
mod selection;
mod site;
pub mod status;

pub use control::{Departure, Handler, Observer};
pub use error::{Error, Result};
pub use id::UniqueId;
pub use mesh::{Limits, Mesh};
pub use parking::Socket;
pub use private::between_forks;
pub use roster::Roster;
pub use selection::Selection;

/// Ranks of different versions refuse each other's ids and calls.
const WIRE_VERSION: u8 = 3;

/// How a rank appears on the network.
#[derive(Clone, Default)]
pub struct Options {
    /// `NCCL_SOCKET_IFNAME`.
    pub interfaces: Option<Selection>,
    /// `NCCL_SOCKET_FAMILY`.
    pub family: Option<Family>,
    /// `NCCL_HOSTID`, in place of the host's name.
    pub host: Option<String>,
    /// `ANYCCL_SECRET`, for [`UniqueId::at`].
    pub secret: Option<String>,
}

impl std::fmt::Debug for Options {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Options")
            .field("interfaces", &self.interfaces)
            .field("family", &self.family)
            .field("host", &self.host)
            .field("secret", &self.secret.as_ref().map(|_| "hidden"))
            .finish()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    V4,
    V6,
}
