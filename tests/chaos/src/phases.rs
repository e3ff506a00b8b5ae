//! What a job does between faults, and at its end.

use std::time::Instant;

use anyhow::{Result, anyhow, ensure};

use crate::holdings::Holdings;
use crate::job::{HANG, Job, State};
use crate::messages::{Event, Order};

impl Job<'_> {
    fn disband(&mut self) -> Result<()> {
        self.replace_the_dead()?;
        self.all().into_iter().try_for_each(|slot| self.order(slot, &Order::Leave))?;
        self.all().iter().try_for_each(|_| self.wait_for("leaving", |event| matches!(event, Event::Left).then_some(())))
    }

    /// Grows the communicator to all workers, or makes a new one. Returns how often that has failed.
    pub fn fill_up(&mut self) -> Result<usize> {
        let (started, mut failures) = (Instant::now(), 0);
        while self.members() != self.all() && !self.grow()? {
            ensure!(started.elapsed() < HANG, "the workers never all join");
            failures += 1;
            self.disband()?;
        }
        Ok(failures)
    }

    fn grow(&mut self) -> Result<bool> {
        let (members, ranks) = (self.members(), self.layout.slots());
        self.replace_the_dead()?;
        if self.members() != members || members.iter().any(|&slot| self.size_at(slot) != Some(members.len())) {
            return Ok(false);
        }
        members.iter().try_for_each(|&slot| self.order(slot, &Order::Grow))?;
        if members.is_empty() {
            self.order(0, &Order::Invite)?;
        }
        let invitation = self.wait_for("inviting", |event| match event {
            Event::Invited(id) => Some(Some(id)),
            Event::Shrinking(_) | Event::Idle(_) => Some(None),
            _ => None,
        });
        let Some(id) = invitation? else { return Ok(false) };
        for (rank, &slot) in (members.len()..).zip(self.all().difference(&members)) {
            self.order(slot, &Order::Join { id: id.clone(), rank, ranks })?;
        }
        let is_full = |job: &Self| (0..ranks).all(|slot| job.size_at(slot) == Some(ranks));
        let has_failed =
            |job: &Self| (0..ranks).any(|slot| matches!(job.state(slot), Some(State::Idle | State::Shrinking)));
        self.wait_until("growing", |job| is_full(job) || has_failed(job))?;
        Ok(is_full(self))
    }

    fn size_at(&self, slot: usize) -> Option<usize> {
        if let Some(State::Member { ranks, .. }) = self.state(slot) { Some(*ranks) } else { None }
    }

    /// Returns the gain of the last worker.
    fn check_holdings(&mut self) -> Result<Holdings> {
        let mut gain = Err(anyhow!("there is no worker"));
        self.all().into_iter().try_for_each(|slot| self.order(slot, &Order::Audit))?;
        for _ in self.all() {
            let own = self.wait_for("auditing", |event| match event {
                Event::Audited { before, after } => Some(after.since(before)),
                _ => None,
            })?;
            ensure!(own.is_flat(), "a worker has kept {own}");
            gain = Ok(own);
        }
        gain
    }

    pub fn audit(&mut self) -> Result<()> {
        self.disband().and_then(|()| self.check_holdings()).map(drop)
    }

    pub fn cycle(&mut self, cycles: usize) -> Result<Holdings> {
        self.order(0, &Order::Invite)?;
        let id = self.wait_for("inviting", |event| if let Event::Invited(id) = event { Some(id) } else { None })?;
        self.all().into_iter().try_for_each(|slot| self.order(slot, &Order::Cycle { id: id.clone(), cycles }))?;
        for _ in self.all() {
            let is_last = |event| Some(matches!(event, Event::Idle(_)));
            while !self.wait_for("cycling", is_last)? {}
        }
        self.check_holdings()
    }
}
