//! What the calls of one rank share while a thread drives them: whom they wait for, and what has gone wrong.

use std::time::{Duration, Instant};

use anyccl_core::{Fault, FaultKind};

use crate::courtesy;
use crate::executor::Setting;
use crate::far::FarLink;
use crate::run::Workbench;
use crate::track::Track;

pub struct Rank<'a> {
    pub setting: &'a Setting,
    pub bench: &'a mut Workbench,
    /// The positions in the island that its tracks hear from.
    pub senders: u64,
    /// Those that they waited for in the last turn.
    pub awaited: u64,
    /// Whether a track has ended that turn without having to wait.
    pub can_go_on: bool,
    /// Those that had left before that turn.
    pub departed: u64,
    /// Since when it has waited for a far peer that has left.
    pub forsaken_since: Option<Instant>,
    pub fault: Option<Fault>,
}

impl<'a> Rank<'a> {
    pub fn new(setting: &'a Setting, bench: &'a mut Workbench) -> Self {
        Self {
            setting,
            bench,
            senders: 0,
            awaited: 0,
            can_go_on: false,
            departed: 0,
            forsaken_since: None,
            fault: None,
        }
    }

    #[inline]
    pub fn begin_turn(&mut self) {
        (self.awaited, self.can_go_on) = (0, false);
        if !self.setting.has_far_peers {
            return;
        }
        let push = |link: &mut FarLink| {
            link.is_awaited = false;
            link.push().map(drop).map_err(|error| self.setting.peers.fault_of(link.peer, &error))
        };
        let pushed = self.bench.far_links().try_for_each(push);
        if let Err(fault) = pushed {
            self.fail(fault);
        }
    }

    /// Whether to poll again rather than give a shared core away.
    pub fn lingers(&mut self, tracks: &[Track<'_>], progressed: bool) -> bool {
        let Workbench { courtesy, channels, .. } = self.bench;
        if progressed {
            courtesy.note_progress();
        }
        courtesy.keeps_core(|| {
            let (peers, mut waiting) = (courtesy::neighbours(self.setting), tracks.iter().filter(|it| !it.is_done));
            peers & (self.awaited | !self.senders) != 0
                || waiting.any(|track| track.run.awaits_any(peers, self.setting, channels))
        })
    }

    pub fn is_waiting(&mut self) -> bool {
        self.awaited != 0 || (self.setting.has_far_peers && self.bench.far_links().any(|link| link.is_busy()))
    }

    /// Returns whether it found something new.
    pub fn look_for_trouble(&mut self) -> bool {
        let (setting, head) = (self.setting, self.setting.head());
        // A peer may leave once it has done its part, so its departure counts only if a poll after it fails too.
        let missed = self.awaited & self.departed;
        let near =
            || (missed != 0).then(|| setting.fault_at(FaultKind::PeerDeparted, missed.trailing_zeros() as usize));
        if let Some(fault) = head.fault().or_else(near).or_else(|| self.far_departure()) {
            self.fail(fault);
            return true;
        }
        std::mem::replace(&mut self.departed, head.departed()) != self.departed
    }

    /// A far peer's data may be slower than the news that it has left. Usually its pipe closes, and tells sooner.
    fn far_departure(&mut self) -> Option<Fault> {
        const PATIENCE: Duration = Duration::from_secs(3);

        let is_forsaken = |link: &&mut FarLink| link.is_busy() && self.setting.control.has_departed_afar(link.peer);
        let peer = self.bench.far_links().find(is_forsaken)?.peer;
        let fault = Fault { kind: FaultKind::PeerDeparted, rank: self.setting.peers.team.rank, peer };
        (self.forsaken_since.get_or_insert_with(Instant::now).elapsed() > PATIENCE).then_some(fault)
    }

    #[cold]
    pub fn fail(&mut self, fault: Fault) {
        self.fault = Some(self.setting.raise(fault));
        self.bench.far_links().for_each(FarLink::close);
    }

    /// After a fault, since the caller may free its buffers as soon as the call returns.
    #[cold]
    pub fn await_peers_outside(&self) {
        /// A process that was stopped or killed while inside never comes out. It holds its own mapping.
        const PATIENCE_WITH_PROCESSES: Duration = Duration::from_millis(500);

        let (team, started) = (&self.setting.peers.team, Instant::now());
        for (inbox, &peer) in self.setting.inboxes.iter().zip(team.islands.around(team.rank)) {
            let may_come_out = || team.shares_process(peer) || started.elapsed() < PATIENCE_WITH_PROCESSES;
            while inbox.as_ref().is_some_and(|inbox| inbox.head().gate.is_inside()) && may_come_out() {
                std::thread::yield_now();
            }
        }
    }
}
