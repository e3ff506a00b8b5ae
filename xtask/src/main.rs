//! Build, test and measurement tasks.

use anyhow::Result;
use clap::Parser;

mod bundle;
mod compare;
mod dist;
mod kernels;
mod machine_code;
mod peers;
mod project;
mod test;
mod tools;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Runs every check and test, first installing the tools that they need.
    Test {
        /// Only these suites.
        suites: Vec<test::Suite>,
    },
    /// Leaves the .ptx and .hsaco files in target/kernels.
    Kernels,
    /// Writes the command and the C library, with every backend and architecture, to target/dist.
    Dist {
        /// Only the CPU backend, which needs no GPU compiler.
        #[arg(long)]
        host_only: bool,
    },
    /// Times CPU ranks beside Open MPI, MPICH and Intel MPI.
    Compare(compare::Options),
    /// Writes target/gpu-bundle, which checks and measures a GPU machine that has no Rust.
    GpuBundle,
}

fn main() -> Result<()> {
    let task = Task::parse();
    let project = project::Project::open()?;
    let written = match task {
        Task::Test { suites } => return test::run(&project, &suites),
        Task::Compare(options) => return compare::run(&project, &options),
        Task::Kernels => kernels::export(&project)?,
        Task::Dist { host_only } => dist::build(&project, host_only)?,
        Task::GpuBundle => bundle::build(&project)?,
    };
    println!("wrote {}", written.display());
    Ok(())
}
