//! GPU ranks in communicators of several islands: on other machines, or beside other vendors and CPUs.

use std::time::{Duration, Instant};
use std::{fs, thread};

use anyccl::raw::{self, Call, Shape};
use anyccl::{Algorithm, Backend, Buffer, Communicator, Config, DataType, Device, Error, Operation, Stream, UniqueId};
use anyccl_cli::harness::{Backends, Launch, Team};
use anyccl_cli::reference::{Alignment, Collective, Operator, Trial};
use anyhow::{Result, ensure};
use itertools::Itertools;

use crate::platform::Platform;
use crate::support::*;

run_on!([gpus]:
    gpus_on_several_machines,
    gpus_that_may_share_no_memory,
    a_gpu_beside_cpus,
    more_than_the_fifos_hold,
    over_libfabric,
    counters_wrap,
    bench_takes_a_backend_for_each_rank,
    abort_from_another_thread,
    a_peer_aborts_or_leaves,
    a_fault_reaches_a_rank_through_another_island,
    a_peer_leaves_after_its_last_call,
    a_peer_is_killed,
    calls_differ,
    an_idle_proxy_sleeps,
);

run_on!([gpu]:
    more_ranks_than_an_island_holds,
    programs_longer_than_a_block_holds,
    steps_wider_than_a_block_holds,
);

/// The least that the library allows, so that short calls have several tiles.
const SMALL_FIFO_BYTES: usize = 48 << 10;

fn team(backends: &[Backend], hosts: &[usize], ranks_per_process: usize) -> Team {
    let mut team = Team::processes(backends[0], backends.len().max(hosts.len()));
    team.config = small_fifos();
    Team { backends: Backends::new(backends), hosts: hosts.to_vec(), ranks_per_process, ..team }
}

fn small_fifos() -> Config {
    let mut config = loopback();
    config.fifo_bytes = Some(SMALL_FIFO_BYTES);
    config
}

fn on_machine(host: usize) -> Config {
    let mut config = small_fifos();
    config.network.host_id = Some(format!("pretended-{host}"));
    config
}

/// Each with the machine that it pretends to be on.
fn ranks<const N: usize>(places: [(Device, usize); N]) -> Result<[Communicator; N]> {
    let id = UniqueId::with_network(&small_fifos().network)?;
    let join = |(rank, (device, host))| Communicator::with_config(device, id, rank, N, &on_machine(host));
    let ranks: Vec<_> = side_by_side(places.into_iter().enumerate(), join).into_iter().try_collect()?;
    Ok(ranks.try_into().unwrap())
}

/// Rank 0 is on a GPU. Its peer is on a GPU of another machine, or on the CPU of the same one or of another.
fn pairs(platform: Platform) -> impl Iterator<Item = [Communicator; 2]> {
    let peers = [(platform.device(1), 1), (Device::HOST, 0), (Device::HOST, 1)];
    peers.into_iter().map(move |peer| ranks([(platform.device(0), 0), peer]).unwrap())
}

fn gpus_on_several_machines(platform: Platform) -> Result<()> {
    let batches = [
        Launch::Eager.of(of_counts(DataType::F32, &[0, 1, 7001])),
        Launch::Graph.of(of_counts(DataType::I8, &[301]).chain(sums(DataType::Bf16, &[40_009]).map(any_values))),
    ];
    passes_with_every_algorithm(&team(&[platform.backend], &[0, 1, 0, 0], 4), &batches[..1])?;
    passes(team(&[platform.backend], &[0, 0, 1, 1], 4), &batches)?;
    passes(team(&[platform.backend], &[0, 0, 1], 1), &batches)
}

/// Ranks 0 and 4 share a GPU too.
fn gpus_that_may_share_no_memory(platform: Platform) -> Result<()> {
    let mut team = Team { config: small_fifos(), ..Team::threads(platform.backend, 5) };
    (team.config.p2p_disabled, team.config.network.shm_disabled) = (true, true);
    passes(team, &[Launch::Group.of(of_counts(DataType::I32, &[1, 3001]))])
}

