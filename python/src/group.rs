//! What the backend of `torch.distributed` is built on.

use anyccl::framework::ProcessGroup;
use pyo3::prelude::*;
use pyo3::types::PyList;

use crate::arguments::{self, seat};
use crate::arrays::torch::Tensors;
use crate::errors::to_python;
use crate::handle::{Handle, release};
use crate::requests::{self, add_all};
use crate::settings::config;
use crate::tickets::Ticket;
use crate::waiting::{limit, wait};

#[pyclass(frozen, module = "anyccl._anyccl")]
pub struct Group {
    pub group: Handle<ProcessGroup>,
    unwrap: Py<PyAny>,
}

#[pymethods]
impl Group {
    /// `unwrap` turns what is not one of PyTorch's own tensors into a tensor that has memory.
    #[new]
    fn new(unwrap: Bound<'_, PyAny>, id: &[u8], rank: i64, ranks: i64, has_gpu: bool, timeout: f64) -> PyResult<Self> {
        let (seat, mut config) = (seat(id, rank, ranks)?, config()?);
        config.init_timeout = limit(Some(timeout))?;
        let join = wait(unwrap.py(), std::time::Duration::MAX, |patience| {
            ProcessGroup::join(seat, &config, has_gpu.then_some(config.init_timeout), patience)
        });
        Ok(Self { group: Handle::new(join?), unwrap: unwrap.unbind() })
    }

    /// Makes a call, or a list of calls, on CPU tensors.
    fn run<'py>(&self, py: Python<'py>, calls: &Bound<'py, PyAny>, timeout: f64) -> PyResult<()> {
        let group = &*self.group.get(py)?;
        let mut prepared = group.prepare(false);
        add_all(&mut prepared, calls, &mut Tensors::new(self.unwrap.bind(py), None, false))?;
        // SAFETY: the caller's frame holds the tensors.
        wait(py, limit(Some(timeout))?, |patience| unsafe { group.run(&mut prepared, patience) })
    }

    fn start(this: &Bound<'_, Self>, calls: &Bound<'_, PyAny>, timeout: f64) -> PyResult<Ticket> {
        let (group, limit) = (&*this.get().group.get(this.py())?, limit(Some(timeout))?);
        let (mut prepared, mut tensors) =
            (group.prepare(false), Tensors::new(this.get().unwrap.bind(this.py()), None, true));
        add_all(&mut prepared, calls, &mut tensors)?;
        // SAFETY: the storages hold the tensors' memory.
        let ticket = unsafe { group.start(prepared, Box::new(tensors.storages), limit) };
        Ok(Ticket::new(this, ticket.map_err(to_python)?))
    }

    /// Begins a send or a receive of a CPU tensor. A receive without a peer is from any. A send that has already
    /// succeeded has no ticket.
    fn post(
        this: &Bound<'_, Self>,
        is_send: bool,
        tensor: &Bound<'_, PyAny>,
        peer: Option<i64>,
        tag: i32,
    ) -> PyResult<Option<Ticket>> {
        let (group, mut tensors) =
            (&*this.get().group.get(this.py())?, Tensors::new(this.get().unwrap.bind(this.py()), None, true));
        let (array, peer) = (tensors.find(tensor)?, peer.map(arguments::rank).transpose()?);
        let owner = Box::new(tensors.storages);
        // SAFETY: the storage holds the tensor's memory.
        let ticket = this.py().detach(|| unsafe {
            match peer.filter(|_| is_send) {
                Some(peer) => group.send(array, peer, tag.into(), owner),
                None => group.receive(array, peer, tag.into(), owner),
            }
        });
        let ticket = ticket.map_err(to_python)?;
        Ok((!matches!(ticket.outcome(), Some(Ok(None)))).then(|| Ticket::new(this, ticket)))
    }

    /// Puts a call, or a list of calls, on GPU tensors into a stream.
    fn launch<'py>(
        &self,
        py: Python<'py>,
        calls: &Bound<'py, PyAny>,
        device: &str,
        stream: usize,
        timeout: f64,
    ) -> PyResult<()> {
        let (group, device) = (&*self.group.get(py)?, arguments::device(device)?);
        let mut prepared = group.prepare(true);
        add_all(&mut prepared, calls, &mut Tensors::new(self.unwrap.bind(py), Some(device.ordinal()), false))?;
        // SAFETY: the caller keeps the tensors' memory from other uses until the stream has passed.
        wait(py, limit(Some(timeout))?, |patience| unsafe { group.launch(&prepared, device, stream, patience) })
    }

    /// Likewise for sends and receives, each a collective, a peer and a tensor.
    fn launch_transfers(
        &self,
        py: Python<'_>,
        transfers: &Bound<'_, PyList>,
        device: &str,
        stream: usize,
        timeout: f64,
    ) -> PyResult<()> {
        let (group, device) = (&*self.group.get(py)?, arguments::device(device)?);
        let (mut tensors, mut parsed) = (Tensors::new(self.unwrap.bind(py), Some(device.ordinal()), false), Vec::new());
        for transfer in transfers {
            let (collective, peer, tensor): (String, i64, Bound<'_, PyAny>) = transfer.extract()?;
            parsed.push((requests::parse_collective(&collective)?, arguments::rank(peer)?, tensors.find(&tensor)?));
        }
        // SAFETY: as for `launch`.
        wait(py, limit(Some(timeout))?, |patience| unsafe {
            group.launch_transfers(&mut parsed, device, stream, patience)
        })
    }

    fn is_on_gpu(&self, py: Python<'_>, rank: i64) -> PyResult<bool> {
        Ok(self.group.get(py)?.is_on_gpu(arguments::rank(rank)?))
    }

    /// Raises the error that has stopped the group, if one has.
    fn check(&self, py: Python<'_>) -> PyResult<()> {
        self.group.peek(py).map_or(Ok(()), |group| group.status().map_err(to_python))
    }

    fn abort(&self, py: Python<'_>) {
        self.group.peek(py).as_deref().inspect(|group| py.detach(|| group.abort()));
    }

    /// Waits for the collectives and sends that have been started, and leaves.
    fn close(&self, py: Python<'_>, timeout: f64) -> PyResult<()> {
        let Some(held) = self.group.peek(py) else { return Ok(()) };
        let group = &*held;
        let finished = wait(py, limit(Some(timeout))?, |patience| group.finish(patience));
        self.group.take(py);
        // A thread that still waits for a receive holds it.
        release(py, held).as_deref().inspect(|group| py.detach(|| group.abort()));
        finished
    }
}
