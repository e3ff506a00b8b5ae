//! Settings from the environment and from NCCL's conf files. [`TABLE`] declares them all.

mod conf_file;
mod kinds;
mod logger;
mod sources;
mod table;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

pub(crate) use conf_file::read as read_text;
pub use logger::Verbosity;
pub use sources::{Given, Origin, Sources};
use strum::{Display, VariantArray};
pub use table::{Setting, TABLE};

use crate::profile::Profiling;
use crate::{Config, Result};

/// The value of every setting.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    /// Those of a communicator.
    pub config: Config,
    pub backend: Option<BackendName>,
    pub blocking: Option<bool>,
    pub verbosity: Verbosity,
    pub log_file: Option<PathBuf>,
    pub profiling: Profiling,
    pub user_conf_file: Option<PathBuf>,
    pub system_conf_file: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum BackendName {
    Host,
    Cuda,
    Hip,
}

impl Settings {
    /// Reads the environment and the conf files as they are now. An error names the variable and where it was set.
    pub fn from_env() -> Result<Self> {
        Sources::from_env()?.settings()
    }
}
