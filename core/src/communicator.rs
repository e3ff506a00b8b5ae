use std::sync::Arc;

use parking_lot::Mutex;

use crate::device::{Control, Device, Executor, Row, Work};
use crate::planner::Planner;
use crate::registry::{Agent, Registry};
use crate::{Call, Config, Error, Registration, Result, UniqueId, setup};

pub(crate) struct State<E> {
    pub executor: E,
    planner: Planner,
}

/// One rank of a communicator.
pub struct Communicator<D: Device> {
    // The executor comes first so that it stops, and unmaps its peers, before they hear that this rank has left.
    pub(crate) state: Mutex<State<D::Executor>>,
    registry: Arc<Registry>,
    control: Arc<<D::Executor as Executor>::Control>,
    device: D,
    name: u128,
    rank: usize,
    ranks: usize,
}

impl<D: Device> Communicator<D> {
    /// Returns when all ranks have joined.
    pub fn new(device: D, id: UniqueId, rank: usize, ranks: usize, config: &Config) -> Result<Self> {
        let (mut mesh, team) = setup::meet(&device, id, rank, ranks, config)?;
        let executor = setup::connect(&device, &mut mesh, &team, |mesh, executor| {
            mesh.serve(Arc::new(Agent::new(device.clone(), executor.control())));
        })?;
        log::info!("rank {rank} of {ranks} has joined {id:?} on the {} backend", team.members[rank].card.backend);
        let planner = Planner::new(rank, ranks, config.clone(), executor.tuning());
        Ok(Self {
            control: executor.control(),
            state: Mutex::new(State { executor, planner }),
            registry: Arc::new(Registry::new(mesh, team)),
            device,
            name: id.name(),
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
        self.control.fault().map_or(Ok(()), |fault| Err(fault.to_error(self.rank)))
    }

    /// Ends this rank's calls with an error, from any thread. Peers get one as soon as they need this rank.
    pub fn abort(&self) {
        self.control.abort();
        if let Err(error) = self.registry.mesh.withdraw() {
            log::warn!("rank {}: could not tell its peers of an abort: {error}", self.rank);
        }
    }

    /// Lets the peers map a buffer, so that calls on it need no copy. It is not collective.
    ///
    /// # Safety
    /// The buffer must outlive the registration.
    pub unsafe fn register(&self, address: usize, bytes: usize) -> Result<Registration> {
        if address == 0 || bytes == 0 || address.checked_add(bytes).is_none() {
            return Err(Error::InvalidArgument(format!("cannot register {bytes} bytes at {address:#x}")));
        }
        self.registry.register(&self.device, &*self.control, address, bytes)
    }

    /// Finds the mistakes in a call without making it.
    pub fn validate(&self, call: &Call) -> Result<()> {
        let bytes = call.validate()?;
        self.status()?;
        if bytes > 0 {
            self.device.locate(call.input, bytes)?;
            self.device.locate(call.output, bytes)?;
        }
        Ok(())
    }

    /// On a CPU, returns when the call is done. On a GPU, when it is in `stream`.
    ///
    /// # Safety
    /// The buffers must stay valid, and otherwise untouched, until the call is done. `stream` must be live.
    #[inline]
    pub unsafe fn submit(&self, call: &Call, stream: usize) -> Result<()> {
        let state = &mut *self.state.lock();
        let Some(work) = self.work(state, call, stream)? else { return Ok(()) };
        // SAFETY: passed on from the caller.
        unsafe { D::Executor::launch(&mut [Row { executor: &mut state.executor, works: &[work] }]) }
    }

    /// `None` if there is nothing to do.
    #[inline]
    pub(crate) fn work(&self, state: &mut State<D::Executor>, call: &Call, stream: usize) -> Result<Option<Work>> {
        let bytes = call.validate()?;
        self.status()?;
        if bytes == 0 {
            return Ok(None);
        }
        let input = self.device.locate(call.input, bytes)?;
        let output = if call.output == call.input { input } else { self.device.locate(call.output, bytes)? };
        if self.ranks == 1 && call.output == call.input {
            return Ok(None);
        }
        let task = state.planner.task(&call.shape, bytes, &mut state.executor)?;
        let translations = task
            .direct
            .and_then(|_| Some([self.registry.translation(input, bytes)?, self.registry.translation(output, bytes)?]));
        Ok(Some(Work { task, input: input.address, output: output.address, translations, stream }))
    }
}
