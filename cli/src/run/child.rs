//! A user's program, as a child of this command.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};

use rustix::io::Errno;
use rustix::process::{self, Signal};

pub fn ends_with_this_process(command: &mut Command) -> &mut Command {
    let launcher = process::getpid();
    let end_with_launcher = move || {
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        if process::getppid() == Some(launcher) { Ok(()) } else { Err(Errno::SRCH.into()) }
    };
    // SAFETY: it makes two system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(end_with_launcher) }
}

/// As a shell would give it.
pub fn exit_code(status: ExitStatus) -> i32 {
    status.code().unwrap_or(128 + status.signal().unwrap_or(0))
}
