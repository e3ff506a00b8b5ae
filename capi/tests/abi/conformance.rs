//! The conformance suite's trials, through both SONAMEs at once: CPUs and both vendors' virtual GPUs, with a network
//! namespace for each process. The processes are this test again.

use std::io::{self, Write};
use std::os::unix::fs::symlink;
use std::{env, fs, process, thread};

use anyccl::Backend::{self, Cuda, Hip, Host};
use anyccl::{Algorithm, DataType, Device};
use anyccl_cli::harness::{Backends, Batch, Launch, Team, check_foreign_rank};
use anyccl_cli::reference::{Alignment, Collective, Operator, Trial, Values};
use anyccl_vgpu::{Dispatch, VirtualGpu};
use anyhow::{Context, Result};
use itertools::{Itertools, iproduct};
use libloading::Library;

use crate::cluster::run_apart;
use crate::loaded::{Comm, TYPES};
use crate::toolchain::scratch;

/// Set in the processes of a job.
const SONAME: &str = "ANYCCL_TEST_SONAME";
const VERDICT: &str = "digests:";
/// Turns a hang into a failure.
const TIME_LIMIT_SECONDS: u32 = 300;

struct Layout {
    /// By process.
    sonames: &'static [&'static str],
    /// By rank: its process and backend.
    ranks: &'static [(usize, Backend)],
    fifo_bytes: Option<usize>,
}

/// Islands of 2, 1, 3 and 1 ranks, two of them on one machine. Short calls have several tiles.
const MIXED: Layout = Layout {
    sonames: &["libnccl.so.2", "librccl.so.1", "libnccl.so.2"],
    ranks: &[(0, Cuda), (1, Hip), (2, Host), (0, Cuda), (2, Host), (1, Host), (2, Host)],
    fifo_bytes: Some(48 << 10),
};

const ONE_OF_EACH: Layout = Layout {
    sonames: &["librccl.so.1", "libnccl.so.2", "librccl.so.1"],
    ranks: &[(0, Hip), (1, Cuda), (2, Host)],
    ..MIXED
};

/// Its messages are long enough to be striped.
const CPUS: Layout = Layout { ranks: &[(0, Host), (1, Host), (2, Host), (1, Host)], fifo_bytes: None, ..MIXED };

/// The life of one communicator.
struct Round {
    algorithm: Option<Algorithm>,
    reproducible: bool,
    batches: Vec<Batch>,
}

impl Round {
    fn of(batches: impl IntoIterator<Item = Batch>) -> Self {
        Self { algorithm: None, reproducible: false, batches: batches.into_iter().collect() }
    }
}

/// Each collective at each count, in place and not. The roots and the alignments take turns.
fn trials(data_type: DataType, counts: &[usize]) -> impl Iterator<Item = Trial> {
    let forms =
        iproduct!(counts, Collective::ALL, [false, true]).filter(|(_, it, in_place)| !in_place || it.works_in_place());
    forms.enumerate().map(move |(root, (&count, &collective, in_place))| {
        let alignment = [Alignment::Full, Alignment::Element, Alignment::Byte][root % 3];
        Trial { root, in_place, alignment, ..Trial::new(collective, count, data_type) }
    })
}

/// The reference leaves the order of these sums open, so the ranks' digests are compared.
fn inexact_sum(count: usize) -> Trial {
    Trial { values: Values::Any, ..Trial::new(Collective::AllReduce, count, DataType::Bf16) }
}

#[test]
fn every_collective() -> Result<()> {
    let batches = [
        Launch::Eager.of(trials(DataType::F32, &[0, 1, 5003]).chain([7, 20_011, 150_001].map(inexact_sum))),
        Launch::Group.of(trials(DataType::U8, &[301])),
        Launch::Graph.of(trials(DataType::F16, &[33]).step_by(2)),
    ];
    passes(&MIXED, &[Round::of(batches)])
}

#[test]
fn every_algorithm() -> Result<()> {
    let round = |&algorithm| {
        let trials = trials(DataType::I64, &[2503]).chain([inexact_sum(30_011)]);
        let batch = Launch::Eager.of(trials.filter(|trial| trial.collective.has(algorithm)));
        Round { algorithm: Some(algorithm), ..Round::of([batch]) }
    };
    passes(&MIXED, &Algorithm::ALL.iter().map(round).collect_vec())
}

