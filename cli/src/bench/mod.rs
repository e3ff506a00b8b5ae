//! `anyccl bench`

use std::io::Write;

use anyhow::Result;

use crate::harness::{Event, Finding, Job, Launcher};

mod ceilings;
mod elements;
mod options;
mod ranks;
mod report;
mod rows;
mod shrink;
mod starts;
mod startup;
mod sweep;

pub use elements::Elements;
pub use ranks::Ranks;
pub use rows::by_row;

#[derive(clap::Subcommand)]
pub enum Command {
    #[command(flatten)]
    Sweep(sweep::Sweep),
    /// Measure how long a communicator takes to start, and the memory that it holds after large calls
    Startup(startup::Options),
    /// Measure how long the survivors take to go on without a rank that has died
    Shrink(starts::Starts),
    /// Measure the latency and the copy rate that no collective can beat
    Ceilings(ceilings::Options),
}

pub fn run(command: &Command, out: &mut impl Write) -> Result<()> {
    match command {
        Command::Sweep(sweep) => sweep.run(out),
        Command::Startup(options) => startup::run(options, out),
        Command::Shrink(options) => shrink::run(options, out),
        Command::Ceilings(options) => ceilings::run(options, out),
    }
}

/// What the workers print goes to standard error.
pub fn run_job(launcher: &Launcher, job: &Job, mut on_findings: impl FnMut(Vec<Finding>) -> Result<()>) -> Result<()> {
    launcher.run(job, |event| match event {
        Event::Findings(findings) => on_findings(findings),
        Event::Log(line) => Ok(writeln!(std::io::stderr(), "{line}")?),
    })
}
