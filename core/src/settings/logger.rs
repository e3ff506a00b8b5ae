//! The logger that `NCCL_DEBUG` and `NCCL_DEBUG_FILE` describe.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{self, Path, PathBuf};
use std::process;

use log::{Level, LevelFilter, Log, Metadata, Record};
use parking_lot::RwLock;
use strum::{Display, VariantArray};

use super::Settings;
use super::table::LOG_FILE;
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Display, VariantArray)]
#[strum(serialize_all = "UPPERCASE")]
pub enum Verbosity {
    None,
    #[default]
    Warn,
    /// Warnings, after a line with the library's version.
    Version,
    Info,
    /// NCCL has it, and it shows what `Info` does.
    Abort,
    Trace,
}

/// The file's name is filled in for each line, so that a forked child has its own.
struct Logger {
    file: RwLock<Option<PathBuf>>,
}

static LOGGER: Logger = Logger { file: RwLock::new(None) };

impl Settings {
    /// Sends the process's [`log`] records where these settings say, unless it has another logger. The C library and
    /// the command call this; the Rust API never does.
    pub fn install_logger(&self) -> Result<()> {
        let usable = |file: &PathBuf| {
            let refuse =
                |cause| Error::InvalidArgument(format!("{LOG_FILE}: cannot write {}: {cause}", file.display()));
            open(file).and_then(|_| path::absolute(file)).map_err(refuse)
        };
        let file = self.log_file.as_ref().map(usable).transpose()?;
        let is_new = log::set_logger(&LOGGER).is_ok();
        if !std::ptr::addr_eq(log::logger(), &LOGGER) {
            return Ok(());
        }
        *LOGGER.file.write() = file;
        log::set_max_level(match self.verbosity {
            Verbosity::None => LevelFilter::Off,
            Verbosity::Warn | Verbosity::Version => LevelFilter::Warn,
            Verbosity::Info | Verbosity::Abort => LevelFilter::Info,
            Verbosity::Trace => LevelFilter::Trace,
        });
        if is_new && self.verbosity >= Verbosity::Version {
            let version = format_args!("version {}", env!("CARGO_PKG_VERSION"));
            LOGGER.log(&Record::builder().level(Level::Info).args(version).build());
        }
        Ok(())
    }
}

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.level() <= log::max_level()
    }

    fn log(&self, record: &Record<'_>) {
        // One write, so that the lines of several processes do not mix.
        let line = format!("{}:{} anyccl {} {}\n", host_name(), process::id(), record.level(), record.args());
        let file = self.file.try_read().and_then(|file| open(file.as_ref()?).ok());
        let _ = match file {
            Some(mut file) => file.write_all(line.as_bytes()),
            None => io::stderr().write_all(line.as_bytes()),
        };
    }

    fn flush(&self) {}
}

fn open(pattern: &Path) -> io::Result<File> {
    let fill = |part: &str| part.replace("%h", &host_name()).replace("%p", &process::id().to_string());
    let parts: Vec<_> = pattern.to_string_lossy().split("%%").map(fill).collect();
    File::options().append(true).create(true).open(parts.join("%"))
}

/// Without its domain, as NCCL has it.
fn host_name() -> String {
    let name = fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_else(|_| "unknown".into());
    name.split(['.', '\n']).take(1).collect()
}