fn a_gpu_beside_cpus(platform: Platform) -> Result<()> {
    let trials = of_counts(DataType::F16, &[3, 20_011]).map(|trial| Trial { alignment: Alignment::Byte, ..trial });
    let (batches, backends) = ([Launch::Eager.of(trials)], [Backend::Host, platform.backend, Backend::Host]);
    passes(team(&backends, &[], 3), &batches)?;
    passes(team(&backends, &[0, 1, 0], 1), &batches)
}

/// With slots of the usual size, and several replicas.
fn more_than_the_fifos_hold(platform: Platform) -> Result<()> {
    let trials = [Collective::AllReduce, Collective::SendRecv].map(|it| Trial::new(it, 300_007, DataType::F64));
    [platform.backend, Backend::Host].into_iter().try_for_each(|peer| {
        let mut team = team(&[platform.backend, peer], &[0, 1], 1);
        team.config.fifo_bytes = None;
        passes(team, &[Launch::Eager.of(trials)])
    })
}

fn over_libfabric(platform: Platform) -> Result<()> {
    let batches = [Launch::Graph.of(of_counts(DataType::F32, &[1, 20_011]))];
    [platform.backend, Backend::Host].into_iter().try_for_each(|peer| {
        let mut team = team(&[platform.backend, peer], &[0, 1], 1);
        team.config.network.transport = "libfabric:tcp".parse().ok();
        team.config.network.ib_adapters = team.config.network.interfaces.clone();
        passes(team, &batches)
    })
}

fn counters_wrap(platform: Platform) -> Result<()> {
    [(1u32 << 31) - 5, u32::MAX - 5, u32::MAX].into_iter().try_for_each(|first_count| {
        let mut team = team(&[platform.backend, Backend::Host, platform.backend], &[0, 1, 0], 3);
        team.config.first_count = first_count;
        passes(team, &[Launch::Eager.of(of_counts(DataType::I32, &[3, 1500]))])
    })
}

/// As in the GPU bundle, the platform's backend is added to those that are named.
fn bench_takes_a_backend_for_each_rank(platform: Platform) -> Result<()> {
    let arguments = "bench all_reduce --ranks 3 -b 8 -e 512K -f 256 -n 1 --hosts 0,0,1 --backend host,host";
    let report = output_on(platform, arguments)?;
    assert!(report.contains(&format!("Rank  2 on {}", platform.backend)) && report.contains(": 0 OK"), "{report}");
    Ok(())
}

#[cfg(all(feature = "cuda", feature = "hip"))]
mod cpus_and_both_vendors {
    use anyccl::Backend::{Cuda, Hip, Host};
    use anyccl_vgpu::VirtualGpu;
    use itertools::iproduct;

    use super::*;

    fn isolate(test: impl FnOnce() -> Result<()>) -> Result<()> {
        crate::platform::isolate(Some(VirtualGpu::both().devices(4).multiprocessors(4)), test)
    }

    #[test]
    fn every_collective_and_algorithm() -> Result<()> {
        let trials = of_counts(DataType::F32, &[1, 9001]).chain(sums(DataType::Bf16, &[30_011]).map(any_values));
        let team = team(&[Cuda, Host, Hip, Cuda, Host, Cuda], &[], 6);
        isolate(|| passes_with_every_algorithm(&team, &[Launch::Group.of(trials)]))
    }

    #[test]
    fn as_processes_on_several_machines_and_in_graphs() -> Result<()> {
        let batches = [
            Launch::Graph.of(of_counts(DataType::I32, &[2, 5003])),
            Launch::Eager.of(sums(DataType::F32, &[70_001]).map(any_values)),
        ];
        isolate(|| passes(team(&[Hip, Hip, Host, Cuda, Host], &[0, 0, 0, 1, 1], 1), &batches))
    }

    #[test]
    fn every_type_and_operation_gives_all_ranks_the_same_bits() -> Result<()> {
        let trial = |(&data_type, &operator)| Trial { operator, ..Trial::new(Collective::AllReduce, 211, data_type) };
        let batches = [Launch::Group.of(iproduct!(DataType::ALL, Operator::ALL).map(trial).map(any_values))];
        isolate(|| {
            [Algorithm::OneShot, Algorithm::HierarchicalDoubling].into_iter().try_for_each(|algorithm| {
                let mut team = team(&[Host, Cuda, Hip], &[], 3);
                team.config.algorithms = algorithm.into();
                passes(team, &batches)
            })
        })
    }
}

