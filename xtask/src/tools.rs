//! Installs what a machine lacks: Debian's packages system-wide, PyPI's under the target folder.

use std::path::PathBuf;

use anyhow::{Context, Result};
use xshell::cmd;

use crate::project::Project;

/// A Debian package, and a command that succeeds where it is not needed.
pub struct Package(&'static str, &'static [&'static str]);

const CLANG: Package = Package("clang-22", &["clang++-22", "--version"]);
const LLD: Package = Package("lld-22", &["ld.lld-22", "--version"]);
const VENV: Package = Package("python3-venv", &["python3", "-c", "import ensurepip"]);
pub const LLVM: Package = Package("llvm-22", &["llvm-objdump-22", "--version"]);
pub const CLANG_FORMAT: Package = Package("clang-format-22", &["clang-format-22", "--version"]);
pub const PKG_CONFIG: Package = Package("pkgconf", &["pkg-config", "--version"]);
pub const HOST_CXX: Package = Package("g++", &["g++", "--version"]);
pub const HIP: Package = Package("libamdhip64-dev", &["test", "-f", "/usr/include/hip/hip_runtime_api.h"]);
pub const LIBFABRIC: Package = Package("libfabric-dev", &["test", "-f", "/usr/include/rdma/fabric.h"]);
pub const IPROUTE: Package = Package("iproute2", &["sh", "-c", "PATH=$PATH:/usr/sbin:/sbin ip -V"]);
pub const BUSYBOX: Package = Package("busybox-static", &["test", "-d", "/usr/share/doc/busybox-static"]);
pub const VERBS: Package = Package("ibverbs-providers", &["test", "-f", "/etc/libibverbs.d/rxe.driver"]);
pub const QEMU: Package = Package("qemu-system-x86", &["qemu-system-x86_64", "--version"]);

pub fn install(project: &Project, packages: &[Package]) -> Result<()> {
    let shell = &project.shell;
    let lacks = |probe: &[&str]| shell.cmd(probe[0]).args(&probe[1..]).output().is_err();
    let missing: Vec<_> = packages.iter().filter(|package| lacks(package.1)).map(|package| package.0).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let as_root = if cmd!(shell, "id -u").read()? == "0" { "env" } else { "sudo" };
    let apt = || cmd!(shell, "{as_root} DEBIAN_FRONTEND=noninteractive apt-get -qq");
    let installed = apt().arg("update").run().and_then(|()| {
        apt().args(["install", "--yes", "--no-install-recommends"]).args(&missing).ignore_stdout().run()
    });
    installed.with_context(|| format!("install what Debian calls {}, then try again", missing.join(", ")))
}

/// Where a tool is installed. Checkouts can share one through a link.
pub fn home(project: &Project, name: &str) -> PathBuf {
    let home = project.target.join("tools").join(name);
    home.canonicalize().unwrap_or(home)
}

/// A Python environment that holds these packages.
pub fn python_environment(project: &Project, name: &str, packages: &[&str]) -> Result<PathBuf> {
    let (shell, home) = (&project.shell, home(project, name));
    // Written last, so that an interrupted installation is done again. An environment cannot be moved.
    let (receipt, contents) = (home.join("receipt"), format!("{} {}", home.display(), packages.join(" ")));
    if shell.read_file(&receipt).ok().as_ref() != Some(&contents) {
        install(project, &[VENV])?;
        cmd!(shell, "python3 -m venv --clear {home}").run()?;
        cmd!(shell, "{home}/bin/pip install --quiet --disable-pip-version-check {packages...}").run()?;
        shell.write_file(receipt, contents)?;
    }
    Ok(home)
}

/// The folder of NVIDIA's packages in a Python environment that holds them.
fn nvidia(project: &Project, name: &str, packages: &[&str]) -> Result<PathBuf> {
    let home = python_environment(project, name, packages)?;
    let query = "import sysconfig; print(sysconfig.get_path('platlib'))";
    Ok(PathBuf::from(cmd!(project.shell, "{home}/bin/python -c {query}").read()?).join("nvidia"))
}

/// Makes every later build compile its kernels with clang 22 and NVIDIA's assembler.
pub fn use_kernel_compilers(project: &Project) -> Result<()> {
    install(project, &[CLANG, LLD])?;
    // CUDA 12.9 is the last to know sm_70, and every 12.x driver loads its cubins.
    let ptxas = nvidia(project, "ptxas", &["nvidia-cuda-nvcc-cu12==12.9.*"])?.join("cuda_nvcc/bin/ptxas");
    project.shell.set_var("ANYCCL_PTXAS", ptxas);
    Ok(())
}

/// The folder that holds `nvcc`, its `ptxas`, and `nvdisasm`.
pub fn cuda_toolkit(project: &Project) -> Result<PathBuf> {
    let packages = [
        "nvidia-cuda-nvcc==13.0.*",
        "nvidia-nvvm==13.0.*",
        "nvidia-cuda-crt==13.0.*",
        "nvidia-cuda-runtime==13.0.*",
        "nvidia-cuda-nvdisasm==13.5.*",
    ];
    install(project, &[HOST_CXX])?;
    Ok(nvidia(project, "cuda", &packages)?.join("cu13/bin"))
}
