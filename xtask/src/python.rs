//! The Python package: its wheel, and its tests on real PyTorch.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::project::Project;
use crate::{clients, install, tools};

/// From conda-forge, whose PyTorch comes without CUDA's gigabytes.
const PACKAGES: &str = "python=3.11 pytorch-cpu=2.13 numpy=2 pytest=9 mypy=2.3 maturin=1 pyelftools pip";
pub const MODULE: &str = "anyccl/_anyccl.abi3.so";

/// The folder of the programs of an environment that has PyTorch. `meanwhile` runs while that is installed.
pub fn pytorch(project: &Project, meanwhile: impl FnOnce() -> Result<()>) -> Result<PathBuf> {
    let (shell, home) = (&project.shell, tools::home(project, "pytorch"));
    // Written last, so that an interrupted installation is done again. An environment cannot be moved.
    let (receipt, contents) = (home.join("receipt"), format!("{} {PACKAGES}", home.display()));
    if shell.read_file(&receipt).ok().as_ref() == Some(&contents) {
        return meanwhile().map(|()| home.join("bin"));
    }
    shell.remove_path(&home)?;
    let create =
        cmd!(shell, "micromamba create --yes --quiet --override-channels --channel conda-forge --prefix {home}");
    let installing = Command::from(create.args(PACKAGES.split(' '))).spawn();
    let mut installing = installing.context("PyTorch is installed with micromamba: put that on the PATH")?;
    let outcome = meanwhile();
    ensure!(installing.wait()?.success(), "micromamba could not install {PACKAGES}");
    shell.write_file(receipt, contents)?;
    outcome.map(|()| home.join("bin"))
}

/// Lays out the tests' build as the wheel would be installed, and tests that. `selection` is that of the other tests.
pub fn test(project: &Project, selection: &[String]) -> Result<()> {
    let (shell, bin) = (&project.shell, pytorch(project, || clients::build_as_for_tests(project, selection))?);
    let (site, built) = (project.fresh_folder("python")?, project.target.join("debug/lib_anyccl.so"));
    let sources = project.files(&["python/anyccl"])?;
    for source in &sources {
        let copy = site.join(Path::new(source).strip_prefix("python")?);
        cmd!(shell, "install -D -m 644 {source} {copy}").quiet().run()?;
    }
    cmd!(shell, "strip --strip-debug {built} -o {site}/{MODULE}").quiet().run()?;
    cmd!(shell, "{bin}/python -B python/packaging/anyccl_build.py {site}/anyccl").run()?;
    let metadata = cmd!(shell, "{bin}/maturin pep517 write-dist-info --interpreter {bin}/python");
    metadata.arg("--metadata-directory").arg(&site).ignore_stdout().ignore_stderr().run()?;

    cmd!(shell, "{bin}/mypy --cache-dir {site}/mypy").run()?;
    let _path = shell.push_env("PYTHONPATH", &site);
    pytest(project, selection, &bin.join("python"))
}

/// Through a test of the clients, which provides the virtual GPU.
fn pytest(project: &Project, selection: &[String], python: &Path) -> Result<()> {
    tools::install(project, &[tools::IPROUTE])?;
    let test = cmd!(project.shell, "cargo test {selection...} --test=clients -- --ignored --exact package::pytest");
    Ok(test.env("ANYCCL_TEST_INTERPRETER", python).run()?)
}

/// The release wheel.
pub fn wheel(project: &Project, host_only: bool) -> Result<PathBuf> {
    let (shell, folder) = (&project.shell, project.fresh_folder("wheel")?);
    let mut options = "--config-settings=maturin.build-args=--compatibility pypi".to_string();
    if !host_only {
        tools::use_kernel_compilers(project)?;
        options += " --features cuda,hip";
    }
    let pip = tools::python_environment(project, "wheel", &["pip"])?.join("bin/pip");
    cmd!(shell, "{pip} wheel --verbose --disable-pip-version-check {options} --wheel-dir {folder} .").run()?;
    shell.read_dir(folder)?.pop().context("pip has written no wheel")
}

/// Installs into clean environments outside the checkout: from a git URL, and the release wheel, which takes all tests.
pub fn test_installs(project: &Project, selection: &[String]) -> Result<()> {
    let outside = project.shell.create_temp_dir()?;
    let url = format!("git+file://{}", install::snapshot(project)?.display());
    let python = environment(&project.shell, Path::new("python3"), &[], &outside.path().join("git"), &url)?;
    let program = "import anyccl\nwith anyccl.Communicator.from_env() as communicator: communicator.barrier()";
    let (shell, anyccl) = (project.shell.clone(), python.with_file_name("anyccl"));
    shell.change_dir(outside.path());
    shell.set_var("HOME", outside.path());
    cmd!(shell, "{anyccl} run --ranks 2 --preload -- {python} -c {program}").run()?;
    cmd!(shell, "{anyccl} bench all_reduce --ranks 2 -b 8 -e 1M -f 512 -n 2 -w 0").run()?;

    pytest(project, selection, &beside_pytorch(project, &wheel(project, false)?, &outside.path().join("wheel"))?)
}

fn beside_pytorch(project: &Project, wheel: &Path, home: &Path) -> Result<PathBuf> {
    let python = pytorch(project, || Ok(()))?.join("python");
    environment(&project.shell, &python, &["--system-site-packages"], home, &wheel.to_string_lossy())
}

/// The interpreter of a new environment that has this package.
fn environment(shell: &Shell, python: &Path, options: &[&str], home: &Path, package: &str) -> Result<PathBuf> {
    cmd!(shell, "{python} -m venv {options...} {home}").run()?;
    cmd!(shell, "{home}/bin/pip install --quiet --disable-pip-version-check {package}").run()?;
    Ok(home.join("bin/python"))
}
