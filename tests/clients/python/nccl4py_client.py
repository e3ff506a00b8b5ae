"""An all-reduce through NVIDIA's nccl4py, on the memory of a CUDA device."""

from contextlib import contextmanager
from types import SimpleNamespace

import nccl.core as nccl
import numpy
import ranks
from cuda.bindings import driver
from cuda.core import Device


@contextmanager
def all_reduce(rank, count, id_bytes):
    Device(rank).set_current()
    comm = nccl.Communicator.init(count, rank, nccl.UniqueId.from_bytes(id_bytes), nccl.NCCLConfig(max_ctas=2))
    assert (comm.rank, comm.nranks, comm.device.device_id) == (rank, count, rank)

    steps = numpy.arange(5000, dtype=numpy.float32)
    values, buffer = steps * (rank + 1), nccl.mem_alloc(steps.nbytes)
    address = int(buffer.handle)
    layout = {"shape": values.shape, "typestr": values.dtype.str, "data": (address, False), "version": 3}
    array = SimpleNamespace(__cuda_array_interface__=layout)
    assert driver.cuMemcpyAsync(address, values.ctypes.data, values.nbytes, 0) == (0,)
    comm.allreduce(array, array, nccl.SUM)
    assert driver.cuMemcpyAsync(values.ctypes.data, address, values.nbytes, 0) == (0,)
    assert driver.cuStreamSynchronize(0) == (0,)
    numpy.testing.assert_array_equal(values, steps * sum(range(1, count + 1)))
    yield
    comm.finalize()
    comm.destroy()
    buffer.close()


if __name__ == "__main__":
    ranks.run(all_reduce, 3, bytes(nccl.get_unique_id()))
