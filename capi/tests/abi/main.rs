//! Compiles the programs in `../c` against the libraries, and runs them.

mod clients;
mod cluster;
mod exports;
mod nvidia;
mod scenarios;
mod toolchain;
