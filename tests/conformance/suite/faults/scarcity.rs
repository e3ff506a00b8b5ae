//! Machines that lack something. Either it works, or the error says what is lacking.

use std::fs::{self, File};
use std::process::Command;

use anyccl::Communicator;
use anyccl_cli::harness::{Case, Launch, Launcher, Team};
use anyhow::Result;
use itertools::Itertools;
use rustix::process::{DumpableBehavior, Resource, Rlimit, getrlimit, set_dumpable_behavior, setrlimit};

use super::job::*;
use crate::platform::Platform;
use crate::support::*;

run_on!([cpu, gpus]: few_descriptors, a_buffer_that_is_too_large, a_tiny_dev_shm, no_copies_between_processes);
run_on!([cpu]: no_descriptor_for_libfabric_to_connect_with);
run_on!([gpus]: little_device_memory);

/// Raises the limit step by step, until two ranks can join and add up.
fn few_descriptors(platform: Platform) -> Result<()> {
    on_every_route(platform, &[()], |job, ()| {
        let (plenty, mut config) = (getrlimit(Resource::Nofile), job.config.clone());
        config.network.shm_disabled = config.network.transport.is_some();
        config.p2p_disabled = config.network.shm_disabled;
        let devices = [0, 1].map(|rank| platform.device(rank));
        let attempt = || assert_usable(&Communicator::all(&devices, &config)?);
        // Libraries are loaded.
        attempt()?;
        let open = fs::read_dir("/proc/self/fd")?.count() as u64;
        for limit in (open..).step_by(3) {
            setrlimit(Resource::Nofile, Rlimit { current: Some(limit), ..plenty })?;
            let outcome = attempt().map_err(|error| format!("{error:#}"));
            setrlimit(Resource::Nofile, plenty)?;
            let Err(error) = outcome else {
                assert!(limit > open, "the least limit is too high");
                break;
            };
            let names_it = ["Too many open files", "file descriptor"].iter().any(|it| error.contains(it));
            assert!(names_it, "at {limit}: {error}");
        }
        Ok(())
    })
}

/// The ranks have joined, and ever more descriptors are left for their first call, until only the provider lacks one.
fn no_descriptor_for_libfabric_to_connect_with(platform: Platform) -> Result<()> {
    on_every_route(platform, &[()], |job, ()| {
        setrlimit(Resource::Nofile, Rlimit { current: Some(256), ..getrlimit(Resource::Nofile) })?;
        for left in (4..).take_while(|_| job.uses_libfabric()) {
            let ranks = job.ranks::<2>()?;
            let mut taken = std::iter::from_fn(|| File::open("/dev/null").ok()).collect_vec();
            taken.truncate(taken.len() - left);
            let error = assert_usable(&ranks).unwrap_err().to_string();
            if error.contains("the link from rank") && error.contains("no file descriptor left for libfabric") {
                break;
            }
            assert!(error.contains("Too many open files"), "with {left}: {error}");
        }
        Ok(())
    })
}

fn a_buffer_that_is_too_large(platform: Platform) -> Result<()> {
    let ranks = pair(platform, &loopback())?;
    fails_with(ranks[0].buffer::<u8>(1 << 60).map(drop).map_err(|error| error.to_string().to_lowercase()), "memory");
    assert_usable(&ranks)
}

fn little_device_memory(platform: Platform) -> Result<()> {
    let environment = platform.virtual_gpu().memory_mib(1).environment()?;
    let batches = vec![Launch::Eager.of(sums(anyccl::DataType::I32, &[1]))];
    let outcome =
        Case { team: Team::processes(platform.backend, 2), batches }.run(&Launcher { environment, ..launcher() });
    // It has no room for its inbox, and perhaps for nothing else either.
    let said = outcome.map_or_else(|error| format!("{error:#}"), |warnings| warnings.concat());
    assert!(said.to_lowercase().replace(['_', ' '], "").contains("outofmemory"), "{said}");
    Ok(())
}

fn a_tiny_dev_shm(platform: Platform) -> Result<()> {
    let bench = anyccl(&format!(
        "bench all_reduce --backend {} --hosts 0,0,1 --ranks 3 -b 2M -e 2M -n 1 -w 0",
        platform.backend
    ));
    let mut command = Command::new("unshare");
    command.args([
        "--map-root-user",
        "--mount",
        "sh",
        "-ec",
        "mount -t tmpfs -o size=1M none /dev/shm; exec \"$@\"",
        "sh",
    ]);
    let table = output(command.args([bench.get_program()].into_iter().chain(bench.get_args()).collect_vec()))?;
    assert!(table.contains("Out of bounds values : 0 OK"), "{table}");
    Ok(())
}

/// The kernel lets no other process read or write one that is not dumpable. `fallbacks` has GPUs without IPC.
fn no_copies_between_processes(platform: Platform) -> Result<()> {
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let (rank, peer) = with_peer_process(platform)?;
    let mut buffer = rank.buffer(100_000)?;
    buffer.write(0, &[1; 100_000])?;
    rank.run(sum(&mut buffer))?;
    assert_all(&buffer, 2);
    drop(rank);
    peer.map_or(Ok(()), |peer| peer.passes())
}
