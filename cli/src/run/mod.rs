//! `anyccl run`

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::names::rank_count;

mod child;
mod ranks;

pub use child::{ends_with_this_process, exit_code};

const LIBRARIES: [&str; 2] = ["libnccl.so.2", "librccl.so.1"];

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("purpose").args(["ranks", "preload"]).multiple(true).required(true))]
pub struct Options {
    /// Start the program this many times on this machine, as the ranks of one job
    #[arg(long, value_parser = rank_count())]
    ranks: Option<usize>,
    /// Give the program anyccl in place of NCCL and RCCL, from this folder [default: ../lib from this command]
    #[arg(long, value_name = "FOLDER", require_equals = true)]
    preload: Option<Option<PathBuf>>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    program: Vec<OsString>,
}

/// Without ranks it becomes the program, so that its signals and exit status are the caller's.
pub fn run(options: &Options) -> Result<()> {
    let failure = || format!("cannot run {}", options.program[0].display());
    let Some(ranks) = options.ranks else { return Err(command(options)?.exec()).with_context(failure) };
    let commands = (0..ranks).map(|_| command(options)).collect::<Result<_>>()?;
    std::process::exit(ranks::run(commands).with_context(failure)?)
}

fn command(options: &Options) -> Result<Command> {
    let mut command = Command::new(&options.program[0]);
    command.args(&options.program[1..]);
    if let Some(folder) = &options.preload {
        preload(&mut command, folder.clone().map_or_else(installed_libraries, Ok)?)?;
    }
    Ok(command)
}

fn installed_libraries() -> Result<PathBuf> {
    Ok(env::current_exe()?.ancestors().nth(2).context("this command has no folder beside its own")?.join("lib"))
}

/// `LD_PRELOAD` beats a program's RPATH. The search path serves those that open an unversioned name.
fn preload(command: &mut Command, folder: PathBuf) -> Result<()> {
    let folder = std::path::absolute(folder)?;
    let libraries: Vec<_> = LIBRARIES.iter().map(|name| folder.join(name)).filter(|file| file.is_file()).collect();
    let shown = folder.display().to_string();
    ensure!(
        !libraries.is_empty(),
        "there is no {} in {shown}; `cargo xtask dist` builds it, and --preload=FOLDER says where it is",
        LIBRARIES[0]
    );
    ensure!(
        !shown.contains([' ', ':', ';', '$']),
        "the loader cannot preload from {shown:?}; use a link with a plain path"
    );
    // What is preloaded already, such as a sanitizer or a profiler, has to stay first.
    let inherited = |name| env::var_os(name).into_iter().filter(|list| !list.is_empty());
    let list = |entries: Vec<OsString>| entries.join(":".as_ref());
    command.env("LD_PRELOAD", list(inherited("LD_PRELOAD").chain(libraries.into_iter().map(Into::into)).collect()));
    command.env("LD_LIBRARY_PATH", list([folder.into()].into_iter().chain(inherited("LD_LIBRARY_PATH")).collect()));
    Ok(())
}
