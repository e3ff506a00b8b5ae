//! A machine as a graph: its parts, the links between them, and the routes that transfers take.
//!
//! A [`Machine`] is detected or read from NCCL's and RCCL's XML. Bandwidths are in GB/s, for one direction, and are what
//! a transfer gets of a link, not its signalling rate.

mod channels;
mod complete;
mod detect;
mod figures;
mod links;
mod machine;
mod merge;
mod parts;
mod route;
mod xml;

pub use channels::{Channels, MOST_CHAINS, MOST_LANES, Tree};
pub use detect::Probe;
pub use figures::{GPU_MODELS, GpuModel};
pub use links::{Link, LinkId, LinkKind};
pub use machine::{Machine, NodeId};
pub use parts::{BusId, Cable, Cache, FarEnd, Gpu, Node, Numa, Part, Pci, Port};
pub use xml::FileError;
