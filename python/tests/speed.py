"""Times two CPU ranks through `torch.distributed`, under anyccl and Gloo in turns. `cargo xtask compare-torch` runs it."""

import os
import statistics
import sys
import tempfile
import time

import scenarios
import torch
import torch.distributed as dist

ROUNDS = 5
SECONDS_A_ROUND = 0.04
SIZES = {"8 B": 8, "1 KiB": 1 << 10, "32 KiB": 32 << 10, "256 KiB": 256 << 10, "1 MiB": 1 << 20, "32 MiB": 32 << 20}


def seconds_each(body, group, calls):
    """The slower rank's."""
    dist.barrier()
    started = time.perf_counter()
    for _ in range(calls):
        body(group)
    seconds = torch.tensor((time.perf_counter() - started) / calls)
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return seconds.item()


def compare(name, body, groups, rounds=ROUNDS):
    calls = [1 + int(SECONDS_A_ROUND / min(seconds_each(body, group, n) for n in (1, 3))) for group in groups]
    times = [[seconds_each(body, *case) for case in zip(groups, calls, strict=True)] for _ in range(rounds)]
    ours, gloo = (statistics.median(column) * 1e6 for column in zip(*times, strict=True))
    if dist.get_rank() == 0:
        print(f"| {name} | {ours:,.1f} | {gloo:,.0f} | {gloo / ours:.2f} |", flush=True)


def collectives(rank, groups):
    def ping_pong(group):
        for transfer in (dist.send, dist.recv)[:: 1 - 2 * rank]:
            transfer(whole, 1 - rank, group)

    cases = {
        "All-reduce": lambda group: dist.all_reduce(whole, group=group),
        "All-reduce, `async_op` and a wait": lambda group: dist.all_reduce(whole, group=group, async_op=True).wait(),
        "All-gather": lambda group: dist.all_gather_single(whole, half, group),
        "Reduce-scatter": lambda group: dist.reduce_scatter_single(half, whole, group=group),
        "Broadcast": lambda group: dist.broadcast(whole, 0, group),
        "Send and receive, there and back": ping_pong,
    }
    for case, body in cases.items():
        for size in SIZES if case == "All-reduce" else ("8 B", "1 MiB", "32 MiB"):
            whole, half = torch.zeros(SIZES[size] // 4), torch.zeros(SIZES[size] // 8)
            compare(f"{case}, {size}", body, groups)


def training(groups):
    tokens, steps = torch.randint(scenarios.VOCABULARY, (4, 32)), {}
    for group in groups:
        model = scenarios.Transformer(width=256, layers=4, dtype=torch.float32)
        model = torch.nn.parallel.DistributedDataParallel(model, process_group=group)
        steps[group] = model, torch.optim.SGD(model.parameters(), lr=0.01), tokens
    millions = sum(parameter.numel() for parameter in model.parameters()) / 1e6
    compare(f"DDP step, {millions:.1f} M parameters", lambda group: scenarios.step(*steps[group]), groups, rounds=21)


def run_rank(rank, store, parts):
    torch.set_num_threads(1)
    dist.init_process_group("anyccl", f"file://{store}", world_size=2, rank=rank)
    groups = dist.group.WORLD, dist.new_group(backend="gloo")
    if "collectives" in parts:
        collectives(rank, groups)
    if "training" in parts:
        training(groups)
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    print("| Case | anyccl, us | Gloo, us | Times as fast |\n|---|---|---|---|", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        arguments = f"{folder}/store", sys.argv[1:] or ["collectives", "training"]
        torch.multiprocessing.start_processes(run_rank, arguments, 2, start_method="fork")
