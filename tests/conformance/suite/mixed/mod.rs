//! GPU ranks in communicators of several islands: on other machines, or beside other vendors and CPUs.

mod crowds;
mod endings;
mod proxies;

use anyccl::{Backend, Communicator, Config, DataType, Device};
use anyccl_cli::harness::{Backends, Launch, Team};
use anyccl_cli::reference::{Alignment, Collective, Trial};
use anyhow::Result;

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

/// Each with the machine that it pretends to be on.
fn ranks<const N: usize>(places: [(Device, usize); N]) -> Result<[Communicator; N]> {
    Ok(on_hosts(&places, &small_fifos())?.try_into().unwrap())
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
        team.config.network = over("libfabric:tcp").network;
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
    use anyccl::Algorithm;
    use anyccl::Backend::{Cuda, Hip, Host};
    use anyccl_cli::reference::Operator;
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
