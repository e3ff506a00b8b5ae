"""Runs a test's body as several ranks."""

import datetime
import functools
import inspect
import multiprocessing
import os
import signal
import tempfile
import threading
import time
import traceback

import anyccl
import pytest

# Only a hang takes this long.
SECONDS = 60


def run(ranks, body):
    """Calls `body(rank)` in a process for each rank."""
    context = multiprocessing.get_context("fork")
    failures = context.SimpleQueue()

    def serve(rank):
        try:
            body(rank)
        except BaseException:  # noqa: BLE001  The parent reports it.
            failures.put(f"rank {rank}: {traceback.format_exc()[-6000:]}")
            os._exit(1)

    processes = [context.Process(target=serve, args=(rank,)) for rank in range(ranks)]
    for process in processes:
        process.start()
    deadline = time.monotonic() + SECONDS
    while time.monotonic() < deadline and failures.empty() and any(process.is_alive() for process in processes):
        time.sleep(0.005)
    codes = [process.exitcode for process in processes]
    for process in processes:
        process.kill()
        process.join()
    if not failures.empty():
        pytest.fail(failures.get(), pytrace=False)
    assert codes == [0] * ranks, "the ranks' exit codes, with None for a hang"


def _test_of(body, start):
    """A test that takes the parameters of `body` but its first."""
    test = functools.wraps(body)(lambda **parameters: start(functools.partial(body, **parameters)))
    test.__signature__ = inspect.Signature(list(inspect.signature(body).parameters.values())[1:])
    return test


def process_group(ranks, seconds=SECONDS, environment=lambda rank: {}, prepare=lambda rank: None):
    """The test gets its rank, within a default process group."""

    def start(body):
        import torch.distributed as dist

        def serve(rank):
            os.environ.update(environment(rank))
            prepare(rank)
            timeout = datetime.timedelta(seconds=seconds)
            dist.init_process_group("anyccl", f"file://{folder}/store", timeout, ranks, rank)
            body(rank)
            if dist.is_initialized():
                dist.destroy_process_group()

        with tempfile.TemporaryDirectory() as folder:
            run(ranks, serve)

    return lambda body: _test_of(body, start)


def communicator(ranks, device=lambda rank: "cpu"):
    """The test gets its rank's communicator."""

    def start(body):
        ids = multiprocessing.get_context("fork").SimpleQueue()

        def serve(rank):
            if rank == 0:
                id = anyccl.unique_id()
                for _ in range(ranks):
                    ids.put(id)
            with anyccl.Communicator(ids.get(), rank, ranks, device=device(rank)) as joined:
                body(joined)

        run(ranks, serve)

    return lambda body: _test_of(body, start)


def side_by_side(count, body):
    """Calls `body(number)` on so many threads, and waits for them."""
    threads = [threading.Thread(target=body, args=(number,)) for number in range(count)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def signal_soon(number=signal.SIGINT):
    """From a Python thread, which can only run if the wait has released the GIL."""
    threading.Timer(0.2, os.kill, (os.getpid(), number)).start()


def apart(rank):
    """An environment that puts each rank on a machine of its own."""
    return {"NCCL_HOSTID": f"host{rank}"}


def until(condition):
    deadline = time.monotonic() + SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)
