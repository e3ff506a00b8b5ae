"""GPU ranks, on the virtual GPU. PyTorch's own tensors and streams are stood in for."""

import datetime

import pytest
import torch
import torch.distributed as dist
import virtual_gpu as gpu
from jobs import communicator, process_group, signal_soon
from scenarios import blocks, every_collective, objects, same

pytestmark = [
    pytest.mark.skipif(not gpu.is_there, reason="`cargo xtask test python` provides the virtual GPU"),
    pytest.mark.filterwarnings("ignore::FutureWarning"),
]
# More than the FIFOs hold, so that a send waits for its receive.
LARGE = 300_000


def small_fifos(_):
    return {"NCCL_BUFFSIZE": "65536"}


def ranks_on(*kinds):
    """A CPU rank sees a GPU too if it is "idle"."""

    def prepare(rank):
        if kinds[rank] != "cpu":
            gpu.install(kinds[rank].replace("idle", "cuda"), rank % 2)

    return process_group(len(kinds), environment=small_fifos, prepare=prepare)


def on_gpus(rank):
    objects()
    for async_op in False, True:
        every_collective(blocks(2, 3), gpu.Tensor, async_op)
    objects()

    sent, received = gpu.Tensor(torch.full((LARGE,), float(rank))), gpu.Tensor(torch.zeros(LARGE))
    for work in dist.batch_isend_irecv(
        [dist.P2POp(dist.isend, sent, 1 - rank), dist.P2POp(dist.irecv, received, 1 - rank)]
    ):
        work.wait()
    assert received.cpu().eq(1 - rank).all()

    # Neither the call nor its wait holds up the CPU, or another stream; nor does a receive hold up a collective.
    store, tensor = dist.group.WORLD.get_group_store(), gpu.Tensor(torch.ones(5))
    if rank == 0:
        receive, work = dist.irecv(received, 1), dist.all_reduce(tensor, async_op=True)
        with gpu.current(waiting := gpu.Stream()):
            work.wait()
        gpu.state.stream.synchronize()
        assert not work.is_completed()
        store.set("waited", "")
        with gpu.current(waiting):
            same(tensor.cpu(), torch.full((5,), 2.0))
        receive.wait()
    else:
        store.wait(["waited"])
        dist.all_reduce(tensor)
        same(tensor.cpu(), torch.full((5,), 2.0))
        dist.send(sent, 0)
    assert tensor.recorded == []

    replay = gpu.capture(lambda: (dist.all_reduce(tensor), dist.all_reduce(tensor, async_op=True).wait()))
    replay()
    replay()
    same(tensor.cpu(), torch.full((5,), 32.0))

    dist.all_reduce(tensor, async_op=True)
    assert tensor.recorded, "a tensor whose operation is dropped is left to the allocator's care"
    dist.barrier()
    same(tensor.cpu(), torch.full((5,), 64.0))
    with pytest.raises(ValueError, match="on a GPU"):
        dist.all_reduce(gpu.Tensor(torch.ones(1).int()), dist.ReduceOp.BXOR)


@ranks_on("cuda", "cuda")
def test_cuda_ranks(rank):
    on_gpus(rank)


@ranks_on("hip", "hip")
def test_rocm_ranks(rank):
    on_gpus(rank)


@ranks_on("cuda", "cpu", "hip", "idle")
def test_ranks_of_every_kind_share_a_group(rank):
    objects()
    for async_op in True, False:
        every_collective(blocks(2, 3), torch.clone if rank % 2 else gpu.Tensor, async_op)
    objects()
    if rank == 3:
        with pytest.raises(dist.DistBackendError, match="this rank is on host"):
            dist.all_reduce(gpu.Tensor(torch.ones(1)))
    dist.all_reduce(tensor := torch.ones(2), dist._make_nccl_premul_sum(rank + 0.0))
    same(tensor, torch.full((2,), 6.0))


@ranks_on("cuda", "cuda")
def test_ctrl_c_ends_a_destroy_that_waits_for_the_gpu(rank):
    store, tensor = dist.group.WORLD.get_group_store(), gpu.Tensor(torch.ones(1))
    dist.all_reduce(tensor)
    dist.barrier()
    if rank == 0:
        dist.all_reduce(tensor, async_op=True)
        signal_soon()
        with pytest.raises(KeyboardInterrupt):
            dist.destroy_process_group()
        store.set("left", "")
    store.wait(["left"])


@ranks_on("cuda", "cuda")
def test_a_kernel_that_waits_too_long_ends(rank):
    tensor, store = gpu.Tensor(torch.ones(1)), dist.group.WORLD.get_group_store()
    dist.barrier()
    group = dist.new_group(timeout=datetime.timedelta(seconds=3))
    dist.all_reduce(tensor, group=group)
    if rank == 0:
        dist.all_reduce(tensor, group=group)
        with pytest.raises(dist.DistBackendError, match="3s"):
            dist.barrier(group)
        store.set("ended", "")
    store.wait(["ended"])


@communicator(3, device=["cuda:1", "hip", "cpu"].__getitem__)
def test_the_direct_api(comm):
    if comm.device != "cpu":
        gpu.install(comm.device[:-2], int(comm.device[-1]))
    stream = None if comm.device == "cpu" else gpu.state.stream.cuda_stream
    tensor = torch.ones(7) if stream is None else gpu.Tensor(torch.ones(7))
    comm.all_reduce(tensor)
    assert stream is None or tensor.consumer == [1, 0][comm.rank]
    comm.all_reduce(tensor, stream=stream)
    assert stream is None or tensor.consumer == stream
    same(tensor.cpu(), torch.full((7,), 9.0))
    comm.check()
    comm.all_gather(torch.tensor([comm.rank]), on_host := torch.zeros(3, dtype=torch.int64))
    same(on_host, torch.arange(3))
    if stream is not None:
        with pytest.raises(ValueError, match="on one device"):
            comm.all_reduce(tensor, torch.ones(7))
