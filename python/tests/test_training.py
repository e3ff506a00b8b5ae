"""Training gives what it gives under Gloo."""

import torch
import torch._dynamo
import torch.distributed as dist
from jobs import process_group
from scenarios import mesh_of, tensor_parallel, train_ddp, train_fsdp2, trains_like
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.distributed.device_mesh import init_device_mesh


@process_group(2)
def test_ddp(rank):
    world, expected = dist.group.WORLD, train_ddp(dist.new_group(backend="gloo"))
    trains_like(train_ddp(world), expected)
    trains_like(train_ddp(world, find_unused_parameters=True, gradient_as_bucket_view=True), expected)
    trains_like(train_ddp(world, hook=(world, allreduce_hook)), expected)


@process_group(4)
def test_fsdp2_and_its_hybrid(rank):
    expected = train_fsdp2(mesh_of(dist.new_group(backend="gloo")))
    trains_like(train_fsdp2(mesh_of(dist.group.WORLD)), expected)
    trains_like(train_fsdp2(init_device_mesh("cpu", (2, 2), mesh_dim_names=("replicate", "shard"))), expected)


@process_group(3)
def test_tensor_parallelism(rank):
    results = tensor_parallel(init_device_mesh("cpu", (3,)))
    for mesh in None, mesh_of(dist.new_group(backend="gloo")):
        torch.testing.assert_close(results, tensor_parallel(mesh), rtol=1e-12, atol=1e-14)
