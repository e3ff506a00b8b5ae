//! The flags that describe a team.

use anyccl::{Algorithm, Backend, Config, Protocol};
use anyhow::Result;

use crate::harness::{Backends, Registered, Team};
use crate::names::{one_of, rank_count};

#[derive(clap::Args)]
pub struct Ranks {
    /// Where the ranks compute, repeated as needed: cuda,host,host. Rank r uses GPU r modulo the number of GPUs
    #[arg(long, default_value = "host", value_delimiter = ',', value_parser = one_of(Backend::ALL))]
    backend: Vec<Backend>,
    /// How many ranks to start [default: 2, or under a launcher none: each of its processes is a rank]
    #[arg(long, value_parser = rank_count())]
    ranks: Option<usize>,
    /// Put all ranks in one process: a thread each on the CPU, one thread for all on GPUs
    #[arg(long)]
    threads: bool,
    /// Have the ranks pretend to be on these machines, repeated as needed, so that they use the network: 0,0,1,1
    #[arg(long, value_delimiter = ',')]
    hosts: Vec<usize>,
    /// Do not give each CPU rank a CPU of its own
    #[arg(long)]
    unbound: bool,
    /// Use registered buffers from the library's allocator
    #[arg(long)]
    memalloc: bool,
    /// Use this algorithm at every size, where the collective has it [default: as NCCL_ALGO says]
    #[arg(long, value_parser = one_of(Algorithm::ALL))]
    pub algorithm: Option<Algorithm>,
    /// Use this protocol at every size [default: as NCCL_PROTO says]
    #[arg(long, value_parser = one_of(Protocol::ALL))]
    protocol: Option<Protocol>,
    /// Whether ranks work in each other's buffers wherever they can reach them
    #[arg(long)]
    zero_copy: Option<bool>,
}

impl Ranks {
    /// A shell that a launcher has started can still run ranks of its own, by saying how.
    pub fn leaves_them_to_a_launcher(&self) -> bool {
        self.ranks.is_none() && !self.threads
    }

    /// For work that has its own number of ranks.
    pub fn team_of(&self, ranks: usize) -> Result<Team> {
        anyhow::ensure!(self.ranks.is_none_or(|asked| asked == ranks), "this needs {ranks} ranks");
        let team = self.team()?;
        Ok(Team { ranks, ranks_per_process: if self.threads { ranks } else { 1 }, ..team })
    }

    pub fn has_count(&self) -> bool {
        self.ranks.is_some()
    }

    pub fn team(&self) -> Result<Team> {
        let mut config = Config::from_env()?;
        config.algorithms = self.algorithm.map_or(config.algorithms, Into::into);
        config.protocols = self.protocol.map_or(config.protocols, Into::into);
        config.zero_copy = self.zero_copy;
        let registered = if self.memalloc { Registered::All } else { Registered::None };
        let team = if self.threads { Team::threads } else { Team::processes }(self.backend[0], self.ranks.unwrap_or(2));
        let backends = Backends::new(&self.backend);
        Ok(Team { backends, registered, hosts: self.hosts.clone(), bound: !self.unbound, config, ..team })
    }
}
