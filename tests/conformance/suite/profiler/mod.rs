//! The profiler, as a user runs it. Each test starts itself again as the program.

mod output;

use std::process::Command;
use std::time::Duration;
use std::{env, fs, thread};

use anyccl::{Communicator, Group, Operation, Stream};
use anyhow::Result;
use output::{amount, cell, of, slices, table};
use rustix::process::{Pid, Resource, Rlimit, Signal, getpid, kill_process, setrlimit};
use tempfile::TempDir;

use crate::platform::{Child, Platform, this_test};
use crate::support::*;

run_on!([cpu, gpus]: the_late_rank_is_named_and_all_are_on_one_clock);
run_on!([gpu]: replays_count);
run_on!([cpu]:
    one_variable_gives_one_summary_of_its_own_job,
    a_killed_rank_loses_nothing,
    machines_with_different_clocks_share_a_timeline,
    a_full_trace_counts_what_it_drops,
    a_full_disk_costs_only_the_profile,
    signals_and_the_exit_status_pass_through,
    a_stored_profile_opens_and_a_damaged_one_is_left_out,
);

const LATENESS: Duration = Duration::from_millis(400);
const WAITED_FOR: &str = "Ranks that the others waited for";

fn is_the_program() -> bool {
    env::var_os("ANYCCL_PROFILE").is_some()
}

/// The calling test, as so many ranks under `before`.
fn job(before: &str, ranks: usize, platform: Platform, folder: &TempDir) -> Command {
    let (mut command, test) = (anyccl(before), this_test());
    if !before.is_empty() {
        command.arg(anyccl("").get_program());
    }
    command.args(["run", "--ranks", &ranks.to_string(), "--"]).arg(test.get_program()).args(test.get_args());
    command.current_dir(folder).env("HOME", folder.path()).env("ANYCCL_BACKEND", platform.backend.to_string());
    command
}

fn summary_of(command: &mut Command) -> Result<String> {
    output_and_log(command).map(|[_, summary]| summary)
}

/// The last rank comes late to the last.
fn sums_of_1000_bytes(rank: &Communicator, calls: usize, lateness: Duration) -> Result<()> {
    let mut buffer = filled(rank, 0, 250)?;
    for call in 1..=calls {
        if call == calls && rank.rank() + 1 == rank.ranks() {
            thread::sleep(lateness);
        }
        rank.run(sum(&mut buffer))?;
    }
    Ok(())
}

/// No rank's last sum ends before the late rank's begins, and the others' begin well before.
#[track_caller]
fn assert_one_clock(slices: &[output::Slice], ranks: u64, tolerance: Duration) {
    let last_sum = |category, rank| *of(slices, category, "all_reduce", rank).last().unwrap();
    let (late, tolerance) = (last_sum("api", ranks - 1), tolerance.as_nanos() as i64);
    for early in (0..ranks - 1).map(|rank| last_sum("device", rank)) {
        assert!(early.start < late.start && late.start < early.end + tolerance, "{early:?} against {late:?}");
    }
    assert!(late.start < last_sum("device", ranks - 1).start + tolerance);
}

fn the_late_rank_is_named_and_all_are_on_one_clock(platform: Platform) -> Result<()> {
    if is_the_program() {
        let rank = Communicator::from_env()?;
        let (sent, mut received) = (filled(&rank, 1, 16)?, filled(&rank, 0, 16)?);
        let (to, from) = ((rank.rank() + 1) % 3, (rank.rank() + 2) % 3);
        Group::from_iter([(&rank, Operation::send(&sent, to)), (&rank, Operation::recv(&mut received, from))]).run()?;
        assert!(rank.run(Operation::broadcast_in_place(&mut received, 9)).is_err());
        drop(rank.split(Some(0), 0, None)?);
        // A virtual GPU is slow enough to blur a short delay.
        return sums_of_1000_bytes(&rank, 4, LATENESS * if platform.is_cpu() { 2 } else { 4 });
    }
    let folder = TempDir::new()?;
    let summary = &summary_of(job("prof --trace trace.json --", 3, platform, &folder).env("NCCL_ALGO", "ring"))?;
    assert!(summary.contains("API calls | 1 Hostnames | 3 Processes | 3 Threads\n"), "{summary}");
    let calls = ["all_reduce", "group", "init", "split", "destroy"].map(|name| cell(summary, "API", name, "Calls"));
    assert_eq!(calls, ["12", "3", "6", "3", "6"]);
    assert_eq!(["all_reduce", "send", "recv"].map(|name| cell(summary, "Device", name, "Calls")), ["12", "3", "3"]);
    assert_eq!(["all_reduce", "send"].map(|name| cell(summary, "Traffic", name, "Byte")), ["12.00kB", "192.00B"]);
    let [algorithm, bus, average] =
        ["Algorithm", "Bus", "Average"].map(|it| amount(cell(summary, "Bandwidth", "all_reduce", it)));
    assert!(
        (algorithm * average / 1000.0 - 1.0).abs() < 0.02 && (bus / algorithm - 4.0 / 3.0).abs() < 0.02,
        "{summary}"
    );
    let late = &table(summary, WAITED_FOR)[0];
    assert!(late["Rank"] == "2 of 3" && amount(late["Others waited"]) > LATENESS.as_secs_f64() / 4.0, "{summary}");

    let slices = slices(&folder.path().join("trace.json"))?;
    assert_one_clock(&slices, 3, if platform.is_cpu() { Duration::from_millis(1) } else { LATENESS });
    for rank in 0..3 {
        let sums = of(&slices, "device", "all_reduce", rank);
        for primitive in ["recv_reduce_send", "recv_reduce_copy_send", "recv_copy_send"] {
            let steps = of(&slices, "primitive", primitive, rank);
            let is_within = |step: &output::Slice, sum: &output::Slice| sum.start <= step.start && step.end <= sum.end;
            assert!(sums.iter().all(|sum| steps.iter().any(|step| is_within(step, sum))), "{primitive}: {slices:#?}");
        }
    }
    Ok(())
}

