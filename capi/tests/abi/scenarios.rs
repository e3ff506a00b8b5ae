//! Runs the scenarios of `../c/scenarios` on CPU ranks and on the virtual GPU.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use anyccl_vgpu::{Dispatch, Vendor, VirtualGpu};
use anyhow::{Result, anyhow};

use crate::toolchain::{Language, compiler, link, on_cpu, run, source};

fn sources() -> Result<Vec<PathBuf>> {
    let files = fs::read_dir(source("tests/c/scenarios"))?.flatten().map(|entry| entry.path());
    Ok(files.filter(|file| file.extension() == Some("c".as_ref())).collect())
}

/// The program that holds all scenarios.
pub fn build(library: &str, name: &str) -> Result<PathBuf> {
    link(compiler(Language::C, &source("include")).arg("-rdynamic").args(sources()?), library, name)
}

fn scenario(name: &str) -> Result<Command> {
    static PROGRAM: LazyLock<Result<PathBuf>> = LazyLock::new(|| build("libnccl.so", "scenarios"));
    let mut command = on_cpu(PROGRAM.as_ref().map_err(|error| anyhow!("{error:#}"))?);
    command.arg(name);
    Ok(command)
}

#[cfg_attr(not(any(feature = "cuda", feature = "hip")), expect(dead_code))]
fn on_gpu(name: &str, architecture: &str) -> Result<()> {
    let (vendor, backend) = if architecture.starts_with("gfx") { (Vendor::Hip, "hip") } else { (Vendor::Cuda, "cuda") };
    let gpu =
        VirtualGpu::new(vendor).architecture(architecture).dispatch(Dispatch::Switch).devices(3).multiprocessors(4);
    run(scenario(name)?.envs(gpu.environment()?).env("ANYCCL_BACKEND", backend)).map(drop)
}

macro_rules! scenarios {
    (@cpu $name:ident) => {
        #[test]
        fn cpu() -> anyhow::Result<()> {
            super::run(&mut super::scenario(stringify!($name))?).map(drop)
        }
    };
    (@gpus $name:ident) => {
        #[cfg(feature = "cuda")]
        #[test]
        fn cuda() -> anyhow::Result<()> {
            super::on_gpu(stringify!($name), "sm_90")
        }

        #[cfg(feature = "hip")]
        #[test]
        fn hip() -> anyhow::Result<()> {
            super::on_gpu(stringify!($name), "gfx942")
        }
    };
    ($($name:ident: $($platforms:ident)+,)*) => {
        $(mod $name { $(scenarios!(@$platforms $name);)+ })*
        const NAMES: &[&str] = &[$(stringify!($name)),*];
    };
}

scenarios! {
    every_type_and_operation: cpu gpus,
    every_collective: cpu gpus,
    transfers: cpu gpus,
    pre_multiplied_sums: cpu gpus,
    uneven_blocks: cpu gpus,
    bias: cpu gpus,
    rccl_calls_in_a_graph: gpus,
    groups_nest_and_fail_whole: cpu gpus,
    plans_load_run_and_unload: cpu gpus,
    simulation_estimates_and_runs_nothing: cpu,
    repeated_calls_allocate_nothing: cpu,
    configs_of_every_version: cpu,
    one_thread_joins_several_ranks: cpu gpus,
    split: cpu gpus,
    every_rank_makes_the_id_of_nccl_comm_id: cpu,
    init_all_ignores_nccl_comm_id: cpu,
    non_blocking: cpu gpus,
    abort_ends_a_pending_split: cpu,
    abort_ends_a_pending_init: cpu,
    options: cpu gpus,
    the_blocking_setting_beats_the_config: cpu,
    the_log_has_failures_once: cpu,
    ctas_come_from_the_config_or_the_settings: gpus,
    finalize_waits: cpu gpus,
    abort_stops_a_call: cpu gpus,
    a_group_aborts_communicators_that_share_a_stream: gpus,
    a_dead_peer_is_an_error: cpu gpus,
    a_kill_is_an_async_error: cpu gpus,
    a_freeze_is_an_async_error: cpu,
    an_exit_fails_only_later_calls: cpu gpus,
    a_mismatch_shows_both_calls: cpu gpus,
    limits_end_waits: cpu,
    ending_races_with_calls: cpu,
    suspending_frees_memory: cpu gpus,
    a_graph_survives_suspension: gpus,
    shrink_and_grow_back: cpu gpus,
    survivors_shrink_without_rank_0: cpu gpus,
    revoke_stops_a_call_and_allows_a_split: cpu gpus,
    bad_arguments_of_recovery: cpu,
    registration: cpu gpus,
    a_child_is_refused_and_harmless: cpu,
    local_teams_end_with_the_machine: cpu,
    a_lingering_child_hides_no_death: cpu,
    a_child_of_an_idle_process_may_join: cpu,
    an_exit_handler_may_call: cpu,
    bad_handles: cpu,
    bad_arguments: cpu,
    what_is_missing_says_so: cpu,
    no_symmetric_memory: cpu,
}

const PROFILED: &str = "known_calls";

#[test]
fn the_profiler_counts_calls_and_bytes() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let output = scenario(PROFILED)?.env("ANYCCL_PROFILE", folder.path()).output()?;
    let summary = String::from_utf8(output.stderr)?;
    assert!(output.status.success(), "{summary}");
    let row = |table: &str, name: &str| {
        let lines = summary.lines().skip_while(|line| !line.starts_with(table));
        let mut rows = lines.map(|line| line.split('|').map(str::trim).collect::<Vec<_>>());
        rows.find(|row| row[0] == name).unwrap_or_else(|| panic!("{table} lacks {name}:\n{summary}"))
    };
    assert_eq!([row("API calls", "all_reduce")[3], row("API calls", "group")[3]], ["14", "2"]);
    assert_eq!([row("Traffic", "all_reduce")[1], row("Traffic", "send")[1]], ["14.00kB", "200.00B"]);
    Ok(())
}

#[test]
fn none_is_left_out() -> Result<()> {
    for file in sources()? {
        for after in fs::read_to_string(file)?.split("SCENARIO(").skip(1) {
            let name = after.split(')').next().unwrap();
            assert!(NAMES.contains(&name) || [crate::cluster::SCENARIO, PROFILED].contains(&name), "{name} is not run");
        }
    }
    Ok(())
}
