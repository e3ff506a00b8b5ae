//! `anyccl prof`

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{self, Path, PathBuf};
use std::process::{self, Command};

use anyccl_profile::format::MOST_EVENTS;
use anyccl_profile::{Profile, Summary, files_in};
use anyhow::{Context, Result, ensure};

mod program;
mod trace;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("source").args(["report", "program"]).required(true))]
pub struct Options {
    /// Write a timeline of all ranks too, for Perfetto
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// How many events of the timeline each process keeps, at 32 bytes each
    #[arg(long, default_value_t = 1 << 20, requires = "trace", conflicts_with = "report")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=MOST_EVENTS as u64))]
    events: u64,
    /// Keep the processes' files in this folder, which other machines may share [default: a temporary one]
    #[arg(long, value_name = "FOLDER", conflicts_with = "report")]
    keep: Option<PathBuf>,
    /// Run nothing, but report on a folder that --keep or ANYCCL_PROFILE has named
    #[arg(long, value_name = "FOLDER")]
    report: Option<PathBuf>,
    /// The program and its arguments. It may be a launcher
    #[arg(trailing_var_arg = true)]
    program: Vec<OsString>,
}

pub fn run(options: &Options, out: &mut impl Write) -> Result<()> {
    let Some(folder) = &options.report else { process::exit(profile(options)?) };
    let profiles = read(&list(folder)?);
    ensure!(!profiles.is_empty(), "there is no profile in {}", folder.display());
    report(&profiles, options.trace.as_deref(), out)
}

/// Returns the program's exit code. Its standard output stays its own.
fn profile(options: &Options) -> Result<i32> {
    // Better to hear of a bad path now than after the run.
    if let Some(path) = &options.trace {
        File::options().append(true).create(true).open(path).with_context(|| cannot_write(path))?;
    }
    let mut temporary = None;
    let folder = match &options.keep {
        Some(folder) => fs::create_dir_all(folder).map(|()| &**folder).with_context(|| cannot_write(folder))?,
        None => temporary.insert(tempfile::TempDir::with_prefix("anyccl-profile-")?).path(),
    };
    let earlier = list(folder)?;
    let mut command = Command::new(&options.program[0]);
    command
        .args(&options.program[1..])
        .env("ANYCCL_PROFILE", path::absolute(folder)?)
        .env("ANYCCL_PROFILE_SUMMARY", "0");
    if options.trace.is_some() {
        command.env("ANYCCL_PROFILE_EVENTS", options.events.to_string());
    }
    let code = program::run(command).with_context(|| format!("cannot run {}", options.program[0].display()))?;

    let mut files = list(folder)?;
    files.retain(|file| earlier.binary_search(file).is_err());
    let profiles = read(&files);
    if profiles.is_empty() {
        eprintln!("warning: the program made no communicator with anyccl; `anyccl run --preload` swaps it in for NCCL");
        return Ok(code);
    }
    eprintln!();
    match report(&profiles, options.trace.as_deref(), &mut io::stderr()) {
        Err(error) if code != 0 => eprintln!("error: {error:#}"),
        outcome => outcome?,
    }
    Ok(code)
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    files_in(folder).with_context(|| format!("cannot read the folder {}", folder.display()))
}

/// One bad file does not cost the others.
fn read(files: &[PathBuf]) -> Vec<Profile> {
    let read = |file: &PathBuf| {
        Profile::read(file).inspect_err(|error| eprintln!("warning: {} is left out: {error}", file.display())).ok()
    };
    files.iter().filter_map(read).collect()
}

fn report(profiles: &[Profile], trace: Option<&Path>, out: &mut impl Write) -> Result<()> {
    let summary = Summary::of(profiles);
    write!(out, "{summary}")?;
    let Some(path) = trace else { return Ok(()) };
    ensure!(
        profiles.iter().any(Profile::has_trace),
        "these profiles have no events; ANYCCL_PROFILE_EVENTS asks for them"
    );
    let write = || trace::write(profiles, &summary, BufWriter::new(File::create(path)?));
    let slices = write().with_context(|| cannot_write(path))?;
    Ok(writeln!(out, "\n{} has {slices} events. Open it in Perfetto.", path.display())?)
}
