//! What the CUDA and HIP backends have in common, written once over [`driver::Driver`].

pub mod driver;
