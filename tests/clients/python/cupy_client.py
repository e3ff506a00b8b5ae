"""Collectives and transfers through CuPy's NCCL bindings. Ranks share GPUs if there are too few."""

from contextlib import contextmanager

import cupy
import ranks
from cupy.cuda import nccl


@contextmanager
def collectives(rank, count, unique_id):
    cupy.cuda.Device(rank % cupy.cuda.runtime.getDeviceCount()).use()
    comm = nccl.NcclCommunicator(count, unique_id, rank)
    stream, kind = cupy.cuda.get_current_stream().ptr, nccl.NCCL_FLOAT32
    for size in 3, 300_000:
        steps = cupy.arange(size, dtype=cupy.float32)
        own, one, all_ranks = steps * (rank + 1), cupy.empty_like(steps), cupy.empty((count, size), cupy.float32)

        comm.allReduce(own.data.ptr, one.data.ptr, size, kind, nccl.NCCL_SUM, stream)
        cupy.testing.assert_array_equal(one, steps * sum(range(1, count + 1)))

        comm.allGather(own.data.ptr, all_ranks.data.ptr, size, kind, stream)
        cupy.testing.assert_array_equal(all_ranks, cupy.stack([steps * (peer + 1) for peer in range(count)]))

        nccl.groupStart()
        comm.send(own.data.ptr, size, kind, (rank + 1) % count, stream)
        comm.recv(one.data.ptr, size, kind, (rank - 1) % count, stream)
        nccl.groupEnd()
        cupy.testing.assert_array_equal(one, all_ranks[rank - 1])
    yield
    comm.destroy()


if __name__ == "__main__":
    ranks.run(collectives, 2, nccl.get_unique_id())