fn abort_from_another_thread(platform: Platform) -> Result<()> {
    for [rank, _absent] in pairs(platform) {
        let mut buffer = filled(&rank, 1, 50_000)?;
        let outcome = while_waiting(|| rank.run(sum(&mut buffer)), || rank.abort());
        assert!(matches!(outcome, Err(Error::Aborted)), "{outcome:?}");
    }
    Ok(())
}

fn a_peer_aborts_or_leaves(platform: Platform) -> Result<()> {
    for (aborts, has_called) in [(true, true), (false, true), (true, false)] {
        for pair in pairs(platform) {
            if has_called {
                on_each(&pair, |rank| Ok(rank.run(sum(&mut filled(rank, 1, 10)?))?))?;
            }
            let ([rank, peer], mut kept) = (pair, None);
            let mut buffer = filled(&rank, 1, 10)?;
            let end = || if aborts { kept.insert(peer).abort() } else { drop(peer) };
            let outcome = while_waiting(|| rank.run(sum(&mut buffer)), end);
            let is_the_cause = match outcome {
                Err(Error::PeerAborted { rank: 1 }) => aborts,
                Err(Error::PeerDeparted { rank: 1 }) => !aborts,
                _ => false,
            };
            assert!(is_the_cause, "{outcome:?}");
        }
    }
    Ok(())
}

/// The kernel that meets the fault has no far link.
fn a_fault_reaches_a_rank_through_another_island(platform: Platform) -> Result<()> {
    let [sender, receiver, far] = ranks([(platform.device(0), 0), (platform.device(1), 0), (Device::HOST, 1)])?;
    sender.run(Operation::send(&filled(&sender, 1, 3)?, 1))?;
    fails_with(receiver.run(Operation::recv(&mut filled(&receiver, 0, 4)?, 0)), "different calls");
    let outcome = far.run(Operation::recv(&mut filled(&far, 0, 1)?, 1));
    assert!(matches!(outcome, Err(Error::Mismatch { rank: 0, peer: 1, .. })), "{outcome:?}");
    Ok(())
}

/// The receiver comes late. By then the sender has gone or, if its pipe is still opening, waits to be dropped.
fn a_peer_leaves_after_its_last_call(platform: Platform) -> Result<()> {
    let in_reverse = pairs(platform).map(|[gpu, peer]| [peer, gpu]);
    for [sender, receiver] in pairs(platform).chain(in_reverse) {
        let (from, to, mut buffer) = (sender.rank(), receiver.rank(), filled(&receiver, 0, 1000)?);
        let messages = [filled(&sender, 5, 1000)?, filled(&sender, 6, 1000)?];
        let send_and_leave = || {
            let sender = sender;
            messages.iter().try_for_each(|message| sender.run(Operation::send(message, to)))
        };
        while_waiting(send_and_leave, || {
            for value in [5, 6] {
                receiver.run(Operation::recv(&mut buffer, from)).unwrap();
                assert_all(&buffer, value);
            }
        })?;
        let outcome = receiver.run(Operation::recv(&mut buffer, from));
        assert!(matches!(outcome, Err(Error::PeerDeparted { rank }) if rank == from), "{outcome:?}");
    }
    Ok(())
}

fn a_peer_is_killed(platform: Platform) -> Result<()> {
    let (rank, peer) = with_peer_process_as(|rank| Ok((platform.device(rank), on_machine(rank))))?;
    let mut buffer: Buffer<i32> = rank.buffer(50_000)?;
    rank.run(sum(&mut buffer))?;
    let outcome = while_waiting(|| (0..).try_for_each(|_: u64| rank.run(sum(&mut buffer))), || drop(peer));
    assert!(matches!(outcome, Err(Error::PeerDied { rank: 1 })), "{outcome:?}");
    Ok(())
}

/// The rank that sees it first closes its pipes, which may be all that the other sees.
fn calls_differ(platform: Platform) -> Result<()> {
    for counts in [[100, 101], [1, 200_000]] {
        for pair in pairs(platform) {
            let call = |rank: &Communicator| rank.run(sum(&mut Buffer::zeroed(rank.device(), counts[rank.rank()])?));
            let errors = side_by_side(&pair, call).into_iter().map(Result::unwrap_err).collect_vec();
            assert!(errors.iter().any(|error| matches!(error, Error::Mismatch { .. })), "{errors:?}");
            assert!(pair.iter().all(|rank| rank.status().is_err()));
        }
    }
    Ok(())
}

