//! Every check of the project, as suites that each install what they need.

use std::time::Instant;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use xshell::cmd;

use crate::project::{Project, gpu_features, package_flags};
use crate::{clients, install, launchers, machine_code, python, tools};

/// The packages whose backends are features.
const FRONT_ENDS: [&str; 4] = ["anyccl", "anyccl-cli", "anyccl-capi", "anyccl-conformance"];

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Suite {
    Format,
    Clippy,
    Tests,
    Clients,
    Install,
    MachineCode,
    /// Open MPI's and MPICH's mpirun.
    Launchers,
    /// The Python package, on PyTorch from conda-forge.
    Python,
    /// The command under PyTorch's launcher.
    Torchrun,
    /// Only by name: installs the package from a git URL, and runs the Python tests on the release wheel.
    Wheel,
    /// Only by name: the pipes over verbs, on soft RoCE in QEMU.
    Rdma,
    /// Only by name: the machine code of every architecture and compiler with indirect calls too.
    AllMachineCode,
}

pub fn run(project: &Project, chosen: &[Suite]) -> Result<()> {
    let is_by_name = |suite: &Suite| matches!(suite, Suite::Wheel | Suite::Rdma | Suite::AllMachineCode);
    let usual = Suite::value_variants().iter().copied().filter(|suite| !is_by_name(suite));
    let suites = if chosen.is_empty() { usual.collect() } else { chosen.to_vec() };
    let timed = |suite| {
        let start = Instant::now();
        (suite, run_suite(project, suite), start.elapsed().as_secs())
    };
    let outcomes: Vec<_> = suites.into_iter().map(timed).collect();
    for (suite, outcome, seconds) in &outcomes {
        match outcome {
            Ok(()) => println!("{suite:?}: ok ({seconds} s)"),
            Err(error) => println!("{suite:?}: FAILED ({seconds} s): {error:#}"),
        }
    }
    let failed = outcomes.iter().filter(|(_, outcome, _)| outcome.is_err()).count();
    ensure!(failed == 0, "{failed} of {} suites failed", outcomes.len());
    Ok(())
}

fn run_suite(project: &Project, suite: Suite) -> Result<()> {
    let shell = &project.shell;
    match suite {
        Suite::Format => {
            tools::install(project, &[tools::CLANG_FORMAT])?;
            cmd!(shell, "cargo fmt --all --check").run()?;
            let files = project.files(&["*.c", "*.cc", "*.cpp", "*.h"])?;
            cmd!(shell, "clang-format-22 --dry-run --Werror {files...}").quiet().run()?;
            let ruff = tools::python_environment(project, "ruff", &["ruff==0.17.8"])?.join("bin/ruff");
            cmd!(shell, "{ruff} format --check --no-cache").run()?;
            cmd!(shell, "{ruff} check --no-cache").run()?;
        }
        Suite::Clippy => {
            let (whole, on_cpu) = (everything(project)?, package_flags(&FRONT_ENDS));
            // A test that runs only by name is not among all targets.
            for (selection, targets) in
                [(&whole, "--all-targets"), (&whole, "--test=clients"), (&on_cpu, "--all-targets")]
            {
                cmd!(shell, "cargo clippy {selection...} {targets} -- --deny warnings").run()?;
            }
        }
        Suite::Tests => {
            let selection = everything(project)?;
            tools::install(project, &[tools::LIBFABRIC, tools::IPROUTE])?;
            // Many tests mostly wait.
            let threads = (2 * std::thread::available_parallelism()?.get()).to_string();
            cmd!(shell, "cargo test {selection...} --no-fail-fast").env("RUST_TEST_THREADS", threads).run()?;
        }
        Suite::Clients => clients::test(project, &everything(project)?)?,
        Suite::Install => install::test(project)?,
        Suite::MachineCode => machine_code::check(project, false)?,
        Suite::AllMachineCode => machine_code::check(project, true)?,
        Suite::Launchers | Suite::Torchrun => {
            clients::build_as_for_tests(project, &everything(project)?)?;
            if matches!(suite, Suite::Torchrun) {
                launchers::test_torchrun(project)
            } else {
                launchers::test_mpi(project)
            }?;
        }
        Suite::Python => python::test(project, &everything(project)?)?,
        Suite::Wheel => python::test_installs(project, &everything(project)?)?,
        Suite::Rdma => {
            tools::install(project, &[tools::LIBFABRIC, tools::IPROUTE, tools::BUSYBOX, tools::VERBS, tools::QEMU])?;
            cmd!(shell, "transport/rdma/run").run()?;
        }
    }
    Ok(())
}

/// Cargo's flags for the whole workspace with every backend, once the machine can build that.
pub fn everything(project: &Project) -> Result<Vec<String>> {
    tools::use_kernel_compilers(project)?;
    tools::install(project, &[tools::HIP, tools::HOST_CXX])?;
    project.shell.set_var("HIP_PATH", "/usr");
    Ok(vec!["--workspace".into(), format!("--features={},anyccl-hip/test-installed-hip", gpu_features(&FRONT_ENDS))])
}
