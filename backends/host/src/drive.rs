//! One thread takes turns among the calls that it makes, and rests when all of them wait.

use std::time::{Duration, Instant};

use anyccl_core::arena::{Bump, List, with_arena};
use anyccl_core::device::{self, Row, Task, Work};
use anyccl_core::profile::Stopwatch;
use anyccl_core::{Fault, FaultKind, Result};
use smallvec::SmallVec;

use crate::courtesy;
use crate::executor::{HostExecutor, Setting};
use crate::far::FarLink;
use crate::inbox::{CHANNELS, LANES, TRANSFER_CHANNEL};
use crate::lane::Halt;
use crate::run::{Run, Workbench};
use crate::transfer::{Transfer, Turn};
use crate::wait::Backoff;

/// # Safety
/// The work's buffers must be valid, and otherwise untouched, until this returns.
#[inline(always)]
pub unsafe fn one(executor: &mut HostExecutor, work: &Work<'_>) -> Result<()> {
    let HostExecutor { bench, setting } = executor;
    let stopwatch = Stopwatch::start(&setting.peers.profile);
    // SAFETY: passed on from the caller.
    unsafe {
        let mut run = Run::new(work, setting, bench);
        match run.hurry(setting, bench, true) {
            Ok(()) => {}
            // A fault shows again.
            Err(_) => carry_on(setting, bench, run)?,
        }
    }
    stopwatch.inspect(|it| it.stop_on_device(work.task));
    Ok(())
}

#[inline(never)]
unsafe fn carry_on<'a>(setting: &'a Setting, bench: &'a mut Workbench, run: Run<'a>) -> Result<()> {
    let mut rank = Rank { senders: run.senders(), ..Rank::new(setting, bench) };
    // SAFETY: passed on from the caller.
    unsafe { drive(std::slice::from_mut(&mut rank), &mut [Track::new(0, run, &[])]) }
}

