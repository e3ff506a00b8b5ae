//! Feeds the profiler. With `ANYCCL_PROFILE` unset, a call pays a few branches for it.

mod clock_watch;
mod settings;

use std::sync::Arc;

pub use anyccl_profile::clock::{now, ticks};
use anyccl_profile::format::{MOST_CALL_NAMES, MOST_DEVICE_CALL_NAMES, RankInfo};
use anyccl_profile::{DeviceCall, Names, ProcessLog};
pub use anyccl_profile::{RankLog, Span};
use clock_watch::ClockWatch;
pub use settings::Profiling;
use strum::VariantArray;

use crate::device::Task;
use crate::schedule::Form;
use crate::{Collective, Peers, Result, Team, journal};

/// The calls that are not collectives or transfers. Their names follow those.
#[derive(Clone, Copy, strum::Display, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Api {
    Group,
    Accumulate,
    Init,
    Split,
    Register,
    Destroy,
}

const _: () = assert!(
    Collective::ALL.len() <= MOST_DEVICE_CALL_NAMES && Collective::ALL.len() + Api::VARIANTS.len() <= MOST_CALL_NAMES
);

impl From<Api> for u8 {
    #[inline]
    fn from(call: Api) -> Self {
        Collective::ALL.len() as u8 + call as u8
    }
}

fn names() -> Names {
    let calls = Collective::ALL.iter().map(ToString::to_string).chain(Api::VARIANTS.iter().map(ToString::to_string));
    // Only GPUs have the last.
    Names { calls: calls.collect(), steps: Form::VARIANTS.iter().map(Form::to_string).chain(["list".into()]).collect() }
}

/// Times a call that is rare, or has no communicator yet.
pub(crate) fn timed<T>(call: Api, body: impl FnOnce() -> Result<T>) -> Result<T> {
    let began = settings::process_log().map(|log| (log, ticks()));
    let outcome = body();
    began.inspect(|(log, began)| log.note_call(call.into(), *began, outcome.is_err()));
    outcome
}

pub(crate) fn rank_log(team: &Team) -> Option<Arc<RankLog>> {
    let (log, card) = (settings::process_log()?, &team.members[team.rank].card);
    let info = RankInfo {
        communicator: team.name,
        rank: team.rank as u32,
        ranks: team.ranks() as u32,
        backend: card.backend.clone(),
        gpu: card.architecture.as_ref().map(|_| card.identity),
    };
    log.add_rank(&info).map(Arc::new)
}

/// A call that a device has finished, with its [`kinds`](journal::kinds). A collective has this `number` among them.
#[inline]
pub fn note_device_call(log: &RankLog, kinds: u32, bytes: u64, [start, end]: [u64; 2], number: u64) {
    let Some(&collective) = Collective::ALL.get(kinds as usize & 0xf) else { return };
    let call = match collective.is_transfer() {
        true => DeviceCall::Transfer,
        false => DeviceCall::Collective { number, needs_all: collective.needs_all() },
    };
    log.note_device_call(&Span { name: collective as u8, start, end, bytes, root: (kinds >> 16) as u16 }, call);
}

/// A call that is being timed on the CPU. It must end while its rank's calls are locked.
#[derive(Clone, Copy)]
pub struct Stopwatch<'a> {
    log: &'a RankLog,
    began: u64,
}

impl<'a> Stopwatch<'a> {
    #[inline(always)]
    pub fn start(log: &'a Option<Arc<RankLog>>) -> Option<Self> {
        let log = log.as_deref()?;
        std::hint::cold_path();
        Some(Self { log, began: ticks() })
    }

    /// For a call that is made in turns, and keeps when the first began.
    pub fn or_since(self, began: &mut Option<u64>) -> Self {
        Self { began: *began.get_or_insert(self.began), ..self }
    }

    #[inline(never)]
    pub fn stop_on_device(self, task: &Task) {
        let (kinds, number) = (journal::kinds(task), self.log.collectives());
        note_device_call(self.log, kinds, task.bytes as u64, [self.began, ticks()], number);
    }

    #[inline(never)]
    pub fn stop(self, task: &Task) {
        self.stop_as(task.shape.collective as u8, task.bytes, task.shape.root);
    }

    #[inline]
    pub(crate) fn stop_as(self, name: u8, bytes: usize, root: usize) {
        let span = Span { name, start: self.began, end: ticks(), bytes: bytes as u64, root: root as u16 };
        self.log.note_api_call(&span);
    }

    /// This needs no lock.
    #[cold]
    pub fn fail(self, name: u8) {
        self.log.process.note_call(name, self.began, true);
    }
}

/// A communicator's last field, so that it sees how long the others take to drop.
pub(crate) struct Profiler {
    pub log: Option<Arc<RankLog>>,
    clock_watch: Option<ClockWatch>,
    ending_since: Option<(&'static ProcessLog, u64)>,
}

impl Profiler {
    pub fn start(peers: &Arc<Peers>) -> Self {
        Self { log: peers.profile.clone(), clock_watch: ClockWatch::start(peers), ending_since: None }
    }

    pub fn begin_to_end(&mut self) {
        self.ending_since = self.log.as_ref().map(|log| (log.process, ticks()));
        self.clock_watch = None;
    }
}

impl Drop for Profiler {
    fn drop(&mut self) {
        self.ending_since.inspect(|(log, began)| log.note_call(Api::Destroy.into(), *began, false));
    }
}
