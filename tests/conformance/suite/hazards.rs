//! Uses that go wrong on real GPUs and drivers unless the backends take care.

use std::ffi::{CStr, c_char, c_void};

use anyccl::raw::{self, Submission};
use anyccl::{Backend, Buffer, Communicator, Error, Stream};
use anyhow::Result;

use crate::platform::Platform;
use crate::support::*;

run_on!([gpus]:
    calls_are_captured_in_forked_streams,
    the_default_stream_has_two_handles,
    a_blocking_call_leaves_a_capture_alone,
);
run_on!([cpu, gpus]: calls_with_one_fingerprint_stay_in_their_buffers);
run_on!([kernels]: zero_copy_is_used_only_where_it_is_coherent);

/// Large enough for zero copy to be chosen.
const COUNT: usize = 50_000;

fn ranks(platform: Platform, devices: [usize; 2]) -> Result<Vec<Communicator>> {
    Ok(Communicator::all(&devices.map(|device| platform.device(device)), &loopback())?)
}

/// # Safety
/// The streams must be live, and the buffers left alone until they have been waited for.
unsafe fn submit_sums(ranks: &[Communicator], buffers: &[Buffer<i32>; 2], streams: [usize; 2]) -> anyccl::Result<()> {
    let calls = buffers.each_ref().map(sum_call);
    let submission = |rank: usize| Submission { communicator: &ranks[rank], call: &calls[rank], stream: streams[rank] };
    // SAFETY: passed on from the caller.
    unsafe { raw::submit_group((0..2).map(submission)) }
}

fn assert_each(buffers: &[Buffer<i32>], value: i32) {
    buffers.iter().for_each(|buffer| assert_all(buffer, value));
}

/// # Safety
/// `F` must be the type of that function of the driver.
unsafe fn function<F>(driver: &CStr, name: &CStr) -> F {
    unsafe extern "C" {
        fn dlopen(file: *const c_char, flags: i32) -> *mut c_void;
        fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    }
    const LAZY: i32 = 1;
    // SAFETY: the virtual GPU has no initialisers; the rest is passed on from the caller.
    unsafe {
        let address = dlsym(dlopen(driver.as_ptr(), LAZY), name.as_ptr());
        assert!(!address.is_null(), "{name:?}");
        std::mem::transmute_copy(&address)
    }
}

/// Orders `later` after `earlier` with an event, as an application does. Their device must be current.
fn follow(platform: Platform, later: &Stream, earlier: &Stream) {
    let (driver, [create, record, wait]) = match platform.backend {
        Backend::Cuda => (c"libcuda.so.1", [c"cuEventCreate", c"cuEventRecord", c"cuStreamWaitEvent"]),
        _ => (c"libamdhip64.so", [c"hipEventCreateWithFlags", c"hipEventRecord", c"hipStreamWaitEvent"]),
    };
    let mut event = 0;
    // SAFETY: these are the documented signatures.
    unsafe {
        assert_eq!(function::<extern "C" fn(&mut usize, u32) -> u32>(driver, create)(&mut event, 2), 0);
        assert_eq!(function::<extern "C" fn(usize, usize) -> u32>(driver, record)(event, earlier.handle()), 0);
        assert_eq!(function::<extern "C" fn(usize, usize, u32) -> u32>(driver, wait)(later.handle(), event, 0), 0);
    }
}

fn calls_are_captured_in_forked_streams(platform: Platform) -> Result<()> {
    let (ranks, device) = (ranks(platform, [0, 0])?, platform.device(0));
    let buffers = [filled(&ranks[0], 1, 1000)?, filled(&ranks[1], 1, 1000)?];
    let (origin, forks) = (Stream::new(device)?, [Stream::new(device)?, Stream::new(device)?]);
    let body = || {
        forks.iter().for_each(|fork| follow(platform, fork, &origin));
        for streams in [[0, 0], [0, 0], [1, 1], [0, 1], [1, 0]] {
            // SAFETY: the buffers outlive the graph.
            unsafe { submit_sums(&ranks, &buffers, streams.map(|fork| forks[fork].handle())) }?;
        }
        // The last group ends in both streams, and follows all the others.
        follow(platform, &origin, &forks[0]);
        Ok(())
    };
    // SAFETY: the stream has no scope, and the buffers are left alone until it has been waited for.
    unsafe {
        let graph = origin.capture(body)?;
        origin.replay(&graph)?;
        origin.synchronize()?;
    }
    assert_each(&buffers, 32);
    Ok(())
}

fn the_default_stream_has_two_handles(platform: Platform) -> Result<()> {
    let ranks = ranks(platform, [0, 1])?;
    let buffers = [filled(&ranks[0], 1, 10)?, filled(&ranks[1], 1, 10)?];
    // SAFETY: the default stream is always live, and the ranks are waited for.
    [0, 1, 0].into_iter().try_for_each(|handle| unsafe { submit_sums(&ranks, &buffers, [handle; 2]) })?;
    ranks.iter().try_for_each(Communicator::finish)?;
    assert_each(&buffers, 8);
    Ok(())
}

/// Were its wait refused, it would return while the kernel still had the buffers.
fn a_blocking_call_leaves_a_capture_alone(platform: Platform) -> Result<()> {
    let (ranks, stream) = (ranks(platform, [0, 1])?, Stream::new(platform.device(0))?);
    let mut buffers = [filled(&ranks[0], 1, 10)?, filled(&ranks[1], 1, 10)?];
    // SAFETY: the stream has no scope.
    unsafe { stream.capture(|| sum_together(&ranks, &mut buffers)) }?;
    assert_each(&buffers, 2);
    Ok(())
}

fn calls_with_one_fingerprint_stay_in_their_buffers(platform: Platform) -> Result<()> {
    // Found by trying all counts up to these.
    let (ranks, counts) = (ranks(platform, [0, 1])?, [177_356, 208_770]);
    let outcome = sum_together(&ranks, &mut [filled(&ranks[0], 1, counts[0])?, filled(&ranks[1], 1, counts[1])?]);
    assert!(matches!(outcome, Err(Error::Mismatch { .. })), "{outcome:?}");
    Ok(())
}

fn zero_copy_is_used_only_where_it_is_coherent(platform: Platform) -> Result<()> {
    for devices in [[0, 0], [0, 1]] {
        let ranks = ranks(platform, devices)?;
        let mut buffers = [filled(&ranks[0], 1, COUNT)?, filled(&ranks[1], 1, COUNT)?];
        sum_together(&ranks, &mut buffers)?;
        assert_each(&buffers, 2);
    }
    Ok(())
}
