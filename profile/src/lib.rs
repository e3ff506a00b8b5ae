//! Each process keeps its profile in a [file](format) that it has mapped, so nothing has to be saved when it ends. This
//! crate writes and reads those files, and knows calls and steps only by the names that a file lists.

pub mod clock;
mod ending;
pub mod format;
mod process_log;
mod rank_log;
mod read;
mod storage;
mod summary;
mod timeline;
mod waits;

pub use process_log::{Names, ProcessLog, warn};
pub use rank_log::{DeviceCall, RankLog, Span};
pub use read::{Profile, Rank, files_in};
pub use summary::{Summary, bus_factor};
pub use timeline::{Slice, Timeline};
