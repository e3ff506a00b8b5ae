//! A network adapter that reaches the virtual GPU's memory: `adapter.cc`, in front of the real libfabric.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::{Result, ensure};

use crate::{folders, kernels};

const SOURCE: &str = include_str!("../adapter.cc");
const LIBRARY: &str = "libfabric.so.1";

#[derive(Clone, Copy, Debug)]
pub enum Adapter {
    Sound,
    /// What it writes to device memory vanishes.
    LosesWrites,
    /// Likewise, after the first in each process.
    LosesLaterWrites,
    /// It registers one range of device memory in each process.
    RefusesLaterMemory,
    /// It shows that it is under `ofi_rxm`, and so must not be given CUDA memory.
    Layered,
}

impl Adapter {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Sound => "sound",
            Self::LosesWrites => "loses-writes",
            Self::LosesLaterWrites => "loses-later-writes",
            Self::RefusesLaterMemory => "refuses-later-memory",
            Self::Layered => "layered",
        }
    }
}

/// The folder of the library, which is compiled once for each content.
pub(crate) fn folder() -> Result<PathBuf> {
    let mut hasher = DefaultHasher::new();
    SOURCE.hash(&mut hasher);
    let folder = folders::root()?.join(format!("adapter-{:016x}", hasher.finish()));
    fs::create_dir_all(&folder)?;
    let _lock = kernels::lock(&folder.join("lock"))?;
    if !folder.join(LIBRARY).exists() {
        let compiler = || Command::new(env::var_os("CXX").unwrap_or("c++".into()));
        let real = String::from_utf8(compiler().arg(format!("-print-file-name={LIBRARY}")).output()?.stdout)?;
        fs::write(folder.join("adapter.cc"), SOURCE)?;
        let output = compiler()
            .args(["-std=c++17", "-Wall", "-Werror", "-fPIC", "-shared", "adapter.cc", "-o", "part", "-ldl"])
            .arg(format!("-DREAL_LIBFABRIC=\"{}\"", real.trim()))
            .current_dir(&folder)
            .output()?;
        ensure!(output.status.success(), "this needs libfabric-dev:\n{}", String::from_utf8_lossy(&output.stderr));
        fs::rename(folder.join("part"), folder.join(LIBRARY))?;
    }
    Ok(folder)
}
