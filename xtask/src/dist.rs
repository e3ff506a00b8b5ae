//! The release build of the command and the C library.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use xshell::cmd;

use crate::project::{Project, gpu_features, package_flags};
use crate::tools;

const COMMAND: &str = "bin/anyccl";
pub const LIBRARY: &str = "lib/libnccl.so.2";

const PACKAGES: [&str; 2] = ["anyccl-cli", "anyccl-capi"];

pub fn build(project: &Project, host_only: bool) -> Result<PathBuf> {
    let (shell, packages) = (&project.shell, package_flags(&PACKAGES));
    let mut features = vec![];
    if !host_only {
        tools::use_kernel_compilers(project)?;
        features.push(format!("--features={}", gpu_features(&PACKAGES)));
    }
    cmd!(shell, "cargo build --release {packages...} --package=anyccl-nccl {features...}").run()?;

    let (built, dist) = (project.target.join("release"), project.fresh_folder("dist")?);
    for (from, to) in [("anyccl", COMMAND), ("libnccl.so", LIBRARY)] {
        let (from, to) = (built.join(from), dist.join(to));
        cmd!(shell, "install -D {from} {to}").quiet().run()?;
    }
    // The loader takes this library for NCCL only if it calls itself so.
    let dynamic_section = cmd!(shell, "readelf --dynamic {dist}/{LIBRARY}").read()?;
    let is_named = |line: &str| line.contains("(SONAME)") && line.contains("[libnccl.so.2]");
    ensure!(dynamic_section.lines().any(is_named), "the SONAME of {LIBRARY} is not libnccl.so.2");
    Ok(dist)
}