/// For each proxy of this process: whether it sleeps, and how often it has been switched out.
fn proxies() -> Result<Vec<(bool, String)>> {
    let tasks = fs::read_dir("/proc/self/task")?.flatten();
    let statuses = tasks.filter_map(|task| fs::read_to_string(task.path().join("status")).ok());
    let summary = |status: String| {
        (status.contains("(sleeping)"), status.lines().filter(|line| line.contains("ctxt_switches")).join(" "))
    };
    Ok(statuses.filter(|status| status.contains("anyccl-proxy")).map(summary).collect())
}

fn proxy_comes_to_rest() -> Result<()> {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        let before = proxies()?;
        thread::sleep(Duration::from_millis(200));
        if matches!(before[..], [(true, _)]) && before == proxies()? {
            return Ok(());
        }
        ensure!(Instant::now() < deadline, "the proxy keeps running: {before:?}");
    }
}

fn an_idle_proxy_sleeps(platform: Platform) -> Result<()> {
    let [gpu, cpu] = ranks([(platform.device(0), 0), (Device::HOST, 1)])?;
    assert_eq!(proxies()?, []);
    let (buffer, mut other) = (filled(&gpu, 1, 1000)?, filled(&cpu, 1, 1000)?);
    let call =
        Call::new(Shape::new(raw::Collective::AllReduce, 1000, DataType::I32), buffer.address(), buffer.address());
    let stream = Stream::new(gpu.device())?;
    // SAFETY: the buffer outlives the graph, and is left alone until the stream has been waited for.
    let two_calls = || (0..2).try_for_each(|_| unsafe { gpu.submit(&call, stream.handle()) });
    // SAFETY: the stream has no scope.
    let graph = unsafe { stream.capture(two_calls) }?;
    proxy_comes_to_rest()?;
    for replays in [true, false, true] {
        // SAFETY: as for the calls.
        if replays { unsafe { stream.replay(&graph) } } else { two_calls() }?;
        (0..2).try_for_each(|_| cpu.run(sum(&mut other)))?;
        stream.synchronize()?;
        proxy_comes_to_rest()?;
    }
    assert_all(&buffer, 64);
    Ok(())
}

/// All ranks but those named are CPUs.
fn crowd(platform: Platform, ranks: usize, gpus: &[usize]) -> Team {
    let backend = |rank| if gpus.contains(&rank) { platform.backend } else { Backend::Host };
    team(&(0..ranks).map(backend).collect_vec(), &[], 10)
}

fn more_ranks_than_an_island_holds(platform: Platform) -> Result<()> {
    let is_even = |it: &Trial| !matches!(it.collective, Collective::AllGatherV | Collective::ReduceScatterV);
    let trials = of_counts(DataType::I32, &[3, 301]).filter(is_even).map(|trial| Trial { root: 66, ..trial });
    let mean = Trial { operator: Operator::Avg, ..Trial::new(Collective::AllReduce, 9001, DataType::I8) };
    passes(crowd(platform, 70, &[1, 64, 66, 67, 68, 69]), &[Launch::Eager.of(trials.chain([mean]))])
}

/// Its messages have more parts than a step has operands too, and it takes two tiles.
fn programs_longer_than_a_block_holds(platform: Platform) -> Result<()> {
    let mut team = crowd(platform, 260, &[2, 130, 259]);
    team.config.algorithms = Algorithm::Bruck.into();
    passes(team, &[Launch::Graph.of([Trial::new(Collective::AllToAll, 101, DataType::F16)])])
}

/// The root folds all ranks' inputs in order, and rounds once.
fn steps_wider_than_a_block_holds(platform: Platform) -> Result<()> {
    let mut team = crowd(platform, 260, &[256, 257]);
    (team.config.algorithms, team.config.reproducible) = (Algorithm::OneShot.into(), true);
    let rooted = of_counts(DataType::Bf16, &[301]).filter(|trial| trial.collective.has_root());
    passes(team, &[Launch::Eager.of(rooted.map(|trial| any_values(Trial { root: 257, ..trial })))])
}
