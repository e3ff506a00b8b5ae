"""`anyccl.Communicator` on arrays of the host."""

import os
import signal
import threading

import anyccl
import numpy as np
import pytest
import torch
from jobs import communicator, run, signal_soon
from numpy.testing import assert_array_equal as same


class Older:
    """A producer from before DLPack 1."""

    def __init__(self, array):
        self.__dlpack_device__ = array.__dlpack_device__
        self.__dlpack__ = lambda stream=None: array.__dlpack__()


def backwards(array):
    return array[..., ::-1].copy()[..., ::-1]


@communicator(3)
def test_every_call(comm):
    rank = comm.rank
    assert (comm.ranks, comm.device) == (3, "cpu")
    for dtype in np.int8, np.uint32, np.float16, np.float64, np.complex64, np.bool_:
        for place in np.copy, np.asfortranarray, backwards:
            data = np.random.default_rng(0).integers(3, size=(3, 3, 5)).astype(dtype)
            own, total = place(data[rank].copy()), data.sum(0).astype(dtype)

            def like(array, place=place):
                return place(np.zeros_like(array))

            comm.all_reduce(own, result := like(own))
            same(result, total)
            comm.reduce(result := place(own.copy()), root=1)
            same(result, total if rank == 1 else own)
            comm.broadcast(result := place(own.copy()), root=2)
            same(result, data[2])
            comm.all_gather(own, result := like(data))
            same(result, data)
            comm.reduce_scatter(own, result := like(own[0]))
            same(result, total[rank])
            comm.all_to_all(own, result := like(own))
            same(result, data[:, rank])
            comm.gather(own, result := like(data) if rank == 0 else None)
            same(result, data if rank == 0 else None)
            comm.scatter(own if rank == 0 else None, result := like(own[0]))
            same(result, data[0, rank])
            comm.send_recv(own, (rank + 1) % 3, result := like(own), (rank - 1) % 3)
            same(result, data[rank - 1])
    comm.barrier()


@communicator(3)
def test_uneven_blocks_and_splits(comm):
    rank, counts = comm.rank, [0, 1, 2]
    comm.all_gather(np.full(rank, rank), result := np.zeros(3, int), counts=counts)
    same(result, [1, 2, 2])
    comm.reduce_scatter(result + rank, part := np.zeros(rank, int), op="max", counts=counts)
    same(part, [[], [3], [4, 4]][rank])
    comm.all_to_all(np.full(3, rank), result := np.zeros(3 * rank, int), input_counts=counts)
    same(result, np.arange(3).repeat(rank))
    pair = comm.split(None if rank == 1 else 0, key=-rank)
    assert (pair and pair.rank) == [1, None, 0][rank]
    if pair:
        (pair.send if rank == 2 else pair.recv)(value := np.array(rank), 1 - pair.rank)
        assert value == 2
    comm.barrier()


@communicator(4)
def test_the_survivors_carry_on(comm):
    if comm.rank == 2:
        return
    three, former_ranks = comm.shrink([2])
    assert former_ranks == [0, 1, 3]
    three.barrier()
    if comm.rank == 0:
        os._exit(0)
    with pytest.raises(anyccl.Error, match="rank 0"):
        three.barrier()
    two, former_ranks = three.shrink()
    two.all_reduce(value := np.array(comm.rank))
    assert (former_ranks, value) == ([1, 2], 4)


@communicator(2)
def test_other_producers_of_dlpack(comm):
    for dtype in torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz:
        comm.all_reduce(tensor := torch.tensor([1.0, 1.5]).to(dtype))
        assert tensor.tolist() == [2, 3]
    comm.all_reduce(Older(array := np.arange(6.0).reshape(2, 3)[:, 1:]))
    same(array, [[2, 4], [8, 10]])


@communicator(1)
def test_bad_arguments_are_named(comm):
    ones, id = np.ones(2), anyccl.unique_id()
    for (kind, cause), call in {
        (TypeError, "bytes is not an array"): lambda: comm.all_reduce(b"1"),
        (ValueError, "read-only"): lambda: comm.all_reduce(np.broadcast_to(ones, (2, 2))),
        (ValueError, "one of sum, prod, .* not 'mean'"): lambda: comm.all_reduce(ones, op="mean"),
        (ValueError, "-1 is not a rank"): lambda: comm.broadcast(ones, root=-1),
        (ValueError, "needs one array as the output"): lambda: comm.gather(ones),
        (ValueError, "a stream is for"): lambda: comm.all_reduce(ones, stream=0),
        (ValueError, "a device is like"): lambda: anyccl.Communicator(id, 0, 1, device="tpu"),
        (ValueError, "rank 1 is not among"): lambda: anyccl.Communicator(id, 1, 1),
        (ValueError, "id"): lambda: anyccl.Communicator(b"nonsense", 0, 1),
        (ValueError, "cannot be NaN seconds"): lambda: anyccl.Communicator(id, 0, 1, timeout=float("nan")),
    }.items():
        with pytest.raises(kind, match=cause):
            call()
    comm.all_reduce(np.broadcast_to(ones, (2, 2)), result := np.zeros(4))
    same(result, 1)
    comm.close()
    with pytest.raises(anyccl.Error, match="closed"):
        comm.barrier()


def test_waits_release_the_gil_and_can_be_ended():
    def first_of_two(**options):
        id = anyccl.unique_id()
        other = threading.Thread(target=lambda: idle.append(anyccl.Communicator(id, 1, 2)), daemon=True)
        other.start()
        first = anyccl.Communicator(id, 0, 2, **options)
        other.join()
        return first

    def body(_):
        comm = first_of_two()
        signal_soon()
        with pytest.raises(KeyboardInterrupt):
            comm.barrier()
        with pytest.raises(anyccl.Error, match="rank 0 aborted"):
            idle[-1].barrier()
        comm = first_of_two()
        threading.Timer(0.1, comm.abort).start()
        with pytest.raises(anyccl.Error, match="aborted"):
            comm.recv(np.ones(1), 1)
        comm = first_of_two()
        signal.signal(signal.SIGUSR1, lambda *_: comm.barrier())
        signal_soon(signal.SIGUSR1)
        with pytest.raises(anyccl.Error, match="signal handler"):
            comm.barrier()
        with pytest.raises(anyccl.Timeout):
            first_of_two(timeout=0.5).barrier()
        signal_soon()
        with pytest.raises(KeyboardInterrupt):
            anyccl.Communicator(anyccl.unique_id(), 0, 2)

    idle = []
    run(1, body)
