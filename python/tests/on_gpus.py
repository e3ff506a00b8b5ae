"""The backend on real GPUs, for the GPU bundle: two GPU ranks, and then a GPU rank with a CPU rank."""

import datetime
import os
import tempfile

import scenarios
import torch
import torch.distributed as dist


def graph_capture(device):
    values, graph = torch.ones(100_000, device=device), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        dist.all_reduce(values)
        dist.all_reduce(values, async_op=True).wait()
    graph.replay()
    graph.replay()
    scenarios.same(values, torch.full((100_000,), 16.0))


def run_rank(rank, store, devices):
    device = torch.device(devices[rank])
    has_gpus_only = "cpu" not in devices
    if device.type == "cuda":
        torch.cuda.set_device(device)
    timeout, bound = datetime.timedelta(seconds=30), device if has_gpus_only else None
    dist.init_process_group("anyccl", f"file://{store}", timeout, 2, rank, device_id=bound)
    world, gloo = dist.group.WORLD, dist.new_group(backend="gloo")

    def passed(part):
        print(f"rank {rank} on {device}, among {devices}: {part} passed", flush=True)

    for async_op in False, True:
        for data in scenarios.blocks(2, 3, dtype=torch.bfloat16), scenarios.blocks(300_000):
            for place in torch.clone, scenarios.with_gaps:
                scenarios.every_collective(data, lambda tensor, place=place: place(tensor.to(device)), async_op)
    scenarios.objects()
    passed("collectives")
    expected = scenarios.train_ddp(gloo)
    scenarios.trains_like(scenarios.train_ddp(world, device), expected)
    passed("DDP")
    if has_gpus_only:
        mesh = scenarios.mesh_of(dist.split_group(split_ranks=[[0, 1]]), device)
        scenarios.trains_like(scenarios.train_fsdp2(mesh, device), expected)
        torch.testing.assert_close(scenarios.tensor_parallel(mesh, device), scenarios.tensor_parallel(None, device))
        passed("FSDP2 and tensor parallelism")
        graph_capture(device)
        passed("graph capture")
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    gpus = torch.cuda.device_count()
    # Without a GPU, this script itself is what gets checked.
    for devices in [("cuda:0", f"cuda:{1 % gpus}"), ("cuda:0", "cpu")] if gpus else [("cpu", "cpu")]:
        with tempfile.TemporaryDirectory() as folder:
            torch.multiprocessing.spawn(run_rank, (f"{folder}/store", devices), 2)
