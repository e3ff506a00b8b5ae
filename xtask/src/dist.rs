//! The command, the C libraries, their headers and their package files, in a folder that can be moved anywhere.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::cmd;

use crate::project::{Project, VERSION, gpu_features, package_flags};
use crate::{elf, tools};

pub const COMMAND: &str = "bin/anyccl";
pub const LIBRARY: &str = "lib/libnccl.so.2";

const PACKAGES: [&str; 2] = ["anyccl-cli", "anyccl-capi"];

/// A name by which pkg-config and CMake find a library.
struct Package {
    name: &'static str,
    cmake_target: &'static str,
    library: &'static str,
    soname: &'static str,
}

const NCCL: Package = Package { name: "NCCL", cmake_target: "NCCL::nccl", library: "nccl", soname: "libnccl.so.2" };
const RCCL: Package = Package { name: "rccl", cmake_target: "roc::rccl", library: "rccl", soname: "librccl.so.1" };
const OWN: Package = Package { name: "anyccl", cmake_target: "anyccl::anyccl", ..NCCL };

pub fn build(project: &Project, host_only: bool) -> Result<PathBuf> {
    let packages = package_flags(&[&PACKAGES[..], &["anyccl-nccl", "anyccl-rccl"]].concat());
    let mut features = vec![];
    if !host_only {
        tools::use_kernel_compilers(project)?;
        features.push(format!("--features={}", gpu_features(&PACKAGES)));
    }
    cmd!(project.shell, "cargo build --release {packages...} {features...}").run()?;
    let dist = project.fresh_folder("dist")?;
    assemble(project, &project.target.join("release"), &dist).map(|()| dist)
}

/// Lays out what Cargo has left in `built`, and checks the shared libraries.
pub fn assemble(project: &Project, built: &Path, dist: &Path) -> Result<()> {
    let shell = &project.shell;
    let (lib, _) = (shell.create_dir(dist.join("lib"))?, shell.create_dir(dist.join("bin"))?);
    let copy = |from: &str, to: PathBuf| cmd!(shell, "strip --strip-debug {built}/{from} -o {to}").quiet().run();
    copy("anyccl", dist.join(COMMAND))?;
    copy("libnccl.a", lib.join("libnccl.a"))?;
    // NVIDIA's name for it.
    symlink("libnccl.a", lib.join("libnccl_static.a"))?;
    for Package { library, soname, .. } in [NCCL, RCCL] {
        let unversioned = format!("lib{library}.so");
        copy(&unversioned, lib.join(soname))?;
        symlink(soname, lib.join(unversioned))?;
        elf::check_library(project, &lib.join(soname)).with_context(|| format!("{soname} cannot be shipped"))?;
    }
    cmd!(shell, "cp -R capi/include {dist}").quiet().run()?;
    cmd!(shell, "install -D -m 644 -t {dist}/share/doc/anyccl LICENSE-APACHE LICENSE-MIT").quiet().run()?;

    let abi = abi_version(project)?;
    for (package, version) in [(OWN, VERSION), (NCCL, &abi), (RCCL, &abi)] {
        write_package_files(project, &lib, &package, version)?;
    }
    Ok(())
}

/// The version of NCCL that the headers declare.
fn abi_version(project: &Project) -> Result<String> {
    let header = project.shell.read_file("capi/include/anyccl/types.h")?;
    let part = |name| header.lines().find_map(|line| line.strip_prefix("#define NCCL_")?.strip_prefix(name));
    let parts: Option<Vec<_>> = ["MAJOR ", "MINOR ", "PATCH "].into_iter().map(part).collect();
    Ok(parts.context("the headers lack a version")?.join("."))
}

fn write_package_files(project: &Project, lib: &Path, package: &Package, version: &str) -> Result<()> {
    let &Package { name, cmake_target, library, soname } = package;
    let values = [
        ("@NAME@", name),
        ("@TARGET@", cmake_target),
        ("@LIBRARY@", library),
        ("@SONAME@", soname),
        ("@VERSION@", version),
    ];
    for (template, file) in [
        ("package.pc", format!("pkgconfig/{}.pc", name.to_lowercase())),
        ("Config.cmake", format!("cmake/{name}/{name}Config.cmake")),
        ("ConfigVersion.cmake", format!("cmake/{name}/{name}ConfigVersion.cmake")),
    ] {
        let text = project.shell.read_file(Path::new("xtask/dist").join(template))?;
        project
            .shell
            .write_file(lib.join(file), values.iter().fold(text, |text, (key, value)| text.replace(key, value)))?;
    }
    Ok(())
}
