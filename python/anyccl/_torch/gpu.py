"""Calls on CUDA and ROCm tensors, with the stream semantics of PyTorch's NCCL backend.

A blocking call goes into the current stream. An asynchronous one goes into a side stream, which first waits for the
current one; waiting for it makes the stream that is current then wait, and not the CPU.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Hashable
from datetime import timedelta
from typing import Any

import torch

from .. import _anyccl
from .joining import unwrap
from .work import CpuWork, Work, failure


class GpuWork(Work):
    def __init__(
        self, group: _anyccl.Group, stream: Any, results: list[torch.Tensor], in_use: list[torch.Tensor]
    ) -> None:
        super().__init__(results)
        self._group, self._stream = group, stream
        # Held until a wait, so that the allocator does not hand out their memory while the side stream uses it.
        self._in_use = in_use
        self._origin = torch.cuda.current_stream(stream.device).cuda_stream
        self._event = stream.record_event()

    def wait(self, timeout: timedelta | None = None) -> bool:
        waiting = torch.cuda.current_stream(self._stream.device)
        waiting.wait_event(self._event)
        # The memory goes back to the stream that made the call, so only that one's wait protects it.
        if waiting.cuda_stream == self._origin:
            self._in_use = []
        # Only a time-out makes the CPU wait too.
        deadline = time.monotonic() + (timeout.total_seconds() if timeout else 0)
        while timeout and not self._event.query():
            if time.monotonic() > deadline:
                raise failure(_anyccl.Timeout(f"timed out after {timeout}"))
            time.sleep(0.001)
        try:
            self._group.check()
        except _anyccl.Error as error:
            raise failure(error) from None
        return True

    def is_completed(self) -> bool:
        return bool(self._event.query())

    def get_future(self) -> Any:
        """It is complete at once, and whoever takes its value waits for the side stream as it is now."""
        future: Any = torch.futures.Future(devices=[self._stream.device])
        with torch.cuda.stream(self._stream):
            future.set_result(self._tensors)
        return future

    def __del__(self) -> None:
        for tensor in self._in_use:
            tensor.record_stream(self._stream)


class ReceiveThroughHost(CpuWork):
    """From a rank that has no GPU."""

    def __init__(self, group: _anyccl.Group, tensor: torch.Tensor, peer: int | None, tag: int, seconds: float) -> None:
        self._copy: torch.Tensor | None = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
        ticket = group.post(False, self._copy, peer, tag)
        assert ticket is not None, "only a send goes without"
        super().__init__(ticket, [tensor], seconds)

    def wait(self, timeout: timedelta | None = None) -> bool:
        super().wait(timeout)
        if self._copy is not None:
            self._tensors[0].detach().copy_(self._copy)
            self._copy = None
        return True

    def is_completed(self) -> bool:
        return super().is_completed() and self.wait()


class _Operands:
    """The tensors of a launch. Those with gaps are replaced by copies."""

    def __init__(self) -> None:
        self.in_use: list[torch.Tensor] = []
        self._copies: list[tuple[torch.Tensor, torch.Tensor]] = []

    def dense(self, side: Any, is_written: bool) -> Any:
        if side is None:
            return None
        if isinstance(side, list):
            return [self.dense(tensor, is_written) for tensor in side]
        if isinstance(side, tuple):
            return self.dense(side[0], is_written), side[1]
        tensor = unwrap(side)
        self.in_use.append(tensor)
        if tensor.is_contiguous():
            return tensor
        copy = tensor.detach().contiguous()
        self.in_use.append(copy)
        if is_written:
            self._copies.append((tensor.detach(), copy))
        return copy

    def copy_back(self) -> None:
        for tensor, copy in self._copies:
            tensor.copy_(copy)


class Gpu:
    """A group's use of its rank's GPU."""

    def __init__(self, group: _anyccl.Group, device: torch.device) -> None:
        if device.type != "cuda":
            raise ValueError(f"anyccl has no backend for tensors on {device}")
        self._group, self.device = group, device
        self._name = f"{'hip' if torch.version.hip else 'cuda'}:{device.index}"
        # Transfers wait for their peer, so they must hold up neither the collectives nor those with other peers.
        self._side_streams: dict[Hashable, Any] = {}

    def collectives(self, calls: list[Any], results: list[torch.Tensor], is_async: bool, seconds: float) -> Work:
        operands = _Operands()
        calls = [
            (name, operands.dense(input, False), operands.dense(output, True), op, root, operands.dense(factor, False))
            for name, input, output, op, root, factor in calls
        ]

        def launch(stream: int) -> None:
            self._group.launch(calls, self._name, stream, seconds)

        if is_async:
            return self._aside("collectives", launch, operands, results)
        launch(torch.cuda.current_stream(self.device).cuda_stream)
        operands.copy_back()
        return Work(results)

    def transfers(self, transfers: list[tuple[str, int, torch.Tensor]], seconds: float) -> Work:
        operands = _Operands()
        dense = [(name, peer, operands.dense(tensor, name == "recv")) for name, peer, tensor in transfers]
        lane = transfers[0][1] if len(transfers) == 1 else "batches"

        def launch(stream: int) -> None:
            self._group.launch_transfers(dense, self._name, stream, seconds)

        return self._aside(lane, launch, operands, [tensor for _, _, tensor in transfers])

    def _aside(
        self, lane: Hashable, launch: Callable[[int], None], operands: _Operands, results: list[torch.Tensor]
    ) -> Work:
        if lane not in self._side_streams:
            self._side_streams[lane] = torch.cuda.Stream(self.device)
        stream = self._side_streams[lane]
        stream.wait_stream(torch.cuda.current_stream(self.device))
        launch(stream.cuda_stream)
        with torch.cuda.stream(stream):
            operands.copy_back()
        return GpuWork(self._group, stream, results, operands.in_use)

    def finish(self) -> None:
        """Makes the CPU wait for the collectives so far, and for the current stream."""
        if "collectives" in self._side_streams:
            self._side_streams["collectives"].synchronize()
        torch.cuda.current_stream(self.device).synchronize()
        self._group.check()
