//! What a rank holds after large calls.

use anyccl::DataType;
use anyccl_cli::harness::{Case, Launch, Launcher, Team};
use anyhow::{Context, Result};
use serde_json::Value;

use crate::platform::Platform;
use crate::support::*;

run_on!([cpu]: host_memory_is_bounded);
run_on!([gpus]: device_memory_is_bounded);

fn host_memory_is_bounded(platform: Platform) -> Result<()> {
    for (flags, range) in [
        ("--ranks 1", 0..512 << 10),
        ("--ranks 2 --threads --zero-copy false", 128 << 10..32 << 20),
        ("--ranks 8 --zero-copy false -e 16M", 1 << 20..32 << 20),
        ("--ranks 24 --zero-copy false -e 12M", 1 << 20..32 << 20),
    ] {
        let report: Value = serde_json::from_str(&output_on(platform, &format!("bench startup -n 1 --json {flags}"))?)?;
        let held = report["host_bytes_per_rank"].as_u64().context("no figure")?;
        assert!(range.contains(&held), "{report}");
    }
    Ok(())
}

/// Each rank has a GPU of a real one's size, but with no more memory than the limit and room for the buffers.
fn device_memory_is_bounded(platform: Platform) -> Result<()> {
    let run = |ranks: u32, mebibytes, count| {
        let gpu = platform.virtual_gpu().devices(ranks).multiprocessors(132).memory_mib(mebibytes);
        let batches = of_counts(DataType::F32, &[count]).map(|trial| Launch::Eager.of([trial])).collect();
        let case = Case { team: Team::threads(platform.backend, ranks as usize), batches };
        passes_with(&Launcher { environment: gpu.environment()?, ..launcher() }, case)
    };
    run(1, 1, 65_000)?;
    run(2, 32 + 1, 65_000)?;
    run(8, 32, 1000)?;
    assert!(run(2, 1, 1).is_err(), "the limit has no effect");
    Ok(())
}
