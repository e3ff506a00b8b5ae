use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::{Cmd, Shell, TempDir, cmd};

fn folder(variable: &str) -> PathBuf {
    let folder = env::var_os(variable).expect("run these tests with `cargo xtask test clients`");
    Path::new(&folder).canonicalize().unwrap()
}

pub fn product(path: &str) -> PathBuf {
    folder("ANYCCL_TEST_PRODUCTS").join(path)
}

/// A program of the Python environment.
pub fn tool(name: &str) -> PathBuf {
    folder("ANYCCL_TEST_PYTHON").join("bin").join(name)
}

pub fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// In an empty folder, on the CPU, and without Cargo's library path, which leads to its own copies.
pub fn sandbox() -> Result<(Shell, TempDir)> {
    let shell = Shell::new()?;
    let folder = shell.create_temp_dir()?;
    shell.change_dir(folder.path());
    shell.set_var("ANYCCL_BACKEND", "host");
    shell.set_var("LD_LIBRARY_PATH", "");
    Ok((shell, folder))
}

/// `anyccl run --preload`, under a time limit. The program comes next.
pub fn preloaded(shell: &Shell) -> Cmd<'_> {
    let anyccl = product("dist/bin/anyccl");
    cmd!(shell, "timeout 120 {anyccl} run --preload --")
}

/// The files named like NCCL or RCCL in the memory map that a program prints.
pub fn served_by(program: Cmd) -> Result<Vec<PathBuf>> {
    let map = program.read()?;
    let files = map.lines().filter_map(|line| line.find('/').map(|at| &line[at..]));
    let libraries: BTreeSet<_> =
        files.filter(|file| file.contains("/libnccl.") || file.contains("/librccl.")).collect();
    Ok(libraries.into_iter().map(PathBuf::from).collect())
}

pub fn both_libraries(prefix: &Path) -> [PathBuf; 2] {
    ["lib/libnccl.so.2", "lib/librccl.so.1"].map(|library| prefix.join(library))
}

/// Builds `c/all_reduce.c` with the flags that pkg-config gives for the dist folder at `prefix`.
pub fn build_with_pkg_config(shell: &Shell, prefix: &Path, query: &[&str], extra: &[&str]) -> Result<PathBuf> {
    let ask = cmd!(shell, "pkg-config --cflags --libs {query...}").env("PKG_CONFIG_PATH", prefix.join("lib/pkgconfig"));
    let (flags, source, program) = (ask.read()?, source("c/all_reduce.c"), shell.current_dir().join("all_reduce"));
    // The static library stands in for the shared one where a build system would make it.
    let library = if query.contains(&"--static") { "-l:libnccl.a" } else { "-lnccl" };
    let flags = flags.split_whitespace().map(|flag| if flag == "-lnccl" { library } else { flag });
    cmd!(shell, "cc -Wall -Werror {source} {extra...} {flags...} -o {program}").run()?;
    Ok(program)
}