/// # Safety
/// As for [`one`], for each work.
#[inline(never)]
pub unsafe fn many(rows: &mut [Row<'_, HostExecutor>]) -> Result<()> {
    // SAFETY: passed on from the caller.
    with_arena(|arena| unsafe { many_in(rows, arena) })
}

#[inline(always)]
unsafe fn many_in(rows: &mut [Row<'_, HostExecutor>], arena: &Bump) -> Result<()> {
    let is_one_rank = rows.len() == 1;
    let (mut ranks, mut tracks) = (List::new_in(arena), List::new_in(arena));
    for Row { executor: HostExecutor { bench, setting }, works } in rows {
        let may_hurry = !setting.has_far_peers && setting.peers.profile.is_none();
        // A copy to oneself comes after the other sends, where it fills the time that the peers' messages take.
        let own = device::Track::Send(setting.peers.team.rank);
        let (before, rest) = works.split_at(works.partition_point(|work| work.task.track < own));
        let (copies, rest) = rest.split_at(rest.partition_point(|work| work.task.track == own));
        let (sends, receives) = rest.split_at(rest.partition_point(|work| work.task.track < device::Track::Recv(0)));
        let (mut left, mut senders) = (works.len(), 0);
        for part in [before, sends, copies, receives] {
            for works in part.chunk_by(|a, b| a.task.track == b.task.track) {
                // SAFETY: passed on from the caller.
                let mut run = unsafe { Run::new(&works[0], setting, bench) };
                (left, senders) = (left - works.len(), senders | run.senders());
                if may_hurry && works.len() == 1 && run.is_one_tile() {
                    let has_thread = is_one_rank && left == 0 && tracks.is_empty();
                    // SAFETY: likewise.
                    if unsafe { run.hurry(setting, bench, has_thread) }.is_ok() {
                        continue;
                    }
                }
                let timed = Stopwatch::start(&setting.peers.profile).map(|it| (it, works[0].task));
                tracks.reserve(left + 1);
                tracks.push(Track {
                    timed,
                    takes_turns: works[0].task.track != own,
                    ..Track::new(ranks.len(), run, &works[1..])
                });
            }
        }
        if is_one_rank && tracks.is_empty() {
            return Ok(());
        }
        ranks.push(Rank { senders, ..Rank::new(setting, bench) });
    }
    // SAFETY: passed on from the caller.
    unsafe { drive(&mut ranks, &mut tracks) }
}

/// One turn of a transfer, which keeps what the next needs.
///
/// # Safety
/// As for [`take_turn`](crate::Communicator::take_turn).
pub unsafe fn turn(executor: &mut HostExecutor, work: &Work<'_>, transfer: &mut Transfer) -> Result<Turn> {
    let HostExecutor { bench, setting } = executor;
    let run = match transfer.progress {
        Some(progress) => Run::resume(work, setting, progress),
        // SAFETY: a transfer has no scalar.
        None => unsafe { Run::new(work, setting, bench) },
    };
    let stopwatch = Stopwatch::start(&setting.peers.profile).map(|it| it.or_since(&mut transfer.began));
    let timed = stopwatch.map(|it| (it, work.task));
    let mut track = Track { is_done: transfer.is_handed_over, timed, ..Track::new(0, run, &[]) };
    let mut rank = Rank::new(setting, bench);
    (rank.departed, rank.forsaken_since) = (setting.head().departed(), transfer.forsaken_since);
    rank.begin_turn();
    // SAFETY: passed on from the caller.
    let progressed = !track.is_done && unsafe { track.advance(&mut rank) };
    let is_sending = |link: &mut FarLink| work.task.track == device::Track::Send(link.peer) && link.is_busy();
    let is_done = track.is_done && !rank.bench.far_links().any(is_sending);
    if !is_done && !progressed {
        rank.look_for_trouble();
    }
    (transfer.progress, transfer.is_handed_over) = (Some(track.run.progress), track.is_done);
    transfer.forsaken_since = rank.forsaken_since.filter(|_| !progressed);
    match rank.fault {
        Some(fault) => Err(fault.to_error(setting.peers.team.rank)),
        None if is_done => {
            stopwatch.inspect(|it| it.stop(work.task));
            Ok(Turn::Done)
        }
        None => Ok(if progressed { Turn::Moved } else { Turn::Stuck }),
    }
}

struct Rank<'a> {
    setting: &'a Setting,
    bench: &'a mut Workbench,
    /// The positions in the island that its tracks hear from.
    senders: u64,
    /// Those that they waited for in the last turn.
    awaited: u64,
    /// Whether a track has ended that turn without having to wait.
    can_go_on: bool,
    /// Those that had left before that turn.
    departed: u64,
    /// Since when it has waited for a far peer that has left.
    forsaken_since: Option<Instant>,
    fault: Option<Fault>,
}

/// Some of a rank's works, on their way.
struct Track<'a> {
    rank: usize,
    run: Run<'a>,
    later: &'a [Work<'a>],
    is_done: bool,
    /// Whether a transfer lets the others go after each tile. A rank then sends in the slot that it has just emptied.
    takes_turns: bool,
    /// The positions in the island that it waited for in the last turn.
    awaited: u64,
    /// Its current work, if that is for the track to time.
    timed: Option<(Stopwatch<'a>, &'a Task)>,
}

