//! The steps that move no data.

use super::clock::Thread;
use super::run::{Counter, Halt, Need, Run};
use crate::program::{Action, Link, Origin, Step};

/// The other end of a rank's link.
pub fn opposite(rank: usize, link: Link) -> (usize, Link) {
    (link.peer, Link { peer: rank, ..link })
}

impl<'a> Run<'a> {
    pub fn step(&mut self, thread: Thread, Step { origin, action }: &'a Step) -> Result<(), Halt> {
        let rank = origin.rank;
        match *action {
            Action::Fold(ref fold) => self.fold(thread, fold, origin)?,
            Action::Signal { link, is_relaxed } => {
                let agent = self.agent(thread, Some(link));
                self.give(agent, Counter::Signals(rank, link), !is_relaxed, origin);
            }
            Action::Wait { link, is_relaxed } => {
                let (sender, end) = opposite(rank, link);
                self.take(thread, Counter::Signals(sender, end), !is_relaxed, origin)?;
            }
            Action::Flush(link) => {
                let agent = self.agent(thread, Some(link));
                self.join(thread, &self.stamp(agent), true);
            }
            Action::Release(id) => self.give(thread, Counter::Semaphore(rank, id), true, origin),
            Action::Acquire(id) => self.take(thread, Counter::Semaphore(rank, id), true, origin)?,
            Action::Barrier { id, blocks } => self.meet(thread, (rank, id), blocks)?,
            Action::Publish => {
                let stamp = self.stamp(thread);
                self.state(thread).published.push((origin.step, stamp));
            }
            Action::Await { block, step } => {
                let published = self.block(rank, block).map_or(&[][..], |it| &self.threads[it as usize].published);
                let first = published.get(published.partition_point(|&(done, _)| done < step));
                let (_, stamp) = first.ok_or(Halt::Waits(Need::Step { block, step }))?.clone();
                self.join(thread, &stamp, true);
            }
            Action::Repeat { from, unit, chunks } => {
                let iterations = (chunks as u64 * self.scenario.chunk_bytes).div_ceil(unit);
                let state = self.state(thread);
                state.iteration = (state.iteration + 1) % iterations;
                if state.iteration > 0 {
                    state.next = from.wrapping_sub(1);
                }
            }
        }
        Ok(())
    }

    fn give(&mut self, thread: Thread, counter: Counter, is_fenced: bool, origin: &'a Origin) {
        let stamp = self.stamp(thread);
        let tokens = self.counters.entry(counter).or_default();
        self.is_contended |= *tokens.giver.get_or_insert(thread) != thread;
        tokens.given.push_back((stamp, is_fenced, origin));
    }

    pub fn initial_tokens(&self, counter: Counter) -> usize {
        if let Counter::Semaphore(rank, id) = counter { self.program.ranks[rank].semaphores[id] } else { 0 }
    }

    fn take(&mut self, thread: Thread, counter: Counter, is_fenced: bool, origin: &'a Origin) -> Result<(), Halt> {
        let initial = self.initial_tokens(counter);
        let tokens = self.counters.entry(counter).or_default();
        self.is_contended |= tokens.taker.replace((thread, origin)).is_some_and(|(before, _)| before != thread);
        if tokens.initial_taken < initial {
            tokens.initial_taken += 1;
            return Ok(());
        }
        let (stamp, is_released, _) = tokens.given.pop_front().ok_or(Halt::Waits(Need::Token(counter)))?;
        self.join(thread, &stamp, is_fenced && is_released);
        Ok(())
    }

    /// The last block to arrive takes the others past the barrier.
    fn meet(&mut self, thread: Thread, key: (usize, usize), blocks: usize) -> Result<(), Halt> {
        let waits = Halt::Waits(Need::Barrier(key.1));
        if std::mem::replace(&mut self.state(thread).progress, 1) == 1 {
            return Err(waits);
        }
        let barrier = self.barriers.entry(key).or_default();
        barrier.arrived.push(thread);
        barrier.users.insert(thread);
        self.is_contended |= barrier.users.len() > blocks;
        if barrier.arrived.len() < blocks {
            return Err(waits);
        }
        let members = std::mem::take(&mut barrier.arrived);
        members.iter().for_each(|&member| self.join(thread, &self.stamp(member), true));
        for member in members {
            self.join(member, &self.stamp(thread), true);
            self.state(member).progress = 0;
            self.state(member).next += usize::from(member != thread);
        }
        Ok(())
    }
}
