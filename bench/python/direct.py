"""A rank over anyccl's direct API or over mpi4py, on NumPy arrays. The argument names the library."""

import ctypes
import itertools
import os
import sys
from functools import partial

import harness
import numpy

TYPES = {1: numpy.uint8, 4: numpy.float32, 8: numpy.int64}


def arrays(step):
    return step.arrays(partial(numpy.frombuffer, dtype=TYPES[step.element]))


def serve_anyccl():
    import anyccl

    rank, ranks = int(os.environ["PMI_RANK"]), int(os.environ["PMI_SIZE"])
    harness.native.bench_open(rank, ranks)
    id = ctypes.create_string_buffer(anyccl.unique_id(), 128)
    harness.native.bench_share(id, ctypes.c_size_t(len(id)))
    comm = anyccl.Communicator(id.raw, rank, ranks)

    def call_of(step):
        (input, output), sends, receives, root = arrays(step), step.sends[:ranks], step.receives[:ranks], step.root
        sent, received = harness.blocks(input, sends), harness.blocks(output, receives)
        match step.call.decode():
            case "all_reduce" | "reduce" | "broadcast" as name:
                return partial(getattr(comm, name), input)
            case "all_gather" | "reduce_scatter" | "all_to_all" as name:
                return partial(getattr(comm, name), input, output)
            case "gather":
                return partial(comm.gather, input, output if rank == root else None)
            case "scatter":
                return partial(comm.scatter, input if rank == root else None, output)
            case "barrier":
                return comm.barrier
            case "transfer":
                return partial(comm.send, *sent[0]) if sent else partial(comm.recv, *received[0]) if received else int
            case "exchange" if len(sent) == len(received) == 1:
                return partial(comm.send_recv, *sent[0], *received[0])
            case "exchange":
                return partial(comm.exchange, sent, received)
            case "all_to_all_v":
                return partial(comm.all_to_all, input, output, input_counts=sends, output_counts=receives)

    harness.serve(call_of)


def serve_mpi():
    import mpi4py

    # Locks would slow it.
    mpi4py.rc.thread_level = "single"
    from mpi4py import MPI

    comm = MPI.COMM_WORLD
    rank, ranks = comm.rank, comm.size
    harness.native.bench_open(rank, ranks)

    def exchange(sent, received):
        MPI.Request.Waitall([*itertools.starmap(comm.Irecv, received), *itertools.starmap(comm.Isend, sent)])

    def call_of(step):
        (input, output), sends, receives, root = arrays(step), step.sends[:ranks], step.receives[:ranks], step.root
        sent, received = harness.blocks(input, sends), harness.blocks(output, receives)
        match step.call.decode():
            case "all_reduce":
                return partial(comm.Allreduce, MPI.IN_PLACE, output)
            case "reduce":
                return partial(comm.Reduce, *((MPI.IN_PLACE, output) if rank == root else (input, None)))
            case "broadcast":
                return partial(comm.Bcast, output)
            case "reduce_scatter":
                return partial(comm.Reduce_scatter_block, input, output)
            case "all_gather" | "all_to_all" | "gather" | "scatter" as name:
                return partial(getattr(comm, name.replace("_", "").capitalize()), input, output)
            case "barrier":
                return comm.Barrier
            case "transfer":
                return partial(comm.Send, *sent[0]) if sent else partial(comm.Recv, *received[0]) if received else int
            case "exchange" if len(sent) == len(received) == 1:
                return partial(comm.Sendrecv, *sent[0], 0, *received[0])
            case "exchange":
                return partial(exchange, sent, received)
            case "all_to_all_v":
                return partial(comm.Alltoallv, [input, sends], [output, receives])

    harness.serve(call_of, partial(comm.Iprobe, tag=1))


if __name__ == "__main__":
    serve_anyccl() if sys.argv[1] == "anyccl" else serve_mpi()
