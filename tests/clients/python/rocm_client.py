"""An all-reduce through AMD's rocm-bindings-systems, on the memory of a HIP device."""

import ctypes
from contextlib import contextmanager

import numpy
import ranks
from rocm.bindings import hip, rccl


def checked(status, *results):
    assert status == 0, status
    return results[0] if results else None


@contextmanager
def all_reduce(rank, count, id_bytes):
    unique_id = rccl.ncclUniqueId()
    ctypes.memmove(int(unique_id), id_bytes, len(id_bytes))
    checked(*hip.hipSetDevice(rank))
    comm = checked(*rccl.ncclCommInitRank(count, unique_id, rank))

    steps = numpy.arange(5000, dtype=numpy.float32)
    values, size, kind = steps * (rank + 1), steps.nbytes, hip.hipMemcpyKind.hipMemcpyDefault
    buffer = checked(*hip.hipMalloc(size))
    checked(*hip.hipMemcpyAsync(buffer, values, size, kind, None))
    data_type, op = rccl.ncclDataType_t.ncclFloat32, rccl.ncclRedOp_t.ncclSum
    checked(*rccl.ncclAllReduce(buffer, buffer, len(values), data_type, op, comm, None))
    checked(*hip.hipMemcpyAsync(values, buffer, size, kind, None))
    checked(*hip.hipStreamSynchronize(None))
    numpy.testing.assert_array_equal(values, steps * sum(range(1, count + 1)))
    yield
    checked(*rccl.ncclCommDestroy(comm))


if __name__ == "__main__":
    unique_id = checked(*rccl.ncclGetUniqueId())
    ranks.run(all_reduce, 3, ctypes.string_at(int(unique_id), 128))
