//! Who takes part in a job, and the settings with which each is fastest.

use std::ffi::OsString;
use std::path::Path;
use std::{env, thread};

use anyhow::Result;

use super::cell::{Interface, Job, Transport};
use super::programs::{Mpi, Programs};

pub const OURS: &str = "anyccl";
/// MPI libraries allocate inside their calls, and would have the pages of each large block faulted in anew.
const KEEP_PAGES: &str = "MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=17179869184";

pub struct Contender {
    pub name: &'static str,
    pub command: Vec<OsString>,
    pub environment: Vec<(String, OsString)>,
}

impl Contender {
    fn new(name: &'static str) -> Self {
        Self { name, command: Vec::new(), environment: Vec::new() }
    }

    /// The launcher's program is in `folder`.
    fn under(mut self, folder: &Path, launcher: &str) -> Self {
        self.command = launcher.split_whitespace().map(OsString::from).collect();
        self.command[0] = folder.join(&self.command[0]).into();
        self
    }

    /// Those that the user has set stay, for experiments.
    fn with(mut self, variables: &str) -> Self {
        let pairs = variables.split_whitespace().filter_map(|variable| variable.split_once('='));
        let unset = pairs.filter(|(name, _)| env::var_os(name).is_none());
        self.environment.extend(unset.map(|(name, value)| (name.into(), value.into())));
        self
    }

    fn with_path(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.environment.push((name.into(), value.into()));
        self
    }
}

/// anyccl comes first.
pub fn of(job: Job, programs: &Programs, stock_malloc: bool) -> Result<Vec<Contender>> {
    let crowded = job.ranks > thread::available_parallelism()?.get();
    // Its usual launcher gives each rank a session, which Linux schedules apart. The other libraries' ranks share one.
    let launcher = if crowded { "bin/mpiexec.gforker" } else { "bin/mpiexec -hosts 127.0.0.1 -bind-to core" };
    let launcher = format!("{launcher} -n {}", job.ranks);
    let ours = Contender::new(OURS).with("ANYCCL_BACKEND=host NCCL_SOCKET_IFNAME=lo").with(match job.transport {
        Transport::Shm => "",
        Transport::Tcp => "NCCL_SHM_DISABLE=1 NCCL_NET=Socket",
        Transport::Libfabric => "NCCL_SHM_DISABLE=1 NCCL_NET=Libfabric:tcp NCCL_IB_HCA==lo",
    });
    let mut contenders = if job.interface == Interface::Pytorch {
        // Otherwise its polling thread preempts the one whose lock it needs, and calls take up to ten times as long.
        let gloo = Contender::new("gloo").under(Path::new(""), "chrt --batch 0");
        vec![ours, gloo.with("GLOO_SOCKET_IFNAME=lo")]
    } else {
        let [open, mpich, intel] = &programs.mpi;
        // The other two have no TCP but libfabric's, and this one's build does not start on that.
        let open = (job.transport != Transport::Libfabric).then(|| open_mpi(open, job, crowded));
        let others = [self::mpich(mpich, job, crowded).under(&mpich.home, &launcher), intel_mpi(intel, job, crowded)?];
        [ours.under(&mpich.home, &launcher)].into_iter().chain(open).chain(others).collect()
    };
    let folder = programs.folder;
    for contender in &mut contenders {
        let name = contender.name;
        let script = |file| anyhow::Ok([programs.interpreter(job.interface)?, folder.join(file), name.into()]);
        let program = match (job.interface, name) {
            (Interface::C, OURS) => vec![folder.join("nccl")],
            (Interface::Rust, OURS) => vec![folder.join("anyccl-bench")],
            (Interface::C | Interface::Rust, _) => vec![folder.join(name)],
            (Interface::Python, _) => script("direct.py")?.into(),
            (Interface::Pytorch, _) => [&script("pytorch.py")?[..], &[job.ranks.to_string().into()]].concat(),
        };
        contender.command.extend(program.into_iter().map(OsString::from));
    }
    let common = format!("OMP_NUM_THREADS=1 {}", if stock_malloc { "" } else { KEEP_PAGES });
    Ok(contenders.into_iter().map(|contender| contender.with(&common)).collect())
}

fn peer(mpi: &Mpi) -> Contender {
    Contender::new(mpi.name).with_path("MPI4PY_LIBMPI", &mpi.library)
}

fn open_mpi(mpi: &Mpi, job: Job, crowded: bool) -> Contender {
    let placement = if crowded { "--oversubscribe --bind-to none" } else { "--bind-to core" };
    let launched = peer(mpi).under(&mpi.home, &format!("bin/mpiexec --allow-run-as-root -n {} {placement}", job.ranks));
    let (yields, transport) = (u8::from(crowded), if job.transport == Transport::Shm { "sm" } else { "tcp" });
    let waiting = launched.with(&format!("OMPI_MCA_mpi_yield_when_idle={yields}"));
    waiting.with(&format!("OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,{transport} OMPI_MCA_btl_tcp_if_include=lo"))
}

fn mpich(mpi: &Mpi, job: Job, crowded: bool) -> Contender {
    // Its waits can only sleep, not yield.
    let naps = "MPIR_CVAR_CH4_PROGRESS_THROTTLE=1 MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT=16 \
                MPIR_CVAR_POSIX_POLL_FREQUENCY=16";
    peer(mpi).with(if crowded { naps } else { "" }).with(match job.transport {
        Transport::Shm => "",
        _ => "MPIR_CVAR_NOLOCAL=1 MPIR_CVAR_CH4_NETMOD=ofi FI_PROVIDER=tcp",
    })
}

fn intel_mpi(mpi: &Mpi, job: Job, crowded: bool) -> Result<Contender> {
    let path = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths([mpi.home.join("bin")].into_iter().chain(env::split_paths(&path)))?;
    let launched = peer(mpi).under(&mpi.home, &format!("bin/mpiexec -hosts 127.0.0.1 -n {}", job.ranks));
    let installed = launched.with_path("I_MPI_ROOT", &mpi.home).with_path("PATH", path);
    let waiting = if crowded { "I_MPI_PIN=0 I_MPI_THREAD_YIELD=2 I_MPI_SPIN_COUNT=1" } else { "" };
    Ok(match job.transport {
        Transport::Shm => installed.with("I_MPI_FABRICS=shm"),
        // Its collectives would use shared memory all the same.
        _ => installed
            .with("I_MPI_FABRICS=ofi FI_PROVIDER=tcp I_MPI_COLL_INTRANODE=pt2pt")
            .with_path("FI_PROVIDER_PATH", mpi.home.join("lib")),
    }
    .with(waiting))
}
