//! The flags that describe a cluster.

use std::path::PathBuf;
use std::sync::Arc;

use anyccl::model::{Cluster, Pipe, Server};
use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use crate::names::{at_least, one_of};
use crate::topo::source;

/// In `--gpu`, a machine without any.
const NO_GPU: &str = "none";

#[derive(clap::Args)]
pub struct Machines {
    /// A topology file of NCCL's or RCCL's. With several, the machines take them in turn
    #[arg(long, value_name = "FILE")]
    topo: Vec<PathBuf>,
    /// The GPUs in each file's empty slots or, without files, in the usual servers of 8: H100,MI300X. `none` is a
    /// machine of CPU ranks [default without files: none]
    #[arg(long, value_name = "MODEL", value_delimiter = ',')]
    gpu: Vec<String>,
    /// Ranks on each machine [default: one for each GPU; up to 64 on CPUs]
    #[arg(long, value_parser = at_least(1), value_name = "RANKS")]
    per_machine: Option<usize>,
    /// Of a machine of CPU ranks [default: as many as here]
    #[arg(long, value_parser = at_least(1))]
    cores: Option<usize>,
    /// What joins the machines: RDMA through libfabric, or TCP
    #[arg(long, default_value = "fabric", value_parser = one_of(&[Pipe::Fabric, Pipe::Tcp]))]
    network: Pipe,
}

/// The kinds of machine, each with its name.
pub struct Fleet {
    servers: Vec<(String, Server)>,
    network: Pipe,
}

impl Machines {
    pub fn fleet(&self) -> Result<Fleet> {
        let (files, gpus) = (self.topo.len(), self.gpu.len());
        ensure!(files == 0 || gpus <= 1 || gpus == files, "{gpus} GPU models do not go with {files} topology files");
        let server = |number: usize| self.server(self.topo.get(number), self.gpu.get(number).or(self.gpu.first()));
        let servers = (0..if files > 0 { files } else { gpus.max(1) }).map(server).try_collect()?;
        Ok(Fleet { servers, network: self.network })
    }

    fn server(&self, file: Option<&PathBuf>, gpu: Option<&String>) -> Result<(String, Server)> {
        let is_cpu = gpu.map_or(file.is_none(), |name| name.trim().eq_ignore_ascii_case(NO_GPU));
        if is_cpu {
            let cores = self.cores.map_or_else(|| std::thread::available_parallelism().map(usize::from), Ok)?;
            let ranks = self.per_machine.unwrap_or(anyccl::Islands::MOST_RANKS);
            return Ok((format!("{cores} CPU cores"), Server::Cpus { cores, ranks }));
        }
        let machine = source::load(
            file.map(PathBuf::as_path),
            gpu.map(|name| source::gpu_model(name)).transpose().map_err(anyhow::Error::msg)?,
        )?;
        let gpus = machine.gpus();
        let first =
            *gpus.first().context("the topology has no GPU; name a model with --gpu, or `none` for CPU ranks")?;
        let name = format!("{} {}", gpus.len(), machine.model_of(first).map_or("GPUs", |model| model.name));
        Ok((name, Server::Gpus { machine: Arc::new(machine), ranks: self.per_machine.unwrap_or(gpus.len()) }))
    }
}

impl Fleet {
    /// What one machine of each kind holds, with a rank for each core of a CPU's.
    pub fn usual_ranks(&self) -> usize {
        let of = |(_, server): &(_, Server)| match *server {
            Server::Cpus { cores, ranks } => cores.min(ranks),
            Server::Gpus { ranks, .. } => ranks,
        };
        self.servers.iter().map(of).sum()
    }

    pub fn cluster(&self, ranks: usize) -> Cluster {
        Cluster { servers: self.servers.iter().map(|(_, it)| it.clone()).collect(), ranks, network: self.network }
    }

    pub fn name(&self) -> String {
        format!("machines of {}", self.servers.iter().map(|(name, _)| name).format(" and of "))
    }
}

pub fn rank_count() -> clap::builder::RangedU64ValueParser<usize> {
    (1..=anyccl::model::MAX_SIMULATED_RANKS as u64).into()
}
