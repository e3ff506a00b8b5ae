//! The `anyccl` command. The conformance suite shares its [`reference`](mod@reference) and its [`harness`].

use std::io::{self, ErrorKind};
use std::process::ExitCode;

use anyccl::settings::Settings;
use anyhow::Result;
use clap::Parser;

mod bench;
mod check;
mod cpus;
pub mod harness;
mod info;
mod names;
mod plan;
mod predict;
mod prof;
pub mod reference;
mod run;
mod status;
mod svg;
mod topo;
mod tune;

/// Collective communication for NVIDIA GPUs, AMD GPUs and CPUs.
#[derive(Parser)]
#[command(name = "anyccl", version, args_override_self = true)]
#[command(after_help = "NCCL_DEBUG=INFO or TRACE shows what the library does. `info --settings` lists the settings.")]
enum Command {
    /// List the backends and their devices, and say why a backend is unavailable
    Info(info::Options),
    /// Measure a collective, or what the hardware allows
    #[command(subcommand)]
    Bench(bench::Command),
    /// Test every collective, algorithm and protocol on this machine
    Check(check::Options),
    /// Check, run or show a plan of MSCCL or MSCCL++
    #[command(subcommand)]
    Plan(plan::Command),
    /// List the ways to run a call, with their predicted times and the winner
    Explain(predict::explain::Options),
    /// Measure the ways to run each call here, and write a table of the fastest for the library
    Tune(tune::Options),
    /// Predict a collective's times on a cluster that is only described
    Simulate(predict::simulate::Options),
    /// Run a program as several ranks, or with anyccl swapped in
    Run(run::Options),
    /// Run a program, and show where its ranks spend their time
    Prof(prof::Options),
    /// Show which call each rank of a running job is in
    Status(status::Options),
    /// Show a machine's parts and links, and the rings and trees that follow them
    Topo(topo::Options),
    /// Run the ranks that standard input describes
    #[command(hide = true)]
    Worker,
}

pub fn main() -> ExitCode {
    let Err(error) = execute(Command::parse()) else { return ExitCode::SUCCESS };
    // A reader such as `head` has seen enough.
    if error.downcast_ref::<io::Error>().is_none_or(|error| error.kind() != ErrorKind::BrokenPipe) {
        eprintln!("error: {error:#}");
    }
    ExitCode::FAILURE
}

fn execute(command: Command) -> Result<()> {
    // `info` is how a bad setting is found, and `run` and `prof` leave the log to their program.
    if !matches!(command, Command::Info(_) | Command::Run(_) | Command::Prof(_)) {
        Settings::from_env()?.install_logger()?;
    }
    let out = &mut io::stdout();
    match command {
        Command::Info(options) => info::run(&options, out),
        Command::Bench(command) => bench::run(&command, out),
        Command::Check(options) => check::run(&options, out),
        Command::Plan(command) => plan::run(&command, out),
        Command::Explain(options) => predict::explain::run(&options, out),
        Command::Tune(options) => tune::run(&options, out),
        Command::Simulate(options) => predict::simulate::run(&options, out),
        Command::Run(options) => run::run(&options),
        Command::Prof(options) => prof::run(&options, out),
        Command::Status(options) => status::run(&options, out),
        Command::Topo(options) => topo::run(&options, out),
        Command::Worker => harness::worker::run(),
    }
}
