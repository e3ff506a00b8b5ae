//! The `anyccl` command, as a user runs it.

use std::time::Duration;
use std::{fs, thread};

use anyhow::Result;
use itertools::Itertools;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::platform::{Child, Platform};
use crate::support::{anyccl, fails_with, output, output_on};

run_on!([cpu, gpus]: info_lists_the_backend, check_passes);
run_on!([cpu]:
    a_failing_rank_ends_the_run,
    a_killed_rank_ends_the_run,
    ranks_end_with_the_command,
    check_carries_on_past_a_hang,
);

fn info_lists_the_backend(platform: Platform) -> Result<()> {
    assert!(output(&mut anyccl("info"))?.contains(&format!("{}: available", platform.backend)));
    let text = output(&mut anyccl("info --json"))?;
    assert!(text.contains(&format!(r#""name":"{}","available":true"#, platform.backend)), "{text}");
    for backend in serde_json::from_str::<Value>(&text)?["backends"].as_array().unwrap() {
        assert_eq!(backend["available"] == true, backend["devices"] != json!([]), "{backend}");
        assert_eq!(backend["available"] == true, backend["reason"].is_null(), "{backend}");
    }
    Ok(())
}

fn check_passes(platform: Platform) -> Result<()> {
    let report = output_on(platform, if platform.is_cpu() { "check -e 64K" } else { "check -e 1K --ranks 2" })?;
    assert!(report.contains("bruck, every protocol: all_gather all_to_all barrier\n"), "{report}");
    assert!(report.ends_with(" passed, 0 failed\n"), "{report}");
    Ok(())
}

fn a_failing_rank_ends_the_run(_: Platform) -> Result<()> {
    fails_with(output(&mut anyccl("bench all_reduce -b 200000G")), "rank 1: could not allocate");
    Ok(())
}

/// A benchmark that would run for minutes, and its two ranks, once they are under way.
fn endless_bench() -> Result<(Child, Vec<Pid>)> {
    let bench = Child::start(anyccl("bench all_reduce --unbound -b 0 -e 128M -i 128M -n 20000"))?;
    bench.prints("float")?;
    let ranks = workers_of(&bench)?;
    assert_eq!(ranks.len(), 2);
    Ok((bench, ranks))
}

fn workers_of(parent: &Child) -> Result<Vec<Pid>> {
    let is_child = |&pid: &i32| status_of(pid).is_some_and(|(_, of)| of == parent.process.id());
    let is_worker = |pid: &i32| fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| line.ends_with(b"worker\0"));
    let pids = fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    Ok(pids.filter(is_child).filter(is_worker).filter_map(Pid::from_raw).collect())
}

/// A process's state, and its parent.
fn status_of(pid: i32) -> Option<(String, u32)> {
    let status = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let (state, parent) = status.rsplit_once(')')?.1.split_whitespace().next_tuple()?;
    Some((state.into(), parent.parse().ok()?))
}

fn any_is_running(ranks: &[Pid]) -> bool {
    ranks.iter().any(|rank| status_of(rank.as_raw_pid()).is_some_and(|(state, _)| state != "Z"))
}

fn a_killed_rank_ends_the_run(_: Platform) -> Result<()> {
    let (mut bench, ranks) = endless_bench()?;
    kill_process(ranks[1], Signal::KILL)?;
    bench.prints("SIGKILL")?;
    assert_eq!(bench.process.wait()?.code(), Some(1));
    assert!(!any_is_running(&ranks));
    Ok(())
}

fn ranks_end_with_the_command(_: Platform) -> Result<()> {
    let (bench, ranks) = endless_bench()?;
    drop(bench);
    let mut waits = (0..6000).map(|_| thread::sleep(Duration::from_millis(10)));
    assert!(waits.any(|()| !any_is_running(&ranks)));
    Ok(())
}

fn check_carries_on_past_a_hang(_: Platform) -> Result<()> {
    let check = Child::start(anyccl("check --backend host -e 64K --time-limit 1"))?;
    // A worker may end before the signal reaches it, so try until one is seen to be stopped.
    let stop = |&worker: &Pid| {
        let _ = kill_process(worker, Signal::STOP);
        thread::sleep(Duration::from_millis(10));
        status_of(worker.as_raw_pid()).is_some_and(|(state, _)| state == "T")
    };
    check.prints("ok ")?;
    while !workers_of(&check)?.iter().any(stop) {}
    check.prints("timed out after 1s")?;
    check.prints(" s  ")
}
