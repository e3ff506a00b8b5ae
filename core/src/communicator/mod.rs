mod split;
mod submit;

use std::sync::Arc;

use anyccl_net::Mesh;

use crate::algorithms::imported;
use crate::call_lock::CallLock;
use crate::device::{Control, Device, Executor};
use crate::planner::Planner;
use crate::profile::{self, Api, Profiler};
use crate::recovery::Recovery;
use crate::registry::Registry;
use crate::watch::Watch;
use crate::{Config, Error, Islands, Registration, Result, Roster, Team, UniqueId, setup};
pub(crate) use submit::unmatched_with_self;

pub(crate) struct State<E> {
    pub executor: E,
    pub planner: Planner,
}

/// One rank of a communicator.
pub struct Communicator<D: Device> {
    // The executor comes first so that it stops, and unmaps its peers, before they hear that this rank has left.
    pub(crate) state: CallLock<State<D::Executor>>,
    // It outlasts the executor, whose last calls may need it to end their waits.
    watch: Watch,
    registry: Arc<Registry>,
    control: Arc<<D::Executor as Executor>::Control>,
    pub(crate) recovery: Recovery,
    device: D,
    name: u128,
    rank: usize,
    ranks: usize,
    pub(crate) profiler: Profiler,
}

impl<D: Device> Drop for Communicator<D> {
    fn drop(&mut self) {
        self.profiler.begin_to_end();
    }
}

impl<D: Device> Communicator<D> {
    /// Returns when all ranks have joined.
    pub fn new(device: D, id: UniqueId, rank: usize, ranks: usize, config: &Config) -> Result<Self> {
        Self::join(device, Seat::new(id, rank, ranks)?, config, &|| false)
    }

    /// While it waits for the other ranks, it asks now and then whether to give up.
    pub fn join(device: D, seat: Seat, config: &Config, give_up: &dyn Fn() -> bool) -> Result<Self> {
        profile::timed(Api::Init, || Self::set_up(device, seat, config, give_up))
    }

    fn set_up(device: D, seat: Seat, config: &Config, give_up: &dyn Fn() -> bool) -> Result<Self> {
        let (peers, Seat { id, rank, ranks }) = (Arc::new(setup::meet(&device, seat, config, give_up)?), seat);
        let (executor, model) = setup::connect(&device, &peers, give_up)?;
        let tuning = model.system().tuning;
        let Team { members, islands, name, .. } = &peers.team;
        let (backend, name) = (&members[rank].card.backend, *name);
        log::info!(
            "rank {rank} of {ranks} has joined {id:?} on the {backend} backend, with {} channels and {} islands",
            tuning.channels,
            islands.all().len()
        );
        let planner = Planner::new(rank, model);
        Ok(Self {
            watch: Watch::start(peers.clone(), executor.control())?,
            profiler: Profiler::start(&peers),
            control: executor.control(),
            state: CallLock::new(State { executor, planner }),
            registry: Arc::new(Registry::new(peers, tuning.reaches_buffers)),
            recovery: Recovery::default(),
            device,
            name,
            rank,
            ranks,
        })
    }

    pub fn rank(&self) -> usize {
        self.rank
    }

    pub fn ranks(&self) -> usize {
        self.ranks
    }

    /// Orders communicators alike in every process.
    pub(crate) fn key(&self) -> (u128, usize, usize) {
        (self.name, self.rank, std::ptr::from_ref(self) as usize)
    }

    /// The error that has stopped this communicator, if one has.
    #[inline]
    pub fn status(&self) -> Result<()> {
        self.control.fault().map_or(Ok(()), |fault| Err(self.recovery.explain(self.watch.explain(fault))))
    }

    /// As [`status`](Self::status), but a rank that has died is an error even if no call has needed it yet.
    pub fn health(&self) -> Result<()> {
        self.status().and_then(|()| self.watch.death())
    }

    pub(crate) fn has_stopped(&self) -> bool {
        self.control.fault().is_some()
    }

    /// Replaces a call's error by its first cause, if the communicator has stopped.
    #[cold]
    pub fn explain(&self, error: Error) -> Error {
        self.recovery.explain(self.watch.explain_error(error))
    }

    /// Ends this rank's calls with an error, from any thread. Peers get one as soon as they need this rank.
    pub fn abort(&self) {
        self.control.abort();
        self.watch.hurry();
        self.registry.peers.withdraw();
    }

    /// Lets the peers map a buffer, so that calls on it need no copy. It is not collective.
    ///
    /// # Safety
    /// The buffer must outlive the registration.
    pub unsafe fn register(&self, address: usize, bytes: usize) -> Result<Registration> {
        if address == 0 || bytes == 0 || address.checked_add(bytes).is_none() {
            return Err(Error::InvalidArgument(format!("cannot register {bytes} bytes at {address:#x}")));
        }
        profile::timed(Api::Register, || self.registry.register(&self.device, &*self.control, address, bytes))
    }

    /// Waits for a call that another thread is making.
    pub fn with_executor<R>(&self, body: impl FnOnce(&D::Executor) -> R) -> R {
        body(&self.state.lock().executor)
    }

    pub(crate) fn mesh(&self) -> &Mesh {
        &self.registry.peers.mesh
    }

    pub fn roster(&self) -> Roster {
        self.registry.peers.roster()
    }

    pub fn config(&self) -> &Config {
        self.registry.peers.team.config()
    }

    /// All ranks call it, before any other call. The plans that the configuration names then serve the ordinary calls.
    pub fn with_plans(self, load: imported::Loader<'_>, give_up: &dyn Fn() -> bool) -> Result<Self> {
        self.state.lock().planner.imports.serving = imported::agree(&self.registry.peers, load, give_up)?;
        Ok(self)
    }

    pub(crate) fn team(&self) -> &Team {
        &self.registry.peers.team
    }

    pub(crate) fn device(&self) -> &D {
        &self.device
    }

    pub fn islands(&self) -> &Islands {
        &self.registry.peers.team.islands
    }

    pub fn architecture_of(&self, rank: usize) -> Option<&str> {
        self.registry.peers.team.members.get(rank)?.card.architecture.as_deref()
    }
}

/// A rank's place in a communicator that it has yet to join.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Seat {
    pub id: UniqueId,
    pub rank: usize,
    pub ranks: usize,
}
