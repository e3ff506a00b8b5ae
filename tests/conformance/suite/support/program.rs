//! Runs the `anyccl` command.

use std::process::Command;
use std::time::Duration;

use anyccl_cli::harness::Launcher;
use anyhow::{Result, ensure};

use crate::platform::Platform;

const PROGRAM: &str = env!("CARGO_BIN_EXE_anyccl-conformance");

pub fn anyccl(arguments: &str) -> Command {
    let mut command = Command::new(PROGRAM);
    command.args(arguments.split_whitespace());
    command
}

/// Standard output. An error holds standard error too.
pub fn output(command: &mut Command) -> Result<String> {
    output_and_log(command).map(|[out, _]| out)
}

pub fn output_and_log(command: &mut Command) -> Result<[String; 2]> {
    let output = command.output()?;
    let [out, errors] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    ensure!(output.status.success(), "{out}{errors}");
    Ok([out, errors])
}

pub fn output_on(platform: Platform, arguments: &str) -> Result<String> {
    output(&mut anyccl(&format!("{arguments} --backend {}", platform.backend)))
}

/// Its workers inherit the platform.
pub fn launcher() -> Launcher {
    Launcher { program: PROGRAM.into(), environment: Vec::new(), time_limit: Some(Duration::from_secs(120)) }
}
