//! Schedules the threads of one block, in an order as unfair as the programming model allows.

use std::cell::RefCell;
use std::mem;
use std::sync::Arc;

use corosensei::{Coroutine, CoroutineResult};
use fastrand::Rng;

use super::intrinsics::{self, Context, Stop};
use super::stacks::FiberStack;
use crate::gpu::Gpu;
use crate::module::Launch;
use crate::tally;

type Fiber = Coroutine<(), Stop, (), FiberStack>;

pub struct Block {
    context: RefCell<Context>,
    fibers: Vec<Fiber>,
    random: Rng,
    warp_size: u32,
    runnable: Vec<u32>,
    /// Threads in a spin loop, which run again in the next turn.
    paused: Vec<u32>,
    /// Threads that fall behind the rest for `lag` more turns, which shows a missing barrier.
    laggards: Vec<u32>,
    lag: u32,
    at_barrier: u32,
    barrier_site: u64,
    /// For each warp, how many threads have voted and whether any said yes.
    votes: Vec<(u32, bool)>,
    exited: u32,
}

impl Block {
    pub fn new(
        gpu: &'static Gpu,
        launch: &Arc<Launch>,
        position: [u32; 2],
        stacks: Vec<FiberStack>,
        mut random: Rng,
    ) -> Self {
        let warp_size = gpu.config.warp_size();
        let mut block = Self {
            context: RefCell::new(Context::new(gpu, launch.clone(), position, random.fork())),
            fibers: stacks.into_iter().map(|stack| Fiber::with_stack(stack, intrinsics::thread_main)).collect(),
            random,
            warp_size,
            runnable: Vec::new(),
            paused: Vec::new(),
            laggards: Vec::new(),
            lag: 0,
            at_barrier: 0,
            barrier_site: 0,
            votes: vec![(0, false); launch.threads.div_ceil(warp_size) as usize],
            exited: 0,
        };
        block.release_all();
        block
    }

    fn threads(&self) -> u32 {
        self.fibers.len() as u32
    }

    fn warp_of(&self, thread: u32) -> std::ops::Range<u32> {
        let first = thread - thread % self.warp_size;
        first..self.threads().min(first + self.warp_size)
    }

    pub fn is_finished(&self) -> bool {
        self.exited == self.threads() && self.context.borrow().memory.stores.is_empty()
    }

    pub fn into_stacks(self) -> impl Iterator<Item = FiberStack> {
        self.fibers.into_iter().map(Fiber::into_stack)
    }

    /// Runs threads until all wait, or sometimes fewer. Returns whether the block did more than spin.
    pub fn take_turn(&mut self) -> bool {
        self.runnable.append(&mut self.paused);
        self.lag = self.lag.saturating_sub(1);
        if self.lag == 0 {
            self.runnable.append(&mut self.laggards);
        }
        while !self.runnable.is_empty() {
            let thread = self.runnable.swap_remove(self.random.usize(..self.runnable.len()));
            self.resume(thread);
            if self.context.get_mut().has_written && self.random.u32(..4 * self.threads()) == 0 {
                break;
            }
        }
        let can_continue = !(self.runnable.is_empty() && self.paused.is_empty() && self.laggards.is_empty());
        if !can_continue && self.exited < self.threads() {
            let what = if self.votes.iter().any(|vote| vote.0 > 0) { "warp vote" } else { "barrier" };
            self.context.get_mut().fail(format_args!("divergent {what}: not all threads reach it"));
        }
        let context = self.context.get_mut();
        mem::take(&mut context.has_written) | context.memory.stores.trickle(&mut self.random)
    }

    fn resume(&mut self, thread: u32) {
        self.context.get_mut().author.thread = thread;
        let fiber = &mut self.fibers[thread as usize];
        match intrinsics::with_context(&self.context, || fiber.resume(())) {
            CoroutineResult::Yield(Stop::Preempted) => self.runnable.push(thread),
            CoroutineResult::Yield(Stop::Paused) => self.paused.push(thread),
            CoroutineResult::Yield(Stop::Barrier { site, orders_stores }) => {
                self.arrive_at_barrier(site, orders_stores)
            }
            CoroutineResult::Yield(Stop::Vote(yes)) => self.vote(thread, yes),
            CoroutineResult::Return(()) => {
                self.exited += 1;
                if self.exited == self.threads() {
                    self.context.get_mut().check_uniform_values();
                }
            }
        }
    }

    fn arrive_at_barrier(&mut self, site: u64, orders_stores: bool) {
        if mem::replace(&mut self.barrier_site, site) != site && self.at_barrier > 0 {
            self.context.get_mut().fail("divergent barrier: threads wait at different ones");
        }
        self.at_barrier += 1;
        if self.at_barrier == self.threads() {
            self.at_barrier = 0;
            let context = self.context.get_mut();
            context.check_uniform_values();
            context.author.barriers = context.author.barriers.wrapping_add(orders_stores.into());
            tally::count("barrier");
            self.release_all();
        }
    }

    fn release_all(&mut self) {
        // The first and the last threads lag most often, since in a small operation only they have work.
        let bits = self.random.u32(..=self.threads().ilog2());
        let thread = self.random.u32(..1 << bits);
        let thread = if self.random.bool() { thread } else { self.threads() - 1 - thread };
        let lagging = match self.random.u8(..8) {
            0 => thread..thread + 1,
            1 => {
                let any = self.random.u32(..self.threads());
                self.warp_of(any)
            }
            _ => 0..0,
        };
        self.lag = self.random.u32(1..=8);
        self.runnable.extend((0..lagging.start).chain(lagging.end..self.threads()));
        self.laggards.extend(lagging);
    }

    fn vote(&mut self, thread: u32, yes: bool) {
        let warp = self.warp_of(thread);
        let index = (thread / self.warp_size) as usize;
        let (count, any) = &mut self.votes[index];
        *count += 1;
        *any |= yes;
        if *count as usize == warp.len() {
            self.context.get_mut().vote_results[index] = mem::take(&mut self.votes[index]).1;
            self.runnable.extend(warp);
        }
    }
}
