//! What a launcher's variables say about a process's place in its job.

mod mpi;
mod slurm;

use std::ops::Range;

use crate::rendezvous::address::Address;
use crate::secret::{digest, random};
use crate::{Error, Result};

/// Above the ports of common services, and below those of torchrun and of outgoing connections.
const PORTS: Range<u16> = 20000..29000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    pub rank: usize,
    pub ranks: usize,
    /// Among the job's ranks on this machine.
    pub local_rank: usize,
    /// For [`UniqueId::at`](crate::UniqueId::at).
    pub address: String,
}

impl Placement {
    pub fn from_env() -> Result<Self> {
        Self::from_variables(&|name| std::env::var(name).ok())
    }

    pub fn from_variables(lookup: &dyn Fn(&str) -> Option<String>) -> Result<Self> {
        Self::find(lookup)?.ok_or_else(|| {
            Error::Invalid(
                "no launcher has started this process; use anyccl run, torchrun, mpirun or srun, or set ANYCCL_RANK, \
                 ANYCCL_RANKS and NCCL_COMM_ID"
                    .into(),
            )
        })
    }

    /// `None` if no launcher has started this process.
    pub fn find(lookup: &dyn Fn(&str) -> Option<String>) -> Result<Option<Self>> {
        let variables = Variables(lookup);
        // A launcher passes on the variables of one that has started it, so the innermost comes first.
        for launcher in [anyccl, torchrun, mpi::open_mpi, mpi::hydra, slurm::srun, mpi::pmi] {
            if let Some(launch) = launcher(&variables)? {
                return launch.place(&variables).map(Some);
            }
        }
        Ok(None)
    }
}

/// A value of `NCCL_COMM_ID` for a new job on this machine alone.
pub fn local_address() -> Result<String> {
    let job = format!("{:016x}", random()? as u64);
    Ok(format!("127.0.0.1:{}/{job}", port_of(&job)))
}

fn port_of(job: &str) -> u16 {
    PORTS.start + (digest(&[job.as_bytes()]) % PORTS.len() as u128) as u16
}

struct Variables<'a>(&'a dyn Fn(&str) -> Option<String>);

impl Variables<'_> {
    fn get(&self, name: &str) -> Option<String> {
        self.0(name).filter(|value| !value.is_empty())
    }

    fn has(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    fn number(&self, name: &str) -> Result<Option<usize>> {
        let parse =
            |value: String| value.trim().parse().map_err(|_| Error::Invalid(format!("{name}={value} is no count")));
        self.get(name).map(parse).transpose()
    }

    /// `None` if the variable of the rank is not set.
    fn launch(&self, [rank, ranks, local_rank]: [&str; 3]) -> Result<Option<Launch>> {
        let Some(own) = self.number(rank)? else { return Ok(None) };
        let all = self.number(ranks)?.ok_or_else(|| Error::Invalid(format!("{rank} is set, but {ranks} is not")))?;
        if own >= all {
            return Err(Error::Invalid(format!("{rank}={own} is not below {ranks}={all}")));
        }
        let local_rank = self.number(local_rank)?.unwrap_or(0);
        Ok(Some(Launch { rank: own, ranks: all, local_rank, job: None, first_host: FirstHost::Unknown }))
    }
}

/// Where rank 0 is.
enum FirstHost {
    /// The whole job is on this machine.
    Here,
    Known(String),
    /// Where the launcher puts it unless told otherwise.
    Likely(String),
    Unknown,
}

struct Launch {
    rank: usize,
    ranks: usize,
    local_rank: usize,
    /// The same on all ranks, and another for any job that runs at the same time.
    job: Option<String>,
    first_host: FirstHost,
}

impl Launch {
    fn place(self, variables: &Variables<'_>) -> Result<Placement> {
        let place = match variables.get("NCCL_COMM_ID") {
            Some(address) => address.parse::<Address>().map(|_| address)?,
            None if self.ranks == 1 && self.job.is_none() => local_address()?,
            None => self.derive_address(variables)?.to_string(),
        };
        // Ports may coincide, so this is what keeps jobs apart.
        let address = match &self.job {
            Some(job) => format!("{place}/{:016x}", digest(&[job.as_bytes()]) as u64),
            None => place,
        };
        Ok(Placement { rank: self.rank, ranks: self.ranks, local_rank: self.local_rank, address })
    }

    fn derive_address(&self, variables: &Variables<'_>) -> Result<Address> {
        let fail = |why: &str| Error::Invalid(format!("{why}; set NCCL_COMM_ID to host:port on the machine of rank 0"));
        let unknown = || fail("the launcher does not tell where rank 0 is");
        let port = port_of(self.job.as_ref().ok_or_else(unknown)?);
        let host = match (&self.first_host, variables.get("MASTER_ADDR")) {
            (FirstHost::Here, _) => "127.0.0.1".into(),
            (FirstHost::Known(host), _) => host.clone(),
            (_, Some(host)) => host,
            // The launcher ends the job when rank 0 fails, so the others do not wait in vain.
            (FirstHost::Likely(host), None) if self.rank == 0 && !is_this_machine(host) => {
                return Err(fail(&format!("rank 0 is not on {host}, where the other ranks look for it")));
            }
            (FirstHost::Likely(host), None) => host.clone(),
            (FirstHost::Unknown, None) => return Err(unknown()),
        };
        Ok(Address { host: host.trim_matches(['[', ']']).into(), port })
    }
}

fn is_this_machine(host: &str) -> bool {
    let Ok(address) = host.parse::<std::net::IpAddr>() else {
        return host.split('.').next() == crate::site::host_name().split('.').next();
    };
    crate::interfaces::list().is_ok_and(|all| all.iter().any(|interface| interface.address == address))
}

fn anyccl(variables: &Variables<'_>) -> Result<Option<Launch>> {
    variables.launch(["ANYCCL_RANK", "ANYCCL_RANKS", "ANYCCL_LOCAL_RANK"])
}

fn torchrun(variables: &Variables<'_>) -> Result<Option<Launch>> {
    // `RANK` alone is too common a name to mean anything.
    if !variables.has("WORLD_SIZE") {
        return Ok(None);
    }
    let Some(launch) = variables.launch(["RANK", "WORLD_SIZE", "LOCAL_RANK"])? else { return Ok(None) };
    let (Some(host), Some(port)) = (variables.get("MASTER_ADDR"), variables.get("MASTER_PORT")) else {
        return Ok(Some(launch));
    };
    // The job's store holds that port, so no other job has it.
    let job = format!("torchrun {port} {}", variables.get("TORCHELASTIC_RUN_ID").unwrap_or_default());
    let is_all_here = variables.number("LOCAL_WORLD_SIZE")? == Some(launch.ranks);
    let first_host = if is_all_here { FirstHost::Here } else { FirstHost::Known(host) };
    let job = (0..).map(|retry| format!("{job} {retry}")).find(|job| port_of(job).to_string() != port);
    Ok(Some(Launch { job, first_host, ..launch }))
}
