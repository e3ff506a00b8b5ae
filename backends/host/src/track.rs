//! Calls that must follow each other: a rank's collectives, or its transfers in one direction with one peer.

use anyccl_core::device::{self, Task, Work};
use anyccl_core::profile::Stopwatch;

use crate::executor::Setting;
use crate::inbox::{CHANNELS, LANES, TRANSFER_CHANNEL};
use crate::lane::Halt;
use crate::rank::Rank;
use crate::run::{Run, Workbench};

/// Some of a rank's works, on their way.
pub struct Track<'a> {
    pub rank: usize,
    pub run: Run<'a>,
    pub later: &'a [Work<'a>],
    pub is_done: bool,
    /// Whether a transfer lets the others go after each tile. A rank then sends in the slot that it has just emptied.
    pub takes_turns: bool,
    /// The positions in the island that it waited for in the last turn.
    pub awaited: u64,
    /// Its current work, if that is for the track to time.
    pub timed: Option<(Stopwatch<'a>, &'a Task)>,
}

impl<'a> Track<'a> {
    pub fn new(rank: usize, run: Run<'a>, later: &'a [Work<'a>]) -> Self {
        Self { rank, run, later, is_done: false, takes_turns: false, awaited: 0, timed: None }
    }

    /// The peers that it waited for in the last turn. One that is done may still wait for a pipe to take its data.
    pub fn waits(&self, setting: &Setting, bench: &Workbench) -> impl Iterator<Item = (device::Track, usize)> {
        let (team, track) = (&setting.peers.team, self.run.track());
        let near = team.islands.around(team.rank).iter().enumerate();
        let near = near.filter(|(position, _)| !self.is_done && self.awaited >> position & 1 != 0);
        let channels = if track == device::Track::Collectives { 0..LANES } else { TRANSFER_CHANNEL..CHANNELS };
        let far = bench.channels[channels].iter().flat_map(|channel| &channel.far_links).filter(move |link| {
            let is_unfinished = !self.is_done || !link.is_awaited;
            match track {
                device::Track::Collectives => is_unfinished && link.is_busy(),
                device::Track::Send(peer) => peer == link.peer && is_unfinished && link.is_busy(),
                device::Track::Recv(peer) => peer == link.peer && !self.is_done,
            }
        });
        near.map(|(_, &peer)| peer).chain(far.map(|link| link.peer)).map(move |peer| (track, peer))
    }

    /// Returns whether anything got done.
    ///
    /// # Safety
    /// Its works' buffers must be valid.
    pub unsafe fn advance(&mut self, rank: &mut Rank<'a>) -> bool {
        let mut progressed = false;
        while rank.fault.is_none() {
            let before = self.run.progress;
            // SAFETY: passed on from the caller.
            let outcome = unsafe { self.run.advance(rank.setting, rank.bench, self.takes_turns) };
            if let (Ok(()), Some((stopwatch, task))) = (outcome, self.timed) {
                stopwatch.stop_on_device(task);
                self.timed = Stopwatch::start(&rank.setting.peers.profile).zip(self.later.first().map(|it| it.task));
            }
            match (outcome, self.later.split_first()) {
                (Ok(()), Some((work, later))) => {
                    // SAFETY: passed on from the caller.
                    (self.run, self.later) = (unsafe { Run::new(work, rank.setting, rank.bench) }, later);
                    progressed = true;
                }
                (Ok(()), None) => break,
                (Err(Halt::Failed(fault)), _) => rank.fail(fault),
                (Err(Halt::Paused), _) => {
                    (self.awaited, rank.can_go_on) = (0, true);
                    return true;
                }
                (Err(Halt::Blocked(peers)), _) => {
                    (self.awaited, rank.awaited) = (peers, rank.awaited | peers);
                    return progressed || self.run.progress != before;
                }
            }
        }
        if rank.fault.is_some() && self.run.has_offered() {
            rank.await_peers_outside();
        }
        self.is_done = true;
        true
    }
}
