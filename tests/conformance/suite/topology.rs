//! Ranks on machines that a topology file describes, and the command that shows those.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyccl::topology::{GpuModel, Machine};
use anyccl::{Algorithm, Backend, Buffer, Communicator, DataType, Protocol, UniqueId};
use anyccl_cli::harness::{Case, Launch, Launcher, Team};
use anyccl_vgpu::VirtualGpu;
use anyhow::Result;
use itertools::Itertools;
use tempfile::TempDir;

use crate::platform::Platform;
use crate::support::*;

run_on!([cpu]: topo_prints_and_draws_a_machine, topo_completes_a_skeleton);
run_on!([cpu, gpus]: a_bad_file_fails_on_every_rank, rank_0_dumps_its_machine);
run_on!([gpus]: schedules_that_follow_the_links_are_right, each_replica_runs_its_own_ring, machines_may_differ);
run_on!([gpus]: libfabric_opens_the_nearest_adapter);

/// The usual server of a model, whose GPUs are at the addresses of the backend's virtual ones.
fn file_of(model: &str, backend: Backend, folder: &Path) -> Result<PathBuf> {
    let (text, path) = (Machine::typical(GpuModel::named(model).unwrap()).to_xml(), folder.join(model));
    fs::write(&path, text.replace("\"0000:", if backend == Backend::Hip { "\"0001:" } else { "\"0000:" }))?;
    Ok(path)
}

fn run(gpu: &VirtualGpu, mut team: Team, algorithm: Algorithm, file: &Path) -> Result<Vec<String>> {
    (team.config.algorithms, team.config.network.topology_file) = (algorithm.into(), Some(file.into()));
    let collectives = team.collectives();
    let trials = of_counts(DataType::F32, &[3, 33_001]).filter(|trial| collectives.contains(&trial.collective));
    let case = Case { batches: vec![Launch::Eager.of(trials)], team };
    case.run(&Launcher { environment: gpu.environment()?, ..launcher() })
}

fn schedules_that_follow_the_links_are_right(platform: Platform) -> Result<()> {
    let (folder, gpu) = (TempDir::new()?, platform.virtual_gpu().multiprocessors(6));
    let file =
        file_of(if platform.backend == Backend::Hip { "MI300X" } else { "V100" }, platform.backend, folder.path())?;
    let team = Team::threads(platform.backend, 4);
    let apart = Team { hosts: vec![0, 1, 1, 0], ..team.clone() };
    for (team, algorithm) in [
        (team.with(Protocol::Simple, true), Algorithm::Ring),
        (team.with(Protocol::Ll, false), Algorithm::SplitTree),
        (apart.clone(), Algorithm::Ring),
        (apart.clone(), Algorithm::Tree),
        (apart, Algorithm::Hierarchical),
    ] {
        assert_eq!(run(&gpu, team, algorithm, &file)?, [""; 0]);
    }
    let warnings = run(&gpu.without_peer_access(), team, Algorithm::Ring, &file)?;
    assert!(warnings.concat().contains("no peer access"));
    Ok(())
}

/// A sum of floats depends on its order. With one ring, all elements of a chunk are summed in the same.
fn each_replica_runs_its_own_ring(platform: Platform) -> Result<()> {
    let (folder, mut config) = (TempDir::new()?, loopback());
    config.algorithms = Algorithm::Ring.into();
    let mut stretches_of_equal_sums = |model| -> Result<usize> {
        config.network.topology_file = Some(file_of(model, platform.backend, folder.path())?);
        let ranks = communicators(platform, 4, &config)?;
        let fill = |(rank, value): (&Communicator, f32)| Buffer::from_slice(rank.device(), &vec![value; 1 << 16]);
        let mut buffers: Vec<_> = ranks.iter().zip([1e9, -1e9, 1.0, 2.0]).map(fill).try_collect()?;
        sum_together(&ranks, &mut buffers)?;
        Ok(buffers[0].to_vec()?.into_iter().dedup().count())
    };
    assert!(stretches_of_equal_sums("H100")? <= 4);
    assert!(stretches_of_equal_sums("MI300X")? > 4);
    Ok(())
}

