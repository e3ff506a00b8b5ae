"""Checks of a default process group with tensors on any device. The GPU bundle runs them too."""

import copy

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

VOCABULARY = 50


def same(actual, expected):
    def on_cpu(value):
        return [on_cpu(item) for item in value] if isinstance(value, list) else None if value is None else value.cpu()

    torch.testing.assert_close(on_cpu(actual), expected, rtol=0, atol=0)


def blocks(*shape, dtype=torch.float32):
    """Small integers, the same on all ranks. `[r, p]` is rank r's block for rank p."""
    ranks = dist.get_world_size()
    return torch.randint(4, (ranks, ranks, *shape), generator=torch.Generator().manual_seed(1)).to(dtype)


def with_gaps(tensor):
    """The same values, with the axes in reverse order and a gap after each element."""
    spread = tensor.new_zeros(*tensor.shape[::-1], 2)[..., 0].permute(*reversed(range(tensor.dim())))
    return spread.copy_(tensor)


def every_collective(data, place=torch.clone, async_op=False):
    """`place` makes the tensor that a collective gets from one on the CPU."""
    rank, ranks = dist.get_rank(), dist.get_world_size()
    own, total, root = data[rank], data.sum(0).to(data.dtype), ranks - 1

    def call(collective, *arguments):
        work = collective(*arguments, async_op=async_op)
        assert work.wait() if async_op else work is None

    def empty(like):
        return place(torch.zeros_like(like))

    def each(tensors):
        return [place(tensor) for tensor in tensors]

    call(dist.all_reduce, result := place(own))
    same(result, total)
    call(dist.reduce, result := place(own), root)
    same(result, total if rank == root else own)
    call(dist.broadcast, result := place(own), root)
    same(result, data[root])
    call(dist.all_gather_into_tensor, result := empty(data.flatten(0, 1)), place(own))
    same(result, data.flatten(0, 1))
    call(dist.all_gather, results := each(torch.zeros_like(data)), place(own))
    same(results, list(data))
    call(dist.reduce_scatter_tensor, result := empty(own[0]), place(own))
    same(result, total[rank])
    call(dist.reduce_scatter, result := empty(own[0]), each(own))
    same(result, total[rank])
    call(dist.all_to_all_single, result := empty(own), place(own))
    same(result, data[:, rank])
    call(dist.all_to_all, results := each(torch.zeros_like(own)), each(own))
    same(results, list(data[:, rank]))
    call(dist.gather, place(own), results := each(torch.zeros_like(data)) if rank == root else None, root)
    same(results, list(data) if rank == root else None)
    call(dist.scatter, result := empty(own[0]), each(own) if rank == root else None, root)
    same(result, data[root, rank])
    call(dist.barrier)

    # Rank r sends its first (r + p) % 3 rows to rank p.
    rows = [(rank + peer) % 3 for peer in range(ranks)]
    sent = torch.cat([own[peer].repeat(2, *[1] * (own.dim() - 2))[:count] for peer, count in enumerate(rows)])
    due = torch.cat([data[peer, rank].repeat(2, *[1] * (own.dim() - 2))[:count] for peer, count in enumerate(rows)])
    if own.shape[1] > 0:
        call(dist.all_to_all_single, result := empty(due), place(sent), rows, rows)
        same(result, due)

    ring = [
        dist.P2POp(dist.isend, place(own), (rank + 1) % ranks),
        dist.P2POp(dist.irecv, result := empty(own), (rank - 1) % ranks),
    ]
    for work in dist.batch_isend_irecv(ring):
        work.wait()
    same(result, data[rank - 1])


def objects():
    rank, ranks = dist.get_rank(), dist.get_world_size()
    everyone = [{"rank": peer, "text": "x" * 1000 * peer} for peer in range(ranks)]
    dist.all_gather_object(gathered := [None] * ranks, everyone[rank])
    assert gathered == everyone
    dist.broadcast_object_list(shared := everyone[:] if rank == 1 else [None] * ranks, src=1)
    assert shared == everyone
    dist.gather_object(everyone[rank], gathered := [None] * ranks if rank == 0 else None)
    assert gathered == (everyone if rank == 0 else None)
    dist.scatter_object_list(part := [None], everyone if rank == 0 else None)
    assert part == [everyone[rank]]
    if rank == 0:
        dist.send_object_list(everyone, dst=1)
    elif rank == 1:
        assert dist.recv_object_list(received := [None] * ranks, src=0) == 0
        assert received == everyone


class Transformer(nn.Module):
    def __init__(self, width=32, layers=2, dtype=torch.float64):
        super().__init__()
        torch.manual_seed(0)
        self.embedding = nn.Embedding(VOCABULARY, width)
        layer = nn.TransformerEncoderLayer(width, 4, 4 * width, dropout=0, batch_first=True)
        self.layers = nn.Sequential(*[copy.deepcopy(layer) for _ in range(layers)])
        self.head = nn.Linear(width, VOCABULARY)
        self.to(dtype)

    def forward(self, tokens):
        return self.head(self.layers(self.embedding(tokens)))


def step(model, optimizer, tokens):
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(tokens).flatten(0, 1), (tokens.flatten() + 1) % VOCABULARY)
    loss.backward()
    optimizer.step()
    return loss


def losses(model, device):
    """Of five steps on data of this rank's own."""
    generator = torch.Generator().manual_seed(dist.get_rank())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.3, momentum=0.9)
    batches = torch.randint(VOCABULARY, (5, 4, 16), generator=generator).to(device)
    return torch.tensor([step(model, optimizer, tokens).item() for tokens in batches], dtype=torch.float64)


def train_ddp(group, device="cpu", hook=None, **options):
    # Small buckets, so that several are on their way at once.
    model = Transformer().to(device)
    model = nn.parallel.DistributedDataParallel(model, process_group=group, bucket_cap_mb=0.02, **options)
    if hook is not None:
        model.register_comm_hook(*hook)
    return losses(model, device)


def train_fsdp2(mesh, device="cpu"):
    model = Transformer().to(device)
    for part in *model.layers, model:
        fully_shard(part, mesh=mesh)
    return losses(model, device)


def tensor_parallel(mesh, device="cpu"):
    """The output and the input's gradient. Without a mesh, those of one process."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(12, 48), nn.GELU(), nn.Linear(48, 12)).to(device, torch.float64)
    input = torch.randn(5, 12, dtype=torch.float64).to(device).requires_grad_()
    if mesh is not None:
        parallelize_module(model, mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})
    output = model(input)
    output.square().sum().backward()
    return output.detach() + 0, input.grad + 0


def mesh_of(group, device="cpu"):
    return DeviceMesh.from_group(group, torch.device(device).type)


def trains_like(actual, expected):
    assert expected[-1] < expected[0]
    torch.testing.assert_close(actual, expected, rtol=1e-9, atol=0)
