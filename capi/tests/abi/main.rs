//! Compiles the programs in `../c` against the libraries, and runs them.

mod clients;
mod cluster;
#[cfg(all(feature = "cuda", feature = "hip"))]
mod conformance;
mod exports;
#[cfg(all(feature = "cuda", feature = "hip"))]
mod loaded;
mod nvidia;
mod scenarios;
mod toolchain;
