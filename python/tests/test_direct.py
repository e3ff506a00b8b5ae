"""`anyccl.Communicator` on arrays of the host."""

import array as arrays
import ctypes
import functools
import mmap
import os
import signal
import threading

import anyccl
import numpy as np
import pytest
import torch
from jobs import communicator, run, side_by_side, signal_soon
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


@communicator(2)
def test_every_kind_of_array(comm):
    class Subclass(np.ndarray):
        pass

    class SubTensor(torch.Tensor):
        pass

    records = np.ones(3, "u1, f4")
    for array in (
        *(arrays.array(code, [1, 1]) for code in "bBiIlLqQfd"),
        *(np.ones(2, code) for code in "bBiIlLqQefdFD"),
        *(memoryview(np.ones(2, code)) for code in "eFD"),
        bytearray(b"\1"),
        memoryview(np.ones((3, 4)))[::-2],
        (ctypes.c_double * 2)(1, 1),
        ctypes.c_int(1),
        np.ones(2).view(Subclass),
        records["f1"],
        torch.ones(3, 2).T[1:],
        torch.nn.Parameter(torch.ones(2)).detach(),
        torch.ones(3).as_subclass(SubTensor),
    ):
        comm.all_reduce(array)
        same(np.asarray(array), 2)
    same(records["f0"], 1)

    for dtype in "i2", ">f4", "U3", "g", [("One", "u1"), ("b", "f8")]:
        comm.broadcast(array := np.full(2, comm.rank).astype(dtype), root=1)
        same(array, np.ones(2, int).astype(dtype))
        with pytest.raises(ValueError, match="cannot reduce"):
            comm.all_reduce(array)

    # The call has let go of it.
    comm.all_reduce(growing := bytearray(1))
    growing.append(0)


@pytest.mark.parametrize("algorithm", ["one-shot", "two-shot", "ring", "binomial"])
def test_the_root_of_a_broadcast_only_reads(algorithm, tmp_path):
    data = np.random.default_rng(0).bytes(3_000_001)
    (tmp_path / "data").write_bytes(data)

    def broadcast(comm, source):
        received = np.zeros(len(source), np.uint8)
        comm.broadcast(source if comm.rank == 1 else received, root=1)
        good.append(comm.rank == 1 or received.tobytes() == bytes(source))

    # Ranks of one process write straight into each other's arrays.
    def body(_):
        os.environ["NCCL_ALGO"], id = algorithm, anyccl.unique_id()
        with open(tmp_path / "data", "rb") as file:
            pages = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)

        def serve(rank):
            with anyccl.Communicator(id, rank, 3) as comm:
                for source in pages, memoryview(pages)[:5], np.frombuffer(pages, np.uint8)[::3], b"":
                    broadcast(comm, source)
                comm.barrier()

        side_by_side(3, serve)
        assert good == [True] * 12

    good = []
    run(1, body)


@communicator(3)
def test_an_exchange_with_several_peers(comm):
    own, received = np.arange(2 * 700_000).reshape(2, -1) + comm.rank, np.zeros((3, 2, 700_000), int)
    comm.exchange(
        [(row, peer) for peer in range(3) for row in own],
        [(row, peer) for peer in (2, 0, 1) for row in received[peer]],
    )
    same(received, own - comm.rank + np.arange(3).reshape(3, 1, 1))
    comm.exchange([], [])


@communicator(2)
def test_the_library_s_own_memory(comm):
    array = np.frombuffer(comm.buffer(size := 1234 * mmap.PAGESIZE), np.float32)
    assert array.nbytes == size and not array.any() and len(comm.buffer(0)) == 0
    array += comm.rank + 1
    comm.all_reduce(array)
    with open("/proc/self/maps") as maps:
        ranges = [[int(address, 16) for address in line.split()[0].split("-")] for line in maps if "memfd" in line]
    assert sum(end - start == size for start, end in ranges) == 2, "the peer's buffer is mapped here too"
    comm.barrier()
    comm.close()
    same(array, 3)


@communicator(1)
def test_bad_arguments_are_named(comm):
    ones, id = np.ones(2), anyccl.unique_id()
    for (kind, cause), call in {
        (TypeError, "list is not an array"): lambda: comm.all_reduce([1]),
        (TypeError, "Python objects"): lambda: comm.broadcast(np.array([None])),
        (TypeError, "of Python objects"): lambda: comm.broadcast(np.zeros(1, "u1, O")),
        (ValueError, "output is read-only"): lambda: comm.all_reduce(b"1"),
        (ValueError, "resolve_neg"): lambda: comm.all_reduce(torch.ones(1, dtype=torch.complex64).conj().imag),
        (ValueError, "resolve_conj"): lambda: comm.all_reduce(torch.ones(1, dtype=torch.complex64).conj()),
        (ValueError, "overlaps"): lambda: comm.send_recv(ones, 0, ones, 0),
        (ValueError, "received overlaps"): lambda: comm.exchange([(b"12345678", 0)] * 2, [(ones[:1], 0)] * 2),
        (ValueError, "-1 is not a colour"): lambda: comm.split(-1),
        (ValueError, "-1 is not a number of bytes"): lambda: comm.buffer(-1),
        (ValueError, "-1 is not the handle"): lambda: comm.barrier(stream=-1),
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


def test_threads_share_the_gil_as_ranks_and_within_one():
    def sums(comm):
        for _ in range(600):
            comm.all_reduce(value := np.ones(1))
            good.append(value == 2)

    def serve(id, rank):
        with anyccl.Communicator(id, rank, 2) as comm:
            side_by_side(2, lambda _: sums(comm))

    def body(_):
        side_by_side(2, functools.partial(serve, anyccl.unique_id()))
        assert good == [True] * 2400

    good = []
    run(1, body)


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
        comm, inner = first_of_two(), first_of_two()
        signal.signal(signal.SIGUSR1, lambda *_: (signal_soon(signal.SIGUSR2), inner.barrier()))
        signal.signal(signal.SIGUSR2, lambda *_: comm.barrier())
        signal_soon(signal.SIGUSR1)
        with pytest.raises(anyccl.Error, match="signal handler"):
            comm.barrier()
        for stop in lambda _: signal_soon(), lambda comm: (comm.close(), comm.abort()):
            comm = first_of_two()
            blocked = threading.Thread(target=pytest.raises, args=(anyccl.Error, comm.recv, np.ones(1), 1))
            blocked.start()
            blocked.join(0.1)
            stop(comm)
            with pytest.raises((KeyboardInterrupt, anyccl.Error)):
                comm.barrier()
            blocked.join()
        with pytest.raises(anyccl.Timeout):
            first_of_two(timeout=0.5).barrier()
        signal_soon()
        with pytest.raises(KeyboardInterrupt):
            anyccl.Communicator(anyccl.unique_id(), 0, 2)

    idle = []
    run(1, body)
