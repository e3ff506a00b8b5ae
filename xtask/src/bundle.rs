//! A folder to carry to a GPU machine: the release build, a list of cases, and the script that runs them.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use xshell::cmd;

use crate::dist;
use crate::project::Project;

const MAX_BYTES: u64 = 40_000_000;

pub fn build(project: &Project) -> Result<PathBuf> {
    let (dist, bundle) = (dist::build(project, false)?, project.fresh_folder("gpu-bundle")?);
    cmd!(project.shell, "cp -R {dist}/. xtask/gpu-bundle/. {bundle}").quiet().run()?;
    let usage = cmd!(project.shell, "du --summarize --bytes {bundle}").read()?;
    let bytes: u64 = usage.split_whitespace().next().context("du printed nothing")?.parse()?;
    ensure!(bytes < MAX_BYTES, "the bundle has {bytes} bytes, and may have {MAX_BYTES}");
    Ok(bundle)
}
