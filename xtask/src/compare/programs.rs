//! Builds and installs what a job runs.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use itertools::Itertools;
use xshell::cmd;

use super::cell::Interface;
use crate::project::{Project, package_flags};
use crate::{python, tools};

/// For the machine's widest vectors, in the rewriting of inputs and in MPI's sum of `bf16`.
const C_FLAGS: &[&str] = &[
    "-O3",
    "-march=native",
    #[cfg(target_arch = "x86_64")]
    "-mprefer-vector-width=512",
    "-Wall",
    "-Wextra",
    "-Werror",
];

/// An installed MPI library.
pub struct Mpi {
    pub name: &'static str,
    pub home: PathBuf,
    pub library: PathBuf,
}

pub struct Programs<'a> {
    project: &'a Project,
    /// Of this run alone. It holds `libharness.so`, a program for each library, and the Python package.
    pub folder: &'a Path,
    /// Open MPI, MPICH and Intel MPI.
    pub mpi: [Mpi; 3],
}

/// The Cargo package behind an interface, and the file that it makes.
fn product(interface: Interface) -> (&'static str, &'static str) {
    match interface {
        Interface::C => ("anyccl-nccl", "libnccl.so"),
        Interface::Rust => ("anyccl-bench", "anyccl-bench"),
        Interface::Python | Interface::Pytorch => ("anyccl-python", "lib_anyccl.so"),
    }
}

impl<'a> Programs<'a> {
    /// What the folder `built` lacks is built, with the CPU backend alone.
    pub fn new(project: &'a Project, folder: &'a Path, interfaces: &[Interface], built: Option<&Path>) -> Result<Self> {
        let shell = &project.shell;
        tools::install(project, &[tools::IPROUTE, tools::LIBFABRIC])?;
        let mpi = [
            install_mpi(project, "openmpi", &["openmpi"])?,
            install_mpi(project, "mpich", &["mpich"])?,
            install_mpi(project, "intelmpi", &["impi-rt", "impi-devel"])?,
        ];
        let products = interfaces.iter().map(|&interface| product(interface)).unique().collect_vec();
        let given = |file: &str| built.map(|built| built.join(file)).filter(|file| file.exists());
        let lacking = products.iter().filter(|(_, file)| given(file).is_none()).map(|(package, _)| *package);
        let packages = package_flags(&lacking.collect_vec());
        if !packages.is_empty() {
            cmd!(shell, "cargo build --release {packages...}").run()?;
        }
        for (_, file) in products {
            shell.copy_file(given(file).unwrap_or(project.target.join("release").join(file)), folder.join(file))?;
        }

        let programs = Self { project, folder, mpi };
        let sources = ["bench/harness.c", "bench/board.c", "bench/data.c"];
        cmd!(shell, "cc {C_FLAGS...} -shared -fPIC {sources...} -lm -o {folder}/libharness.so").quiet().run()?;
        for Mpi { name, home, library } in &programs.mpi {
            programs.compile("bench/mpi.c", &home.join("include"), library, name)?;
        }
        if interfaces.contains(&Interface::C) {
            symlink("libnccl.so", folder.join("libnccl.so.2"))?;
            programs.compile("bench/nccl.c", Path::new("capi/include"), &folder.join("libnccl.so"), "nccl")?;
        }
        if folder.join("lib_anyccl.so").exists() {
            cmd!(shell, "cp -R python/anyccl python/tests/scenarios.py bench/python/. {folder}").quiet().run()?;
            symlink(folder.join("lib_anyccl.so"), folder.join(python::MODULE))?;
        }
        Ok(programs)
    }

    fn compile(&self, source: &str, headers: &Path, library: &Path, name: &str) -> Result<()> {
        let (folder, libraries) = (self.folder, library.parent().context("a library has no folder")?);
        let compile = cmd!(self.project.shell, "cc {C_FLAGS...} -isystem {headers} {source} -o {folder}/{name}");
        let link = ["-Xlinker", "-rpath", "-Xlinker"];
        Ok(compile.arg(library).arg(folder.join("libharness.so")).args(link).arg(libraries).quiet().run()?)
    }

    pub fn interpreter(&self, interface: Interface) -> Result<PathBuf> {
        let bin = match interface {
            Interface::Pytorch => python::pytorch(self.project, || Ok(()))?,
            _ => tools::python_environment(self.project, "mpi4py", &["mpi4py", "numpy"])?.join("bin"),
        };
        Ok(bin.join("python"))
    }
}

fn install_mpi(project: &Project, name: &'static str, packages: &[&str]) -> Result<Mpi> {
    let home = tools::python_environment(project, name, packages)?;
    let is_mpi = |file: &PathBuf| file.file_name().is_some_and(|name| name.to_string_lossy().starts_with("libmpi.so."));
    let library = project.shell.read_dir(home.join("lib"))?.into_iter().find(is_mpi);
    Ok(Mpi { name, library: library.with_context(|| format!("{name} came without libmpi"))?, home })
}
