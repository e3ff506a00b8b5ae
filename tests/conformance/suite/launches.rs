//! What a call asks of a GPU and its driver. `docs/gpu.md` has these counts.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ffi::{CStr, c_char, c_void};
use std::io::Read;

use anyccl::raw::{Call, Collective, Shape, Submission, submit_group};
use anyccl::{Algorithm, Backend, Buffer, Communicator, DataType, Error, Protocol, Stream};
use anyccl_cli::harness::{Case, Launch, Launcher, Team};
use anyccl_cli::reference::{self, Operator, Trial};
use anyhow::Result;
use itertools::Itertools;

use crate::platform::{Platform, isolate};
use crate::support::*;

run_on!([gpus]:
    driver_calls_and_allocations,
    a_stream_may_end_or_capture_after_a_call,
    an_abort_does_not_wait_for_another_communicator,
    folds_of_more_sources_than_are_in_flight,
);

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: it passes every call on.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: passed on from the caller.
        unsafe { System.alloc(layout) }
    }

    // The default would touch every page.
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: passed on from the caller.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: passed on from the caller.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// What the virtual driver has counted since the last time: its own calls, or else what kernels did.
fn take_tally(platform: Platform, of_calls: bool) -> String {
    let library = if platform.backend == Backend::Cuda { c"libcuda.so.1" } else { c"libamdhip64.so" };
    let mut text = [0 as c_char; 1024];
    // SAFETY: the virtual driver defines the function so, and terminates the text.
    let text = unsafe {
        let take = libc::dlsym(libc::dlopen(library.as_ptr(), libc::RTLD_NOW), c"vgpuTakeTally".as_ptr());
        let take = std::mem::transmute::<*mut c_void, Option<extern "C" fn(*mut c_char, i32) -> u32>>(take);
        assert_eq!(take.unwrap()(text.as_mut_ptr(), text.len() as i32), 0);
        CStr::from_ptr(text.as_ptr()).to_str().unwrap()
    };
    text.split(", ").filter(|item| item.contains(char::is_uppercase) == of_calls).join(", ")
}

/// An all-reduce from the first half of the buffer to the second.
fn sum_across(buffer: &Buffer<i32>) -> Call {
    let count = buffer.len() / 2;
    Call::new(Shape::new(Collective::AllReduce, count, DataType::I32), buffer.address(), buffer.address() + 4 * count)
}

fn driver_calls_and_allocations(platform: Platform) -> Result<()> {
    let [rank, peer] = pair(platform, &loopback())?;
    let (buffer, theirs) = (filled(&rank, 1, 4)?, filled(&peer, 1, 4)?);
    let (stream, peers_stream) = (Stream::new(rank.device())?, Stream::new(peer.device())?);
    let submit = |communicator, buffer, stream: &Stream, calls| {
        let submission = Submission { communicator, call: &sum_across(buffer), stream: stream.handle() };
        // SAFETY: the buffers are left alone until the communicators have ended.
        unsafe {
            match calls {
                1 => communicator.submit(submission.call, submission.stream),
                _ => submit_group(std::iter::repeat_n(submission, calls)),
            }
        }
    };
    let cost = |calls| -> anyccl::Result<String> {
        take_tally(platform, true);
        let before = ALLOCATIONS.get();
        submit(&rank, &buffer, &stream, calls)?;
        let allocations = ALLOCATIONS.get() - before;
        Ok(format!("{}; {allocations} allocations", take_tally(platform, true)))
    };
    let eager_cost = |calls| {
        let cost = cost(calls)?;
        submit(&peer, &theirs, &peers_stream, calls).and_then(|()| stream.synchronize()).map(|()| cost)
    };
    make_current(platform);
    let [_, _, eager, group] = [1, 8, 1, 8].map(eager_cost);
    let mut captured = String::new();
    // SAFETY: the graph is never replayed.
    unsafe { stream.capture(|| cost(1).and_then(|_| cost(1)).map(|cost| captured = cost)) }?;
    peers_stream.synchronize()?;
    let costs = format!("eager: {}\ngroup of 8: {}\ncaptured: {captured}", eager?, group?);
    println!("{costs}");
    assert_eq!(costs, if platform.backend == Backend::Cuda { CUDA_COSTS } else { HIP_COSTS });
    Ok(())
}

const CUDA_COSTS: &str = "\
    eager: 1 cuCtxGetCurrent, 1 cuEventRecord, 1 cuLaunchKernel, 2 cuPointerGetAttributes, \
        1 cuStreamGetCaptureInfo_v2, 1 cuStreamGetId; 0 allocations\n\
    group of 8: 1 cuCtxGetCurrent, 1 cuEventRecord, 1 cuLaunchKernel, 16 cuPointerGetAttributes, \
        1 cuStreamGetCaptureInfo_v2, 1 cuStreamGetId; 0 allocations\n\
    captured: 1 cuCtxGetCurrent, 1 cuEventRecord, 1 cuLaunchKernel, 2 cuPointerGetAttributes, \
        1 cuStreamGetCaptureInfo_v2, 1 cuStreamWaitEvent; 0 allocations";

const HIP_COSTS: &str = "\
    eager: 1 hipExtModuleLaunchKernel, 1 hipGetDevice, 2 hipMemGetAddressRange, 2 hipPointerGetAttributes, \
        1 hipStreamGetCaptureInfo_v2, 1 hipStreamWaitEvent; 0 allocations\n\
    group of 8: 1 hipExtModuleLaunchKernel, 1 hipGetDevice, 16 hipMemGetAddressRange, 16 hipPointerGetAttributes, \
        1 hipStreamGetCaptureInfo_v2, 1 hipStreamWaitEvent; 0 allocations\n\
    captured: 1 hipGetDevice, 2 hipMemGetAddressRange, 1 hipModuleLaunchKernel, 2 hipPointerGetAttributes, \
        2 hipStreamGetCaptureInfo_v2, 1 hipStreamUpdateCaptureDependencies; 0 allocations";

