"""Transfers between GPUs that must start together, since each would hold up the stream for the others."""

from __future__ import annotations

import sys
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from .work import Work


def calling_batch() -> list[Any] | None:
    """The operations of the `batch_isend_irecv` that this thread is in.

    That function tells only C++ backends where a batch begins and ends.
    """
    frame: Any = sys._getframe()
    for _ in range(8):
        if frame is None:
            break
        if frame.f_code.co_name == "batch_isend_irecv" and frame.f_globals is vars(dist.distributed_c10d):
            return list(frame.f_locals["p2p_op_list"])
        frame = frame.f_back
    return None


class Batch(Work):
    """Stands for all its transfers, once it has been launched."""

    def __init__(self, size: int | None) -> None:
        super().__init__([])
        # `None` if `_end_coalescing` ends it.
        self.size = size
        self.transfers: list[tuple[str, int, torch.Tensor]] = []
        self.works: list[Work] = []

    def launch(self, launch: Callable[[list[tuple[str, int, torch.Tensor]]], Work]) -> None:
        transfers, self.transfers = self.transfers, []
        if transfers:
            self.works.append(launch(transfers))

    def wait(self, timeout: timedelta | None = None) -> bool:
        return all(work.wait(timeout) for work in self.works)

    def is_completed(self) -> bool:
        return all(work.is_completed() for work in self.works)

    def get_future(self) -> Any:
        if len(self.works) == 1:
            return self.works[0].get_future()
        self.wait()
        return super().get_future()
