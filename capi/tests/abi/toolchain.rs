//! Where things are, and how C and C++ are compiled.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

pub fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Cargo builds the libraries beside this test.
pub fn library(name: &str) -> PathBuf {
    env::current_exe().unwrap().with_file_name(name)
}

/// A place for what this run makes, beside links that give the libraries their SONAMEs.
pub fn scratch(name: &str) -> PathBuf {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(env::current_exe().unwrap().file_name().unwrap());
        let _ = fs::remove_dir_all(&folder);
        fs::create_dir_all(&folder).unwrap();
        for (file, soname) in [("libnccl.so", "libnccl.so.2"), ("librccl.so", "librccl.so.1")] {
            symlink(library(file), folder.join(soname)).unwrap();
        }
        folder
    });
    FOLDER.join(name)
}

/// Its standard output, if it succeeds.
pub fn run(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("start {command:?}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{:?} ended with {}:\n{complaint}", command.get_program(), output.status);
    Ok(String::from_utf8(output.stdout)?)
}

#[derive(Clone, Copy, Debug)]
pub enum Language {
    C,
    Cxx,
}

/// With warnings as errors. The sources come next.
pub fn compiler(language: Language, include: &Path) -> Command {
    let (variable, program, name) = match language {
        Language::C => ("CC", "cc", "c"),
        Language::Cxx => ("CXX", "c++", "c++"),
    };
    let mut command = Command::new(env::var_os(variable).unwrap_or(program.into()));
    command.args(["-Wall", "-Wextra", "-Werror", "-D_GNU_SOURCE", "-x", name]).arg("-I").arg(include);
    command
}

/// Returns the program.
pub fn link(compiler: &mut Command, with: &str, name: &str) -> Result<PathBuf> {
    let program = scratch(name);
    compiler.args(["-x", "none"]).arg(library(with)).args(["-ldl", "-lm", "-pthread", "-o"]).arg(&program);
    // An RPATH, unlike a RUNPATH, beats an LD_LIBRARY_PATH that leads to a vendor's library.
    run(compiler.arg("-Wl,--disable-new-dtags,-rpath,$ORIGIN")).map(|_| program)
}

pub fn on_cpu(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.env("ANYCCL_BACKEND", "host");
    command
}