/// The two ends of a cable are named after the first two GPUs' ports. Taken in turn, both ranks would get loopback.
fn libfabric_opens_the_nearest_adapter(platform: Platform) -> Result<()> {
    const WIRING: &str = r#"PATH=$PATH:/usr/sbin:/sbin
        ip link set lo up
        ip link add net0 type veth peer name net1
        for end in 0 1; do ip address add 192.0.2.1$end/24 dev net$end; ip link set net$end up; done
        until [ "$(ip link show up | grep -c 'state UP')" = 2 ]; do sleep 0.01; done
        exec "$@""#;
    let folder = TempDir::new()?;
    let bench = anyccl(&format!("bench all_reduce --backend {} --hosts 0,1 -b 8 -e 8 -n 1", platform.backend));
    let mut isolated = Command::new("unshare");
    isolated
        .args(["--map-root-user", "--net", "sh", "-ec", WIRING, "sh"])
        .arg(bench.get_program())
        .args(bench.get_args());
    isolated.envs(platform.virtual_gpu().environment()?).envs([("NCCL_NET", "libfabric:tcp"), ("NCCL_DEBUG", "INFO")]);
    let [_, log] = output_and_log(isolated.env("NCCL_TOPO_FILE", file_of("T4", platform.backend, folder.path())?))?;
    assert!(log.contains(" on net0\n") && log.contains(" on net1\n"), "{log}");
    Ok(())
}

/// Each rank has a file and a machine of its own, if they are not the same as another's.
fn join(platform: Platform, files: &[&Path]) -> Result<Vec<anyccl::Result<Communicator>>> {
    let id = UniqueId::with_network(&loopback().network)?;
    Ok(side_by_side(files.iter().enumerate(), |(rank, &file)| {
        let mut config = loopback();
        config.algorithms = Algorithm::Ring.into();
        (config.network.topology_file, config.network.host_id) = (Some(file.into()), Some(file.display().to_string()));
        Communicator::with_config(platform.device(rank), id, rank, files.len(), &config)
    }))
}

fn machines_may_differ(platform: Platform) -> Result<()> {
    let folder = TempDir::new()?;
    let [mesh, plain] = ["MI300X", "T4"].map(|model| file_of(model, platform.backend, folder.path()).unwrap());
    let ranks: Vec<_> =
        join(platform, &[&mesh, &plain, &mesh, &mesh, &folder.path().join("absent")])?.into_iter().try_collect()?;
    assert_usable(&ranks)
}

fn a_bad_file_fails_on_every_rank(platform: Platform) -> Result<()> {
    let folder = TempDir::new()?;
    let (good, bad) = (file_of("A100", platform.backend, folder.path())?, folder.path().join("bad.xml"));
    fs::write(&bad, "<system>\n<cpu numaid='x'/></system>")?;
    let mut outcomes = join(platform, &[&good, &bad])?;
    fails_with(outcomes.remove(1), "bad.xml:2: numaid of <cpu>");
    fails_with(outcomes.remove(0), "rank 1");
    Ok(())
}

fn rank_0_dumps_its_machine(platform: Platform) -> Result<()> {
    let (folder, mut config) = (TempDir::new()?, loopback());
    let (skeleton, dump) = (folder.path().join("skeleton.xml"), folder.path().join("dump.xml"));
    fs::write(&skeleton, "<system><cpu numaid='77'/></system>")?;
    (config.network.topology_file, config.network.topology_dump_file) = (Some(skeleton), Some(dump.clone()));
    pair(platform, &config)?;
    let (machine, real_gpus) = (Machine::read(&dump)?, Machine::detected().gpus().len());
    assert_eq!(machine.numa(0).unwrap().id, 77);
    assert!(machine.gpus().len() >= real_gpus.max(if platform.is_cpu() { 0 } else { 2 }));
    Ok(())
}

fn topo_prints_and_draws_a_machine(_: Platform) -> Result<()> {
    assert!(output(&mut anyccl("topo"))?.starts_with("NUMA node"));
    let text = output(&mut anyccl("topo --gpu mi300x"))?;
    for line in ["GPU 3   net3  xGMI 48 GB/s to GPU 0, 1, 2, 4, 5, 6, 7\n", "Rings: 7, with 336 GB/s", "Trees: 4,"] {
        assert!(text.contains(line), "{text}");
    }
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, output(&mut anyccl("topo --gpu H100 --xml"))?.replace("net5", "&lt;script&gt;&amp;"))?;
    let drawing = output(anyccl("topo --svg").arg(file.path()))?;
    assert!(drawing.contains(">&lt;script&gt;&amp;</text>") && drawing.contains(">NVSwitch</text>"), "{drawing}");
    assert!(!drawing.contains("<script"));
    fails_with(output(&mut anyccl("topo --gpu Z80")), "H100");
    Ok(())
}

fn topo_completes_a_skeleton(_: Platform) -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    let slots = "<pci busid='fff0:01:00.0' class='0x030200'/><pci busid='fff0:02:00.0' class='0x030200'/>";
    fs::write(&file, format!("<system><cpu>{slots}</cpu></system>"))?;
    assert!(output_and_log(anyccl("topo").arg(file.path()))?[1].contains("--gpu"));
    assert!(output(anyccl("topo --gpu B200").arg(file.path()))?.contains("NVLink 721.8 GB/s to NVSwitch"));
    Ok(())
}
