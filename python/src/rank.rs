//! What `anyccl.Communicator` is built on.

use std::cell::Cell;
use std::time::Duration;

use anyccl::framework::{Patience, Prepared};
use anyccl::launcher::Launched;
use anyccl::settings::{BackendName, Settings};
use anyccl::{Backend, Communicator, Config, Device, Seat, Stream, UniqueId};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::dlpack::Exports;
use crate::errors::{Error, to_python};
use crate::handle::Handle;
use crate::requests;
use crate::waiting::{limit, wait};

/// Reads the settings, and starts the log that they ask for.
pub fn config() -> PyResult<Config> {
    let settings = Settings::from_env().map_err(to_python)?;
    settings.install_logger().map_err(to_python)?;
    Ok(settings.config)
}

/// Without `heeds_root`, it is new whatever `NCCL_COMM_ID` says.
#[pyfunction]
pub fn unique_id(heeds_root: bool) -> PyResult<Vec<u8>> {
    let mut network = config()?.network;
    network.root = network.root.filter(|_| heeds_root);
    Ok(UniqueId::with_network(&network).map_err(to_python)?.to_bytes().to_vec())
}

#[pyfunction]
pub fn may_use_gpus() -> PyResult<bool> {
    Ok(Settings::from_env().map_err(to_python)?.backend != Some(BackendName::Host))
}

pub fn seat(id: &[u8], rank: i64, ranks: i64) -> PyResult<Seat> {
    let ranks = ranks.try_into().map_err(|_| PyValueError::new_err(format!("there cannot be {ranks} ranks")))?;
    Seat::new(UniqueId::from_bytes(id).map_err(to_python)?, requests::rank(rank)?, ranks).map_err(to_python)
}

/// From `cpu`, `cuda`, `hip:1` and the like.
pub fn parse_device(name: &str) -> PyResult<(Backend, Option<usize>)> {
    let unknown = || PyValueError::new_err(format!("a device is like \"cpu\", \"cuda:0\" or \"hip:1\", not {name:?}"));
    let (backend, ordinal) = name.split_once(':').map_or((name, None), |(backend, ordinal)| (backend, Some(ordinal)));
    let backend = if backend == "cpu" { Backend::Host } else { backend.parse().map_err(|_| unknown())? };
    Ok((backend, ordinal.map(|ordinal| ordinal.parse().map_err(|_| unknown())).transpose()?))
}

#[pyclass(frozen, module = "anyccl._anyccl")]
pub struct Rank {
    communicator: Handle<Communicator>,
    limit: Duration,
    #[pyo3(get)]
    rank: usize,
    #[pyo3(get)]
    ranks: usize,
    #[pyo3(get)]
    device: String,
}

impl Rank {
    fn from(communicator: Communicator, limit: Duration) -> Self {
        let (rank, ranks, device) = (communicator.rank(), communicator.ranks(), communicator.device());
        let device = if device == Device::HOST { "cpu".into() } else { device.to_string() };
        Self { communicator: Handle::new(communicator), limit, rank, ranks, device }
    }

    /// A signal handler runs inside the call that it interrupts, where another would wait for ever.
    #[inline]
    fn exclusively<T>(&self, body: impl FnOnce(&Communicator) -> PyResult<T>) -> PyResult<T> {
        thread_local!(static IN_USE: Cell<usize> = const { Cell::new(0) });

        let (communicator, this) = (self.communicator.get()?, std::ptr::from_ref(self) as usize);
        let outer = IN_USE.replace(this);
        if outer == this {
            return Err(Error::new_err("a signal handler cannot use the communicator whose call it interrupts"));
        }
        let outcome = body(&communicator);
        IN_USE.set(outer);
        outcome
    }

    fn join(py: Python<'_>, device: Device, seat: Seat, mut config: Config, timeout: Option<f64>) -> PyResult<Self> {
        let limit = limit(timeout)?;
        if timeout.is_some() {
            config.init_timeout = limit;
            // Nobody waits for a call in a stream.
            config.call_timeout = (device != Device::HOST).then_some(limit).or(config.call_timeout);
        }
        let join = |patience: &Patience<'_>| Communicator::join(device, seat, &config, || patience.is_spent());
        Ok(Self::from(wait(py, Duration::MAX, join)?, limit))
    }
}

