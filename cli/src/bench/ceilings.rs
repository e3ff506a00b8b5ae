//! `anyccl bench ceilings`

use std::hint::{black_box, spin_loop};
use std::io::Write;
use std::iter::successors;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread;
use std::time::Instant;

use anyccl::{Backend, Buffer, Device, Stream};
use anyhow::Result;
use serde::Serialize;

use crate::cpus;
use crate::harness::filled;
use crate::info::device_label;
use crate::names::{at_least, one_of, size};

/// Each figure is the best of this many runs.
const RUNS: usize = 5;

#[derive(clap::Args)]
pub struct Options {
    /// Its first device is measured
    #[arg(long, default_value = "host", value_parser = one_of(Backend::ALL))]
    backend: Backend,
    /// The largest copy
    #[arg(short = 'e', long, default_value = "256M", value_parser = size)]
    maxbytes: usize,
    /// Launches or exchanges in one run; copies are fewer as they grow
    #[arg(short = 'n', long, default_value = "1000", value_parser = at_least(1))]
    iters: usize,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Ceiling {
    name: &'static str,
    time_us: f64,
    #[serde(flatten)]
    copy: Option<Rate>,
}

/// A byte that is read and written counts once.
#[derive(Serialize)]
struct Rate {
    size: usize,
    gb_per_s: f64,
}

impl Ceiling {
    fn latency(name: &'static str, seconds: f64) -> Self {
        Self { name, time_us: seconds * 1e6, copy: None }
    }

    fn copy(name: &'static str, size: usize, seconds: f64) -> Self {
        Self { copy: Some(Rate { size, gb_per_s: size as f64 / seconds / 1e9 }), ..Self::latency(name, seconds) }
    }
}

pub fn run(options: &Options, out: &mut impl Write) -> Result<()> {
    let device = Device::new(options.backend, 0)?;
    let ceilings = if device == Device::HOST { on_cpu(options) } else { on_gpu(device, options) }?;
    let device = device_label(device);
    if options.json {
        return Ok(writeln!(out, "{}", serde_json::json!({ "device": device, "ceilings": ceilings }))?);
    }
    writeln!(out, "# ceilings of {device}")?;
    for Ceiling { name, time_us, copy } in ceilings {
        let rate = copy.map(|Rate { size, gb_per_s }| format!(" {size:>12} B {gb_per_s:>9.2} GB/s"));
        writeln!(out, "{name:<24} {time_us:>12.3} us{}", rate.unwrap_or_default())?;
    }
    Ok(())
}

/// Seconds for each of the `times` things that `run` does.
fn best(times: usize, mut run: impl FnMut() -> anyccl::Result<()>) -> Result<f64> {
    let mut least = f64::INFINITY;
    for _ in 0..RUNS {
        let start = Instant::now();
        run()?;
        least = least.min(start.elapsed().as_secs_f64());
    }
    Ok(least / times as f64)
}

/// Sizes, each with how often to copy it.
fn copies(options: &Options) -> impl Iterator<Item = (usize, usize)> {
    let sizes: Vec<_> =
        successors(Some(options.maxbytes), |size| Some(size / 8).filter(|&size| size >= 32 << 10)).collect();
    sizes.into_iter().rev().map(|size| (size, ((1 << 30) / size.max(1)).clamp(1, options.iters)))
}

fn on_gpu(device: Device, options: &Options) -> Result<Vec<Ceiling>> {
    let (stream, times) = (Stream::new(device)?, options.iters);
    let launch = || (0..times).try_for_each(|_| stream.launch_empty());
    let eager = best(times, || launch().and(stream.synchronize()))?;
    // SAFETY: the stream has no scope.
    let graph = unsafe { stream.capture(launch) }?;
    // SAFETY: the graph uses no memory.
    let replayed = best(times, || unsafe { stream.replay(&graph) }.and(stream.synchronize()))?;
    let mut ceilings =
        vec![Ceiling::latency("empty launch", eager), Ceiling::latency("empty launch in a graph", replayed)];

    let (from, to) = (Buffer::<u8>::zeroed(device, options.maxbytes)?, Buffer::<u8>::zeroed(device, options.maxbytes)?);
    for (size, times) in copies(options) {
        // SAFETY: both buffers are that large, and the stream is waited for.
        let copy = |_| unsafe { stream.copy(to.address(), from.address(), size) };
        let seconds = best(times, || (0..times).try_for_each(copy).and(stream.synchronize()))?;
        ceilings.push(Ceiling::copy("device copy", size, seconds));
    }
    Ok(ceilings)
}

fn on_cpu(options: &Options) -> Result<Vec<Ceiling>> {
    let mut ceilings = vec![Ceiling::latency("cache line exchange", exchange_seconds(options.iters)?)];
    let (from, mut to) = (filled(options.maxbytes, 1)?, filled(options.maxbytes, 2)?);
    for (size, times) in copies(options) {
        let seconds = best(times, || {
            (0..times).for_each(|_| black_box(&mut to[..size]).copy_from_slice(black_box(&from[..size])));
            Ok(())
        })?;
        ceilings.push(Ceiling::copy("memcpy", size, seconds));
    }
    Ok(ceilings)
}

/// Two threads each write a word of one cache line and wait for the other's: the least that two ranks must do.
fn exchange_seconds(times: usize) -> Result<f64> {
    #[derive(Default)]
    #[repr(align(128))]
    struct Line([AtomicUsize; 2]);

    let Line(words) = &Line::default();
    let side = |own: usize| {
        // A failure must not keep this side away, or the other would wait for ever.
        let pause = if cpus::bind(own, 2).unwrap_or(false) { spin_loop } else { thread::yield_now };
        let mut turn = 0;
        best(times, || {
            for _ in 0..times {
                turn += 1;
                words[own].store(turn, Release);
                while words[1 - own].load(Acquire) < turn {
                    pause();
                }
            }
            Ok(())
        })
    };
    thread::scope(|scope| {
        scope.spawn(|| side(0));
        scope.spawn(|| side(1)).join().expect("an exchange does not panic")
    })
}
