//! The processes of one library in one job. They sleep between their turns, so the libraries can alternate.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use itertools::Itertools;
use xshell::{Shell, TempDir};

use super::contenders::Contender;
use crate::launchers::WITH_LOOPBACK;

const START_LIMIT: Duration = Duration::from_secs(120);
/// Whatever a launch listens on stays on loopback, and its processes and shared memory end with it, or with this program.
const CONFINED: &str = "--pdeathsig KILL unshare --map-root-user --net --pid --fork --kill-child --mount-proc sh -c";

/// Microseconds.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub time: f64,
    /// Of a cache line's round trip between two cores, before and after.
    pub distances: [f64; 2],
}

pub struct Launch {
    launcher: Child,
    /// In the order of the ranks.
    ranks: Vec<BufReader<UnixStream>>,
    folder: TempDir,
}

impl Launch {
    pub fn start(contender: &Contender, ranks: usize) -> Result<Self> {
        let folder = Shell::new()?.create_temp_dir()?;
        let (listener, log) = (UnixListener::bind(folder.path().join("driver"))?, folder.path().join("log"));
        let mut command = Command::new("setpriv");
        command.args(CONFINED.split(' ')).arg(format!("mount -t tmpfs tmpfs /dev/shm || exit; {WITH_LOOPBACK}"));
        command.args(&contender.command).envs(contender.environment.iter().map(|(name, value)| (name, value)));
        command.envs(["BENCH_FOLDER", "TMPDIR"].map(|name| (name, folder.path())));
        let log = File::create(log)?;
        let launcher = command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).spawn();
        let mut launch = Self { launcher: launcher.context("cannot run setpriv")?, ranks: Vec::new(), folder };
        launch.admit(&listener, ranks).map_err(|error| launch.explained(error))?;
        Ok(launch)
    }

    fn admit(&mut self, listener: &UnixListener, ranks: usize) -> Result<()> {
        let (mut arrived, started) = (Vec::new(), Instant::now());
        listener.set_nonblocking(true)?;
        while arrived.len() < ranks {
            match listener.accept() {
                Err(error) if error.kind() == ErrorKind::WouldBlock => thread::sleep(Duration::from_millis(10)),
                accepted => {
                    let mut rank = BufReader::new(accepted?.0);
                    arrived.push((read_line(&mut rank, START_LIMIT)?.parse::<usize>()?, rank));
                }
            }
            ensure!(self.launcher.try_wait()?.is_none() && started.elapsed() < START_LIMIT, "it did not start");
        }
        self.ranks = arrived.into_iter().sorted_by_key(|(number, _)| *number).map(|(_, rank)| rank).collect();
        Ok(())
    }

    /// After an error, the launch is of no further use.
    pub fn take_turn(&mut self, lines: &[String], limit: Duration) -> Result<Timing> {
        let mut converse = || {
            for (rank, line) in self.ranks.iter().zip(lines) {
                rank.get_ref().write_all(line.as_bytes())?;
            }
            let answer = read_line(&mut self.ranks[0], limit)?;
            let numbers = answer.split(' ').filter_map(|word| word.parse().ok()).collect_tuple();
            let (time, before, after) = numbers.with_context(|| format!("it answered {answer:?}"))?;
            Ok(Timing { time, distances: [before, after] })
        };
        converse().map_err(|error| self.explained(error))
    }

    fn explained(&self, error: anyhow::Error) -> anyhow::Error {
        // A launcher passes on its ranks' last words a moment after they have gone.
        thread::sleep(Duration::from_millis(200));
        let log = fs::read(self.folder.path().join("log")).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let said = log.lines().filter(|line| line.contains(char::is_alphabetic)).take(20);
        anyhow!("{error}{}", said.map(|line| format!("\n    {line}")).join(""))
    }
}

fn read_line(rank: &mut BufReader<UnixStream>, limit: Duration) -> Result<String> {
    rank.get_ref().set_read_timeout(Some(limit))?;
    match rank.lines().next().context("it failed")? {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Err(anyhow!("cut short after {limit:.1?}")),
        line => Ok(line?),
    }
}

impl Drop for Launch {
    fn drop(&mut self) {
        let _ = self.launcher.kill().and_then(|()| self.launcher.wait());
    }
}
