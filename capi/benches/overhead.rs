//! What the C ABI and the profiler add to a call: `cargo bench -p anyccl-capi`.
//!
//! One rank all-reduces one element, through the Rust API and through `libnccl.so`, so no peer adds noise.

use std::ffi::c_int;
use std::hint::black_box;
use std::process::Command;
use std::time::Instant;

use anyccl::raw::{self, Call, Collective, Shape, Submission};
use anyccl::{Communicator, DataType, Device, Group, Op, Operation, UniqueId};
use anyhow::{Result, ensure};
use libloading::Library;

type InitAll = unsafe extern "C" fn(*mut usize, c_int, *const c_int) -> c_int;
type AllReduce = unsafe extern "C" fn(usize, usize, usize, c_int, c_int, usize, usize) -> c_int;
type Bracket = unsafe extern "C" fn() -> c_int;

/// Nanoseconds, in the fastest of many batches.
fn time(mut succeeds: impl FnMut() -> bool) -> f64 {
    const CALLS: u32 = 10_000;
    let batch = |_| {
        let started = Instant::now();
        (0..CALLS).for_each(|_| assert!(succeeds()));
        started.elapsed().as_secs_f64() * 1e9 / f64::from(CALLS)
    };
    (0..200).map(batch).fold(f64::INFINITY, f64::min)
}

/// The profiler is set up once in a process, so this runs again with it.
fn main() -> Result<()> {
    let is_profiled = std::env::var_os("ANYCCL_PROFILE").is_some();
    println!("{} the profiler", if is_profiled { "\nWith" } else { "Without" });
    measure()?;
    if !is_profiled {
        let (mut again, folder) = (Command::new(std::env::current_exe()?), tempfile::tempdir()?);
        ensure!(again.env("ANYCCL_PROFILE", folder.path()).env("ANYCCL_PROFILE_SUMMARY", "0").status()?.success());
    }
    Ok(())
}

fn measure() -> Result<()> {
    let communicator = Communicator::new(Device::HOST, UniqueId::new()?, 0, 1)?;
    let (input, mut output) = ([1f32], [0f32]);
    let safe =
        time(|| communicator.run(Operation::all_reduce(black_box(&input[..]), &mut output[..], Op::Sum)).is_ok());
    println!("Rust, safe      {safe:6.1} ns");
    let mut outputs = [[0f32]; 32];
    for calls in [2, 8, 32] {
        let safe = time(|| {
            let sums = outputs[..calls].iter_mut().map(|output| Operation::all_reduce(&input, output, Op::Sum));
            sums.map(|sum| (&communicator, sum)).collect::<Group>().run().is_ok()
        });
        println!("a `Group` of {calls:<2} {safe:6.1} ns");
    }

    let (from, to) = (input.as_ptr() as usize, output.as_mut_ptr() as usize);
    let call = &Call::new(Shape::new(Collective::AllReduce, 1, DataType::F32), from, to);
    let submission = Submission { communicator: &communicator, call, stream: 0 };
    // SAFETY: there is one thread, these are the library's signatures, and the buffers outlive the calls.
    unsafe {
        std::env::set_var("ANYCCL_BACKEND", "host");
        let (library, mut comm) = (Library::new(std::env::current_exe()?.with_file_name("libnccl.so"))?, 0);
        ensure!(library.get::<InitAll>("ncclCommInitAll")?(&mut comm, 1, std::ptr::null()) == 0);
        let all_reduce = *library.get::<AllReduce>("ncclAllReduce")?;
        let (start, end) = (*library.get::<Bracket>("ncclGroupStart")?, *library.get::<Bracket>("ncclGroupEnd")?);
        let in_c = || all_reduce(from, to, 1, 7, 0, comm, 0) == 0;

        let report =
            |what: &str, rust: f64, c: f64| println!("{what:15} {rust:6.1} ns in Rust, {c:6.1} in C: {:+.1}", c - rust);
        report("one raw call", time(|| communicator.submit(black_box(call), 0).is_ok()), time(in_c));
        for calls in [2, 8, 32] {
            let submissions = vec![submission; calls];
            report(
                &format!("a group of {calls}"),
                time(|| raw::submit_group(black_box(&submissions).iter().copied()).is_ok()),
                time(|| start() == 0 && (0..calls).all(|_| in_c()) && end() == 0),
            );
        }
    }
    Ok(())
}