fn replays_count(platform: Platform) -> Result<()> {
    if is_the_program() {
        let rank = Communicator::from_env()?;
        let (buffer, stream) = (filled(&rank, 0, 50_000)?, Stream::new(rank.device())?);
        let call = sum_call(&buffer);
        // SAFETY: the stream has no scope, and the buffer is left alone until it has been waited for.
        unsafe {
            let graph = stream.capture(|| rank.submit(&call, stream.handle()))?;
            (0..5).try_for_each(|_| stream.replay(&graph))?;
            stream.synchronize()?;
        }
        // As many programs do.
        std::mem::forget(rank);
        return Ok(());
    }
    let folder = TempDir::new()?;
    let summary = &summary_of(&mut job("prof --trace trace.json --", 2, platform, &folder))?;
    assert_eq!(["API", "Device"].map(|title| cell(summary, title, "all_reduce", "Calls")), ["2", "10"]);
    assert_eq!(cell(summary, "Traffic", "all_reduce", "Byte"), "2.00MB");
    let slices = slices(&folder.path().join("trace.json"))?;
    let last = of(&slices, "device", "all_reduce", 1)[4];
    assert!(slices.iter().any(|it| it.category == "primitive" && it.rank == Some(1) && it.start >= last.start));
    Ok(())
}

fn one_variable_gives_one_summary_of_its_own_job(platform: Platform) -> Result<()> {
    if is_the_program() {
        let rank = Communicator::from_env()?;
        // SAFETY: the child only exits, which is where it could harm its parent's file.
        unsafe {
            match libc::fork() {
                0 => libc::exit(0),
                child => libc::waitpid(child, std::ptr::null_mut(), 0),
            }
        };
        return sums_of_1000_bytes(&rank, 3000, Duration::ZERO);
    }
    let folder = TempDir::new()?;
    for _ in 0..2 {
        let summary = &summary_of(job("", 2, platform, &folder).env("ANYCCL_PROFILE", "new/folder"))?;
        assert_eq!((summary.matches("API calls").count(), cell(summary, "API", "all_reduce", "Calls")), (1, "6000"));
    }
    let both = &output(anyccl("prof --report new/folder").current_dir(&folder))?;
    assert_eq!(cell(both, "API", "all_reduce", "Calls"), "12000");
    assert!(both.ends_with("added up here: 2\n"), "{both}");
    let traced = output(anyccl("prof --report new/folder --trace trace.json").current_dir(&folder));
    fails_with(traced, "ANYCCL_PROFILE_EVENTS");
    Ok(())
}

fn a_killed_rank_loses_nothing(platform: Platform) -> Result<()> {
    if is_the_program() {
        let rank = Communicator::from_env()?;
        sums_of_1000_bytes(&rank, 100, Duration::ZERO)?;
        // Rank 0 has left its last sum once this returns.
        rank.run(Operation::barrier())?;
        if rank.rank() == 1 {
            kill_process(getpid(), Signal::KILL)?;
        }
        loop {
            thread::park();
        }
    }
    let folder = TempDir::new()?;
    let ended = job("prof --trace trace.json --", 2, platform, &folder).output()?;
    let summary = &String::from_utf8(ended.stderr)?;
    assert_eq!((ended.status.code(), cell(summary, "API", "all_reduce", "Calls")), (Some(128 + 9), "200"));
    assert!(summary.lines().any(|line| line.contains("ended abruptly") && line.contains("(rank 1)")), "{summary}");
    assert_eq!(of(&slices(&folder.path().join("trace.json"))?, "device", "all_reduce", 1).len(), 100);
    Ok(())
}

