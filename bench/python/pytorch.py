"""The ranks over `torch.distributed`. The arguments are the backend and the number of ranks."""

import os
import sys
from functools import partial

import harness
import scenarios
import torch
import torch.distributed as dist
from anyccl._torch import register

TYPES = {1: torch.uint8, 2: torch.bfloat16, 4: torch.float32, 8: torch.int64}


def exchange(operations):
    for work in dist.batch_isend_irecv(operations):
        work.wait()


def training():
    model = scenarios.Transformer(width=256, layers=4, dtype=torch.float32)
    model = torch.nn.parallel.DistributedDataParallel(model)
    tokens = torch.randint(scenarios.VOCABULARY, (4, 32))
    return partial(scenarios.step, model, torch.optim.SGD(model.parameters(), lr=0.01), tokens)


def call_of(step):
    ranks, root, is_root = dist.get_world_size(), step.root, step.root == dist.get_rank()
    input, output = step.arrays(partial(torch.frombuffer, dtype=TYPES[step.element]))
    sends, receives = step.sends[:ranks], step.receives[:ranks]
    sent, received = harness.blocks(input, sends), harness.blocks(output, receives)
    match step.call.decode():
        case "all_reduce":
            return partial(dist.all_reduce, input)
        case "all_reduce_async":
            return lambda: dist.all_reduce(input, async_op=True).wait()
        case "reduce" | "broadcast" as name:
            return partial(getattr(dist, name), input, root)
        case "all_gather" | "reduce_scatter" | "all_to_all" as name:
            return partial(getattr(dist, f"{name}_single"), output, input)
        case "all_to_all_v":
            return partial(dist.all_to_all_single, output, input, receives, sends)
        case "gather":
            return partial(dist.gather, input, list(output.chunk(ranks)) if is_root else None, root)
        case "scatter":
            return partial(dist.scatter, output, list(input.chunk(ranks)) if is_root else None, root)
        case "barrier":
            return dist.barrier
        case "transfer":
            return partial(dist.send, *sent[0]) if sent else partial(dist.recv, *received[0]) if received else int
        case "exchange":
            sides = (dist.irecv, received), (dist.isend, sent)
            return partial(exchange, [dist.P2POp(start, *block) for start, blocks in sides for block in blocks])
        case "training":
            return training()


def run_rank(rank, backend, ranks):
    harness.native.bench_open(rank, ranks)
    dist.init_process_group(backend, f"file://{os.environ['BENCH_FOLDER']}/store", world_size=ranks, rank=rank)
    harness.serve(call_of)


if __name__ == "__main__":
    # The package is not installed, so PyTorch does not find it by itself.
    register()
    # Forked, since importing PyTorch takes seconds.
    backend, ranks = sys.argv[1], int(sys.argv[2])
    torch.multiprocessing.start_processes(run_rank, (backend, ranks), ranks, start_method="fork")
