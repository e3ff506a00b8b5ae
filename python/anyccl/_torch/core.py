"""A process group's life, and the ways from its methods to the library."""

from __future__ import annotations

from datetime import timedelta
from threading import get_ident
from typing import Any

import torch
import torch.distributed as dist

from .. import _anyccl
from .batches import Batch, calling_batch
from .gpu import Gpu, ReceiveThroughHost
from .joining import join
from .work import CpuWork, Work, failure

_BARRIER = "barrier", None, None, "sum", 0, None
_ZERO = timedelta()


class Core(dist.ProcessGroup):
    """It is also its own backend, for the parts of PyTorch that ask for one."""

    supports_splitting = True
    supports_coalescing = True
    supports_time_estimate = False
    supports_shrinking = False
    options = None

    def __init__(self, store: dist.Store, rank: int, size: int, timeout: timedelta) -> None:
        super().__init__(rank, size)
        # `size()` takes half a microsecond.
        self._store, self._size, self._seconds = store, size, timeout.total_seconds()
        self._name = self._description = ""
        self._gpu: Gpu | None = None
        # By thread. A `threading.local` would not last from one call of a C++ thread to its next.
        self._batches: dict[int, Batch] = {}
        self._done = Work([])
        try:
            self._native = join(self, store, rank, size, self._seconds)
        except _anyccl.Error as error:
            raise failure(error) from None

    def _call(self, calls: Any, results: list[torch.Tensor], options: Any) -> Work:
        """`calls` is one of the library's, or a list of them. The first result says where all the tensors are."""
        is_async, seconds = True, self._seconds
        if options is not None:
            is_async, timeout = options.asyncOp, options.timeout
            if timeout > _ZERO:
                seconds = timeout.total_seconds()
        try:
            if results and not results[0].is_cpu:
                calls = calls if isinstance(calls, list) else [calls]
                work = self._on(results[0].device).collectives(calls, results, is_async, seconds)
            elif is_async:
                work = CpuWork(self._native.start(calls, seconds), results, seconds)
            else:
                self._native.run(calls, seconds)
                return self._done
        except _anyccl.Error as error:
            raise failure(error) from None
        if self._batches and (batch := self._batches.get(get_ident())) is not None:
            batch.works.append(work)
        return work

    def _barrier(self, options: Any) -> Work:
        try:
            if self._gpu is not None:
                self._gpu.finish()
        except _anyccl.Error as error:
            raise failure(error) from None
        return self._call(_BARRIER, [], options)

    def _transfer(self, name: str, tensor: torch.Tensor, peer: int | None, tag: int) -> Work:
        try:
            if tensor.is_cpu:
                ticket = self._native.post(name == "send", tensor, peer, tag)
                work = self._done if ticket is None else CpuWork(ticket, [tensor], self._seconds)
            elif peer is None:
                raise ValueError("a receive from any rank needs a CPU tensor")
            elif self._native.is_on_gpu(peer):
                return self._transfer_between_gpus(name, tensor, peer)
            elif name == "send":
                return self._transfer(name, tensor.cpu(), peer, tag)
            else:
                work = ReceiveThroughHost(self._native, tensor, peer, tag, self._seconds)
        except BaseException as error:
            # Nobody will end the batch now.
            self._batches.pop(get_ident(), None)
            if isinstance(error, _anyccl.Error):
                raise failure(error) from None
            raise
        if self._batches and (batch := self._batches.get(get_ident())) is not None and batch.size is None:
            batch.works.append(work)
        return work

    def _transfer_between_gpus(self, name: str, tensor: torch.Tensor, peer: int) -> Work:
        self._on(tensor.device)
        if (batch := self._batches.get(get_ident())) is None:
            on_gpus = [
                op for op in calling_batch() or [] if not op.tensor.is_cpu and self._native.is_on_gpu(op.group_peer)
            ]
            batch = self._batches[get_ident()] = Batch(max(len(on_gpus), 1))
        batch.transfers.append((name, peer, tensor))
        return self._end_coalescing(tensor.device) if len(batch.transfers) == batch.size else batch

    def _on(self, device: torch.device) -> Gpu:
        if self._gpu is None:
            self._gpu = Gpu(self._native, device)
        elif self._gpu.device != device:
            raise ValueError(f"this rank of the group is on {self._gpu.device}, and cannot use {device}")
        return self._gpu

    def _start_coalescing(self, device: torch.device) -> None:
        self._batches[get_ident()] = Batch(None)

    def _end_coalescing(self, device: torch.device) -> Work:
        batch = self._batches.pop(get_ident(), None) or Batch(None)
        try:
            batch.launch(lambda transfers: self._on(transfers[0][2].device).transfers(transfers, self._seconds))
        except _anyccl.Error as error:
            raise failure(error) from None
        return batch

    def split_group(
        self,
        new_ranks: list[int],
        timeout: timedelta | None = None,
        opts: Any = None,
        group_name: str | None = None,
        group_desc: str | None = None,
        device_types: Any = None,
    ) -> Core | None:
        if self.rank() not in new_ranks:
            return None
        name = group_name or f"{self._name}:split:{new_ranks}"
        store = dist.PrefixStore(f"{name}/", self._store)
        group = type(self)(
            store, new_ranks.index(self.rank()), len(new_ranks), timeout or timedelta(seconds=self._seconds)
        )
        group._name, group._description = name, group_desc or f"{self._description}:split"
        return group

    def set_timeout(self, timeout: timedelta) -> None:
        self._seconds = timeout.total_seconds()

    def abort(self) -> None:
        self._native.abort()
        self._native.close(self._seconds)

    def shutdown(self) -> None:
        try:
            self._native.close(self._seconds)
        except _anyccl.Error as error:
            raise failure(error) from None

    # PyTorch keeps the rest in C++ backends, of which this group has none.

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device("cpu"), torch.device("cuda")][: 1 + torch.cuda.is_available()]

    def _get_backend(self, device: torch.device) -> Any:
        return self

    def get_group_store(self) -> dist.Store:
        return self._store

    def getBackendName(self) -> str:
        return "anyccl"

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    def _has_hooks(self) -> bool:
        return False

    def _set_sequence_number_for_group(self) -> None:
        """The library numbers its calls itself."""

    def eager_connect_single_device(self, device: torch.device) -> None:
        """GPUs are connected by their first call, since a CPU rank is never told to."""

    def perform_nocolor_split(self, device: torch.device) -> None:
        """A new group needs nothing of the ranks that are not in it."""
