use std::path::Path;
use std::sync::{Arc, OnceLock};

use anyccl_core::algorithms::imported::Recipe;
use anyccl_gpu::Gpu;
use anyccl_host::Host;
use bytemuck::Pod;

use crate::launcher::Launched;
use crate::{Buffer, Config, Device, Error, Group, Islands, Operation, Plan, Result, Seat, UniqueId};

pub(crate) enum Rank {
    Host(Arc<anyccl_host::Communicator>),
    Gpu(Box<GpuRank>),
}

pub(crate) struct GpuRank {
    pub core: anyccl_core::Communicator<Gpu>,
    gpu: Gpu,
    /// For blocking calls. Made when first needed, since a device has few queues for its streams.
    stream: OnceLock<anyccl_gpu::Stream>,
}

impl GpuRank {
    pub fn stream(&self) -> Result<&anyccl_gpu::Stream> {
        match self.stream.get() {
            Some(stream) => Ok(stream),
            None => anyccl_gpu::Stream::new(self.gpu).map(|stream| self.stream.get_or_init(|| stream)),
        }
    }
}

/// Evaluates an expression with the core communicator of either kind.
macro_rules! with_core {
    ($communicator:expr, $core:ident => $body:expr) => {
        match &$communicator.rank {
            $crate::communicator::Rank::Host(rank) => {
                let $core = &rank.core;
                $body
            }
            $crate::communicator::Rank::Gpu(rank) => {
                let $core = &rank.core;
                $body
            }
        }
    };
}
pub(crate) use with_core;

/// One rank of a group of ranks that make the same calls in the same order. Dropping it waits for its calls.
pub struct Communicator {
    pub(crate) rank: Rank,
    device: Device,
}

impl Communicator {
    /// Joins the other processes that `anyccl run`, `torchrun`, `mpirun` or `srun` has started with this one, on the
    /// device of its local rank. It may be called again, by all ranks in the same order. [`Launched`] gives more control.
    pub fn from_env() -> Result<Self> {
        let config = Config::from_env()?;
        let launched = Launched::from_env(&config)?;
        launched.join(launched.device(Device::usual_backend()?)?, &config)
    }

    /// Joins the communicator that `id` names, and returns when all `ranks` have. It uses
    /// [`Config::from_env`].
    pub fn new(device: Device, id: UniqueId, rank: usize, ranks: usize) -> Result<Self> {
        Self::with_config(device, id, rank, ranks, &Config::from_env()?)
    }

    pub fn with_config(device: Device, id: UniqueId, rank: usize, ranks: usize, config: &Config) -> Result<Self> {
        Self::join(device, Seat::new(id, rank, ranks)?, config, || false)
    }

    /// While it waits for the other ranks it asks `give_up` ten times a second, and ends with [`Error::Aborted`] if
    /// told to.
    pub fn join(device: Device, seat: Seat, config: &Config, give_up: impl Fn() -> bool) -> Result<Self> {
        let rank = match device.gpu {
            None => {
                let core =
                    anyccl_core::Communicator::join(Host, seat, config, &give_up)?.with_plans(&load_plans, &give_up)?;
                Rank::Host(Arc::new(anyccl_host::Communicator::new(core)))
            }
            Some(gpu) => {
                let core =
                    anyccl_core::Communicator::join(gpu, seat, config, &give_up)?.with_plans(&load_plans, &give_up)?;
                Rank::Gpu(Box::new(GpuRank { core, gpu, stream: OnceLock::new() }))
            }
        };
        Ok(Self { rank, device })
    }

