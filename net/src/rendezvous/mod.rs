//! How ranks find rank 0, which gives each a place in the tree and names its neighbours.

pub mod address;
pub mod arrival;
pub mod directory;
pub mod door;
