//! The device source of anyccl, and the structures that it shares with the host.

use std::path::{Path, PathBuf};
use std::{fs, io};

pub mod abi;
#[cfg(feature = "compile")]
pub mod compile;
mod declare;

macro_rules! sources {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../device/", $name)))),*] };
}

const SOURCES: &[(&str, &str)] = &sources![
    "accumulator.h",
    "base.h",
    "block.h",
    "dispatch.h",
    "element.h",
    "far_link.h",
    "fault.h",
    "fold_flagged.h",
    "fold_packs.h",
    "fold_words.h",
    "fp8.h",
    "hunk.h",
    "journal.h",
    "kernels.cc",
    "lane.h",
    "line.h",
    "link.h",
    "offer.h",
    "packet.h",
    "primitives.h",
    "profile.h",
    "step.h",
    "word.h"
];

/// Writes the device source into `folder` and returns its translation unit, which also needs a `vendor.h`.
pub fn write_sources(folder: &Path) -> io::Result<PathBuf> {
    fs::create_dir_all(folder)?;
    fs::write(folder.join("abi.h"), abi::header())?;
    for (name, text) in SOURCES {
        fs::write(folder.join(name), text)?;
    }
    Ok(folder.join("kernels.cc"))
}
