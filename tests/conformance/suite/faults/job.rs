//! A communicator on each route, with a rank in a process that a test can kill or stop.

use std::fmt::Debug;
use std::io::{self, Read};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyccl::network::Transport;
use anyccl::settings::Settings;
use anyccl::{Communicator, Config, Error, Seat, UniqueId};
use anyhow::{Context, Result};
use itertools::{Itertools, iproduct};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use crate::platform::{Child, Platform, this_test};
use crate::support::*;

const VARIANT: &str = "ANYCCL_TEST_VARIANT";
const VICTIM: &str = "ANYCCL_TEST_VICTIM";
/// Values of `NCCL_NET`. With one, each rank pretends to have a machine of its own.
const ROUTES: [Option<&str>; 3] = [None, Some("socket"), Some("libfabric:tcp")];

pub struct Job {
    pub platform: Platform,
    pub config: Config,
    name: String,
}

/// Runs each case on each route, side by side in processes of their own, since they spend their time waiting.
pub fn on_every_route<C: Copy + Debug>(
    platform: Platform,
    cases: &[C],
    body: impl FnOnce(Job, C) -> Result<()>,
) -> Result<()> {
    let variants = iproduct!(ROUTES, cases.iter().copied()).collect_vec();
    if let Ok(variant) = env::var(VARIANT) {
        let ((route, case), mut config) = (variants[variant.parse::<usize>()?], loopback());
        config.network.transport = route.and_then(|route| route.parse().ok());
        config.network.ib_adapters = config.network.interfaces.clone();
        return body(Job { platform, config, name: format!("{case:?} by {}", route.unwrap_or("shared memory")) }, case);
    }
    let start = |variant: usize| {
        let mut command = this_test();
        command.env(VARIANT, variant.to_string());
        Child::start(command)
    };
    let children: Vec<_> = (0..variants.len()).map(start).try_collect()?;
    children.into_iter().zip(variants).try_for_each(|(child, it)| child.passes().with_context(|| format!("{it:?}")))
}

impl Job {
    pub fn join(
        &self,
        id: UniqueId,
        rank: usize,
        ranks: usize,
        give_up: impl Fn() -> bool,
    ) -> anyccl::Result<Communicator> {
        let mut config = self.config.clone();
        config.network.host_id = config.network.transport.as_ref().map(|_| format!("pretended-{rank}"));
        Communicator::join(self.platform.device(rank), Seat::new(id, rank, ranks)?, &config, give_up)
    }

    pub fn uses_libfabric(&self) -> bool {
        matches!(self.config.network.transport, Some(Transport::Plugin(_)))
    }

    pub fn new_id(&self) -> Result<UniqueId> {
        Ok(UniqueId::with_network(&self.config.network)?)
    }

    pub fn ranks<const N: usize>(&self) -> Result<[Communicator; N]> {
        self.first_ranks(self.new_id()?, N)
    }

    fn first_ranks<const N: usize>(&self, id: UniqueId, ranks: usize) -> Result<[Communicator; N]> {
        let joined: Vec<_> =
            side_by_side(0..N, |rank| self.join(id, rank, ranks, || false)).into_iter().try_collect()?;
        Ok(joined.try_into().unwrap())
    }

    /// Like a fork: the test starts again in a second process, which does `part` here and then lingers.
    pub fn victim<T>(&self, part: impl FnOnce(UniqueId) -> Result<T>) -> Result<(UniqueId, Victim)> {
        if env::var_os(VICTIM).is_some() {
            let mut id = [0; UniqueId::BYTES];
            io::stdin().read_exact(&mut id)?;
            let _kept = part(UniqueId::from_bytes(&id)?).unwrap();
            io::stdin().read_to_end(&mut Vec::new())?;
            std::process::abort();
        }
        let (id, mut command) = (self.new_id()?, this_test());
        command.env(VICTIM, "1");
        let mut child = Child::start(command)?;
        child.process.tell(&id.to_bytes())?;
        Ok((id, Victim(child)))
    }

    /// `N` ranks here, and the last in the victim.
    pub fn with_victim<const N: usize, T>(
        &self,
        part: impl FnOnce(Communicator) -> Result<T>,
    ) -> Result<([Communicator; N], Victim)> {
        let (id, victim) = self.victim(|id| part(self.join(id, N, N + 1, || false)?))?;
        Ok((self.first_ranks(id, N + 1)?, victim))
    }

    pub fn show_time(&self, what: &str, since: Instant) {
        println!("{}: {what} after {} ms", self.name, since.elapsed().as_millis());
    }
}

/// Dropping it kills it.
pub struct Victim(pub Child);

impl Victim {
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.0.process.id() as i32).unwrap(), signal).unwrap();
    }
}

/// The test's time limit ends a wait in vain.
pub fn eventually<T>(mut look: impl FnMut() -> Option<T>) -> T {
    loop {
        match look() {
            Some(found) => return found,
            None => thread::sleep(Duration::from_millis(5)),
        }
    }
}

pub fn async_error(rank: &Communicator) -> Error {
    eventually(|| rank.status().err())
}

pub fn sum_of(rank: &Communicator, count: usize) -> anyccl::Result<()> {
    rank.run(sum(&mut filled(rank, 1, count).unwrap()))
}

/// What the library logs in this process.
pub struct Log(NamedTempFile);

impl Log {
    pub fn start() -> Result<Self> {
        let (file, mut settings) = (NamedTempFile::new()?, Settings::default());
        settings.log_file = Some(file.path().into());
        settings.install_logger()?;
        Ok(Self(file))
    }

    pub fn text(&self) -> String {
        fs::read_to_string(self.0.path()).unwrap()
    }

    pub fn await_words(&self, words: &str) {
        eventually(|| self.text().contains(words).then_some(()));
    }
}