    /// Makes all ranks of a communicator in this process, one for each entry of `devices`.
    pub fn all(devices: &[Device], config: &Config) -> Result<Vec<Self>> {
        if !(1..=crate::MAX_RANKS).contains(&devices.len()) {
            let cause = format!("a communicator has 1 to {} ranks, not {}", crate::MAX_RANKS, devices.len());
            return Err(Error::InvalidArgument(cause));
        }
        let id = UniqueId::local()?;
        // A rank that fails before it has met the others cannot tell them.
        let failure = OnceLock::new();
        let join = |rank: usize| {
            let seat = Seat::new(id, rank, devices.len());
            let joined = seat.and_then(|seat| Self::join(devices[rank], seat, config, || failure.get().is_some()));
            joined.map_err(|error| failure.set(error)).ok()
        };
        let ranks: Option<Vec<_>> = std::thread::scope(|scope| {
            let start = |rank| {
                let thread = std::thread::Builder::new().spawn_scoped(scope, move || join(rank));
                thread.map_err(|error| failure.set(Error::system("start a thread")(error))).ok()
            };
            let threads: Vec<_> = (0..devices.len()).map(start).collect();
            let joined = threads.into_iter().map(|thread| Some(thread?.join()));
            joined.map(|outcome| outcome?.unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
        });
        failure.into_inner().map_or(Ok(ranks.unwrap_or_default()), Err)
    }

    /// All ranks call it, each from a thread of its own. Those of one `colour` form a new communicator, in the order
    /// of `key` and then of their rank here; those without get none. It has this one's configuration unless given
    /// another.
    pub fn split(&self, colour: Option<u32>, key: i64, config: Option<&Config>) -> Result<Option<Self>> {
        let seat = self.seat_in_split(colour, key, || false)?;
        let config = config.unwrap_or(self.config());
        seat.map(|seat| Self::join(self.device, seat, config, || false)).transpose()
    }

    /// The first half of a [`split`](Self::split), whose second is [`join`](Self::join).
    ///
    /// If it is told to `give_up`, it aborts this communicator, whose ranks would be out of step.
    pub fn seat_in_split(&self, colour: Option<u32>, key: i64, give_up: impl Fn() -> bool) -> Result<Option<Seat>> {
        with_core!(self, core => core.split(colour, key, &give_up))
    }

    pub fn config(&self) -> &Config {
        with_core!(self, core => core.config())
    }

    /// That of a rank's GPU, as in its [`Description`](crate::Description). `None` if it has none.
    pub fn architecture_of(&self, rank: usize) -> Option<&str> {
        with_core!(self, core => core.architecture_of(rank))
    }

    /// The sets of ranks that share memory.
    pub fn islands(&self) -> &Islands {
        with_core!(self, core => core.islands())
    }

    #[inline]
    pub fn rank(&self) -> usize {
        with_core!(self, core => core.rank())
    }

    #[inline]
    pub fn ranks(&self) -> usize {
        with_core!(self, core => core.ranks())
    }

    #[inline]
    pub fn device(&self) -> Device {
        self.device
    }

    /// Returns when this rank's part is done. Ranks of one process that share a GPU run theirs in one
    /// [`Group`] instead, since a GPU need not run two kernels at once.
    #[inline]
    pub fn run(&self, operation: Operation<'_>) -> Result<()> {
        if operation.0.uneven.is_some() {
            return Group::from_iter([(self, operation)]).run();
        }
        let call = operation.0.even(self, None)?;
        match &self.rank {
            // SAFETY: the operation has borrowed the buffers until this returns.
            Rank::Host(rank) => unsafe { rank.run(&call) },
            Rank::Gpu(rank) => {
                let stream = rank.stream()?;
                // SAFETY: likewise, and the stream is waited for whatever happens.
                let submitted = unsafe { rank.core.submit(&call, stream.handle()) };
                submitted.and(stream.synchronize()).and_then(|()| rank.core.status())
            }
        }
    }

    /// The error that has stopped this communicator, if one has, or a rank that has died.
    pub fn status(&self) -> Result<()> {
        with_core!(self, core => core.health())
    }

    /// Whether the calls that have ended have succeeded. Those that a rank completed before it died have.
    pub(crate) fn outcome(&self) -> Result<()> {
        with_core!(self, core => core.status())
    }

    /// Ends this rank's calls with an error, from any thread. Peers get one as soon as they need this rank.
    pub fn abort(&self) {
        with_core!(self, core => core.abort())
    }

    /// Lets ranks in other processes map the buffer for as long as it lives. Large calls then work straight in the
    /// buffers, if every rank's are registered. It is not collective.
    pub fn register<T: Pod>(&self, buffer: &mut Buffer<T>) -> Result<()> {
        if buffer.device() != self.device {
            let cause = format!("a rank on {} cannot register a buffer on {}", self.device, buffer.device());
            return Err(Error::InvalidArgument(cause));
        }
        buffer.registrations.retain(|registration| registration.is_live());
        if !buffer.is_empty() {
            // SAFETY: the buffer drops the registration before its memory.
            let registration = unsafe { self.register_raw(buffer.address(), buffer.len() * size_of::<T>()) }?;
            buffer.registrations.push(registration);
        }
        Ok(())
    }

    /// A zeroed buffer on this rank's device, [registered](Self::register).
    pub fn buffer<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        let mut buffer = Buffer::zeroed(self.device, len)?;
        self.register(&mut buffer).map(|()| buffer)
    }
}

fn load_plans(folder: &Path) -> Result<Vec<Arc<dyn Recipe>>> {
    let plans =
        anyccl_plans::load_folder(folder).map_err(|error| Error::InvalidArgument(format!("ANYCCL_PLANS: {error}")))?;
    Ok(plans.iter().map(Plan::recipe).collect())
}

impl std::fmt::Debug for Communicator {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Communicator(rank {} of {} on {})", self.rank(), self.ranks(), self.device)
    }
}
