//! One thread takes turns among the calls that it makes, and rests when all of them wait.

use anyccl_core::Result;
use anyccl_core::arena::{Bump, List, with_arena};
use anyccl_core::device::{self, Row, Work};
use anyccl_core::profile::Stopwatch;
use smallvec::SmallVec;

use crate::executor::{HostExecutor, Setting};
use crate::far::FarLink;
use crate::rank::Rank;
use crate::run::{Run, Workbench};
use crate::track::Track;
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
