//! Ranks that a launcher starts. `cargo xtask test launchers` has the real `mpirun`s.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::{env, fs, process};

use anyccl::Communicator;
use anyhow::Result;
use itertools::Itertools;
use serde_json::Value;
use tempfile::TempDir;

use crate::platform::{Child, Platform, this_test};
use crate::support::*;

run_on!([cpu, gpus]: from_env_joins_the_job);
run_on!([cpu]:
    from_env_needs_a_launcher,
    bench_runs_under_run,
    bench_runs_under_slurm,
    a_failing_rank_ends_the_others,
    ranks_end_with_the_launcher,
);

const BENCH: &str = "bench all_reduce -b 8 -e 1M -f 512 -n 2 --json";

fn run(ranks: usize, program: &Command, home: &TempDir) -> Command {
    let mut command = anyccl(&format!("run --ranks {ranks} --"));
    command.arg(program.get_program()).args(program.get_args()).env("HOME", home.path());
    command
}

fn script(text: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", text]);
    command
}

fn from_env_joins_the_job(platform: Platform) -> Result<()> {
    let Ok(rank) = env::var("ANYCCL_RANK") else {
        let home = TempDir::new()?;
        let printed = output(run(3, &this_test(), &home).env("ANYCCL_BACKEND", platform.backend.to_string()))?;
        assert_eq!(printed.matches("1 passed").count(), 3, "{printed}");
        assert_eq!(fs::metadata(home.path().join(".anyccl/secret"))?.permissions().mode() & 0o777, 0o600);
        return Ok(());
    };
    for communicator in [Communicator::from_env()?, Communicator::from_env()?] {
        assert_eq!((communicator.rank(), communicator.device()), (rank.parse()?, platform.device(rank.parse()?)));
        let mut buffer = filled(&communicator, communicator.rank() as i32 + 1, 100)?;
        communicator.run(sum(&mut buffer))?;
        assert_all(&buffer, 6);
    }
    Ok(())
}

fn from_env_needs_a_launcher(_: Platform) -> Result<()> {
    fails_with(Communicator::from_env(), "no launcher has started this process");
    Ok(())
}

/// Only one rank may have printed.
fn assert_report(printed: &str, ranks: usize) -> Result<()> {
    let report: Value = serde_json::from_str(printed)?;
    assert_eq!(report["devices"].as_array().map(Vec::len), Some(ranks));
    let wrong = report["results"].as_array().unwrap().iter().map(|row| row["in_place"]["wrong"].as_u64());
    assert_eq!(wrong.collect_vec(), [Some(0); 2]);
    Ok(())
}

fn bench_runs_under_run(_: Platform) -> Result<()> {
    let home = TempDir::new()?;
    assert_report(&output(&mut run(3, &anyccl(BENCH), &home))?, 3)?;
    assert_report(&output(&mut run(1, anyccl(BENCH).args(["--ranks", "4"]), &home))?, 4)
}

fn bench_runs_under_slurm(_: Platform) -> Result<()> {
    let home = TempDir::new()?;
    let printed = side_by_side(0..4, |rank: u32| {
        let numbers = [
            ("SLURM_JOB_ID", process::id()),
            ("SLURM_STEP_ID", 0),
            ("SLURM_STEP_NUM_TASKS", 4),
            ("SLURM_STEP_NUM_NODES", 2),
            ("SLURM_PROCID", rank),
            ("SLURM_LOCALID", rank % 2),
            ("NCCL_HOSTID", rank / 2),
        ];
        let mut bench = anyccl(BENCH);
        bench.envs(numbers.map(|(name, number)| (name, number.to_string())));
        output(bench.env("SLURM_STEP_NODELIST", "127.0.0.[1-2]").env("HOME", home.path()))
    });
    assert_report(&printed.into_iter().collect::<Result<String>>()?, 4)
}

/// The output closes only when every rank has ended.
fn a_failing_rank_ends_the_others(_: Platform) -> Result<()> {
    for (ending, code) in [("exit 7", 7), ("kill -KILL $$", 137)] {
        let program = script(&format!("if [ $ANYCCL_RANK = 1 ]; then {ending}; fi; exec sleep 1000"));
        let output = run(3, &program, &TempDir::new()?).output()?;
        assert_eq!(output.status.code(), Some(code));
        assert!(String::from_utf8(output.stderr)?.contains("rank 1 ended with"));
    }
    fails_with(output(&mut anyccl("run --ranks 2 -- ./absent")), "cannot run ./absent");
    Ok(())
}

fn ranks_end_with_the_launcher(_: Platform) -> Result<()> {
    let program = script("if [ $ANYCCL_RANK = 1 ]; then kill -KILL $PPID; fi; exec sleep 1000");
    fails_with(Child::start(run(2, &program, &TempDir::new()?))?.prints("anything"), "the process ended");
    Ok(())
}
