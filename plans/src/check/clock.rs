//! Happens-before, as vector clocks. They are sparse, since a plan has thousands of blocks and most never meet.

use std::rc::Rc;

/// A block or a port. Those of a rank have consecutive numbers, its blocks first.
pub type Thread = u32;

/// Events are numbered in the order in which they are simulated, and a time covers the events below it.
pub type Time = u32;

#[derive(Clone, Copy)]
struct Seen {
    thread: Thread,
    /// The thread's events up to here are over.
    over: Time,
    /// Up to here, their writes are visible too.
    visible: Time,
}

/// What a thread knows of the others, sorted. Stamps share it until it changes.
#[derive(Clone, Default)]
pub struct Clock(Rc<Vec<Seen>>);

/// What a thread tells another.
#[derive(Clone)]
pub struct Stamp {
    pub clock: Clock,
    pub thread: Thread,
    pub time: Time,
}

impl Clock {
    fn of(&self, thread: Thread) -> Option<&Seen> {
        self.0.binary_search_by_key(&thread, |seen| seen.thread).ok().map(|at| &self.0[at])
    }

    pub fn is_over(&self, thread: Thread, event: Time) -> bool {
        self.of(thread).is_some_and(|seen| event < seen.over)
    }

    pub fn is_visible(&self, thread: Thread, event: Time) -> bool {
        self.of(thread).is_some_and(|seen| event < seen.visible)
    }

    pub fn has_heard_of(&self, threads: std::ops::Range<Thread>) -> bool {
        let at = self.0.partition_point(|seen| seen.thread < threads.start);
        self.0.get(at).is_some_and(|seen| seen.thread < threads.end)
    }

    /// Without a fence it learns what is over, and no more. Returns how much work that was.
    pub fn join(&mut self, stamp: &Stamp, is_fenced: bool) -> usize {
        let sender = [Seen { thread: stamp.thread, over: stamp.time, visible: stamp.time }];
        let work = stamp.clock.0.len() + self.0.len();
        for news in [&stamp.clock.0[..], &sender] {
            if !news.is_empty() {
                self.merge(news.iter().map(|&seen| Seen { visible: if is_fenced { seen.visible } else { 0 }, ..seen }));
            }
        }
        work
    }

    fn merge(&mut self, news: impl ExactSizeIterator<Item = Seen>) {
        let (mut old, mut merged) = (&self.0[..], Vec::with_capacity(self.0.len().max(news.len()) + 1));
        for new in news {
            let before = old.iter().take_while(|seen| seen.thread < new.thread).count();
            merged.extend_from_slice(&old[..before]);
            old = &old[before..];
            merged.push(match old.first().filter(|seen| seen.thread == new.thread) {
                None => new,
                Some(known) => {
                    old = &old[1..];
                    Seen { over: known.over.max(new.over), visible: known.visible.max(new.visible), ..new }
                }
            });
        }
        merged.extend_from_slice(old);
        self.0 = Rc::new(merged);
    }
}
