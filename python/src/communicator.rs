//! `anyccl.Communicator`.

use anyccl::Device;
use anyccl::framework::{Request, Side};
use anyccl::launcher::Launched;
use anyccl::raw::Collective::{
    AllGather, AllReduce, AllToAll, Barrier, Broadcast, Gather, Recv, Reduce, ReduceScatter, Scatter, Send,
};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyMemoryView, PyTuple};

use crate::arguments::{self, fold, rank};
use crate::errors::to_python;
use crate::handle::release;
use crate::memory::Memory;
use crate::rank::{Errand, Rank};
use crate::settings::config;
use crate::waiting::wait;

type Object<'a, 'py> = &'a Bound<'py, PyAny>;

/// One rank of a group of ranks that make the same calls in the same order. Making it returns when all ranks have
/// joined. `timeout` is in seconds, for that and for each call.
///
/// Calls return when this rank's part is done. Given a `stream`, the handle of a CUDA or HIP stream, they return when
/// they are in it, and their arrays must live until it has run them. A time-out or Ctrl-C aborts the communicator.
#[pyclass(frozen, weakref, module = "anyccl")]
pub struct Communicator(Rank);

#[pymethods]
impl Communicator {
    #[new]
    #[pyo3(signature = (id, rank, ranks, *, device = "cpu", timeout = None))]
    fn new(py: Python<'_>, id: &[u8], rank: i64, ranks: i64, device: &str, timeout: Option<f64>) -> PyResult<Self> {
        Rank::join(py, arguments::device(device)?, arguments::seat(id, rank, ranks)?, config()?, timeout).map(Self)
    }

    /// Joins the processes that `anyccl run`, `torchrun`, `mpirun` or `srun` has started with this one.
    ///
    /// A `device` of "cuda" or "hip" means the GPU of the local rank.
    #[staticmethod]
    #[pyo3(signature = (*, device = "cpu", timeout = None))]
    fn from_env(py: Python<'_>, device: &str, timeout: Option<f64>) -> PyResult<Self> {
        let config = config()?;
        let launched = Launched::from_env(&config).map_err(to_python)?;
        let device = arguments::device_or(device, |backend| launched.device(backend))?;
        Rank::join(py, device, launched.seat(&config).map_err(to_python)?, config, timeout).map(Self)
    }

    #[getter]
    fn rank(&self) -> usize {
        self.0.number
    }

    #[getter]
    fn ranks(&self) -> usize {
        self.0.ranks
    }

    #[getter]
    fn device(&self) -> String {
        if self.0.device == Device::HOST { "cpu".into() } else { self.0.device.to_string() }
    }

