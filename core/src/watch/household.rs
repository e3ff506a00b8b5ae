//! The CPU ranks of this process. A call of one blocks its thread, and if there is no other, all the rest with it.

use std::fs;
use std::sync::{Arc, Weak};

use anyccl_net::between_forks;
use parking_lot::Mutex;

use super::desk::Desk;
use super::standing::Place;
use crate::Peers;
use crate::journal::Wait;

/// The library's threads that never make a call.
const SERVANTS: [&str; 6] = ["clock", "control", "dial", "ids", "request", "watch"];

#[derive(Clone)]
pub struct Resident {
    /// A forked child has its parent's list, and none of those threads.
    process: u32,
    pub place: Place,
    pub desk: Weak<Desk>,
    pub peers: Weak<Peers>,
}

static RESIDENTS: Mutex<Vec<Resident>> = Mutex::new(Vec::new());

pub fn move_in(desk: &Arc<Desk>, peers: &Arc<Peers>) {
    let (process, place) = (std::process::id(), desk.place());
    let resident = Resident { process, place, desk: Arc::downgrade(desk), peers: Arc::downgrade(peers) };
    between_forks(|| {
        let mut residents = RESIDENTS.lock();
        residents.retain(|resident| resident.peers.strong_count() > 0);
        residents.push(resident);
    });
}

/// The ranks of other communicators that live with this one.
pub fn housemates(place: Place) -> Vec<Resident> {
    let (mut all, process) = (between_forks(|| RESIDENTS.lock().clone()), std::process::id());
    let is_resident = all.iter().any(|resident| resident.place == place);
    all.retain(|it| is_resident && it.process == process && it.peers.strong_count() > 0);
    all.retain(|it| it.place.communicator != place.communicator);
    all
}

/// Whether only one thread of this process could make a call.
pub fn has_one_thread() -> bool {
    let is_servant = |thread: &fs::DirEntry| {
        let name = fs::read_to_string(thread.path().join("comm")).unwrap_or_default();
        name.trim_end().strip_prefix("anyccl-").is_some_and(|name| SERVANTS.contains(&name))
    };
    let others = |threads: fs::ReadDir| threads.filter(|thread| !thread.as_ref().is_ok_and(is_servant)).take(2).count();
    fs::read_dir("/proc/self/task").is_ok_and(|threads| others(threads) == 1)
}

/// Waits in other communicators, which must end before this rank can begin a call.
pub fn waits_that_hold(place: Place) -> Vec<(Place, Wait)> {
    let waits_of = |resident: Resident| {
        let waits = resident.desk.upgrade().map_or(Vec::new(), |desk| desk.waits(&desk.state.lock()));
        waits.into_iter().map(move |wait| (resident.place, wait))
    };
    let waits: Vec<_> = housemates(place).into_iter().flat_map(waits_of).take(crate::journal::WAITS).collect();
    if !waits.is_empty() && has_one_thread() { waits } else { Vec::new() }
}
