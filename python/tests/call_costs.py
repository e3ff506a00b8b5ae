"""What a small call costs through Python, on two CPU ranks: `anyccl run --ranks 2 -- python call_costs.py [torch]`."""

import array
import sys
import tempfile
import timeit

import anyccl
import numpy as np
import torch
import torch.distributed as dist

BATCHES, CALLS = 40, 500


def report(comm, statements, /, **names):
    for name, statement in statements.items():
        comm.barrier()
        seconds = sorted(timeit.repeat(statement, number=CALLS, repeat=BATCHES, globals=globals() | names))
        if comm.rank == 0:
            print(f"| {name} | {seconds[BATCHES // 2] / CALLS * 1e6:.2f} |", flush=True)


def direct(comm):
    kinds = {
        "NumPy": lambda: np.zeros(2, "f"),
        "buffer": lambda: array.array("f", [0, 0]),
        "tensor": lambda: torch.zeros(2),
    }
    for kind, make in kinds.items():
        calls = {
            "all-reduce in place": "comm.all_reduce(a)",
            "all-reduce": "comm.all_reduce(a, b, op='sum')",
            "broadcast": "comm.broadcast(a, root=0)",
            "all-to-all with counts": "comm.all_to_all(a, b, input_counts=ones, output_counts=ones)",
            "send and receive at once": "comm.send_recv(a, peer, b, peer)",
        }
        calls = {f"{kind}: {name}": statement for name, statement in calls.items()}
        report(comm, calls, comm=comm, a=make(), b=make(), ones=[1, 1], peer=1 - comm.rank)
    report(comm, {"Barrier": "comm.barrier()"}, comm=comm)


def through_torch(comm):
    with tempfile.TemporaryDirectory() as own:
        comm.broadcast(folder := np.array([own]))
        dist.init_process_group("anyccl", f"file://{folder[0]}/store", world_size=2, rank=comm.rank)
        calls = {
            "PyTorch: all-reduce": "dist.all_reduce(a)",
            "PyTorch: the same with `async_op`, and a wait": "dist.all_reduce(a, async_op=True).wait()",
            "PyTorch: broadcast": "dist.broadcast(a, 0)",
            "PyTorch: all-to-all": "dist.all_to_all_single(a, b)",
            "PyTorch: all-to-all with splits": "dist.all_to_all_single(a, b, [1, 1], [1, 1])",
            "PyTorch: send and receive, there and back": "first(a, peer); second(a, peer)",
        }
        first, second = (dist.send, dist.recv)[:: 1 - 2 * comm.rank]
        report(comm, calls, a=torch.zeros(2), b=torch.zeros(2), peer=1 - comm.rank, first=first, second=second)
        dist.destroy_process_group()
        comm.barrier()


if __name__ == "__main__":
    with anyccl.Communicator.from_env() as world:
        (through_torch if "torch" in sys.argv else direct)(world)
