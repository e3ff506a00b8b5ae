//! What a process records for itself, and what its ranks share.

use std::cell::Cell;
use std::io::{self, Write};
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, UNIX_EPOCH};
use std::{env, fmt, process, thread};

use parking_lot::Mutex;

use crate::format::{
    EVENTS, Event, Layer, MOST_EVENTS, MOST_RANKS, NO_RANK, PROCESS, ProcessInfo, ProcessWords, RANK, RankInfo, Word,
};
use crate::rank_log::{RankLog, Span};
use crate::storage::{Mapped, Storage};
use crate::{clock, ending};

/// A writer takes so many events at a time, and shares no cache line for them.
const EVENTS_IN_BATCH: u64 = 16;

/// What the numbers of calls and steps stand for.
pub struct Names {
    pub calls: Vec<String>,
    pub steps: Vec<String>,
}

pub struct ProcessLog {
    pid: u32,
    words: Mapped<ProcessWords>,
    is_tracing: bool,
    /// `None` too if there was no room for them.
    events: Option<Mapped<Event>>,
    first_tick: u64,
    /// When the ticks are next compared with the clock. No thread is needed for that, and a kill finds a recent sample.
    next_sample: AtomicU64,
    cold: Mutex<Cold>,
}

struct Cold {
    storage: Storage,
    ranks: usize,
    pen: Pen,
    before_exit: Vec<Weak<dyn Fn() + Send + Sync>>,
}

/// Where a writer's next event goes. It has no room at the start of a batch.
#[derive(Default)]
pub(crate) struct Pen(AtomicU64);

/// Not through the log, which a Rust program may lack: whoever has asked for a profile must hear why there is none.
pub fn warn(text: fmt::Arguments<'_>) {
    let _ = io::stderr().write_all(format!("anyccl: {text}\n").as_bytes());
}

impl ProcessLog {
    /// With room for so many events. With none, it does not trace.
    pub fn create(folder: &Path, names: Names, events: usize) -> io::Result<Self> {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let program = env::current_exe().ok().and_then(|path| Some(path.file_name()?.to_string_lossy().into_owned()));
        let (pid, born, wall) = (process::id(), clock::now(), UNIX_EPOCH.elapsed().unwrap_or_default());
        let mut storage = Storage::create(folder, &format!("{}-{pid}-{}", host.replace('/', "_"), wall.as_nanos()))?;
        let info = ProcessInfo {
            host,
            program: program.unwrap_or_default(),
            pid,
            clock: clock::identity(),
            born,
            born_on_wall: wall.as_nanos() as u64,
            calls: names.calls,
            steps: names.steps,
        };
        let words = storage.append(PROCESS, &info, 1).inspect_err(|_| storage.discard())?;
        let no_room = |error: &_| warn(format_args!("no room for a trace in {}: {error}", folder.display()));
        let room = (events > 0).then(|| storage.append(EVENTS, &(), events.min(MOST_EVENTS)).inspect_err(no_room).ok());
        let log = Self {
            pid,
            words,
            is_tracing: room.is_some(),
            events: room.flatten(),
            first_tick: clock::ticks(),
            next_sample: AtomicU64::new(0),
            cold: Mutex::new(Cold { storage, ranks: 0, pen: Pen::default(), before_exit: Vec::new() }),
        };
        // Two samples give the ticks a unit.
        log.sample_ticks();
        thread::sleep(Duration::from_micros(300));
        log.sample_ticks();
        Ok(log)
    }

    /// False in a forked child, which must leave the file alone.
    pub fn is_own(&self) -> bool {
        self.pid == process::id()
    }

    #[inline]
    pub fn is_tracing(&self) -> bool {
        self.is_tracing
    }

    /// `None`, with a warning for the first, if there is no room for it.
    pub fn add_rank(&'static self, info: &RankInfo) -> Option<RankLog> {
        let cold = &mut *self.cold.lock();
        let words = match cold.ranks {
            MOST_RANKS => Err(io::Error::other(format!("a process records {MOST_RANKS} communicators"))),
            _ => cold.storage.append(RANK, info, 1),
        };
        let note = |error: &_| {
            if self.words[0].unrecorded_ranks.add_shared(1) == 0 {
                warn(format_args!("{} has no room for another communicator: {error}", cold.storage.path.display()));
            }
        };
        let log = RankLog::new(self, words.inspect_err(note).ok()?, cold.ranks as u16);
        cold.ranks += 1;
        Some(log)
    }

