"""Two functional collectives, used by compiled programs, whose C++ cannot reach a process group written in Python.

Their kernels here serve anyccl's groups, and pass all others on to PyTorch's own.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._C._distributed_c10d import _register_work, _resolve_process_group

from .core import Core


def all_gather_into_tensor_out(group: Any, input: torch.Tensor, _: int, *, out: torch.Tensor) -> torch.Tensor:
    _register_work(out, group.all_gather_single(out, input))
    return out


def batch_p2p_ops(
    group: Any, names: list[str], peers: list[int], tags: list[int], tensors: list[torch.Tensor]
) -> list[torch.Tensor]:
    """A send's result is empty, and only there to be waited for."""
    methods = [{"isend": group.send, "irecv": group.recv}[name] for name in names]
    group._start_coalescing(tensors[0].device)
    try:
        for method, tensor, peer, tag in zip(methods, tensors, peers, tags, strict=True):
            method([tensor], peer, tag)
    finally:
        work = group._end_coalescing(tensors[0].device)
    results = [tensor if name == "irecv" else tensor.new_empty(0) for name, tensor in zip(names, tensors, strict=True)]
    for result in results:
        _register_work(result, work)
    return results


def _choose(ours: Callable[..., Any], theirs: Any, keys: Any, *arguments: Any, **options: Any) -> Any:
    """The last argument is the group, or its name."""
    group = _resolve_process_group(arguments[-1]) if isinstance(arguments[-1], str) else arguments[-1]
    if isinstance(group, Core):
        return ours(group, *arguments[:-1], **options)
    return theirs.call_boxed(keys, *arguments, **options)


@functools.cache
def install() -> Any:
    """The kernels last as long as the result, which is cached."""
    library = torch.library.Library("_c10d_functional", "IMPL")
    for ours in all_gather_into_tensor_out, batch_p2p_ops:
        if hasattr(torch.ops._c10d_functional, ours.__name__):
            for device in "CPU", "CUDA":
                theirs = torch.library.get_kernel(f"_c10d_functional::{ours.__name__}", device)
                library.impl(ours.__name__, functools.partial(_choose, ours, theirs), device, with_keyset=True)
    return library