#[pymethods]
impl Rank {
    #[new]
    fn new(py: Python<'_>, id: &[u8], rank: i64, ranks: i64, device: &str, timeout: Option<f64>) -> PyResult<Self> {
        let (backend, ordinal) = parse_device(device)?;
        let device = Device::new(backend, ordinal.unwrap_or(0)).map_err(to_python)?;
        Self::join(py, device, seat(id, rank, ranks)?, config()?, timeout)
    }

    #[staticmethod]
    fn launched(py: Python<'_>, device: &str, timeout: Option<f64>) -> PyResult<Self> {
        let ((backend, ordinal), config) = (parse_device(device)?, config()?);
        let launched = Launched::from_env(&config).map_err(to_python)?;
        let device = ordinal.map_or_else(|| launched.device(backend), |ordinal| Device::new(backend, ordinal));
        Self::join(py, device.map_err(to_python)?, launched.seat(&config).map_err(to_python)?, config, timeout)
    }

    /// Makes the calls together: in `stream`, or else before it returns.
    #[pyo3(signature = (stream, *calls))]
    fn run(&self, py: Python<'_>, stream: Option<usize>, calls: &Bound<'_, PyTuple>) -> PyResult<()> {
        self.exclusively(|communicator| {
            let mut exports = Exports::new(communicator.device(), stream);
            let requests = calls.iter().map(|call| requests::request(&call, &mut exports));
            let requests = requests.collect::<PyResult<Vec<_>>>()?;
            let is_on_gpu = exports.is_on_gpu.unwrap_or(communicator.device() != Device::HOST);
            let mut prepared = Prepared::new(self.rank, self.ranks, is_on_gpu);
            requests.into_iter().try_for_each(|request| prepared.add(request)).map_err(to_python)?;
            // SAFETY: the exports hold the arrays until this returns. In a stream, the caller does from then on.
            wait(py, self.limit, |patience| unsafe {
                match stream {
                    Some(stream) => prepared.launch(communicator, stream),
                    None if is_on_gpu => {
                        prepared.run_in(communicator, &Stream::from_handle(communicator.device(), 0)?, patience)
                    }
                    None => prepared.run(communicator, patience),
                }
            })
        })
    }

    fn split(&self, py: Python<'_>, colour: Option<u32>, key: i64) -> PyResult<Option<Self>> {
        let split = |parent: &Communicator, patience: &Patience<'_>| {
            let give_up = || patience.is_spent();
            let join = |seat| Communicator::join(parent.device(), seat, parent.config(), give_up);
            patience.explain(parent.seat_in_split(colour, key, give_up).and_then(|seat| seat.map(join).transpose()))
        };
        let child = self.exclusively(|parent| wait(py, self.limit, |patience| split(parent, patience)))?;
        Ok(child.map(|child| Self::from(child, self.limit)))
    }

    /// Also returns the former number of each new rank.
    fn shrink(&self, py: Python<'_>, excluded: Option<Vec<i64>>) -> PyResult<(Self, Vec<usize>)> {
        let excluded = excluded.map(|ranks| ranks.into_iter().map(requests::rank).collect::<PyResult<Vec<_>>>());
        let excluded = excluded.transpose()?;
        let shrink = |parent: &Communicator, patience: &Patience<'_>| {
            patience.explain(parent.shrink_unless(excluded.as_deref(), None, || patience.is_spent()))
        };
        let shrunk = self.exclusively(|parent| wait(py, self.limit, |patience| shrink(parent, patience)))?;
        Ok((Self::from(shrunk.communicator, self.limit), shrunk.former_ranks))
    }

    fn check(&self) -> PyResult<()> {
        self.communicator.get()?.status().map_err(to_python)
    }

    fn abort(&self, py: Python<'_>) {
        self.communicator.peek().into_iter().for_each(|communicator| py.detach(move || communicator.abort()));
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        let Some(communicator) = self.communicator.take() else { return Ok(()) };
        let has_streams = communicator.device() != Device::HOST;
        wait(py, self.limit, move |patience| if has_streams { patience.finish(&[&communicator]) } else { Ok(()) })
    }
}
