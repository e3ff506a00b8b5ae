//! Starts jobs, and gives each resident block a turn in every round.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{mem, panic, thread};

use fastrand::Rng;

use super::block::Block;
use super::stacks::StackPool;
use crate::error::violation;
use crate::gpu::Gpu;
use crate::module::{Launch, SLOTS_PER_MULTIPROCESSOR, slots_of_block};
use crate::queues::{Job, Ticket, Work};

/// After this many rounds in which blocks only spun, the engine sleeps between rounds.
const ROUNDS_BEFORE_SLEEP: u32 = 24;
const LONGEST_SLEEP: Duration = Duration::from_micros(300);

struct Grid {
    ticket: Ticket,
    launch: Arc<Launch>,
    /// In random order, since the vendors promise none.
    unstarted: Vec<[u32; 2]>,
    resident: Vec<Block>,
}

struct Engine {
    gpu: &'static Gpu,
    random: Rng,
    grids: Vec<Grid>,
    free_slots: Vec<u32>,
    stacks: StackPool,
    finished: Vec<Ticket>,
}

pub fn run(gpu: &'static Gpu) {
    let mut engine = Engine {
        gpu,
        random: Rng::with_seed(gpu.config.seed),
        grids: Vec::new(),
        free_slots: vec![gpu.config.multiprocessors * SLOTS_PER_MULTIPROCESSOR; gpu.config.devices],
        stacks: StackPool::default(),
        finished: Vec::new(),
    };
    let _ = panic::catch_unwind(panic::AssertUnwindSafe(|| engine.serve()));
    violation("the engine panicked");
}

impl Engine {
    fn serve(&mut self) {
        let mut fruitless_rounds = 0;
        let mut rest = Duration::ZERO;
        loop {
            let (jobs, any_ready) = self.exchange_jobs(rest);
            let started = Instant::now();
            jobs.into_iter().for_each(|job| self.start(job));
            let progressed = self.round() || any_ready;
            fruitless_rounds = if progressed { 0 } else { fruitless_rounds + 1 };
            rest = Duration::ZERO;
            if fruitless_rounds > ROUNDS_BEFORE_SLEEP {
                let growing = Duration::from_micros(u64::from(fruitless_rounds));
                rest = growing.min(LONGEST_SLEEP).max(started.elapsed().min(LONGEST_SLEEP));
            } else if !progressed {
                thread::yield_now();
            }
        }
    }

    /// Reports finished jobs, rests unless work arrives, and takes some of the jobs that are ready.
    fn exchange_jobs(&mut self, rest: Duration) -> (Vec<Job>, bool) {
        let mut state = self.gpu.state.lock();
        if !self.finished.is_empty() {
            self.finished.drain(..).for_each(|ticket| state.queues.finish(ticket));
            self.gpu.work_finished.notify_all();
        }
        if state.queues.is_idle() {
            self.gpu.work_arrived.wait(&mut state);
        } else if !rest.is_zero() {
            self.gpu.work_arrived.wait_for(&mut state, rest);
        }
        let mut any_ready = false;
        let jobs = state.queues.take_ready(|| {
            any_ready = true;
            self.random.bool()
        });
        (jobs, any_ready)
    }

    fn start(&mut self, job: Job) {
        match job.work {
            Work::Kernel(launch) => {
                let [width, height] = launch.grid;
                let mut unstarted: Vec<_> = (0..height).flat_map(|y| (0..width).map(move |x| [x, y])).collect();
                self.random.shuffle(&mut unstarted);
                return self.grids.push(Grid { ticket: job.ticket, launch, unstarted, resident: Vec::new() });
            }
            Work::Transfer(transfer) => transfer.run(self.gpu),
            Work::Host(function, argument) => function(argument),
            Work::Marker => {}
        }
        self.finished.push(job.ticket);
    }

    /// Returns whether any block did more than spin.
    fn round(&mut self) -> bool {
        let mut progressed = false;
        let mut turns = Vec::new();
        for (index, grid) in self.grids.iter_mut().enumerate() {
            let (free, slots) =
                (&mut self.free_slots[grid.launch.function.device], slots_of_block(grid.launch.threads));
            while *free >= slots
                && let Some(position) = grid.unstarted.pop()
            {
                *free -= slots;
                let stacks = self.stacks.take(grid.launch.threads);
                grid.resident.push(Block::new(self.gpu, &grid.launch, position, stacks, self.random.fork()));
            }
            turns.extend((0..grid.resident.len()).map(|block| (index, block)));
        }
        self.random.shuffle(&mut turns);
        for (grid, block) in turns {
            progressed |= self.grids[grid].resident[block].take_turn();
        }
        for mut grid in mem::take(&mut self.grids) {
            for block in grid.resident.extract_if(.., |block| block.is_finished()) {
                self.free_slots[grid.launch.function.device] += slots_of_block(grid.launch.threads);
                self.stacks.give_back(block.into_stacks());
                progressed = true;
            }
            if grid.resident.is_empty() && grid.unstarted.is_empty() {
                self.finished.push(grid.ticket);
            } else {
                self.grids.push(grid);
            }
        }
        progressed
    }
}
