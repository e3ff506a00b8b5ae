//! The functions behind `vendor.h`. They run on the fiber of the GPU thread that calls them.

use std::cell::{Cell, RefCell};
use std::sync::atomic::{Ordering, fence};
use std::sync::{Arc, LazyLock};
use std::time::Instant;
use std::{fmt, ptr};

use corosensei::Yielder;
use fastrand::Rng;
use half::f16;

use super::line::{self, Gathering};
use super::memory_port::{Access, Fault, MemoryPort};
use super::store_buffer::Author;
use crate::error::violation;
use crate::gpu::Gpu;
use crate::memory::POISON;
use crate::module::Launch;
use crate::tally;

const MAX_SHARED_BYTES: usize = 48 << 10;

/// Why a thread hands control back to its block.
pub enum Stop {
    Preempted,
    Paused,
    Barrier { site: u64, orders_stores: bool },
    Vote(bool),
}

/// Digests of a thread's calls to `warpUniform` since the last barrier.
#[derive(Clone, Copy, Default)]
struct UniformCalls {
    sites: u64,
    values: u64,
}

/// What the threads of a block share.
pub struct Context {
    launch: Arc<Launch>,
    position: [u32; 2],
    warp_size: u32,
    random: Rng,
    yielders: Vec<*const Yielder<(), Stop>>,
    uniform_calls: Vec<UniformCalls>,
    lines: Vec<Gathering>,
    /// By a key that differs for each type.
    shared: Vec<(usize, Vec<u128>)>,
    accesses_until_preemption: u32,
    /// The running thread.
    pub author: Author,
    pub memory: MemoryPort,
    pub vote_results: Vec<bool>,
    pub has_written: bool,
}

impl Context {
    pub fn new(gpu: &'static Gpu, launch: Arc<Launch>, position: [u32; 2], random: Rng) -> Self {
        let (threads, warp_size) = (launch.threads as usize, gpu.config.warp_size());
        Self {
            memory: MemoryPort::new(gpu, launch.function.device),
            launch,
            position,
            warp_size,
            random,
            yielders: vec![ptr::null(); threads],
            uniform_calls: vec![UniformCalls::default(); threads],
            lines: vec![Gathering::default(); threads.div_ceil(line::THREADS)],
            shared: Vec::new(),
            accesses_until_preemption: 0,
            author: Author::default(),
            vote_results: vec![false; threads.div_ceil(warp_size as usize)],
            has_written: false,
        }
    }

    #[cold]
    pub fn fail(&self, what: impl fmt::Display) -> ! {
        let (function, [x, y], thread) = (self.launch.function, self.position, self.author.thread);
        let (name, device) = (&function.name, function.device);
        violation(format_args!("{what} (kernel {name}, device {device}, block ({x}, {y}), thread {thread})"))
    }

    #[cold]
    fn fault(&self, verb: &str, access: Access, fault: Fault) -> ! {
        self.fail(format_args!("{verb} of {} bytes at {:#x} {fault}", access.bytes, access.address))
    }

    /// Fibers do not run in lockstep, so threads count as active together when they made the same calls.
    pub fn check_uniform_values(&mut self) {
        let disagree = |pair: &[UniformCalls]| pair[0].sites == pair[1].sites && pair[0].values != pair[1].values;
        if self.uniform_calls.chunks(self.warp_size as usize).any(|warp| warp.windows(2).any(disagree)) {
            self.fail("the argument of warpUniform differs within a warp");
        }
        self.uniform_calls.fill(UniformCalls::default());
    }

    #[inline]
    fn is_preempted(&mut self) -> bool {
        if self.accesses_until_preemption > 0 {
            self.accesses_until_preemption -= 1;
            return false;
        }
        self.accesses_until_preemption = 1 << self.random.u32(..9) >> 1;
        true
    }
}

thread_local! {
    static CONTEXT: Cell<*const RefCell<Context>> = const { Cell::new(ptr::null()) };
}

/// Runs `resume`, in which a fiber of the block that owns `context` may call the intrinsics.
#[inline]
pub fn with_context<T>(context: &RefCell<Context>, resume: impl FnOnce() -> T) -> T {
    CONTEXT.set(context);
    resume()
}

#[inline]
fn current<T>(action: impl FnOnce(&mut Context) -> T) -> T {
    // SAFETY: fibers run only inside `with_context`, which borrows the context for that time.
    action(&mut unsafe { &*CONTEXT.get() }.borrow_mut())
}

fn stop(reason: Stop) {
    let yielder = current(|context| context.yielders[context.author.thread as usize]);
    // SAFETY: the yielder lives on the running fiber's stack until `thread_main` returns.
    unsafe { &*yielder }.suspend(reason);
}

/// Performs a memory operation, after which another thread may run.
#[inline]
fn preemptible<T>(action: impl FnOnce(&mut Context) -> T) -> T {
    let (result, is_preempted) = current(|context| (action(context), context.is_preempted()));
    if is_preempted {
        stop(Stop::Preempted);
    }
    result
}

pub fn thread_main(yielder: &Yielder<(), Stop>, (): ()) {
    let (entry, parameter) = current(|context| {
        context.yielders[context.author.thread as usize] = yielder;
        (context.launch.function.kernel.entry, context.launch.parameter.as_ptr())
    });
    // SAFETY: the parameter has the size that the kernel declared, and the context keeps it alive.
    unsafe { entry(parameter) }
}

#[repr(C)]
struct Pack([u64; 2]);

#[repr(C)]
struct Place {
    thread: u32,
    threads: u32,
    block: [u32; 2],
}

