"""How groups begin and end."""

import datetime
import os
import signal
import threading

import pytest
import torch
import torch.distributed as dist
from jobs import process_group, run, signal_soon
from torch.distributed.device_mesh import init_device_mesh

SOON = datetime.timedelta(milliseconds=200)
WAITS = {
    "blocking": lambda group: dist.all_reduce(torch.ones(1), group=group),
    "asynchronous": lambda group: dist.all_reduce(torch.ones(1), group=group, async_op=True).wait(),
    "queued": lambda group: [dist.barrier(group, async_op=async_op) for async_op in (True, False)],
    "receive": lambda group: dist.recv(torch.ones(1), 1, group),
    "send": lambda group: dist.send(torch.ones(3_000_000), 1, group),
}


def sum_of_ranks(group):
    dist.all_reduce(tensor := torch.tensor([dist.get_rank()]), group=group)
    return tensor.item()


@process_group(4)
def test_groups_meshes_and_splits(rank):
    assert dist.get_backend() == dist.group.WORLD.name() == "anyccl"
    odd = dist.new_group([1, 3], group_desc="odd")
    if rank % 2:
        assert (odd.rank(), odd.size(), odd.group_desc, sum_of_ranks(odd)) == (rank // 2, 2, "odd", 4)
        dist.broadcast(tensor := torch.tensor([rank]), 3, odd)
        assert tensor.item() == 3
        dist.destroy_process_group(odd)
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("rows", "columns"))
    assert [sum_of_ranks(mesh.get_group(name)) for name in ("rows", "columns")] == [2 + rank % 2 * 2, 1 + rank // 2 * 4]
    split = dist.group.WORLD.split_group([0, 1, 2], group_name="three")
    assert split is None if rank == 3 else (split.group_name, sum_of_ranks(split)) == ("three", 3)
    assert sum_of_ranks(None) == 6


def test_a_store_serves_one_default_group_after_another(tmp_path):
    def body(rank):
        store = dist.FileStore(str(tmp_path / "store"), -1)
        for backend in ["anyccl"] * 5 + ["cpu:anyccl"]:
            dist.init_process_group(backend, store=store, rank=rank, world_size=3)
            assert sum_of_ranks(None) == 3
            dist.destroy_process_group()

    run(3, body)


def test_a_rank_that_never_comes_is_named():
    def body(_):
        for rank, missing in (0, "1"), (1, "rank 0"):
            with pytest.raises(dist.DistBackendError, match=missing):
                dist.init_process_group("anyccl", store=dist.HashStore(), rank=rank, world_size=2, timeout=SOON)

    run(1, body)


def for_each_wait(rank, stop, kind, cause):
    """Rank 0 waits in vain until it is stopped. That ends the group for rank 1 too, and no other group."""
    for wait in WAITS.values():
        group = dist.new_group()
        if rank == 0:
            with pytest.raises(kind, match=cause):
                stop(group)
                wait(group)
        dist.barrier()
        with pytest.raises(dist.DistBackendError):
            group.allreduce([torch.ones(1)]).wait()


@process_group(2)
def test_waits_time_out(rank):
    for_each_wait(rank, lambda group: group.set_timeout(SOON), dist.DistBackendError, "timed out after 200ms|aborted")
    if rank == 0:
        with pytest.raises(dist.DistBackendError, match="timed out after 200ms"):
            dist.barrier(timeout=SOON)
        dist.group.WORLD.get_group_store().set("done", "")
    dist.group.WORLD.get_group_store().wait(["done"])


@process_group(2)
def test_waits_answer_ctrl_c(rank):
    for_each_wait(rank, lambda _: signal_soon(), KeyboardInterrupt, None)


@process_group(2)
def test_an_abort_from_another_thread_ends_waits(rank):
    def abort_soon(group):
        threading.Timer(0.2, dist.distributed_c10d._abort_process_group, (group,)).start()

    # PyTorch's log of the error fails if the group has been forgotten by then.
    for_each_wait(rank, abort_soon, (dist.DistBackendError, ValueError), None)


@process_group(2)
def test_a_signal_handler_neither_ends_a_call_nor_hangs_in_another(rank):
    store = dist.group.WORLD.get_group_store()

    def handle(*_):
        with pytest.raises(dist.DistBackendError, match="signal handler"):
            dist.barrier()
        store.set("handled", "")

    if rank == 0:
        signal.signal(signal.SIGUSR1, handle)
        signal_soon(signal.SIGUSR1)
    else:
        store.wait(["handled"])
    assert sum_of_ranks(None) == 1


@process_group(2)
def test_ranks_that_disagree_get_an_error(rank):
    future = dist.all_reduce(torch.ones(4 + rank), async_op=True).get_future()
    with pytest.raises(RuntimeError, match="different calls|differ"):
        future.wait()


@process_group(2)
def test_ddp_reports_a_rank_that_has_died(rank):
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
    loss = model(torch.ones(2)).sum()
    if rank == 1:
        os._exit(0)
    with pytest.raises(RuntimeError, match="anyccl: .*rank 1"):
        loss.backward()


@process_group(2)
def test_a_forked_child_leaves_the_group_alone(rank):
    pending = dist.irecv(tensor := torch.zeros(1), 1 - rank).get_future()
    if (child := os.fork()) == 0:
        try:
            with pytest.raises(dist.DistBackendError, match="forked"):
                dist.barrier()
            dist.destroy_process_group()
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert sum_of_ranks(None) == 1
    dist.send(torch.ones(1), 1 - rank)
    assert pending.wait() and tensor.item() == 1
