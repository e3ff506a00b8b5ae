//! Build, test and measurement tasks.

use anyhow::Result;
use clap::Parser;

mod bundle;
mod chaos;
mod clients;
mod compare;
mod deb;
mod dist;
mod elf;
mod install;
mod kernels;
mod launchers;
mod machine_code;
mod project;
mod python;
mod test;
mod tools;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Runs every check and test but `wheel` and `rdma`, first installing the tools that they need.
    Test {
        /// Only these suites.
        suites: Vec<test::Suite>,
        /// Short for the suite `rdma`.
        #[arg(long)]
        rdma: bool,
    },
    /// Kills, stops, delays and partitions ranks, and checks that the rest carry on.
    #[command(disable_help_flag = true)]
    Chaos {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Leaves the .ptx and .hsaco files in target/kernels.
    Kernels,
    /// Writes the command and the C libraries, with every backend and architecture, to target/dist.
    Dist(Backends),
    /// Writes the same as Debian packages to target/deb.
    Deb(Backends),
    /// Times CPU ranks beside Open MPI, MPICH, Intel MPI and Gloo.
    Compare(Box<compare::Options>),
    /// Writes the Python wheel, with every backend and architecture, to target/wheel.
    Wheel(Backends),
    /// Writes target/gpu-bundle, which checks and measures a GPU machine that has no Rust.
    GpuBundle,
}

#[derive(clap::Args)]
struct Backends {
    /// Only the CPU backend, which needs no GPU compiler.
    #[arg(long)]
    host_only: bool,
}

fn main() -> Result<()> {
    let task = Task::parse();
    let project = project::Project::open()?;
    let written = match task {
        Task::Test { mut suites, rdma } => {
            suites.extend(rdma.then_some(test::Suite::Rdma));
            return test::run(&project, &suites);
        }
        Task::Chaos { arguments } => return chaos::run(&project, &arguments),
        Task::Compare(options) => return compare::run(&project, &options),
        Task::Wheel(Backends { host_only }) => python::wheel(&project, host_only)?,
        Task::Kernels => kernels::export(&project)?,
        Task::Dist(Backends { host_only }) => dist::build(&project, host_only)?,
        Task::Deb(Backends { host_only }) => {
            let (dist, folder) = (dist::build(&project, host_only)?, project.fresh_folder("deb")?);
            deb::build(&project, &dist, &folder, "xz").map(|()| folder)?
        }
        Task::GpuBundle => bundle::build(&project)?,
    };
    println!("wrote {}", written.display());
    Ok(())
}