/// As an application has its device, here the first. HIP starts so.
fn make_current(platform: Platform) {
    if platform.backend == Backend::Cuda {
        // SAFETY: the driver defines the functions so.
        unsafe {
            let find = |name: &CStr| libc::dlsym(libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW), name.as_ptr());
            let retain: extern "C" fn(&mut usize, i32) -> u32 = std::mem::transmute(find(c"cuDevicePrimaryCtxRetain"));
            let set_current: extern "C" fn(usize) -> u32 = std::mem::transmute(find(c"cuCtxSetCurrent"));
            let mut context = 0;
            assert_eq!([retain(&mut context, 0), set_current(context)], [0; 2]);
        }
    }
}

/// Of all eight ranks, in a call of one block and one tile.
#[test]
fn barriers_and_fences() -> Result<()> {
    let platform = if cfg!(feature = "cuda") { Platform::CUDA } else { Platform::HIP64 };
    isolate(Some(platform.virtual_gpu().devices(8)), || {
        for (algorithm, protocol, zero_copy, expected) in [
            (Algorithm::OneShot, Protocol::Ll, false, "40 barrier"),
            (Algorithm::TwoShot, Protocol::Ll, false, "56 barrier"),
            (Algorithm::TwoShot, Protocol::Ll128, false, "56 barrier"),
            (Algorithm::TwoShot, Protocol::Simple, false, "56 barrier, 112 fence"),
            (Algorithm::TwoShot, Protocol::Simple, true, "72 barrier, 112 fence"),
        ] {
            let mut config = Team::threads(platform.backend, 8).with(protocol, zero_copy).config;
            (config.algorithms, config.network) = (algorithm.into(), loopback().network);
            let ranks = communicators(platform, 8, &config)?;
            let mut buffers: Vec<_> = ranks.iter().map(|rank| filled(rank, 1, 2)).try_collect()?;
            take_tally(platform, false);
            ranks.iter().zip(buffers.iter_mut().map(sum)).collect::<anyccl::Group>().run()?;
            let found = take_tally(platform, false);
            println!("{algorithm}, {protocol}{}: {found}", if zero_copy { ", zero copy" } else { "" });
            assert_eq!(found, expected);
        }
        Ok(())
    })
}

/// HIP follows a pointer from an event to the stream that recorded it. Two communicators share the launch.
fn a_stream_may_end_or_capture_after_a_call(platform: Platform) -> Result<()> {
    let ranks: Vec<_> = (0..2).map(|_| communicators(platform, 1, &loopback())).flatten_ok().try_collect()?;
    let buffers: Vec<_> = ranks.iter().map(|rank| filled(rank, 1, 4)).try_collect()?;
    let calls = buffers.iter().map(sum_across).collect_vec();
    let submit = |stream: &Stream| {
        let stream = stream.handle();
        // SAFETY: the buffers are left alone until the communicators have finished.
        unsafe {
            submit_group(ranks.iter().zip(&calls).map(|(communicator, call)| Submission { communicator, call, stream }))
        }
    };
    let finish = || ranks.iter().try_for_each(Communicator::finish);
    let (first, second) = (Stream::new(platform.device(0))?, Stream::new(platform.device(0))?);
    submit(&first)?;
    // SAFETY: the graph is never replayed.
    unsafe { first.capture(|| finish().and_then(|()| submit(&second))) }?;
    drop(second);
    Ok(finish()?)
}

/// Freeing waits for the device, where the second communicator's kernel waits for a peer that lives.
fn an_abort_does_not_wait_for_another_communicator(platform: Platform) -> Result<()> {
    let (first, peer) = with_peer_process(platform)?;
    let second = first.split(Some(0), 0, None)?.unwrap();
    let Some(mut peer) = peer else { return Ok(std::io::stdin().read_exact(&mut [0])?) };
    let (buffer, stream) = (filled(&second, 1, 4)?, Stream::new(second.device())?);
    // SAFETY: the buffer is left alone until the stream has been waited for.
    unsafe { second.submit(&sum_across(&buffer), stream.handle()) }?;
    first.abort();
    drop(first);
    assert!(!stream.is_idle()?);
    second.abort();
    stream.synchronize()?;
    assert!(matches!(second.status(), Err(Error::Aborted)));
    peer.process.tell(&[0])?;
    peer.passes()
}

/// Eight are, so each rank has its own input at another place in the first or the second lot.
fn folds_of_more_sources_than_are_in_flight(platform: Platform) -> Result<()> {
    let launcher = Launcher { environment: platform.virtual_gpu().devices(10).environment()?, ..launcher() };
    let others = Operator::ALL.iter().filter(|&&operator| operator != Operator::Sum).cycle();
    let types = [DataType::I8, DataType::I64, DataType::E4M3, DataType::F16, DataType::Bf16, DataType::F32];
    let trials = types.into_iter().zip(others).flat_map(|(data_type, &other)| {
        let trial = Trial::new(reference::Collective::AllReduce, 181, data_type);
        [any_values(trial), Trial { operator: other, ..trial }]
    });
    let batches = vec![Launch::Group.of(trials)];
    with_every_protocol(&Team::threads(platform.backend, 10)).try_for_each(|mut team| {
        team.config.algorithms = Algorithm::OneShot.into();
        passes_with(&launcher, Case { team, batches: batches.clone() })
    })
}