fn machines_with_different_clocks_share_a_timeline(platform: Platform) -> Result<()> {
    const SHIFT: [&str; 5] = ["--user", "--map-current-user", "--time", "--monotonic=9999", "--fork"];
    if is_the_program() {
        if env::var("ANYCCL_RANK")? == "0" || env::var_os("NCCL_HOSTID").is_some() {
            return sums_of_1000_bytes(&Communicator::from_env()?, 3, LATENESS);
        }
        let (mut shifted, test) = (Command::new("unshare"), this_test());
        shifted.args(SHIFT).arg(test.get_program()).args(test.get_args()).env("NCCL_HOSTID", "another");
        return output(&mut shifted).map(drop);
    }
    if output(Command::new("unshare").args(SHIFT).arg("true")).is_err() {
        println!("skipped: this machine allows no time namespace");
        return Ok(());
    }
    let folder = TempDir::new()?;
    summary_of(job("prof --keep kept --trace trace.json --", 2, platform, &folder).env("NCCL_SOCKET_IFNAME", "lo"))?;
    // The wall clocks here agree, and would do for the job. So one is put back by some years.
    let path = &anyccl_profile::files_in(&folder.path().join("kept"))?[0];
    let (wall, mut bytes) = (anyccl_profile::Profile::read(path)?.info.born_on_wall, fs::read(path)?);
    let groups: Vec<_> = (0..8).map(|group| (wall >> (7 * group)) as u8 | 0x80).collect();
    let at = bytes.windows(8).position(|window| window == groups).unwrap();
    bytes[at + 8] -= 1;
    fs::write(path, bytes)?;
    output(anyccl("prof --report kept --trace trace.json").current_dir(&folder))?;
    assert_one_clock(&slices(&folder.path().join("trace.json"))?, 2, LATENESS / 4);
    Ok(())
}

fn a_full_trace_counts_what_it_drops(platform: Platform) -> Result<()> {
    if is_the_program() {
        return sums_of_1000_bytes(&Communicator::from_env()?, 500, Duration::ZERO);
    }
    let folder = TempDir::new()?;
    let kept = || slices(&folder.path().join("trace.json")).map(|slices| slices.len());
    assert!(!summary_of(&mut job("prof --trace trace.json --", 2, platform, &folder))?.contains("dropped"));
    let all = kept()?;
    let summary = &summary_of(&mut job("prof --trace trace.json --events 100 --", 2, platform, &folder))?;
    assert!(
        (100..=200).contains(&kept()?) && summary.contains(&format!("count them: {}\n", all - kept()?)),
        "{summary}"
    );
    assert_eq!(cell(summary, "Device", "all_reduce", "Calls"), "1000");
    Ok(())
}

fn a_full_disk_costs_only_the_profile(platform: Platform) -> Result<()> {
    if is_the_program() {
        // Shared memory counts too, and needs this much.
        setrlimit(Resource::Fsize, Rlimit { current: Some(1 << 30), maximum: Some(1 << 30) })?;
        return sums_of_1000_bytes(&Communicator::from_env()?, 5, Duration::ZERO);
    }
    let folder = TempDir::new()?;
    let run = |path| {
        summary_of(
            job("", 2, platform, &folder).envs([("ANYCCL_PROFILE", path), ("ANYCCL_PROFILE_EVENTS", "99000000")]),
        )
    };
    let summary = &run("kept")?;
    assert!(summary.contains("no room for a trace") && summary.contains("Events dropped"), "{summary}");
    assert_eq!(cell(summary, "API", "all_reduce", "Calls"), "10");
    fs::write(folder.path().join("file"), "")?;
    assert!(run("file/folder")?.contains("ANYCCL_PROFILE: cannot write in file/folder: Not a directory"));
    Ok(())
}

fn signals_and_the_exit_status_pass_through(_: Platform) -> Result<()> {
    let mut command = anyccl("prof -- sh -c");
    command.arg("trap 'exit 7' TERM; echo ready; while :; do sleep 0.02; done");
    let mut profiler = Child::start(command)?;
    profiler.prints("ready")?;
    kill_process(Pid::from_raw(profiler.process.id() as i32).unwrap(), Signal::TERM)?;
    profiler.prints("made no communicator")?;
    assert_eq!(profiler.process.wait()?.code(), Some(7));
    fails_with(output(&mut anyccl("prof -- ./no-such-program")), "cannot run ./no-such-program");
    Ok(())
}

/// The files were written by the first release, and must stay as they are.
fn a_stored_profile_opens_and_a_damaged_one_is_left_out(_: Platform) -> Result<()> {
    let (stored, folder) = (concat!(env!("CARGO_MANIFEST_DIR"), "/../../profile/tests/version-1"), TempDir::new()?);
    for path in anyccl_profile::files_in(stored.as_ref())? {
        fs::copy(&path, folder.path().join(path.file_name().unwrap()))?;
    }
    fs::write(folder.path().join("other.anyprof"), "some text that is long enough for a head")?;
    let [summary, log] = output_and_log(anyccl("prof --report . --trace trace.json").current_dir(&folder))?;
    assert!(summary.starts_with(&fs::read_to_string(format!("{stored}/summary.txt"))?), "{summary}");
    assert!(log.contains("other.anyprof is left out: it is not a profile"), "{log}");
    let slices = slices(&folder.path().join("trace.json"))?;
    assert_one_clock(&slices, 2, Duration::from_millis(20));
    let count = |category| slices.iter().filter(|slice| slice.category == category).count();
    assert_eq!(["api", "device", "primitive"].map(count), [10, 6, 12]);
    Ok(())
}
