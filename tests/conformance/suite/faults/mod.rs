//! The cases of `docs/failures.md`, over shared memory, TCP and libfabric. With `--nocapture`, they print how long each
//! error took.

mod aborts;
mod deaths;
mod graphs;
mod job;
mod lateness;
mod links;
mod mismatches;
mod pairs;
mod scarcity;
mod status;
mod tangles;
