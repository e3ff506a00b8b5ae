//! Moves what kernels record for the profiler from pinned memory into the rank's log. Kernels record in replays of
//! graphs too, when no thread of the application is in the library, so a thread of its own does this.

mod calls;
mod ring;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyccl_core::profile::{RankLog, Span, now};
use anyccl_core::{Error, Result};
use anyccl_kernels::abi::{Log, Probe};
use bytemuck::Zeroable;
use calls::Calls;
use parking_lot::Mutex;
use ring::{Entry, Rings};

use crate::Gpu;
use crate::driver::Address;

const SHORTEST_PAUSE: Duration = Duration::from_micros(500);
/// In this time 64 blocks, in calls of 10 microseconds, fill most of a ring.
const LONGEST_PAUSE: Duration = Duration::from_millis(8);
/// In nanoseconds, like the next three: how long a record may take to reach the host.
const RECORD_LATENCY: u64 = 3000;
/// Now and then the thread polls for so long, which ties the clocks closely if a record arrives.
const VIGIL: u64 = 100_000;
const BETWEEN_VIGILS: u64 = 20_000_000;
const LONGEST_CALIBRATION: u64 = 100_000_000;

/// Dropping it reads the last records.
pub struct Profiler {
    /// By [`Log`].
    pub logs: [Address; 2],
    is_closing: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
    flush: Arc<dyn Fn() + Send + Sync>,
}

struct Reader {
    log: Arc<RankLog>,
    rings: Rings,
    calls: Calls,
    last_look: u64,
}

impl Profiler {
    pub fn start(gpu: Gpu, log: Arc<RankLog>, first_count: u32) -> Result<Self> {
        let (process, mut rings) = (log.process, Rings::new(gpu, log.process.is_tracing())?);
        calibrate(gpu, &mut rings, &log)?;
        let logs = rings.addresses();
        let reader = Arc::new(Mutex::new(Reader { log, rings, calls: Calls::new(first_count), last_look: now() }));
        let is_closing = Arc::new(AtomicBool::new(false));
        let (shared, must_stop) = (reader.clone(), is_closing.clone());
        let thread = thread::Builder::new().name("anyccl-profile".into()).spawn(move || follow(&shared, &must_stop));
        let thread = Some(thread.map_err(Error::system("start a thread"))?);
        let flush: Arc<dyn Fn() + Send + Sync> = Arc::new(move || _ = reader.lock().look());
        process.before_exit(&flush);
        Ok(Self { logs, is_closing, thread, flush })
    }
}

impl Drop for Profiler {
    fn drop(&mut self) {
        self.is_closing.store(true, Release);
        if let Some(thread) = self.thread.take() {
            thread.thread().unpark();
            // A panic there has been reported.
            let _ = thread.join();
        }
        (self.flush)();
    }
}

/// Reads the device's clock until its rate is known to about a thousandth. Later a launch could queue behind a kernel
/// that waits, so then only the records tell of the drift.
fn calibrate(gpu: Gpu, rings: &mut Rings, log: &RankLog) -> Result<()> {
    let probe = Probe { clock: rings.clock_address(), ..Zeroable::zeroed() };
    let (start, mut quickest) = (now(), u64::MAX);
    for round in 0.. {
        let before = now();
        // SAFETY: it writes one word of the rings' memory.
        unsafe { gpu.probe(&probe) }?;
        let after = now();
        log.note_gpu_clock(rings.probed_clock(), [before, after]);
        quickest = quickest.min(after - before);
        if round > 0 && before - start > LONGEST_CALIBRATION.min(quickest.saturating_mul(1000)) {
            break;
        }
        thread::sleep(Duration::from_nanos((after - start) / 16));
    }
    Ok(())
}

fn follow(reader: &Mutex<Reader>, is_closing: &AtomicBool) {
    let (mut pause, mut last_vigil) = (SHORTEST_PAUSE, 0);
    while !is_closing.load(Acquire) {
        thread::park_timeout(pause);
        let mut reader = reader.lock();
        pause = if reader.look() { SHORTEST_PAUSE } else { LONGEST_PAUSE.min(pause + pause / 16) };
        if pause == SHORTEST_PAUSE && reader.last_look - last_vigil > BETWEEN_VIGILS {
            last_vigil = reader.last_look;
            while reader.last_look - last_vigil < VIGIL {
                reader.look();
            }
        }
    }
}

impl Reader {
    /// Returns whether there was anything new.
    fn look(&mut self) -> bool {
        let (Self { log, rings, calls, last_look }, mut latest) = (self, None);
        let before = std::mem::replace(last_look, now());
        rings.drain(Log::Calls, |entry| match entry {
            Some(entry) => {
                latest = latest.max(Some(entry.end));
                calls.add(&entry, log);
            }
            None => calls.lose_one(log),
        });
        rings.drain(Log::Steps, |entry| match entry {
            Some(Entry { start, end, bytes, form, block, .. }) => {
                latest = latest.max(Some(end));
                log.note_step(&Span { name: form, start, end, bytes, root: 0 }, block.into());
            }
            None => log.note_lost_step(),
        });
        latest.inspect(|&reading| log.note_gpu_clock(reading, [before - RECORD_LATENCY, now()])).is_some()
    }
}
