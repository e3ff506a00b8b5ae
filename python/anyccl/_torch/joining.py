"""How a group's ranks meet, and how they leave when the interpreter does."""

import atexit
import contextlib
import time
import weakref
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from .. import _anyccl

KEY = "anyccl/id"
# What a process that ends without destroy_process_group gives its last sends and collectives.
SECONDS_AT_EXIT = 5.0

_open: weakref.WeakKeyDictionary[Any, _anyccl.Group] = weakref.WeakKeyDictionary()


def unwrap(tensor: Any) -> Any:
    """The result of a functional collective has no memory of its own until it is waited for."""
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"expected a tensor, not {type(tensor).__name__}")
    trigger_wait: Callable[[], Any] | None = getattr(tensor, "trigger_wait", None)
    if trigger_wait is not None:
        return trigger_wait()
    if hasattr(tensor, "__tensor_flatten__"):
        raise ValueError(f"a {type(tensor).__name__} has no memory of its own; pass its local tensor")
    return tensor


def join(owner: object, store: dist.Store, rank: int, ranks: int, seconds: float) -> _anyccl.Group:
    if rank == 0:
        store.set(KEY, _anyccl.new_id().hex())
    try:
        _await_id(store, seconds)
        has_gpu = _anyccl.may_use_gpus() and torch.cuda.device_count() > 0
        group = _anyccl.Group(unwrap, bytes.fromhex(store.get(KEY).decode()), rank, ranks, has_gpu, seconds)
    finally:
        # The store can outlive the group, and a later one can have the same name.
        if rank == 0:
            store.delete_key(KEY)
    group.run(("barrier", None, None, "sum", 0, None), seconds)
    _open[owner] = group
    return group


def _await_id(store: dist.Store, seconds: float) -> None:
    """The store's own wait does not answer Ctrl-C."""
    started = time.monotonic()
    while not store.check([KEY]):
        waited = time.monotonic() - started
        if waited > seconds:
            raise _anyccl.Timeout(f"timed out after {seconds} s of waiting for rank 0 to make the group")
        time.sleep(min(0.0005 + waited / 8, 0.25))


@atexit.register
def _leave_all() -> None:
    deadline = time.monotonic() + SECONDS_AT_EXIT
    for group in list(_open.values()):
        with contextlib.suppress(_anyccl.Error):
            group.close(max(0.0, deadline - time.monotonic()))