/// Returns when each track has finished, and all that it sent is on its way, or its rank has failed.
unsafe fn drive<'a>(ranks: &mut [Rank<'a>], tracks: &mut [Track<'a>]) -> Result<()> {
    let crowded = match ranks {
        [Rank { setting, bench, .. }] => {
            bench.courtesy.begin_wait(setting);
            bench.courtesy.shares_core(setting)
        }
        _ => ranks[0].setting.crowded && ranks.len() < ranks[0].setting.peers.team.ranks(),
    };
    let has_far_peers = ranks.iter().any(|rank| rank.setting.has_far_peers);
    let mut backoff = Backoff::new(crowded, has_far_peers);
    loop {
        let mut progressed = false;
        ranks.iter_mut().for_each(Rank::begin_turn);
        for track in tracks.iter_mut().filter(|track| !track.is_done) {
            // SAFETY: passed on from the caller.
            progressed |= unsafe { track.advance(&mut ranks[track.rank]) };
        }
        if tracks.iter().all(|track| track.is_done) && !ranks.iter_mut().any(Rank::is_waiting) {
            let outcome =
                |rank: &Rank<'_>| rank.fault.map_or(Ok(()), |fault| Err(fault.to_error(rank.setting.peers.team.rank)));
            return ranks.iter().try_for_each(outcome);
        }
        if progressed {
            backoff = Backoff::new(crowded, has_far_peers);
            ranks.iter_mut().for_each(|rank| rank.forsaken_since = None);
        }
        if ranks.iter().any(|rank| rank.can_go_on) {
            continue;
        }
        let lingers = match ranks {
            [rank] if rank.setting.crowded && !has_far_peers => rank.lingers(tracks, progressed),
            _ => false,
        };
        if !lingers && !backoff.spin() {
            rest(ranks, tracks, &mut backoff);
        }
    }
}

#[inline(never)]
fn rest(ranks: &mut [Rank<'_>], tracks: &[Track<'_>], backoff: &mut Backoff) {
    let mut changed = false;
    for rank in ranks.iter_mut() {
        changed |= rank.is_waiting() && (rank.fault.is_some() || rank.look_for_trouble());
    }
    if changed || backoff.yields() {
        return;
    }
    for tracks in tracks.chunk_by(|a, b| a.rank == b.rank) {
        let Rank { setting, bench, .. } = &ranks[tracks[0].rank];
        bench.recorder.note_waits(tracks.iter().flat_map(|track| track.waits(setting, bench)));
    }
    let (mut doorbells, mut files, mut may_sleep) = (SmallVec::<[_; 16]>::new(), Vec::new(), true);
    for rank in ranks {
        doorbells.extend((rank.awaited != 0).then(|| &rank.setting.head().doorbell.0));
        for link in rank.bench.far_links().filter(|link| link.is_busy()) {
            may_sleep &= link.prepare_to_sleep(&mut files);
        }
    }
    match (may_sleep, &doorbells[..]) {
        (false, _) => std::thread::yield_now(),
        (true, [doorbell, others @ ..]) if files.is_empty() => backoff.sleep(doorbell, others.is_empty()),
        (true, _) => backoff.sleep_on(&mut files, doorbells.is_empty()),
    }
}

impl<'a> Track<'a> {
    fn new(rank: usize, run: Run<'a>, later: &'a [Work<'a>]) -> Self {
        Self { rank, run, later, is_done: false, takes_turns: false, awaited: 0, timed: None }
    }

    /// The peers that it waited for in the last turn. One that is done may still wait for a pipe to take its data.
    fn waits(&self, setting: &Setting, bench: &Workbench) -> impl Iterator<Item = (device::Track, usize)> {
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
    unsafe fn advance(&mut self, rank: &mut Rank<'a>) -> bool {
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

impl<'a> Rank<'a> {
    fn new(setting: &'a Setting, bench: &'a mut Workbench) -> Self {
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
    fn begin_turn(&mut self) {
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
    fn lingers(&mut self, tracks: &[Track<'_>], progressed: bool) -> bool {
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

    fn is_waiting(&mut self) -> bool {
        self.awaited != 0 || (self.setting.has_far_peers && self.bench.far_links().any(|link| link.is_busy()))
    }

    /// Returns whether it found something new.
    fn look_for_trouble(&mut self) -> bool {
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
    fn fail(&mut self, fault: Fault) {
        self.fault = Some(self.setting.raise(fault));
        self.bench.far_links().for_each(FarLink::close);
    }

    /// After a fault, since the caller may free its buffers as soon as the call returns.
    #[cold]
    fn await_peers_outside(&self) {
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
