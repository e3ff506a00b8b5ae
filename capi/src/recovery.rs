//! Revoking, shrinking and growing communicators.

use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyccl::{Error, Shrunk};

use crate::comm::{Comm, Live, Phase};
use crate::errands::{Errand, Newborn, Place};
use crate::handles::Handle;
use crate::init::{self, RawId, child_of, cleared};
use crate::outcome::{Code, Result, invalid, misuse};
use crate::values::{Out, answer, array, natural, required};
use crate::versioned::Head;
use crate::{config, group};

/// Stops its calls at once, in a group too, and lets a thread that makes them end.
fn stop(comm: &Comm) -> Result<Arc<Live>> {
    /// Calls end at once. Whatever else keeps it busy is refused.
    const PATIENCE: Duration = Duration::from_secs(5);

    let (live, started) = (comm.intact()?, Instant::now());
    live.communicator.begin_revoking();
    comm.enter(Phase::Revoked);
    while comm.is_busy() && started.elapsed() < PATIENCE {
        std::thread::sleep(Duration::from_micros(200));
    }
    comm.settled()?;
    comm.forget_failure();
    Ok(live)
}

pub fn revoke(handle: Handle, flags: c_int) -> Result<Code> {
    if handle == Handle::NULL {
        return Ok(Code::Success);
    }
    group::defer_errand(handle, |comm| {
        if flags != 0 {
            return Err(invalid(format_args!("there are no revoke flags {flags:#x}")));
        }
        let live = stop(&comm)?;
        Ok(Some(Errand::new(comm, move |_, _| {
            live.communicator.revoke();
            Ok(())
        })))
    })
}

/// Without a list, the survivors agree on one.
pub unsafe fn shrink(
    parent: Handle,
    excluded: Option<(*const c_int, c_int)>,
    place: Option<Place>,
    config: *mut Head,
    flags: c_int,
) -> Result<Code> {
    const ABORT: c_int = 1;

    group::defer(|group| {
        let (place, parent) = (cleared(place)?, parent.comm()?);
        if flags & !ABORT != 0 {
            return Err(invalid(format_args!("there are no shrink flags {flags:#x}")));
        }
        let read = |(ranks, count)| {
            // SAFETY: the caller's pointer.
            let ranks = unsafe { array(ranks, natural(count, "excludeRanksCount")?, "excludeRanksList") }?;
            let ranks = ranks.iter().map(|&rank| natural(rank, "an excluded rank")).collect::<Result<Vec<_>>>()?;
            parent.intact()?.communicator.ranks_without(&ranks)?;
            Result::Ok(ranks)
        };
        let excluded = excluded.map(read).transpose()?;
        // SAFETY: the caller's pointer.
        let child = child_of(&parent, unsafe { config::wishes(config) }?)?;
        group.newborns.push(Newborn::announce(child.clone(), place));
        let live =
            if flags == ABORT || excluded.is_none() { stop(&parent) } else { parent.settled().and(parent.intact()) }?;
        group.errands.push(Errand::new(parent, move |parent, give_up| {
            let give_up = || give_up() || child.phase() == Phase::Ended || parent.phase() == Phase::Ended;
            let Shrunk { communicator, former_ranks, seat, .. } =
                live.communicator.shrink_unless(excluded.as_deref(), Some(&child.config), give_up)?;
            child.former_ranks.get_or_init(|| former_ranks);
            child.adopt(seat, communicator).map(|()| child.enter(Phase::Ready))
        }));
        Ok(())
    })
}

pub unsafe fn former_ranks(handle: Handle, ranks: *mut c_int) -> Result<()> {
    let comm = handle.comm()?;
    comm.seat()?;
    let former = comm.former_ranks.get().ok_or_else(|| misuse("the communicator was not made by a shrink"))?;
    required((!ranks.is_null()).then_some(()), "the array for the ranks")?;
    // SAFETY: it has an entry for each rank.
    former.iter().enumerate().for_each(|(rank, &former)| unsafe { ranks.add(rank).write(former as c_int) });
    Ok(())
}

pub fn unique_id(handle: Handle, id: Out<'_, RawId>) -> Result<()> {
    let (id, live) = (required(id, "the pointer for the id")?, handle.comm()?.ready_or_revoked()?);
    answer(Some(id), RawId(live.communicator.invite()?.to_bytes()))
}

/// As in NCCL, only new ranks need the id.
pub unsafe fn grow(
    parent: Handle,
    [rank, ranks]: [c_int; 2],
    id: *const RawId,
    place: Option<Place>,
    config: *mut Head,
) -> Result<Code> {
    if parent == Handle::NULL {
        // SAFETY: the caller's pointers.
        return unsafe { init::init_rank(place, [rank, ranks], (id, 1), config, null_mut()) };
    }
    group::defer(|group| {
        let (place, parent, ranks) = (cleared(place)?, parent.comm()?, natural(ranks, "the number of ranks")?);
        let live = parent.ready_or_revoked()?;
        if rank != -1 {
            return Err(invalid(format_args!("a rank of the communicator keeps its number and passes -1, not {rank}")));
        }
        // SAFETY: the caller's pointer.
        let child = child_of(&parent, unsafe { config::wishes(config) }?)?;
        group.newborns.push(Newborn::announce(child.clone(), place));
        group.errands.push(Errand::new(parent, move |parent, give_up| {
            let seat = live.communicator.seat_in_growth(ranks, || give_up() || child.phase() == Phase::Ended)?;
            child.join(seat, || give_up() || parent.phase() == Phase::Ended).map(|()| child.enter(Phase::Ready))
        }));
        Ok(())
    })
}

impl Comm {
    /// Its communicator, whether or not that has failed or is busy.
    fn intact(&self) -> Result<Arc<Live>> {
        match (self.phase(), self.live()) {
            (Phase::Ready | Phase::Revoked, Some(live)) => Ok(live),
            _ => self.ready().and(Err(Error::Aborted.into())),
        }
    }

    /// For a split or a growth.
    pub fn ready_or_revoked(&self) -> Result<Arc<Live>> {
        if self.settled_phase()? == Phase::Revoked { self.intact() } else { self.ready() }
    }
}
