//! The `anyccl` command, as a user runs it.

use std::time::Duration;
use std::{fs, thread};

use anyhow::Result;
use itertools::Itertools;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::platform::{Child, Platform};
use crate::support::{anyccl, fails_with, output};

run_on!([cpu, gpus]: info_lists_the_backend, bench_prints_the_table, bench_prints_json, ceilings, check_passes);
run_on!([cpu]:
    bad_flags_are_explained,
    a_failing_rank_ends_the_run,
    a_killed_rank_ends_the_run,
    ranks_end_with_the_command,
    check_carries_on_past_a_hang,
);
run_on!([gpus]: the_bundles_cases_run);

fn output_on(platform: Platform, arguments: &str) -> Result<String> {
    output(&mut anyccl(&format!("{arguments} --backend {}", platform.backend)))
}

fn rows(table: &str) -> Vec<Vec<&str>> {
    table.lines().filter(|line| !line.starts_with('#')).map(|line| line.split_whitespace().collect()).collect()
}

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

fn bench_prints_the_table(platform: Platform) -> Result<()> {
    let table = output_on(platform, "bench all_reduce --ranks 2 -b 0 -e 1K -f 32 -n 2 -w 1 -d half -o max")?;
    let steady = rows(&table).into_iter().map(|row| [0, 1, 2, 3, 8, 12].map(|column| row[column]).join(" "));
    assert_eq!(
        steady.collect_vec(),
        ["0 0 half max 0 0", "0 0 half max 0 0", "32 16 half max 0 0", "1024 512 half max 0 0"]
    );
    assert!(table.contains("# Out of bounds values : 0 OK"), "{table}");

    let table = output_on(platform, "bench all_reduce --threads -b 8 -e 24 -i 16 -n 1 -d all -o all -c 0")?;
    assert_eq!(rows(&table).len(), 2 * anyccl::DataType::ALL.len() * anyccl::Op::ALL.len());
    assert!(rows(&table).iter().all(|row| row[8] == "N/A"), "{table}");
    Ok(())
}

fn bench_prints_json(platform: Platform) -> Result<()> {
    let flags = "--ranks 4 --memalloc --algorithm ring --protocol simple --zero-copy true --json \
                 --minbytes 4K --maxbytes 4K --iters 2 --warmup_iters 0 --datatype bf16 --check 2";
    let report: Value = serde_json::from_str(&output_on(platform, &format!("bench all_reduce {flags}"))?)?;
    let (row, measured) = (&report["results"][0], &report["results"][0]["in_place"]);
    assert_eq!([&report["ranks"], &row["count"], &measured["wrong"]], [4, 2048, 0]);
    assert_eq!(row["type"], "bfloat16");
    let [time, algbw, busbw] = ["time_us", "algbw", "busbw"].map(|name| measured[name].as_f64().unwrap());
    assert!((algbw * time - 4.096).abs() < 1e-6 && (busbw / algbw - 1.5).abs() < 1e-6, "{measured}");
    Ok(())
}

fn ceilings(platform: Platform) -> Result<()> {
    let report: Value = serde_json::from_str(&output_on(platform, "bench ceilings -e 64K -n 3 --json")?)?;
    let names = report["ceilings"].as_array().unwrap().iter().map(|ceiling| ceiling["name"].as_str().unwrap());
    let expected = match platform.is_cpu() {
        true => "cache line exchange, memcpy",
        false => "empty launch, empty launch in a graph, device copy",
    };
    assert_eq!(names.format(", ").to_string(), expected);
    Ok(())
}

fn check_passes(platform: Platform) -> Result<()> {
    let report = output_on(platform, if platform.is_cpu() { "check -e 1M" } else { "check -e 5K --ranks 2" })?;
    assert!(report.contains("ring, ll, zero copy on") && report.ends_with(" passed, 0 failed\n"), "{report}");
    Ok(())
}

fn bad_flags_are_explained(_: Platform) -> Result<()> {
    let mistakes = [
        ("--ranks 65", "1..=64"),
        ("-b 8X", "K, M or G"),
        ("-b 2K -e 1K", "more than --maxbytes"),
        ("-f 1", "--stepfactor"),
        ("-i 0", "--stepbytes"),
        ("-i 1", "raise --stepbytes"),
        ("-n 0", "--iters"),
        ("-d quad", "bfloat16"),
        ("--algorithm psychic", "two-shot"),
        ("-G 1", "needs a GPU"),
    ];
    for (flags, words) in mistakes {
        fails_with(output(&mut anyccl(&format!("bench all_reduce {flags}"))), words);
    }
    Ok(())
}

fn a_failing_rank_ends_the_run(_: Platform) -> Result<()> {
    fails_with(output(&mut anyccl("bench all_reduce -b 200000G")), "rank 1: could not allocate");
    Ok(())
}

/// A benchmark that would run for hours, and its two ranks, once they are under way.
fn endless_bench() -> Result<(Child, Vec<Pid>)> {
    let bench = Child::start(anyccl("bench all_reduce --unbound -b 0 -e 1M -i 1M -n 10000000"))?;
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
    let check = Child::start(anyccl("check --backend host --time-limit 1"))?;
    // A worker may end before the signal reaches it, so try until one is seen to be stopped.
    let stop = |&worker: &Pid| {
        let _ = kill_process(worker, Signal::STOP);
        thread::sleep(Duration::from_millis(10));
        status_of(worker.as_raw_pid()).is_some_and(|(state, _)| state == "T")
    };
    check.prints("ok ")?;
    while !workers_of(&check)?.iter().any(stop) {}
    check.prints("timed out after 1s")?;
    check.prints(" s  host")
}

/// With sizes and repetitions cut down; `check` has a test of its own.
fn the_bundles_cases_run(platform: Platform) -> Result<()> {
    let cases = rows(include_str!("../../../xtask/gpu-bundle/cases.txt"));
    for case in cases.iter().map(|case| case[2..].join(" ")).filter(|case| case.starts_with("bench")) {
        let table =
            output_on(platform, &format!("{case} -e 32 -n 1{}", if case.contains("-G") { " -G 1" } else { "" }))?;
        assert!(rows(&table).len() > 1 || table.contains(": 0 OK"), "{case}: {table}");
    }
    Ok(())
}
