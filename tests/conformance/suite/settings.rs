//! Settings that size a communicator or direct its log, and the command's list of them.

use std::fs;
use std::process::{Command, Stdio};

use anyccl::{Communicator, Config, UniqueId};
use anyhow::{Context, Result};
use serde_json::Value;
use tempfile::TempDir;

use crate::platform::Platform;
use crate::support::*;

run_on!([cpu]: info_says_where_values_come_from, the_log_goes_where_it_is_sent, ranks_may_differ_in_their_network);
run_on!([cpu, gpus]: buffsize_bounds_the_fifos);
run_on!([gpus]: ctas_bound_the_channels, p2p_disable_goes_through_the_host);

fn info_says_where_values_come_from(_: Platform) -> Result<()> {
    let home = TempDir::new()?;
    let (user, system) = (home.path().join(".nccl.conf"), home.path().join("system"));
    fs::write(&user, "# Mine\nNCCL_ALGO=tree\nNCCL_PROTO=ll\n")?;
    fs::write(&system, "NCCL_PROTO=simple\nNCCL_IB_DISABLE=1\n")?;
    let mut info = anyccl("info --settings");
    info.env_remove("NCCL_CONF_FILE").env("HOME", home.path()).env("ANYCCL_SYSTEM_CONF_FILE", &system);
    let listed = output(info.env("NCCL_ALGO", "ring").env("ANYCCL_SECRET", "sesame"))?;
    assert!(!listed.contains("sesame"), "{listed}");
    for line in [
        "NCCL_ALGO=ring (set in the environment)".into(),
        format!("NCCL_PROTO=ll (set in {}, line 3)", user.display()),
        format!("NCCL_IB_DISABLE=1 (set in {}, line 2)", system.display()),
        "ANYCCL_SECRET=(hidden) (set in the environment)".into(),
        "NCCL_DEBUG is unset (default: WARN)".into(),
    ] {
        assert!(listed.lines().any(|it| it == line), "{line} is not in {listed}");
    }
    fs::write(&system, "\nNCCL_IB_DISABLE=2\n")?;
    fails_with(output(&mut info), &format!("\"2\" is neither 0 nor 1 (set in {}, line 2)", system.display()));
    Ok(())
}

fn the_log_goes_where_it_is_sent(_: Platform) -> Result<()> {
    let (folder, bench) = (TempDir::new()?, || anyccl("bench all_reduce --threads -b 8 -e 8 -n 1"));
    let log_at = |level| output_and_log(bench().env("NCCL_DEBUG", level)).map(|[_, log]| log);
    assert_eq!(log_at("")?, "");
    assert!(log_at("version")?.lines().all(|line| line.ends_with(concat!("version ", env!("CARGO_PKG_VERSION")))));
    assert!(log_at("info")?.contains("has joined") && !log_at("info")?.contains("loading"));

    let mut command = bench();
    command.env("NCCL_DEBUG", "INFO").env("NCCL_DEBUG_FILE", folder.path().join("%h.%p.%%p"));
    let child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
    let host = output(Command::new("uname").arg("-n"))?.split(['.', '\n']).take(1).collect::<String>();
    let own = folder.path().join(format!("{host}.{}.%p", child.id()));
    assert_eq!(child.wait_with_output()?.stderr, b"");
    assert!(fs::read_to_string(own)?.contains("anyccl INFO version"));
    let logs = fs::read_dir(&folder)?.map(|file| fs::read_to_string(file?.path())).collect::<Result<String, _>>()?;
    assert_eq!(logs.matches("has joined").count(), 2);
    fails_with(output(bench().env("NCCL_DEBUG_FILE", folder.path().join("absent/log"))), "NCCL_DEBUG_FILE: cannot");
    Ok(())
}

fn ranks_may_differ_in_their_network(platform: Platform) -> Result<()> {
    let join = |differ: fn(&mut Config)| {
        let id = UniqueId::new().unwrap();
        side_by_side(0..2, |rank| {
            let mut config = loopback();
            if rank == 1 {
                differ(&mut config);
            }
            Communicator::with_config(platform.device(rank), id, rank, 2, &config)
        })
    };
    assert!(join(|config| config.network.interfaces = "=lo".parse().ok()).iter().all(Result::is_ok));
    join(|config| config.fifo_bytes = Some(1)).into_iter().for_each(|outcome| fails_with(outcome, "NCCL_BUFFSIZE"));
    Ok(())
}

/// Runs a checked all-reduce between two processes, and returns the log.
fn all_reduce(platform: Platform, flags: &str, variables: &[(&str, &str)]) -> Result<String> {
    let sizes = "-b 48 -e 192K -f 4096 -n 1 -w 0";
    let mut command = anyccl(&format!("bench all_reduce {sizes} --backend {} {flags}", platform.backend));
    output_and_log(command.env("NCCL_DEBUG", "INFO").envs(variables.iter().copied())).map(|[_, log]| log)
}

/// What a rank holds in one kind of memory after large calls.
fn held(platform: Platform, memory: &str, variables: &[(&str, &str)]) -> Result<u64> {
    let size = if platform.is_cpu() { "8M" } else { "8K" };
    let mut command = anyccl(&format!("bench startup -n 1 -e {size} --json --backend {}", platform.backend));
    let report: Value = serde_json::from_str(&output(command.envs(variables.iter().copied()))?)?;
    report[format!("{memory}_bytes_per_rank")].as_u64().context("no figure")
}

fn buffsize_bounds_the_fifos(platform: Platform) -> Result<()> {
    let (memory, least) = (if platform.is_cpu() { "host" } else { "gpu" }, [("NCCL_BUFFSIZE", "1")]);
    let (usual, bounded) = (held(platform, memory, &[])?, held(platform, memory, &least)?);
    assert!(bounded < usual / 4 * 3, "{bounded} bytes against {usual}");
    all_reduce(platform, "", &least).map(drop)
}

fn p2p_disable_goes_through_the_host(platform: Platform) -> Result<()> {
    let disabled = ("NCCL_P2P_DISABLE", "1");
    assert!(held(platform, "gpu", &[disabled])? < held(platform, "gpu", &[])? / 2);
    // Any attempt to share device memory would be logged.
    let log = all_reduce(platform, "--memalloc", &[disabled, ("VGPU_IPC", "0")])?;
    assert!(!log.contains("cannot"), "{log}");
    Ok(())
}

fn ctas_bound_the_channels(platform: Platform) -> Result<()> {
    for (variables, channels) in [
        (&[][..], 32),
        (&[("NCCL_MAX_NCHANNELS", "3")], 3),
        (&[("NCCL_MAX_CTAS", "1"), ("NCCL_MIN_CTAS", "8")], 2),
        (&[("NCCL_MIN_CTAS", "99")], 40),
    ] {
        let log = all_reduce(platform, "", &[variables, &[("VGPU_MULTIPROCESSORS", "40")]].concat())?;
        assert!(log.contains(&format!("with {channels} channels")), "{variables:?}: {log}");
    }
    Ok(())
}
