//! Where the driver and the compiled kernels lie in Cargo's target folder.

use std::io::ErrorKind;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};

use crate::Vendor;

/// Cargo builds it, as a dependency of this crate, beside the running test or binary.
const DRIVER: &str = "deps/libanyccl_vgpu_driver.so";

pub fn root() -> Result<PathBuf> {
    let executable = env::current_exe()?;
    let profile = executable.ancestors().find(|folder| folder.join(DRIVER).exists());
    Ok(profile.with_context(|| format!("no folder above {} holds {DRIVER}", executable.display()))?.join("vgpu"))
}

/// A folder in which the driver has every name that the vendor's library goes by, so that no real one is found first.
pub fn driver(vendor: Vendor) -> Result<PathBuf> {
    let (folder, stem, versions): (_, _, &[_]) = match vendor {
        Vendor::Cuda => ("cuda", "libcuda.so", &["", ".1"]),
        Vendor::Hip => ("hip", "libamdhip64.so", &["", ".5", ".6", ".7"]),
    };
    let folder = root()?.join(folder);
    fs::create_dir_all(&folder)?;
    for version in versions {
        match symlink(Path::new("../..").join(DRIVER), folder.join(format!("{stem}{version}"))) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            result => result?,
        }
    }
    Ok(folder)
}
