"""A job as users write them. It never imports anyccl, forks loaders, and ends with operations in flight."""

import torch
import torch.distributed as dist

dist.init_process_group("anyccl")
rank, total = dist.get_rank(), torch.zeros(1)
dist.irecv(torch.zeros(1), 1 - rank, tag=1).get_future().add_done_callback(lambda _: None)
for batch in torch.utils.data.DataLoader(torch.arange(4.0), num_workers=1):
    dist.all_reduce(batch, async_op=True).get_future().wait()
    total += batch
if rank == 0:
    dist.isend(total.expand(3_000_000), 1)
else:
    dist.recv(total := torch.zeros(3_000_000), 0)
print(f"rank {rank} has {total[-1].item()}\n", end="")
