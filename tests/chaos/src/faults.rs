//! What is done to a job whose workers are all in one communicator.

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use itertools::Itertools;
use rustix::process::Signal;
use strum::VariantArray;

use crate::job::{Job, Slots, State};
use crate::layout::Layout;
use crate::messages::{Event, Order};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, VariantArray)]
pub enum Fault {
    Kill,
    /// Up to all but one, at once.
    KillMany,
    /// Another rank dies while the rest shrink.
    KillTwice,
    /// A rank drops its communicator.
    Leave,
    /// A rank revokes it, and all shrink to the same ranks.
    Revoke,
    /// A process is stopped until the others have gone on without it.
    Freeze,
    /// Likewise while they shrink.
    FreezeInShrink,
    /// A machine is cut off until the others have gone on without it.
    Partition,
    /// A process is stopped for a moment.
    Pause,
    /// A machine loses its packets for a moment.
    Blip,
    /// A rank makes its next call after more than the limit of silence.
    Dawdle,
}

impl Fault {
    /// Those that must wait out a silence are rarer.
    fn weight(self, layout: &Layout) -> usize {
        match self {
            Self::Partition | Self::Blip if layout.machines.iter().all_equal() => 0,
            Self::Kill | Self::KillTwice => 5,
            Self::Partition => 4,
            Self::KillMany | Self::Leave | Self::Revoke | Self::Freeze | Self::Pause | Self::Blip => 2,
            Self::FreezeInShrink | Self::Dawdle => 1,
        }
    }

    pub fn draw(layout: &Layout, rng: &mut Rng) -> Self {
        let lots = Self::VARIANTS.iter().flat_map(|&fault| vec![fault; fault.weight(layout)]).collect_vec();
        lots[rng.usize(..lots.len())]
    }

    /// Returns the workers that it has not struck, but that have no communicator afterwards.
    pub fn strike(self, job: &mut Job, rng: &mut Rng) -> Result<Slots> {
        let mut victims = job.all().into_iter().collect_vec();
        rng.shuffle(&mut victims);
        let (first, second, limit) = (victims[0], victims[1], job.heartbeat_limit);
        let machine = job.layout.machines[first];
        let most = (victims.len() - 1) / if job.is_shaken { 2 } else { 1 };
        job.settle(&job.all())?;
        sleep(Duration::from_micros(rng.u64(..3000)));
        job.note(format!("{self:?}"));
        job.is_shaken |= matches!(self, Self::Blip | Self::Pause);
        let struck: Slots = match self {
            _ if job.members() != job.all() => Slots::new(),
            Self::Kill | Self::KillMany => {
                victims.truncate(if self == Self::Kill { 1 } else { rng.usize(1..=most) });
                victims.iter().for_each(|&slot| job.kill(slot));
                victims.into_iter().collect()
            }
            Self::KillTwice => {
                job.kill(first);
                await_shrink(job, rng)?;
                victims.truncate(most.min(2));
                victims[1..].iter().for_each(|&slot| job.kill(slot));
                victims.into_iter().collect()
            }
            Self::Leave => {
                job.order(first, &Order::Leave)?;
                job.wait_for("leaving", |event| matches!(event, Event::Left).then_some(()))?;
                [first].into()
            }
            Self::Revoke => {
                job.order(first, &Order::Revoke)?;
                await_shrink(job, rng).map(|()| Slots::new())?
            }
            Self::Freeze | Self::FreezeInShrink => {
                if self == Self::FreezeInShrink {
                    job.order(second, &Order::Revoke)?;
                    await_shrink(job, rng)?;
                }
                job.signal(first, Signal::STOP)?;
                job.settle(&(&job.all() - &[first].into()))?;
                job.signal(first, Signal::CONT)?;
                [first].into()
            }
            Self::Partition => {
                let minority: Slots = job.layout.machines.iter().positions(|&it| it == machine).collect();
                job.machines.cut_off(machine)?;
                job.settle(&(&job.all() - &minority))?;
                if rng.u8(..3) == 0 {
                    job.settle(&minority)?;
                }
                job.note("the machine is reconnected".into());
                job.machines.reconnect(machine)?;
                // Of two halves, either may be the one that goes on.
                let has_lost = |slot: &usize| job.state(*slot) == Some(&State::Idle);
                let others = &job.all() - &minority;
                if others.len() == minority.len() && others.iter().all(has_lost) { others } else { minority }
            }
            Self::Pause => {
                job.signal(first, Signal::STOP)?;
                sleep(limit.mul_f64(rng.f64() / 4.0));
                job.signal(first, Signal::CONT).map(|()| Slots::new())?
            }
            Self::Blip => {
                job.machines.cut_off(machine)?;
                sleep(Duration::from_millis(rng.u64(..20)));
                job.machines.reconnect(machine).map(|()| Slots::new())?
            }
            Self::Dawdle => {
                job.order(first, &Order::Dawdle(limit.mul_f64(1.25)))?;
                job.wait_for("dawdling", |event| matches!(event, Event::Dawdled | Event::Idle(_)).then(Slots::new))?
            }
        };
        job.settle(&job.all())?;
        Ok(&(&job.all() - &job.members()) - &struck)
    }
}

/// Returns at some moment of it.
fn await_shrink(job: &mut Job, rng: &mut Rng) -> Result<()> {
    job.wait_for("a failure's spread", |event| matches!(event, Event::Shrinking(_)).then_some(()))?;
    sleep(Duration::from_micros(rng.u64(..20_000) >> rng.u8(..4)));
    Ok(())
}
