//! Starts a job's ranks on this machine, and ends them all when one fails.

use std::collections::HashMap;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyccl::launcher::Launched;
use anyhow::Result;
use rustix::process::{self, Pid, Signal, WaitOptions};

use super::{ends_with_this_process, exit_code};

/// How long the other ranks have between being asked to end and being killed.
const GRACE: Duration = Duration::from_secs(3);

/// The rank of each process that has not been waited for. Dropping it ends them.
struct Running(HashMap<Pid, usize>);

/// Returns the exit code of the first rank that fails, or zero.
pub fn run(commands: Vec<Command>) -> Result<i32> {
    let mut running = Running(HashMap::new());
    for (place, command) in Launched::local_job(commands.len())?.iter().zip(commands) {
        running.0.insert(start(command, place)?, place.rank);
    }
    while !running.0.is_empty() {
        if let Some((rank, status)) = running.wait(WaitOptions::empty())?.filter(|(_, status)| !status.success()) {
            eprintln!("error: rank {rank} ended with {status}");
            return Ok(exit_code(status));
        }
    }
    Ok(0)
}

fn start(mut command: Command, place: &Launched) -> Result<Pid> {
    command.envs(place.variables()).stdin(if place.rank == 0 { Stdio::inherit() } else { Stdio::null() });
    Ok(Pid::from_child(&ends_with_this_process(&mut command).spawn()?))
}

impl Running {
    /// A rank that has ended.
    fn wait(&mut self, options: WaitOptions) -> Result<Option<(usize, ExitStatus)>> {
        let ended = rustix::io::retry_on_intr(|| process::wait(options))?;
        Ok(ended.and_then(|(pid, status)| Some((self.0.remove(&pid)?, ExitStatus::from_raw(status.as_raw())))))
    }

    fn signal(&self, signal: Signal) {
        // An id stays ours until it is waited for.
        self.0.keys().for_each(|&pid| _ = process::kill_process(pid, signal));
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.signal(Signal::TERM);
        let deadline = Instant::now() + GRACE;
        while !self.0.is_empty() && Instant::now() < deadline {
            if !matches!(self.wait(WaitOptions::NOHANG), Ok(Some(_))) {
                thread::sleep(Duration::from_millis(10));
            }
        }
        self.signal(Signal::KILL);
        while !self.0.is_empty() && self.wait(WaitOptions::empty()).is_ok() {}
    }
}
