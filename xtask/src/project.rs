//! Where the project and its build products are.

use std::env;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Cmd, Shell, cmd};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

pub struct Project {
    /// Works in the root of the repository.
    pub shell: Shell,
    pub target: PathBuf,
}

impl Project {
    pub fn open() -> Result<Self> {
        // Asked at run time, since checkouts that share a target folder also share this program.
        let manifest = env::var_os("CARGO_MANIFEST_DIR").context("run this as `cargo xtask`")?;
        let root = Path::new(&manifest).parent().context("xtask has no parent folder")?;
        let target = env::var_os("CARGO_TARGET_DIR").map_or(Ok(root.join("target")), path::absolute)?;
        let shell = Shell::new()?;
        shell.change_dir(root);
        shell.set_var("CARGO_TARGET_DIR", &target);
        shell.set_var("ANYCCL_KERNEL_CACHE", target.join("kernel-cache"));
        Ok(Self { shell, target })
    }

    /// An empty folder under the target folder.
    pub fn fresh_folder(&self, name: &str) -> Result<PathBuf> {
        self.shell.remove_path(self.target.join(name))?;
        Ok(self.shell.create_dir(self.target.join(name))?)
    }

    /// The working tree's files that match these patterns, or all of them, unless git ignores them.
    pub fn files(&self, patterns: &[&str]) -> Result<Vec<String>> {
        let listed = cmd!(self.shell, "git ls-files -z --cached --others --exclude-standard {patterns...}").read()?;
        Ok(listed.split_terminator('\0').filter(|file| self.shell.path_exists(file)).map(String::from).collect())
    }

    pub fn bytes_in(&self, folder: &Path) -> Result<u64> {
        let usage = cmd!(self.shell, "du --summarize --bytes {folder}").read()?;
        Ok(usage.split_whitespace().next().context("du printed nothing")?.parse()?)
    }
}

/// Runs a `cargo build` with its progress and diagnostics on the terminal, and returns its messages.
pub fn build_messages(build: Cmd) -> Result<Vec<Value>> {
    let output = build.arg("--message-format=json-render-diagnostics").read()?;
    Ok(output.lines().map(serde_json::from_str).collect::<Result<_, _>>()?)
}

/// The features that switch on both GPU backends in these packages.
pub fn gpu_features(packages: &[&str]) -> String {
    packages.iter().map(|package| format!("{package}/cuda,{package}/hip")).collect::<Vec<_>>().join(",")
}

pub fn package_flags(packages: &[&str]) -> Vec<String> {
    packages.iter().map(|package| format!("--package={package}")).collect()
}