    /// In place without an output.
    #[pyo3(signature = (input, output = None, *, op = "sum", stream = None))]
    fn all_reduce<'py>(
        &self,
        input: Object<'_, 'py>,
        output: Option<Object<'_, 'py>>,
        op: &str,
        stream: Option<i64>,
    ) -> PyResult<()> {
        self.0.run(input.py(), stream, |calls| {
            let (input, output) = calls.in_and_out(input, Some(output.unwrap_or(input)))?;
            calls.add(Request { fold: fold(op)?, ..Request::new(AllReduce, input, output) })
        })
    }

    /// The root's array may be read-only.
    #[pyo3(signature = (array, *, root = 0, stream = None))]
    fn broadcast(&self, array: Object<'_, '_>, root: i64, stream: Option<i64>) -> PyResult<()> {
        self.0.run(array.py(), stream, |calls| {
            let (found, root) = (calls.arrays.find(array)?, rank(root)?);
            let only_reads = root == self.0.number && !(found.is_writable && found.array.is_dense());
            let input = Side::Whole(found.array.clone());
            let output = if only_reads { Side::Unused } else { Side::Whole(found.written()?) };
            calls.add(Request { root, ..Request::new(Broadcast, input, output) })
        })
    }

    /// In place without an output. Only the root's is written.
    #[pyo3(signature = (input, output = None, *, root = 0, op = "sum", stream = None))]
    fn reduce<'py>(
        &self,
        input: Object<'_, 'py>,
        output: Option<Object<'_, 'py>>,
        root: i64,
        op: &str,
        stream: Option<i64>,
    ) -> PyResult<()> {
        self.0.run(input.py(), stream, |calls| {
            let root = rank(root)?;
            let (input, output) = calls.in_and_out(input, (root == self.0.number).then(|| output.unwrap_or(input)))?;
            calls.add(Request { fold: fold(op)?, root, ..Request::new(Reduce, input, output) })
        })
    }

    /// The output gets a block from each rank: equal ones, or of `counts` elements.
    #[pyo3(signature = (input, output, *, counts = None, stream = None))]
    fn all_gather<'py>(
        &self,
        input: Object<'_, 'py>,
        output: Object<'_, 'py>,
        counts: Option<Object<'_, 'py>>,
        stream: Option<i64>,
    ) -> PyResult<()> {
        self.0.run(input.py(), stream, |calls| {
            let request = Request::new(AllGather, calls.input(input, None)?, calls.output(output, counts)?);
            calls.add(request)
        })
    }

    /// The input has a block for each rank: equal ones, or of `counts` elements.
    #[pyo3(signature = (input, output, *, op = "sum", counts = None, stream = None))]
    fn reduce_scatter<'py>(
        &self,
        input: Object<'_, 'py>,
        output: Object<'_, 'py>,
        op: &str,
        counts: Option<Object<'_, 'py>>,
        stream: Option<i64>,
    ) -> PyResult<()> {
        self.0.run(input.py(), stream, |calls| {
            let request = Request::new(ReduceScatter, calls.input(input, counts)?, calls.output(output, None)?);
            calls.add(Request { fold: fold(op)?, ..request })
        })
    }

    /// Blocks are equal, or have the given numbers of elements. All ranks give counts if one does.
    #[pyo3(signature = (input, output, *, input_counts = None, output_counts = None, stream = None))]
    fn all_to_all<'py>(
        &self,
        input: Object<'_, 'py>,
        output: Object<'_, 'py>,
        input_counts: Option<Object<'_, 'py>>,
        output_counts: Option<Object<'_, 'py>>,
        stream: Option<i64>,
    ) -> PyResult<()> {
        self.0.run(input.py(), stream, |calls| {
            let request =
                Request::new(AllToAll, calls.input(input, input_counts)?, calls.output(output, output_counts)?);
            calls.add(request)
        })
    }

    /// Only the root needs an output.
    #[pyo3(signature = (input, output = None, *, root = 0, stream = None))]
    fn gather<'py>(
        &self,
        input: Object<'_, 'py>,
        output: Option<Object<'_, 'py>>,
        root: i64,
        stream: Option<i64>,
    ) -> PyResult<()> {
        self.0.run(input.py(), stream, |calls| {
            let root = rank(root)?;
            let (input, output) = calls.in_and_out(input, output.filter(|_| root == self.0.number))?;
            calls.add(Request { root, ..Request::new(Gather, input, output) })
        })
    }

    /// Only the root needs an input.
    #[pyo3(signature = (input, output, *, root = 0, stream = None))]
    fn scatter<'py>(
        &self,
        input: Option<Object<'_, 'py>>,
        output: Object<'_, 'py>,
        root: i64,
        stream: Option<i64>,
    ) -> PyResult<()> {
        self.0.run(output.py(), stream, |calls| {
            let root = rank(root)?;
            let input = input.filter(|_| root == self.0.number).map_or(Ok(Side::Unused), |it| calls.input(it, None))?;
            let request = Request::new(Scatter, input, calls.output(output, None)?);
            calls.add(Request { root, ..request })
        })
    }

    #[pyo3(signature = (*, stream = None))]
    fn barrier(&self, py: Python<'_>, stream: Option<i64>) -> PyResult<()> {
        self.0.run(py, stream, |calls| calls.add(Request::new(Barrier, Side::Unused, Side::Unused)))
    }

    /// It may wait for the receive, so ranks that send to each other need `send_recv` or `exchange`.
    #[pyo3(signature = (array, peer, *, stream = None))]
    fn send(&self, array: Object<'_, '_>, peer: i64, stream: Option<i64>) -> PyResult<()> {
        self.0.run(array.py(), stream, |calls| calls.transfer(Send, array, peer))
    }

    #[pyo3(signature = (array, peer, *, stream = None))]
    fn recv(&self, array: Object<'_, '_>, peer: i64, stream: Option<i64>) -> PyResult<()> {
        self.0.run(array.py(), stream, |calls| calls.transfer(Recv, array, peer))
    }

    /// Sends and receives at once.
    #[pyo3(signature = (input, to, output, source, *, stream = None))]
    fn send_recv<'py>(
        &self,
        input: Object<'_, 'py>,
        to: i64,
        output: Object<'_, 'py>,
        source: i64,
        stream: Option<i64>,
    ) -> PyResult<()> {
        self.0.run(input.py(), stream, |calls| {
            calls.transfer(Send, input, to)?;
            calls.transfer(Recv, output, source)?;
            calls.prepared.refuse_overlap().map_err(to_python)
        })
    }

    /// Makes any number of sends and receives at once, each given as an array and a peer.
    #[pyo3(signature = (sends, receives, *, stream = None))]
    fn exchange<'py>(
        &self,
        py: Python<'py>,
        sends: Vec<(Bound<'py, PyAny>, i64)>,
        receives: Vec<(Bound<'py, PyAny>, i64)>,
        stream: Option<i64>,
    ) -> PyResult<()> {
        self.0.run(py, stream, |calls| {
            sends.iter().try_for_each(|(array, peer)| calls.transfer(Send, array, *peer))?;
            receives.iter().try_for_each(|(array, peer)| calls.transfer(Recv, array, *peer))?;
            calls.prepared.refuse_overlap().map_err(to_python)
        })
    }

    /// So many zeroed bytes that the other CPU ranks of this machine can map. Large collectives work straight in such
    /// memory, if every rank's arrays are in it.
    fn buffer<'py>(&self, py: Python<'py>, size: i64) -> PyResult<Bound<'py, PyMemoryView>> {
        if self.0.device != Device::HOST {
            return Err(PyValueError::new_err("only a CPU rank has buffers of its own"));
        }
        let size = arguments::number(size, "a number of bytes")?;
        // SAFETY: it uses none of Python's objects.
        let buffer = unsafe { self.0.wait(py, Errand::Other, |communicator, _| communicator.buffer(size)) }?;
        PyMemoryView::from(Bound::new(py, Memory::new(buffer))?.as_any())
    }

    /// All ranks call it. Those of one colour form a new communicator, in the order of `key` and then of rank.
    #[pyo3(signature = (colour, key = 0))]
    fn split(&self, py: Python<'_>, colour: Option<i64>, key: i64) -> PyResult<Option<Self>> {
        let colour = colour.map(|colour| arguments::number(colour, "a colour, from 0 to 2**32 - 1")).transpose()?;
        // SAFETY: it uses none of Python's objects.
        let child = unsafe {
            self.0.wait(py, Errand::Other, |parent, patience| {
                let give_up = || patience.is_spent();
                let join = |seat| anyccl::Communicator::join(parent.device(), seat, parent.config(), give_up);
                patience.explain(parent.seat_in_split(colour, key, give_up).and_then(|seat| seat.map(join).transpose()))
            })
        }?;
        Ok(child.map(|child| Self(Rank::new(child, self.0.limit))))
    }

    /// Makes a communicator without some ranks, and tells the former number of each that is in it. They all call it.
    ///
    /// Without a list, they agree by themselves on who is lost, and this communicator is of no further use.
    #[pyo3(signature = (excluded = None))]
    fn shrink(&self, py: Python<'_>, excluded: Option<Vec<i64>>) -> PyResult<(Self, Vec<usize>)> {
        let excluded = excluded.map(|ranks| ranks.into_iter().map(rank).collect::<PyResult<Vec<_>>>()).transpose()?;
        // SAFETY: it uses none of Python's objects.
        let shrunk = unsafe {
            self.0.wait(py, Errand::Other, |parent, patience| {
                patience.explain(parent.shrink_unless(excluded.as_deref(), None, || patience.is_spent()))
            })
        }?;
        Ok((Self(Rank::new(shrunk.communicator, self.0.limit)), shrunk.former_ranks))
    }

    /// Raises the error that has stopped the communicator, if one has. A call in a stream can leave one.
    fn check(&self, py: Python<'_>) -> PyResult<()> {
        self.0.communicator.get(py)?.status().map_err(to_python)
    }

    /// Ends this rank's calls with an error, from any thread. Peers get one as soon as they need this rank.
    fn abort(&self, py: Python<'_>) {
        if let Some(held) = self.0.communicator.reach(py) {
            let communicator = &*held;
            py.detach(|| communicator.abort());
            release(py, held);
        }
    }

    /// Leaves, once this rank's calls are done.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        let Some(communicator) = self.0.communicator.take(py) else { return Ok(()) };
        let with_streams = Some(&*communicator).filter(|_| self.0.device != Device::HOST);
        let finished = with_streams.map_or(Ok(()), |it| wait(py, self.0.limit, |patience| patience.finish(&[it])));
        release(py, communicator);
        finished
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (kind, *_details))]
    fn __exit__(&self, kind: Object<'_, '_>, _details: &Bound<'_, PyTuple>) -> PyResult<()> {
        if !kind.is_none() {
            self.abort(kind.py());
        }
        self.close(kind.py())
    }

    fn __repr__(&self) -> String {
        format!("<anyccl.Communicator: rank {} of {} on {}>", self.0.number, self.0.ranks, self.device())
    }
}
