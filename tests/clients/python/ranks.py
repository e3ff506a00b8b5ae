"""Runs a client's ranks, each in a process of its own that must prove which library served it."""

import multiprocessing
import multiprocessing.connection
import os
import re
import sys
from pathlib import Path


def serve(body, folder, rank, ranks, arguments):
    with body(rank, ranks, *arguments):
        mapped = {line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
    libraries = sorted(path for path in mapped if re.search(r"/lib[nr]ccl\.so[^/]*$", path))
    if not any(Path(library).parent == folder for library in libraries):
        sys.exit(f"rank {rank} has no library from {folder}, but {libraries}")
    # PyTorch opens the vendor's library even if it never calls it, so being mapped is not proof enough.
    if "/memfd:anyccl (deleted)" not in mapped:
        sys.exit(f"rank {rank} lacks the memory of an anyccl communicator, and has {libraries}")
    print(f"rank {rank} of {ranks} was served by anyccl, and has {libraries}", flush=True)


def run(body, ranks, *arguments):
    """Enters `body(rank, ranks, *arguments)` for each rank, which yields before it ends its communicator.

    The script's last argument is anyccl's library folder.
    """
    folder = Path(os.path.realpath(sys.argv[-1]))
    spawn = multiprocessing.get_context("spawn").Process
    processes = [spawn(target=serve, args=(body, folder, rank, ranks, arguments), daemon=True) for rank in range(ranks)]
    for process in processes:
        process.start()
    running = {process.sentinel: process for process in processes}
    while running:
        for sentinel in multiprocessing.connection.wait(running):
            process = running.pop(sentinel)
            process.join()
            if process.exitcode != 0:
                sys.exit(f"rank {processes.index(process)} ended with status {process.exitcode}")