/// With one fold in rank order, the reference has the bits of every result. Otherwise the digests count.
#[test]
fn every_type_and_operation() -> Result<()> {
    let round = |reproducible, collectives: &[Collective]| {
        let trial = |(root, (data_type, &operator, &collective))| {
            let trial = Trial::new(collective, 67, data_type);
            Trial { operator, root: root / 2, in_place: root % 2 == 1, values: Values::Any, ..trial }
        };
        let trials = iproduct!(TYPES, Operator::ALL, collectives).enumerate().map(trial);
        Round { reproducible, ..Round::of([Launch::Eager.of(trials)]) }
    };
    let mut hierarchy = round(false, &[Collective::AllReduce]);
    hierarchy.algorithm = Some(Algorithm::Hierarchical);
    passes(
        &ONE_OF_EACH,
        &[round(true, &[Collective::AllReduce, Collective::Reduce, Collective::ReduceScatter]), hierarchy],
    )
}

#[test]
fn long_messages_between_cpus() -> Result<()> {
    let trials = trials(DataType::F32, &[200_003]).chain([inexact_sum(3_000_017)]);
    let swaps = Trial { in_place: true, ..Trial::new(Collective::AllToAll, 200_003, DataType::F32) };
    let pairwise = Round { algorithm: Some(Algorithm::Pairwise), ..Round::of([Launch::Eager.of([swaps])]) };
    passes(&CPUS, &[Round::of(trials.map(|trial| Launch::Eager.of([trial]))), pairwise])
}

fn passes(layout: &Layout, rounds: &[Round]) -> Result<()> {
    if let Ok(soname) = env::var(SONAME) {
        return be_a_process(&soname, layout, rounds);
    }
    let test = thread::current().name().context("a test's thread has its name")?.to_owned();
    let name = test.replace("::", "-");
    // The script splits its commands at spaces.
    symlink(env::current_exe()?, scratch(&format!("{name}-process")))?;
    // AMD's gfx942 would have other 8-bit floats than the rest. This one has warps of 64 too.
    let gpus = VirtualGpu::both().architecture("sm_90").architecture("gfx90a").dispatch(Dispatch::Switch);
    let mut environment = gpus.devices(4).multiprocessors(4).environment()?;
    for (_, path) in environment.iter_mut().filter(|(name, _)| name == "LD_LIBRARY_PATH") {
        *path = env::join_paths([scratch("")].into_iter().chain(env::split_paths(path)))?;
    }
    environment.extend(layout.fifo_bytes.map(|bytes| ("NCCL_BUFFSIZE".into(), bytes.to_string().into())));
    let command =
        |soname| format!("{SONAME}={soname} timeout {TIME_LIMIT_SECONDS} ./{name}-process {test} --exact --nocapture");
    let printed = run_apart(&name, layout.sonames.iter().map(command), environment)?;
    let verdicts = printed.lines().filter_map(|line| Some(line.split_once(VERDICT)?.1)).collect_vec();
    assert_eq!(verdicts.len(), layout.ranks.len(), "{printed}");
    assert!(verdicts.iter().all_equal(), "the ranks' results differ in their bits:\n{printed}");
    Ok(())
}

fn be_a_process(soname: &str, layout: &Layout, rounds: &[Round]) -> Result<()> {
    // SAFETY: it is ours, and stays loaded.
    let library = &*Box::leak(Box::new(unsafe { Library::new(soname) }?));
    let number: usize = env::var("ANYCCL_RANK")?.parse()?;
    if number == 0 {
        // This namespace's sockets take little at a time, as on a slow network, so its sends lag behind its receives.
        fs::write("/proc/sys/net/ipv4/tcp_wmem", "4096 16384 16384")?;
    }
    thread::scope(|scope| {
        for rank in layout.ranks.iter().positions(|&(process, _)| process == number) {
            scope.spawn(move || {
                match rounds.iter().map(|round| be_a_rank(library, layout, rank, round)).collect::<Result<Vec<_>>>() {
                    // In one write, since the processes share the pipe.
                    Ok(digests) => io::stdout().write_all(format!("{VERDICT} {digests:x?}\n").as_bytes()).unwrap(),
                    // That ends the other ranks' waits.
                    Err(error) => {
                        eprintln!("rank {rank}: {error:#}");
                        process::abort();
                    }
                }
            });
        }
    });
    Ok(())
}

fn be_a_rank(library: &Library, layout: &Layout, rank: usize, round: &Round) -> Result<Vec<u64>> {
    let mut team = Team::processes(Host, layout.ranks.len());
    team.backends = Backends::new(&layout.ranks.iter().map(|&(_, backend)| backend).collect_vec());
    team.config.algorithms = round.algorithm.map_or(team.config.algorithms, Into::into);
    team.config.reproducible = round.reproducible;
    let devices = team.backends.of(rank).devices()?;
    let device: Device = devices[rank % devices.len()];
    let comm = Comm::join(library, [rank, team.ranks], device, round.algorithm, round.reproducible)?;
    let digests = check_foreign_rank(&team, rank, device, &round.batches, |calls, stream| comm.submit(calls, stream));
    let digests = digests.with_context(|| format!("with {:?}", round.algorithm))?;
    comm.destroy()?;
    Ok(digests)
}