/// Mirrors `vgpu::Intrinsics` in `vendor.h`.
#[repr(C)]
pub struct Intrinsics {
    place: extern "C" fn() -> Place,
    warp_uniform: extern "C" fn(u32, u64),
    warp_any: extern "C" fn(bool) -> bool,
    shared: extern "C" fn(usize, usize) -> *mut u128,
    barrier: extern "C" fn(u64, bool),
    load: extern "C" fn(Access) -> Pack,
    store: extern "C" fn(Access, Pack),
    load_line: extern "C" fn(Access) -> Pack,
    store_line: extern "C" fn(Access, Pack, bool),
    fetch_add: extern "C" fn(Access, u32) -> u32,
    release: extern "C" fn(),
    pause: extern "C" fn(),
    nap: extern "C" fn(),
    steady_clock: extern "C" fn() -> u64,
    half_to_float: extern "C" fn(u16) -> f32,
    float_to_half: extern "C" fn(f32) -> u16,
}

pub static INTRINSICS: Intrinsics = Intrinsics {
    place,
    warp_uniform,
    warp_any,
    shared,
    barrier,
    load,
    store,
    load_line,
    store_line,
    fetch_add,
    release,
    pause,
    nap,
    steady_clock,
    half_to_float,
    float_to_half,
};

extern "C" fn place() -> Place {
    current(|context| Place { thread: context.author.thread, threads: context.launch.threads, block: context.position })
}

extern "C" fn warp_uniform(value: u32, site: u64) {
    let digest = |digest: u64, next: u64| (digest.rotate_left(23) ^ next).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    current(|context| {
        let calls = &mut context.uniform_calls[context.author.thread as usize];
        *calls = UniformCalls { sites: digest(calls.sites, site), values: digest(calls.values, value.into()) };
    });
}

extern "C" fn warp_any(yes: bool) -> bool {
    stop(Stop::Vote(yes));
    current(|context| context.vote_results[(context.author.thread / context.warp_size) as usize])
}

extern "C" fn shared(key: usize, bytes: usize) -> *mut u128 {
    current(|context| {
        if let Some((_, memory)) = context.shared.iter_mut().find(|(known, _)| *known == key) {
            return memory.as_mut_ptr();
        }
        if context.shared.iter().map(|(_, memory)| 16 * memory.len()).sum::<usize>() + bytes > MAX_SHARED_BYTES {
            context.fail("the block uses too much shared memory");
        }
        context.shared.push_mut((key, vec![u128::from_ne_bytes([POISON; 16]); bytes.div_ceil(16)])).1.as_mut_ptr()
    })
}

extern "C" fn barrier(site: u64, orders_stores: bool) {
    stop(Stop::Barrier { site, orders_stores });
}

extern "C" fn load(access: Access) -> Pack {
    Pack(preemptible(|context| {
        context.memory.load(access, context.author).unwrap_or_else(|fault| context.fault("load", access, fault))
    }))
}

extern "C" fn store(access: Access, value: Pack) {
    preemptible(|context| {
        context.has_written = true;
        let stored = context.memory.store(access, value.0, context.author);
        stored.unwrap_or_else(|fault| context.fault("store", access, fault));
    });
}

/// The last of a line's threads to arrive makes the access for all. Then the warp meets.
fn access_line(
    access: Access,
    share: Option<[u64; 2]>,
    make: impl FnOnce(&mut MemoryPort, u64, &mut line::Words, Author) -> Result<(), Fault>,
) -> Pack {
    let thread = current(|context| {
        let thread = context.author.thread as usize;
        let gathering = &mut context.lines[thread / line::THREADS];
        let made = gathering.join(thread, share.map(|pack| (access.address, pack))).and_then(|address| {
            address.map_or(Ok(()), |address| make(&mut context.memory, address, &mut gathering.words, context.author))
        });
        made.unwrap_or_else(|fault| context.fault("line access", access, fault));
        thread
    });
    stop(Stop::Vote(false));
    current(|context| Pack(context.lines[thread / line::THREADS].words[thread % line::THREADS]))
}

extern "C" fn load_line(access: Access) -> Pack {
    access_line(access, Some([0; 2]), MemoryPort::load_line)
}

extern "C" fn store_line(access: Access, value: Pack, is_wanted: bool) {
    current(|context| context.has_written |= is_wanted);
    access_line(access, is_wanted.then_some(value.0), |memory, at, words, author| memory.store_line(at, words, author));
}

extern "C" fn fetch_add(access: Access, addend: u32) -> u32 {
    preemptible(|context| {
        context.has_written = true;
        context.memory.fetch_add(access, addend).unwrap_or_else(|fault| context.fault("addition", access, fault))
    })
}

extern "C" fn release() {
    tally::count("fence");
    preemptible(|context| {
        context.has_written |= !context.memory.stores.is_empty();
        context.memory.stores.fence(context.author);
        fence(Ordering::SeqCst);
    });
}

extern "C" fn pause() {
    stop(Stop::Paused);
}

/// An idle engine takes hundreds of microseconds for a round, so a turn stands for as many naps.
extern "C" fn nap() {
    if current(|context| context.random.u8(..) == 0) {
        stop(Stop::Paused);
    }
}

/// Each device has an origin and a rate of its own, and neither is the host's.
extern "C" fn steady_clock() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    let device = current(|context| context.launch.function.device) as u64;
    (1 << 60) + (device << 40) + START.elapsed().as_nanos() as u64 / (10 + device)
}

extern "C" fn half_to_float(bits: u16) -> f32 {
    f16::from_bits(bits).to_f32()
}

extern "C" fn float_to_half(value: f32) -> u16 {
    f16::from_f32(value).to_bits()
}
