//! Gets at the device code that the kernel crates' build scripts produce.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use xshell::cmd;

use crate::project::{Project, build_messages, package_flags};
use crate::tools;

pub const CUDA: &str = "anyccl-kernels-cuda";
pub const HIP: &str = "anyccl-kernels-hip";

/// Builds kernel crates and returns their `.ptx`, `.cubin` and `.hsaco` files.
pub fn build(project: &Project, packages: &[&str], features: &str) -> Result<Vec<PathBuf>> {
    let packages = package_flags(packages);
    let mut files = Vec::new();
    for message in build_messages(cmd!(project.shell, "cargo build {packages...} --features={features}"))? {
        let is_ours = message["package_id"].as_str().is_some_and(|id| id.contains("anyccl-kernels-"));
        if let Some(folder) = message["out_dir"].as_str().filter(|_| is_ours) {
            files.extend(project.shell.read_dir(folder)?);
        }
    }
    files.retain(|file| file.extension().is_some_and(|kind| kind == "ptx" || kind == "cubin" || kind == "hsaco"));
    ensure!(!files.is_empty(), "the build left no device code");
    Ok(files)
}

pub fn export(project: &Project) -> Result<PathBuf> {
    tools::use_kernel_compilers(project)?;
    let folder = project.fresh_folder("kernels")?;
    for file in build(project, &[CUDA, HIP], "")? {
        project.shell.copy_file(file, &folder)?;
    }
    Ok(folder)
}
