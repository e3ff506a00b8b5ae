//! `anyccl plan`

use std::io::Write;

use anyhow::Result;

mod check;
mod run;
mod show;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Prove plans right, or name the rank, block and step of a wrong result, race, deadlock or access out of range
    Check(check::Options),
    /// Run a plan on real data, check its results, and time it beside the built-in choice
    Run(Box<run::Options>),
    /// Print or draw who sends what to whom
    Show(show::Options),
}

pub fn run(command: &Command, out: &mut impl Write) -> Result<()> {
    match command {
        Command::Check(options) => check::run(options, out),
        Command::Run(options) => run::run(options, out),
        Command::Show(options) => show::run(options, out),
    }
}
