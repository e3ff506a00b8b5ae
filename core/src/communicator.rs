use std::sync::Arc;

use anyccl_net::Mesh;

use crate::algorithms::imported;
use crate::call_lock::CallLock;
use crate::device::{Control, Device, Executor, Located, Row, Task, Work};
use crate::network::Network;
use crate::planner::{self, Planner};
use crate::profile::{self, Api, Profiler, Stopwatch};
use crate::recovery::Recovery;
use crate::registry::Registry;
use crate::watch::Watch;
use crate::{
    Call, Collective, Config, Error, Footprint, Islands, Registration, Result, Roster, Scalar, Team, UniqueId, setup,
};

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

    /// All ranks call it. Those of one `colour` get a seat each in a new communicator, ordered by `key` and then by
    /// their rank in this one.
    pub fn split(&self, colour: Option<u32>, key: i64, give_up: &dyn Fn() -> bool) -> Result<Option<Seat>> {
        let agree = || self.in_council(give_up, |mesh, give_up| self.agree_on_split(mesh, colour, key, give_up));
        profile::timed(Api::Split, agree)
    }

    fn agree_on_split(
        &self,
        mesh: &Mesh,
        colour: Option<u32>,
        key: i64,
        is_aborted: &dyn Fn() -> bool,
    ) -> Result<Option<Seat>> {
        let wishes = mesh.exchange_unless(&(colour, key), is_aborted)?;
        let mut members: Vec<_> =
            (0..self.ranks).filter(|&rank| colour.is_some() && wishes[rank].0 == colour).collect();
        members.sort_by_key(|&rank| wishes[rank].1);
        // An id may hold a port, so only the first of each colour makes one.
        let network = Network { root: None, ..self.config().network.clone() };
        let id = (members.first() == Some(&self.rank)).then(|| UniqueId::with_network(&network));
        let made = id.as_ref().and_then(|id| id.as_ref().ok()).map(|id| id.to_bytes().to_vec());
        let ids = mesh.exchange_unless(&made, is_aborted)?;
        id.transpose()?;
        let Some(rank) = members.iter().position(|&rank| rank == self.rank) else { return Ok(None) };
        let id = ids[members[0]].as_ref().ok_or_else(|| Error::Connection(format!("rank {} has no id", members[0])))?;
        Ok(Some(Seat { id: UniqueId::from_bytes(id)?, rank, ranks: members.len() }))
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

    /// Finds the mistakes in a call without making it.
    pub fn validate(&self, call: &Call) -> Result<()> {
        // The other half of a transfer to oneself comes later.
        let footprint = planner::footprint(call, self.rank, self.ranks)?;
        let footprint =
            if call.shape.collective == Collective::Send { Footprint { output: 0, ..footprint } } else { footprint };
        footprint.admit(call)?;
        self.status()?;
        self.locate(call, &footprint)?;
        call.factor.map(|factor| self.locate_factor(factor, call)).transpose().map(drop)
    }

    /// On a CPU, returns when the call is done. On a GPU, when it is in `stream`.
    ///
    /// # Safety
    /// The buffers must stay valid, and otherwise untouched, until the call is done. `stream` must be live.
    #[inline(always)]
    pub unsafe fn submit(&self, call: &Call, stream: usize) -> Result<()> {
        let stopwatch = Stopwatch::start(&self.profiler.log);
        // SAFETY: passed on from the caller.
        unsafe { self.plan_and_launch(call, stream, stopwatch) }.map_err(|error| {
            stopwatch.inspect(|it| it.fail(call.shape.collective as u8));
            self.explain(error)
        })
    }

    #[inline(always)]
    unsafe fn plan_and_launch(&self, call: &Call, stream: usize, stopwatch: Option<Stopwatch<'_>>) -> Result<()> {
        if self.is_with_self(call) {
            return Err(unmatched_with_self());
        }
        let State { executor, planner } = &mut *self.state.lock();
        let task = planner.task(call, executor)?;
        if let Some(work) = self.work(task, call, stream)? {
            // SAFETY: passed on from the caller.
            unsafe { D::Executor::launch(&mut [Row { executor, works: &[work] }]) }?;
        }
        stopwatch.inspect(|it| it.stop(task));
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn is_with_self(&self, call: &Call) -> bool {
        call.shape.collective.is_transfer() && call.shape.root == self.rank
    }

    /// `None` if there is nothing to do.
    #[inline(always)]
    pub(crate) fn work<'a>(&self, task: &'a Task, call: &Call, stream: usize) -> Result<Option<Work<'a>>> {
        let (footprint, collective) = (&task.footprint, call.shape.collective);
        footprint.admit(call)?;
        self.status()?;
        let [input, output] = self.locate(call, footprint)?;
        let is_in_place = call.input == call.output;
        if task.bytes == 0 || self.ranks == 1 {
            let must_meet = collective.is_transfer() || (collective == Collective::Barrier && self.ranks > 1);
            if !must_meet && (task.bytes == 0 || (is_in_place && call.factor.is_none())) {
                return Ok(None);
            }
        }
        let scalar = match call.factor {
            Some(factor) => self.locate_factor(factor, call)?,
            None => Scalar::Bits(task.mean_scalar),
        };
        // In place, a direct all-to-all would overwrite what its peers are reading.
        let offers = task.direct.is_some() && !(is_in_place && collective == Collective::AllToAll);
        let translations = if offers { self.translations(input, output, footprint) } else { None };
        Ok(Some(Work { task, input: input.address, output: output.address, scalar, translations, stream }))
    }

    #[inline(always)]
    fn locate(&self, call: &Call, footprint: &Footprint) -> Result<[Located; 2]> {
        let (input, output) = ((call.input, footprint.input), (call.output, footprint.output));
        let locate = |(address, bytes)| self.device.locate(address, bytes);
        Ok(match (footprint.input, footprint.output) {
            (0, 0) => [Located { address: 0, shared_in_process: false }; 2],
            (0, _) => [locate(output)?; 2],
            (_, 0) => [locate(input)?; 2],
            _ if input == output => [locate(input)?; 2],
            _ => [locate(input)?, locate(output)?],
        })
    }

    #[inline(never)]
    fn locate_factor(&self, factor: Scalar, call: &Call) -> Result<Scalar> {
        match factor {
            Scalar::At(0) => Err(Error::InvalidArgument("the address of the factor is NULL".into())),
            Scalar::At(address) => Ok(Scalar::At(self.device.locate(address, call.shape.data_type.bytes())?.address)),
            Scalar::Bits(_) => Ok(factor),
        }
    }

    #[inline(never)]
    fn translations(&self, input: Located, output: Located, footprint: &Footprint) -> Option<[u16; 2]> {
        // A buffer that is not used has the other's address.
        let bytes = |own, other| if own == 0 { other } else { own };
        let input = self.registry.translation(input, bytes(footprint.input, footprint.output))?;
        Some([input, self.registry.translation(output, bytes(footprint.output, footprint.input))?])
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

#[cold]
pub(crate) fn unmatched_with_self() -> Error {
    Error::InvalidUsage("a rank's send to itself and its receive, of the same size, must be in one group".into())
}