    /// A rare call, from any thread, that began at this [tick](clock::ticks) and ends now.
    pub fn note_call(&self, name: u8, start: u64, has_failed: bool) {
        if !self.is_own() {
            return;
        }
        let (span, thread) = (Span { name, start, end: clock::ticks(), bytes: 0, root: 0 }, self.thread());
        self.sample_ticks();
        let (cold, words) = (self.cold.lock(), &self.words[0]);
        words.api[usize::from(name)].time.note(span.ticks());
        words.api[usize::from(name)].errors.add(has_failed.into());
        self.write(&cold.pen, &words.dropped_events, NO_RANK, Layer::Api, thread, &span);
    }

    /// Has `flush` called by [`end`](Self::end), if it still exists then.
    pub fn before_exit(&self, flush: &Arc<dyn Fn() + Send + Sync>) {
        let waiting = &mut self.cold.lock().before_exit;
        waiting.retain(|flush| flush.strong_count() > 0);
        waiting.push(Arc::downgrade(flush));
    }

    /// As the process exits. The last of a job to do so may `summarize` it, on standard error and in the folder.
    pub fn end(&self, summarize: bool) {
        if !self.is_own() {
            return;
        }
        let flushes = std::mem::take(&mut self.cold.lock().before_exit);
        flushes.iter().filter_map(Weak::upgrade).for_each(|flush| flush());
        self.sample_ticks();
        let cold = self.cold.lock();
        self.words[0].has_ended.set(1);
        if summarize {
            let path = cold.storage.path.clone();
            cold.storage.flush();
            drop(cold);
            ending::summarize_if_last(&path);
        }
    }

    /// Counts the calling thread once, and returns its id.
    #[inline]
    pub(crate) fn thread(&self) -> u32 {
        thread_local!(static KNOWN: Cell<(u64, u32)> = const { Cell::new((0, 0)) });
        KNOWN.with(|known| {
            if known.get().0 != self.first_tick {
                self.words[0].threads.add_shared(1);
                known.set((self.first_tick, rustix::thread::gettid().as_raw_pid() as u32));
            }
            known.get().1
        })
    }

    #[inline]
    pub(crate) fn keep_time(&self, tick: u64) {
        if tick > self.next_sample.load(Relaxed) {
            self.sample_ticks();
        }
    }

    #[cold]
    fn sample_ticks(&self) {
        let Some(_cold) = self.cold.try_lock() else { return };
        for _ in 0..3 {
            let (before, tick, after) = (clock::now(), clock::ticks(), clock::now());
            self.words[0].ticks.note(tick, [before, after]);
            self.next_sample.store(tick + tick.saturating_sub(self.first_tick) / 4, Relaxed);
        }
    }

    /// A pen and its count of dropped events belong to one thread at a time.
    #[inline]
    pub(crate) fn write(&self, pen: &Pen, dropped: &Word, rank: u16, layer: Layer, detail: u32, span: &Span) {
        if !self.is_tracing {
            return;
        }
        let (events, taken) = (self.events.as_deref().unwrap_or_default(), &self.words[0].events_taken);
        let mut at = pen.0.load(Relaxed);
        if at.is_multiple_of(EVENTS_IN_BATCH) {
            at = if taken.get() < events.len() as u64 { taken.add_shared(EVENTS_IN_BATCH) } else { u64::MAX };
        }
        let Some(event) = events.get(at as usize) else { return dropped.add(1) };
        pen.0.store(at + 1, Relaxed);
        event.start.set(span.start);
        event.end.set(span.end);
        event.size.set(u64::from(span.root) << 48 | span.bytes.min((1 << 48) - 1));
        event.tag.set(u64::from(detail) << 32 | u64::from(rank) << 16 | u64::from(span.name) << 8 | layer as u64);
    }
}
