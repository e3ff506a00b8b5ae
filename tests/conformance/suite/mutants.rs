//! Faults planted in the device source, which the suite's cases must catch.

use std::time::Duration;

use anyccl::{Algorithm, DataType, Protocol};
use anyccl_cli::harness::{Case, Launch, Launcher, Team};
use anyccl_vgpu::Kernels;
use anyhow::Result;

use crate::platform::Platform;
use crate::support::{anyccl, launcher, output, sums};

/// Where either would do, one vendor is enough.
const EITHER: Platform = if cfg!(feature = "cuda") { Platform::CUDA } else { Platform::HIP64 };

/// The case passes on the original source, and on the mutant fails in one of the ways given.
fn is_caught(platform: Platform, mutant: Kernels, symptoms: &[&str]) -> Result<()> {
    let mut team = Team::threads(platform.backend, 2).with(Protocol::Simple, false);
    team.config.algorithms = Algorithm::TwoShot.into();
    let case = Case { team, batches: vec![Launch::Eager.of(sums(DataType::F32, &[100, 20_011])); 10] };
    case.run(&Launcher { environment: platform.virtual_gpu().environment()?, ..launcher() })?;

    let environment = platform.virtual_gpu().kernels(mutant).environment()?;
    let error = case.run(&Launcher { environment, time_limit: Some(Duration::from_secs(20)), ..launcher() });
    let error = error.expect_err("the mutant survived").to_string();
    assert!(symptoms.iter().any(|symptom| error.contains(symptom)), "{error}");
    Ok(())
}

fn without_release_fence() -> Result<Kernels> {
    Kernels::mutant("step.h", "fenceRelease();", "")
}

#[test]
fn a_missing_release_fence() -> Result<()> {
    is_caught(EITHER, without_release_fence()?, &["wrong in the output"])
}

#[test]
fn a_missing_barrier() -> Result<()> {
    let mutant = Kernels::mutant("step.h", "lightBarrier();  // Every operand is ready.", "")?;
    is_caught(EITHER, mutant, &["wrong in the output", "vgpu: violation", "timed out"])
}

#[cfg(feature = "hip")]
#[test]
fn a_fixed_warp_size() -> Result<()> {
    is_caught(
        Platform::HIP64,
        Kernels::mutant("hunk.h", "kWarpSize", "32")?,
        &["wrong in the output", "vgpu: violation"],
    )
}

/// What a command that must fail prints.
fn complaint(arguments: &str) -> Result<String> {
    let environment = EITHER.virtual_gpu().kernels(without_release_fence()?).environment()?;
    let outcome = output(anyccl(&format!("{arguments} --backend {}", EITHER.backend)).envs(environment));
    Ok(outcome.expect_err("the mutant survived").to_string())
}

#[test]
fn bench_fails_on_wrong_results() -> Result<()> {
    let report = complaint("bench all_reduce --threads --protocol simple -b 16K -e 16K -n 1 -c 20")?;
    assert!(report.contains(" FAILED\n") && report.contains("some results are wrong"), "{report}");
    Ok(())
}

#[test]
fn check_carries_on_past_a_failure() -> Result<()> {
    let report = complaint("check -e 1K --ranks 2")?;
    let (_, after_the_first) = report.split_once("FAILED").expect(&report);
    assert!(after_the_first.contains("\nok ") && after_the_first.contains("cases failed"), "{report}");
    Ok(())
}
