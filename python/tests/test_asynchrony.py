"""Operations that go on while their caller does something else."""

import datetime
import gc

import pytest
import torch
import torch.distributed as dist
from jobs import apart, process_group, side_by_side, until
from scenarios import same, with_gaps
from torch.multiprocessing.reductions import StorageWeakRef

# Far more than the FIFOs hold.
LARGE = 1_500_000


def store():
    return dist.group.WORLD.get_group_store()


@process_group(2)
def test_a_collective_ends_without_being_waited_for(rank):
    tensor = torch.ones(LARGE)
    if rank == 1:
        store().wait(["started"])
    work = dist.all_reduce(tensor, async_op=True)
    if rank == 0:
        assert not work.is_completed()
        with pytest.raises(dist.DistBackendError, match="timed out"):
            work.wait(datetime.timedelta(milliseconds=20))
        store().set("started", "")
    until(work.is_completed)
    assert tensor.eq(2).all() and work.is_success() and work.result()[0] is tensor


@process_group(3)
def test_calls_keep_their_order(rank):
    tensor, works = with_gaps(torch.ones(300, 7, dtype=torch.int64)), []
    for turn in range(30):
        works.append(dist.all_reduce(tensor if turn % 2 else tensor.T, async_op=turn % 5 != 4))
    assert all(work.is_completed() for work in works if work)
    assert tensor.eq(3**30).all()


@process_group(2)
def test_a_callback_can_wait_for_another_future(rank):
    def again(future):
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

    if rank == 1:
        store().wait(["started"])
    future = dist.all_reduce(torch.ones(3), async_op=True).get_future().then(again)
    store().set("started", "")
    same(future.wait(), torch.full((3,), 4.0))


@process_group(2)
def test_memory_lives_for_as_long_as_it_is_in_flight(rank):
    if rank == 0:
        tensor = torch.ones(LARGE)
        storage = StorageWeakRef(tensor.untyped_storage())
        dist.all_reduce(tensor, async_op=True)
        dist.isend(tensor[:10], 1)
        tensor.set_()
        del tensor
        gc.collect()
        assert not storage.expired()
        store().set("dropped", "")
        dist.barrier()
        assert storage.expired()
    else:
        store().wait(["dropped"])
        dist.all_reduce(tensor := torch.ones(LARGE))
        assert tensor.eq(2).all()
        dist.barrier()


def transfers_do_not_wait_for_each_other(rank):
    after, before = (rank + 1) % 3, (rank - 1) % 3
    own, received = torch.full((LARGE,), float(rank)), torch.zeros(2, LARGE)
    works = [dist.irecv(received[0], before), dist.irecv(received[1], after)]
    dist.barrier()
    dist.send(own, after)
    dist.send(own, before)
    assert all(work.wait() for work in works)
    same(received, torch.tensor([[before], [after]]).float().expand(2, LARGE))

    # The send moves while its rank is in a collective.
    if rank == 0:
        dist.isend(own + 7, 1)
    elif rank == 1:
        dist.recv(own, 0)
        assert own.eq(7).all()
    dist.barrier()

    if rank == 0:
        for tag, size in (1, LARGE), (2, 3), (1, 0), (1, 5):
            dist.isend(with_gaps(torch.full((size,), tag + size)), 1, tag=tag)
    elif rank == 1:
        for tag, size in (2, 3), (1, LARGE), (1, 0), (1, 5):
            assert dist.recv(tensor := with_gaps(torch.zeros(size, dtype=torch.int64)), 0, tag=tag) == 0
            assert tensor.eq(tag + size).all()
    dist.barrier()


@process_group(3)
def test_transfers_on_one_machine(rank):
    transfers_do_not_wait_for_each_other(rank)


@process_group(3, environment=apart)
def test_transfers_over_tcp(rank):
    transfers_do_not_wait_for_each_other(rank)


@process_group(3)
def test_a_receive_from_any_rank_outlasts_those_that_have_sent(rank):
    tensor, keys = torch.tensor([rank]), store()
    if rank == 0:
        assert dist.recv(tensor) == tensor.item() == 1
        keys.wait(["left"])
        work = dist.irecv(tensor)
        keys.set("listening", "")
        assert work.wait() and work._source_rank() == tensor.item() == 2
        with pytest.raises(dist.DistBackendError, match="rank 1 has left"):
            dist.recv(tensor, 1)
    elif rank == 1:
        dist.send(tensor, 0)
        dist.destroy_process_group()
        keys.set("left", "")
    else:
        keys.wait(["listening"])
        dist.send(tensor, 0)


@process_group(2)
def test_a_receive_of_another_size_fails_alone(rank):
    if rank == 0:
        dist.send(torch.ones(3), 1)
        dist.send(torch.ones(2), 1)
    else:
        with pytest.raises(dist.DistBackendError, match="sent 12 bytes to a receive of 8"):
            dist.recv(tensor := torch.zeros(2), 0)
        assert tensor.eq(0).all()
        dist.recv(tensor, 0)
        assert tensor.eq(1).all()
    dist.barrier()


@process_group(2)
def test_threads_share_the_transfers_of_a_group(rank):
    def exchange(tag):
        for turn in range(50):
            work = dist.isend(torch.tensor([tag, turn]), 1 - rank, tag=tag)
            dist.recv(received := torch.zeros(2, dtype=torch.int64), 1 - rank, tag=tag)
            good.append(work.wait() and received.tolist() == [tag, turn])

    good = []
    side_by_side(3, exchange)
    assert good == [True] * 150


@process_group(2)
def test_a_batch_holds_only_its_own_thread_s_operations(rank):
    group, tensor, works = dist.group.WORLD, torch.zeros(1), []
    group._start_coalescing(tensor.device)
    side_by_side(1, lambda _: works.append(dist.irecv(tensor, 1 - rank)))
    assert group._end_coalescing(tensor.device).is_completed()
    dist.barrier()
    dist.send(torch.ones(1), 1 - rank)
    assert works[0].wait() and tensor.item() == 1


@process_group(2)
def test_work_is_taken_up_after_a_run_of_calls_that_were_waited_for(rank):
    tensor, received = torch.zeros(1), torch.zeros(1)
    for _ in range(20):
        for _ in range(30):
            dist.all_reduce(tensor, async_op=True).wait()
            work = dist.irecv(received, 1 - rank)
            dist.send(tensor, 1 - rank)
            work.wait()
        works = dist.all_reduce(tensor, async_op=True), dist.irecv(received, 1 - rank)
        dist.send(torch.ones(1), 1 - rank)
        for work in works:
            until(work.is_completed)
        assert received.item() == 1
