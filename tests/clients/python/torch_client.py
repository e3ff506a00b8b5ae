"""PyTorch's collectives, DDP training and graph capture. Ranks share GPUs if there are too few."""

import copy
import datetime
import os
import tempfile
from contextlib import contextmanager

import ranks
import torch
import torch.distributed as dist


def expect(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def collectives(rank, count, device):
    for size, dtype in (3, torch.int64), (1000, torch.bfloat16), (300_000, torch.float32):
        # Small integers, whose sums are exact in every type. `inputs[r, p]` is rank r's block for rank p.
        inputs = torch.randint(8, (count, count, size), generator=torch.Generator().manual_seed(size)).to(device, dtype)
        own, total = inputs[rank], inputs.sum(0)

        result = own.clone()
        dist.all_reduce(result)
        expect(result, total)

        result = own.clone()
        dist.reduce(result, 0, dist.ReduceOp.MAX)
        if rank == 0:
            expect(result, inputs.amax(0))

        result = own.clone()
        dist.broadcast(result, count - 1)
        expect(result, inputs[-1])

        result = inputs.new_empty(inputs.numel())
        dist.all_gather_into_tensor(result, own.flatten())
        expect(result, inputs.flatten())

        result = own.new_empty(size)
        dist.reduce_scatter_tensor(result, own.flatten())
        expect(result, total[rank])

        result = torch.empty_like(own)
        dist.all_to_all_single(result, own)
        expect(result, inputs[:, rank])

        result = torch.empty_like(own)
        ring = [dist.P2POp(dist.isend, own, (rank + 1) % count), dist.P2POp(dist.irecv, result, (rank - 1) % count)]
        for transfer in dist.batch_isend_irecv(ring):
            transfer.wait()
        expect(result, inputs[rank - 1])
    dist.barrier()


def train(model, batches):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    for batch in batches:
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(batch), batch.sin()).backward()
        optimizer.step()
    return list(model.parameters())


def training(rank, count, device):
    """Each rank's share of every batch must teach what the whole batch teaches one process."""
    torch.manual_seed(0)
    layers = torch.nn.Linear(64, 512), torch.nn.Tanh(), torch.nn.Linear(512, 64)
    alone = torch.nn.Sequential(*layers).to(device, torch.float64)
    batches = torch.randn(10, 8 * count, 64, dtype=torch.float64).to(device)
    shared = torch.nn.parallel.DistributedDataParallel(copy.deepcopy(alone), bucket_cap_mb=0.1)
    torch.testing.assert_close(train(shared, batches[:, rank::count]), train(alone, batches), rtol=1e-9, atol=1e-12)


def graph_capture(rank, count, device):
    values, graph = torch.zeros(100_000, device=device), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    # The process group's watchdog thread queries events during the capture.
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        dist.all_reduce(values.mul_(2))
    for step in range(1, 4):
        values.fill_(step * (rank + 1))
        graph.replay()
        dist.all_reduce(values)
        expect(values, torch.full_like(values, 2 * step * sum(range(1, count + 1)) * count))


@contextmanager
def run_rank(rank, count, store):
    device = torch.device("cuda", rank % torch.cuda.device_count())
    torch.cuda.set_device(device)
    timeout = datetime.timedelta(seconds=30)
    dist.init_process_group("nccl", f"file://{store}", timeout, world_size=count, rank=rank, device_id=device)
    for part in collectives, training, graph_capture:
        part(rank, count, device)
        print(f"rank {rank}: {part.__name__} passed", flush=True)
    yield
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        ranks.run(run_rank, 2, os.path.join(folder, "store"))
