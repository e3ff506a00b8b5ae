//! Compiles device source for the host, on demand and once for each content.

use std::collections::BTreeMap;
use std::env;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::folders;

const TRANSLATION_UNIT: &str = "kernels.cc";
const FLAGS: &[&str] = &[
    "-std=c++17",
    "-O1",
    "-Wall",
    "-Werror",
    // Fibers have small stacks.
    "-Wframe-larger-than=8192",
    "-ffp-contract=off",
    "-ffreestanding",
    "-fno-exceptions",
    "-fno-rtti",
    "-fno-strict-aliasing",
    "-fvisibility=hidden",
    "-fPIC",
    "-shared",
];

/// How the device source selects the loop for an element type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dispatch {
    Switch,
    Indirect,
}

impl Dispatch {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Switch => "switch",
            Self::Indirect => "indirect",
        }
    }
}

/// Device source, in a folder named after its content.
#[derive(Clone, Debug)]
pub struct Kernels {
    folder: PathBuf,
    is_mutant: bool,
}

type Files = BTreeMap<String, String>;

fn original_files() -> Result<Files> {
    let scratch = tempfile::tempdir()?;
    anyccl_kernels::write_sources(scratch.path())?;
    let mut files = Files::from([("vendor.h".into(), include_str!("../vendor.h").into())]);
    for entry in fs::read_dir(scratch.path())? {
        let entry = entry?;
        files.insert(entry.file_name().to_string_lossy().into_owned(), fs::read_to_string(entry.path())?);
    }
    Ok(files)
}

/// Keeps other threads and processes out until it is dropped.
pub(crate) fn lock(path: &Path) -> Result<File> {
    let file = File::create(path)?;
    file.lock()?;
    Ok(file)
}

impl Kernels {
    /// anyccl's device source.
    pub fn original() -> Result<Self> {
        Self::store(&original_files()?, false)
    }

    /// anyccl's device source with every `from` in `file` replaced. The file may be `vendor.h`.
    pub fn mutant(file: &str, from: &str, to: &str) -> Result<Self> {
        let mut files = original_files()?;
        let text = files.get_mut(file).with_context(|| format!("the device source has no {file}"))?;
        ensure!(text.contains(from), "{file} does not contain `{from}`");
        *text = text.replace(from, to);
        Self::store(&files, true)
    }

    /// Another translation unit, which may include `vendor.h` and the headers of the device source.
    pub fn custom(source: &str) -> Result<Self> {
        let mut files = original_files()?;
        files.insert(TRANSLATION_UNIT.into(), source.into());
        Self::store(&files, false)
    }

    fn store(files: &Files, is_mutant: bool) -> Result<Self> {
        let mut hasher = DefaultHasher::new();
        (files, FLAGS, env::var_os("CXX")).hash(&mut hasher);
        let folder = folders::root()?.join(format!("kernels-{:016x}", hasher.finish()));
        fs::create_dir_all(&folder)?;
        let _lock = lock(&folder.join("source.lock"))?;
        for (name, text) in files {
            if fs::read_to_string(folder.join(name)).ok().as_ref() != Some(text) {
                fs::write(folder.join(name), text)?;
            }
        }
        Ok(Self { folder, is_mutant })
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    pub(crate) fn compile(&self, warp_size: u32, dispatch: Dispatch) -> Result<()> {
        let library = self.folder.join(format!("warp{warp_size}-{}.so", dispatch.name()));
        let _lock = lock(&library.with_extension("lock"))?;
        if library.exists() {
            return Ok(());
        }
        let unfinished = library.with_extension("part");
        let compiler = env::var_os("CXX").unwrap_or("c++".into());
        let output = Command::new(&compiler)
            .args(FLAGS)
            // A patch may leave a variable unused.
            .args(self.is_mutant.then_some("-w"))
            .args((dispatch == Dispatch::Indirect).then_some("-DANYCCL_INDIRECT_CALL"))
            .arg(format!("-DVGPU_WARP_SIZE={warp_size}"))
            .arg(self.folder.join(TRANSLATION_UNIT))
            .arg("-o")
            .arg(&unfinished)
            .output()
            .with_context(|| format!("cannot run {}", compiler.display()))?;
        ensure!(output.status.success(), "the kernels do not compile:\n{}", String::from_utf8_lossy(&output.stderr));
        Ok(fs::rename(unfinished, library)?)
    }
}
