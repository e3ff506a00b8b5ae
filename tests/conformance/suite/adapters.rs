//! GPU ranks whose network adapter offers device memory.

use anyccl::network::GdrLevel;
use anyccl::{Backend, DataType};
use anyccl_cli::harness::{Backends, Case, Launch, Launcher, Team};
use anyccl_cli::reference::{Collective, Trial};
use anyccl_vgpu::Adapter;
use anyhow::Result;

use crate::platform::Platform;
use crate::support::{launcher, of_counts, over};

run_on!([gpus]:
    every_collective,
    only_long_messages_use_device_memory,
    a_broken_adapter_gives_way_to_pinned_memory,
    a_provider_that_copies_gets_no_cuda_memory
);

/// A process and a machine for each rank.
fn team(backends: &[Backend]) -> Team {
    let mut team = Team { config: over("libfabric:tcp"), ..Team::processes(backends[0], backends.len()) };
    team.config.fifo_bytes = Some(48 << 10);
    team.config.network.gdr_level = GdrLevel::Sys;
    Team { backends: Backends::new(backends), hosts: (0..backends.len()).collect(), ..team }
}

fn warnings(
    platform: Platform,
    adapter: Adapter,
    team: Team,
    trials: impl IntoIterator<Item = Trial>,
) -> Result<String> {
    let launcher = Launcher { environment: platform.virtual_gpu().adapter(adapter).environment()?, ..launcher() };
    Ok(Case { team, batches: vec![Launch::Eager.of(trials)] }.run(&launcher)?.concat())
}

fn exchange(bytes: usize) -> [Trial; 1] {
    [Trial::new(Collective::SendRecv, bytes, DataType::U8)]
}

/// Short and long messages mix, from an odd slot, and their numbers wrap.
fn every_collective(platform: Platform) -> Result<()> {
    let mut team = team(&[platform.backend, Backend::Host, platform.backend]);
    team.config.first_count = u32::MAX - 5;
    let trials = of_counts(DataType::F32, &[1, 20_011]).chain([8192, 8193].into_iter().flat_map(exchange));
    assert_eq!(warnings(platform, Adapter::Sound, team, trials)?, "");
    Ok(())
}

/// The adapter passes its trial, and then spoils all that it writes to the device.
fn only_long_messages_use_device_memory(platform: Platform) -> Result<()> {
    let mut team = team(&[platform.backend, Backend::Host]);
    assert_eq!(warnings(platform, Adapter::LosesLaterWrites, team.clone(), exchange(8192))?, "");
    let error = warnings(platform, Adapter::LosesLaterWrites, team.clone(), exchange(8193)).unwrap_err();
    assert!(error.to_string().contains("wrong in the output"), "{error}");
    team.config.network.gdr_level = GdrLevel::Loc;
    assert_eq!(warnings(platform, Adapter::LosesLaterWrites, team, exchange(8193))?, "");
    Ok(())
}

fn a_broken_adapter_gives_way_to_pinned_memory(platform: Platform) -> Result<()> {
    for (adapter, cause) in [(Adapter::LosesWrites, "was lost"), (Adapter::RefusesLaterMemory, "fi_mr_regattr")] {
        let log = warnings(platform, adapter, team(&[platform.backend; 2]), exchange(100_003))?;
        assert!(log.contains("falling back to pinned memory") && log.contains(cause), "{log}");
    }
    Ok(())
}

fn a_provider_that_copies_gets_no_cuda_memory(platform: Platform) -> Result<()> {
    let mut team = team(&[platform.backend, Backend::Host]);
    team.config.network.transport = Some("libfabric:tcp;ofi_rxm".parse().unwrap());
    assert_eq!(warnings(platform, Adapter::Layered, team, exchange(8193))?, "");
    Ok(())
}
