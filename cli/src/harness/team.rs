//! The ranks of a job, and how they are set up.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use anyccl::{Algorithm, Backend, Config, Device, Protocol};
use anyhow::Result;
use itertools::{Itertools, iproduct};
use serde::{Deserialize, Serialize};

use crate::names::{by_name, counted, forced, restriction};
use crate::reference::Collective;

/// Which ranks use registered buffers. The others use the heap on a CPU, and plain device memory on a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Registered {
    None,
    All,
    EvenRanks,
}

/// By rank, and repeated as needed. Never empty.
#[derive(Clone, Debug)]
pub struct Backends(Vec<Backend>);

impl Backends {
    pub fn new(backends: &[Backend]) -> Self {
        assert!(!backends.is_empty());
        Self(backends.to_vec())
    }

    pub fn of(&self, rank: usize) -> Backend {
        self.0[rank % self.0.len()]
    }

    pub fn has_cpu(&self) -> bool {
        self.0.contains(&Backend::Host)
    }

    pub fn has_gpu(&self) -> bool {
        self.0.iter().any(|&backend| backend != Backend::Host)
    }
}

impl fmt::Display for Backends {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().format(",").fmt(f)
    }
}

impl FromStr for Backends {
    type Err = strum::ParseError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.split(',').map(str::parse).try_collect().map(Self)
    }
}

/// The ranks of one communicator. Rank `r` is on device `r` modulo the number of devices.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Team {
    #[serde(with = "by_name")]
    pub backends: Backends,
    pub ranks: usize,
    pub ranks_per_process: usize,
    /// By rank, and repeated as needed: the machine that it pretends to be on. If empty, none pretends.
    pub hosts: Vec<usize>,
    pub registered: Registered,
    /// Whether each CPU rank gets a CPU to itself, if there are enough.
    pub bound: bool,
    pub config: Config,
}

impl Team {
    pub fn processes(backend: Backend, ranks: usize) -> Self {
        let mut config = Config::default();
        // All its ranks are on this machine.
        config.network.interfaces = "=lo".parse().ok();
        Self {
            backends: Backends::new(&[backend]),
            ranks,
            ranks_per_process: 1,
            hosts: Vec::new(),
            registered: Registered::None,
            bound: false,
            config,
        }
    }

    pub fn threads(backend: Backend, ranks: usize) -> Self {
        Self { ranks_per_process: ranks, ..Self::processes(backend, ranks) }
    }

    /// This team with each protocol, and with zero copy too where the algorithm has such a form.
    pub fn forced_to(&self, algorithm: Algorithm) -> impl Iterator<Item = Self> + use<> {
        let has_direct_form = matches!(algorithm, Algorithm::OneShot | Algorithm::TwoShot | Algorithm::Ring);
        let (mut team, forms) = (self.clone(), [false].into_iter().chain(has_direct_form.then_some(true)));
        team.config.algorithms = algorithm.into();
        iproduct!(forms, Protocol::ALL).map(move |(zero_copy, &protocol)| team.with(protocol, zero_copy))
    }

    pub fn with(&self, protocol: Protocol, zero_copy: bool) -> Self {
        let mut team = self.clone();
        (team.config.protocols, team.config.zero_copy) = (protocol.into(), Some(zero_copy));
        team.registered = if zero_copy { Registered::All } else { Registered::None };
        team
    }

    /// Those that have its algorithm, if it forces one.
    pub fn collectives(&self) -> Vec<Collective> {
        let algorithm = forced(self.config.algorithms);
        Collective::ALL.iter().copied().filter(|it| algorithm.is_none_or(|algorithm| it.has(algorithm))).collect()
    }

    pub(crate) fn device(&self, rank: usize) -> Result<Device> {
        let devices = self.backends.of(rank).devices()?;
        Ok(devices[rank % devices.len()])
    }

    pub(super) fn config_of(&self, rank: usize) -> Config {
        let mut config = self.config.clone();
        if let Some(host) = self.hosts.iter().cycle().nth(rank) {
            config.network.host_id = Some(format!("pretended-{host}"));
        }
        config
    }

    pub(super) fn ranks_by_process(&self) -> impl Iterator<Item = Range<usize>> {
        let firsts = (0..self.ranks).step_by(self.ranks_per_process);
        firsts.map(|first| first..self.ranks.min(first + self.ranks_per_process))
    }

    pub(super) fn registers(&self, rank: usize) -> bool {
        match self.registered {
            Registered::None => false,
            Registered::All => true,
            Registered::EvenRanks => rank.is_multiple_of(2),
        }
    }
}

impl fmt::Display for Team {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (ranks, processes) = (counted(self.ranks, "rank"), self.ranks_by_process().count());
        write!(f, "{}, {ranks}", self.backends)?;
        write!(f, " in {processes} {}", if processes == 1 { "process" } else { "processes" })?;
        let Config { algorithms, protocols, zero_copy, reproducible, .. } = self.config;
        let traits = [
            (!self.hosts.is_empty()).then(|| format!("on pretended machines {:?}", self.hosts)),
            restriction(algorithms, "algorithms"),
            restriction(protocols, "protocols"),
            reproducible.then(|| "reproducible".into()),
            zero_copy.map(|on| format!("zero copy {}", if on { "on" } else { "off" })),
            (self.registered == Registered::All).then(|| "registered".into()),
            (self.registered == Registered::EvenRanks).then(|| "even ranks registered".into()),
        ];
        traits.iter().flatten().try_for_each(|text| write!(f, ", {text}"))
    }
}
