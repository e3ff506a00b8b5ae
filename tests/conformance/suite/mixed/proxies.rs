//! The thread that plays a GPU rank's far peers.

use std::time::{Duration, Instant};
use std::{fs, thread};

use anyccl::{Device, Stream};
use anyhow::{Result, ensure};
use itertools::Itertools;

use super::ranks;
use crate::platform::Platform;
use crate::support::*;

run_on!([gpus]: an_idle_proxy_sleeps);

/// For each proxy of this process: whether it sleeps, and how often it has been switched out.
fn proxies() -> Result<Vec<(bool, String)>> {
    let tasks = fs::read_dir("/proc/self/task")?.flatten();
    let statuses = tasks.filter_map(|task| fs::read_to_string(task.path().join("status")).ok());
    let summary = |status: String| {
        (status.contains("(sleeping)"), status.lines().filter(|line| line.contains("ctxt_switches")).join(" "))
    };
    Ok(statuses.filter(|status| status.contains("anyccl-proxy")).map(summary).collect())
}

fn proxy_comes_to_rest() -> Result<()> {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        let before = proxies()?;
        thread::sleep(Duration::from_millis(200));
        if matches!(before[..], [(true, _)]) && before == proxies()? {
            return Ok(());
        }
        ensure!(Instant::now() < deadline, "the proxy keeps running: {before:?}");
    }
}

fn an_idle_proxy_sleeps(platform: Platform) -> Result<()> {
    let [gpu, cpu] = ranks([(platform.device(0), 0), (Device::HOST, 1)])?;
    assert_eq!(proxies()?, []);
    let (buffer, mut other) = (filled(&gpu, 1, 1000)?, filled(&cpu, 1, 1000)?);
    let call = sum_call(&buffer);
    let stream = Stream::new(gpu.device())?;
    // SAFETY: the buffer outlives the graph, and is left alone until the stream has been waited for.
    let two_calls = || (0..2).try_for_each(|_| unsafe { gpu.submit(&call, stream.handle()) });
    // SAFETY: the stream has no scope.
    let graph = unsafe { stream.capture(two_calls) }?;
    proxy_comes_to_rest()?;
    for replays in [true, false, true] {
        // SAFETY: as for the calls.
        if replays { unsafe { stream.replay(&graph) } } else { two_calls() }?;
        (0..2).try_for_each(|_| cpu.run(sum(&mut other)))?;
        stream.synchronize()?;
        proxy_comes_to_rest()?;
    }
    assert_all(&buffer, 64);
    Ok(())
}
