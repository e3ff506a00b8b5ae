//! What the backend of `torch.distributed` is built on.

use std::sync::Arc;

use anyccl::Device;
use anyccl::framework::{Prepared, ProcessGroup};
use pyo3::prelude::*;
use pyo3::types::PyList;

use crate::errors::to_python;
use crate::handle::Handle;
use crate::rank::{config, parse_device, seat};
use crate::requests::{self, Source};
use crate::tensors::{Reader, Tensors};
use crate::tickets::Ticket;
use crate::waiting::{limit, wait};

#[pyclass(frozen, module = "anyccl._anyccl")]
pub struct Group {
    pub group: Handle<ProcessGroup>,
    reader: Py<Reader>,
}

#[pymethods]
impl Group {
    #[new]
    fn new(reader: Bound<'_, Reader>, id: &[u8], rank: i64, ranks: i64, has_gpu: bool, timeout: f64) -> PyResult<Self> {
        let (seat, mut config) = (seat(id, rank, ranks)?, config()?);
        config.init_timeout = limit(Some(timeout))?;
        let join = wait(reader.py(), std::time::Duration::MAX, |patience| {
            ProcessGroup::join(seat, &config, has_gpu.then_some(config.init_timeout), patience)
        });
        Ok(Self { group: Handle::new(join?), reader: reader.unbind() })
    }

    /// Makes a call, or a list of calls, on CPU tensors.
    fn run(&self, calls: &Bound<'_, PyAny>, timeout: f64) -> PyResult<()> {
        let group = self.group.get()?;
        let mut prepared = group.prepare(false);
        add_all(&mut prepared, calls, &mut Tensors::new(self.reader.get(), None, false))?;
        // SAFETY: the caller's frame holds the tensors.
        wait(calls.py(), limit(Some(timeout))?, |patience| unsafe { group.run(&mut prepared, patience) })
    }

    fn start(this: &Bound<'_, Self>, calls: &Bound<'_, PyAny>, timeout: f64) -> PyResult<Ticket> {
        let (group, limit) = (this.get().group.get()?, limit(Some(timeout))?);
        let (mut prepared, mut tensors) = (group.prepare(false), Tensors::new(this.get().reader.get(), None, true));
        add_all(&mut prepared, calls, &mut tensors)?;
        // SAFETY: the storages hold the tensors' memory.
        let ticket = unsafe { group.start(prepared, Box::new(tensors.storages), limit) };
        Ok(Ticket::new(this, ticket.map_err(to_python)?))
    }

    /// Begins a send or a receive of a CPU tensor. A receive without a peer is from any.
    fn post(
        this: &Bound<'_, Self>,
        is_send: bool,
        tensor: &Bound<'_, PyAny>,
        peer: Option<i64>,
        tag: i32,
    ) -> PyResult<Ticket> {
        let (group, mut tensors) = (this.get().group.get()?, Tensors::new(this.get().reader.get(), None, true));
        let (array, peer) = (tensors.array(tensor, !is_send)?, peer.map(requests::rank).transpose()?);
        let owner = Box::new(tensors.storages);
        // SAFETY: the storage holds the tensor's memory.
        let ticket = this.py().detach(|| unsafe {
            match peer.filter(|_| is_send) {
                Some(peer) => group.send(array, peer, tag.into(), owner),
                None => group.receive(array, peer, tag.into(), owner),
            }
        });
        Ok(Ticket::new(this, ticket.map_err(to_python)?))
    }

    /// Puts a call, or a list of calls, on GPU tensors into a stream.
    fn launch(&self, calls: &Bound<'_, PyAny>, device: &str, stream: usize, timeout: f64) -> PyResult<()> {
        let (group, device) = (self.group.get()?, gpu(device)?);
        let mut prepared = group.prepare(true);
        add_all(&mut prepared, calls, &mut Tensors::new(self.reader.get(), Some(device.ordinal()), false))?;
        // SAFETY: the caller keeps the tensors' memory from other uses until the stream has passed.
        wait(calls.py(), limit(Some(timeout))?, |patience| unsafe { group.launch(&prepared, device, stream, patience) })
    }

    /// Likewise for sends and receives, each a collective, a peer and a tensor.
    fn launch_transfers(
        &self,
        transfers: &Bound<'_, PyList>,
        device: &str,
        stream: usize,
        timeout: f64,
    ) -> PyResult<()> {
        let (group, device) = (self.group.get()?, gpu(device)?);
        let (mut tensors, mut parsed) = (Tensors::new(self.reader.get(), Some(device.ordinal()), false), Vec::new());
        for transfer in transfers {
            let (collective, peer, tensor): (String, i64, Bound<'_, PyAny>) = transfer.extract()?;
            parsed.push((
                requests::parse_collective(&collective)?,
                requests::rank(peer)?,
                tensors.array(&tensor, false)?,
            ));
        }
        // SAFETY: as for `launch`.
        wait(transfers.py(), limit(Some(timeout))?, |patience| unsafe {
            group.launch_transfers(&mut parsed, device, stream, patience)
        })
    }

    fn is_on_gpu(&self, rank: i64) -> PyResult<bool> {
        Ok(self.group.get()?.is_on_gpu(requests::rank(rank)?))
    }

    /// Raises the error that has stopped the group, if one has.
    fn check(&self) -> PyResult<()> {
        self.group.peek().map_or(Ok(()), |group| group.status().map_err(to_python))
    }

    fn abort(&self, py: Python<'_>) {
        self.group.peek().into_iter().for_each(|group| py.detach(move || group.abort()));
    }

    /// Waits for the collectives and sends that have been started, and leaves.
    fn close(&self, py: Python<'_>, timeout: f64) -> PyResult<()> {
        let Some(group) = self.group.peek() else { return Ok(()) };
        let finished = wait(py, limit(Some(timeout))?, |patience| group.finish(patience));
        let last = self.group.take();
        py.detach(|| {
            drop(last);
            // A thread that still waits for a receive holds it.
            Arc::try_unwrap(group).map_or_else(|group| group.abort(), drop)
        });
        finished
    }
}

#[inline]
fn add_all<'py>(prepared: &mut Prepared, calls: &Bound<'py, PyAny>, tensors: &mut Tensors<'_, 'py>) -> PyResult<()> {
    match calls.cast::<PyList>() {
        Ok(calls) => calls.iter().try_for_each(|call| requests::add(prepared, &call, tensors)),
        Err(_) => requests::add(prepared, calls, tensors),
    }
}

fn gpu(name: &str) -> PyResult<Device> {
    let (backend, ordinal) = parse_device(name)?;
    Device::new(backend, ordinal.unwrap_or(0)).map_err(to_python)
}
