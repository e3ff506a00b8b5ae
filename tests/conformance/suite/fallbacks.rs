//! Machines on which the fast path between GPUs is missing or broken.

use anyccl::{Backend, DataType};
use anyccl_cli::harness::{Backends, Case, Launch, Launcher, Registered, Team};
use anyccl_vgpu::VirtualGpu;
use anyhow::Result;

use crate::platform::Platform;
use crate::support::{launcher, of_counts};

mod refusals;

run_on!([gpus]: without_peer_access, without_ipc, losing_peer_writes);

fn warnings(gpu: &VirtualGpu, team: Team) -> Result<String> {
    let batches =
        vec![Launch::Eager.of(of_counts(DataType::F32, &[1, 9001])), Launch::Graph.of(of_counts(DataType::F16, &[99]))];
    let case = Case { team: Team { registered: Registered::All, ..team }, batches };
    Ok(case.run(&Launcher { environment: gpu.environment()?, ..launcher() })?.concat())
}

fn without_peer_access(platform: Platform) -> Result<()> {
    let gpu = platform.virtual_gpu().without_peer_access();
    assert!(warnings(&gpu, Team::threads(platform.backend, 3))?.contains("no peer access"));
    assert!(warnings(&gpu, Team::processes(platform.backend, 2))?.contains("falling back"));
    Ok(())
}

fn without_ipc(platform: Platform) -> Result<()> {
    let gpu = platform.virtual_gpu().without_ipc();
    assert_eq!(warnings(&gpu, Team::threads(platform.backend, 2))?, "");
    assert!(warnings(&gpu, Team::processes(platform.backend, 3))?.contains("falling back"));
    Ok(())
}

fn losing_peer_writes(platform: Platform) -> Result<()> {
    let on_two_machines = Team { hosts: vec![0, 0, 1], ..Team::threads(platform.backend, 3) };
    let backends = Backends::new(&[platform.backend, platform.backend, Backend::Host]);
    let beside_a_cpu = Team { backends, ..Team::processes(platform.backend, 3) };
    for team in
        [Team::threads(platform.backend, 3), Team::processes(platform.backend, 2), on_two_machines, beside_a_cpu]
    {
        assert!(warnings(&platform.virtual_gpu().losing_peer_writes(), team)?.contains("was lost"));
    }
    Ok(())
}
