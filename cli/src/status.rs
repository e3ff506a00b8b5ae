use std::io::Write;
use std::time::Duration;

use anyhow::{Result, ensure};

/// A rank answers within about a second, even if others do not.
const LIMIT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Options {
    /// A process of this user, in this container, that has a rank of the job
    pid: u32,
}

pub fn run(&Options { pid }: &Options, out: &mut impl Write) -> Result<()> {
    let reports = anyccl::status_of_process(pid, LIMIT)?;
    ensure!(!reports.is_empty(), "process {pid} has no communicator, or has yet to finish joining its first");
    Ok(writeln!(out, "{}", reports.join("\n\n"))?)
}
