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

/// Sorted by thread.
#[derive(Clone, Default)]
struct Sightings(Option<Rc<[Seen]>>);

/// What a thread knows of the others: the later of two lists. Most blocks learn one long list from one message and then
/// little more, so they all share that.
#[derive(Clone, Default)]
pub struct Clock {
    shared: Sightings,
    own: Sightings,
    /// Since `own` was last moved into `shared`. A stamp's number means nothing.
    joins: u8,
}

const MOST_JOINS: u8 = 8;
const MOST_OWN: usize = 32;

/// What a thread tells another.
#[derive(Clone)]
pub struct Stamp {
    pub clock: Clock,
    pub thread: Thread,
    pub time: Time,
}

impl Clock {
    /// For each list, what it has of the first thread from this one on.
    fn first_from(&self, thread: Thread) -> impl Iterator<Item = &Seen> {
        let lists = [self.own.all(), self.shared.all()].into_iter();
        lists.filter_map(move |all| all.get(all.partition_point(|seen| seen.thread < thread)))
    }

    pub fn is_over(&self, thread: Thread, event: Time) -> bool {
        self.first_from(thread).any(|seen| seen.thread == thread && event < seen.over)
    }

    pub fn is_visible(&self, thread: Thread, event: Time) -> bool {
        self.first_from(thread).any(|seen| seen.thread == thread && event < seen.visible)
    }

    pub fn has_heard_of(&self, threads: std::ops::Range<Thread>) -> bool {
        self.first_from(threads.start).any(|seen| seen.thread < threads.end)
    }

    /// Without a fence it learns what is over, and no more. Returns how much work that was.
    pub fn join(&mut self, stamp: &Stamp, is_fenced: bool) -> usize {
        let sender = Seen { thread: stamp.thread, over: stamp.time, visible: stamp.time };
        let news = merged(stamp.clock.own.all(), &[sender], true);
        self.own = Sightings(Some(merged(self.own.all(), &news, is_fenced).into()));
        let mut work = self.own.all().len() + self.shared.learn(&stamp.clock.shared, is_fenced);
        self.joins += 1;
        if self.joins == MOST_JOINS || self.own.all().len() > MOST_OWN {
            work += self.shared.learn(&std::mem::take(&mut self.own), true);
            self.joins = 0;
        }
        work
    }
}

impl Sightings {
    fn all(&self) -> &[Seen] {
        self.0.as_deref().unwrap_or_default()
    }

    /// Returns how much work that was.
    fn learn(&mut self, news: &Self, is_fenced: bool) -> usize {
        match (&self.0, &news.0) {
            (_, None) => {}
            (Some(known), Some(news)) if Rc::ptr_eq(known, news) => {}
            (None, _) if is_fenced => self.clone_from(news),
            _ => return self.0.insert(merged(self.all(), news.all(), is_fenced).into()).len(),
        }
        0
    }
}

fn merged(mut known: &[Seen], news: &[Seen], is_fenced: bool) -> Vec<Seen> {
    let mut merged = Vec::with_capacity(known.len() + news.len());
    for &new in news {
        let new = Seen { visible: if is_fenced { new.visible } else { 0 }, ..new };
        while let [first, rest @ ..] = known
            && first.thread < new.thread
        {
            merged.push(*first);
            known = rest;
        }
        merged.push(match known {
            [same, rest @ ..] if same.thread == new.thread => {
                known = rest;
                Seen { over: same.over.max(new.over), visible: same.visible.max(new.visible), ..new }
            }
            _ => new,
        });
    }
    merged.extend_from_slice(known);
    merged
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_knows_what_a_plain_vector_would() {
        const THREADS: usize = 80;
        let (mut random, mut clocks) = (fastrand::Rng::with_seed(1), vec![Clock::default(); THREADS]);
        let mut plain = vec![[[0; 2]; THREADS]; THREADS];
        for time in 1..3000 {
            let (from, to, is_fenced) = (random.usize(..THREADS), random.usize(..THREADS), random.u8(..4) > 0);
            let stamp = Stamp { clock: clocks[from].clone(), thread: from as Thread, time };
            clocks[to].join(&stamp, is_fenced);
            let mut news = plain[from];
            news[from] = [time; 2];
            for (thread, (known, [over, visible])) in (0..).zip(plain[to].iter_mut().zip(news)) {
                *known = [known[0].max(over), known[1].max(if is_fenced { visible } else { 0 })];
                for (end, test) in known.iter().zip([Clock::is_over, Clock::is_visible]) {
                    assert!(!test(&clocks[to], thread, *end) && (*end == 0 || test(&clocks[to], thread, end - 1)));
                }
                assert_eq!(clocks[to].has_heard_of(thread..thread + 1), known[0] > 0);
            }
        }
    }
}
