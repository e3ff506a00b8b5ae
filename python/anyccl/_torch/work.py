"""Operations on CPU tensors, as PyTorch waits for them."""

from __future__ import annotations

import atexit
import os
import threading
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from .. import _anyccl


def failure(error: _anyccl.Error) -> Exception:
    translated: Exception = dist.DistBackendError(f"anyccl: {error}")
    return translated


class Work(dist.Work):
    """An operation that is over. Subclasses stand for those that may not be."""

    def __init__(self, tensors: list[torch.Tensor]) -> None:
        super().__init__()
        self._tensors = tensors

    def wait(self, timeout: timedelta | None = None) -> bool:
        return True

    def is_completed(self) -> bool:
        return True

    def exception(self) -> Exception | None:
        try:
            if self.is_completed():
                self.wait()
        except RuntimeError as error:
            return error
        return None

    def is_success(self) -> bool:
        return self.exception() is None

    def result(self) -> list[torch.Tensor]:
        self.wait()
        return self._tensors

    def synchronize(self) -> None:
        self.wait()

    def get_future(self) -> Any:
        future: Any = torch.futures.Future()
        future.set_result(self._tensors)
        return future


class CpuWork(Work):
    def __init__(self, ticket: _anyccl.Ticket, tensors: list[torch.Tensor], seconds: float) -> None:
        super().__init__(tensors)
        self._ticket = ticket
        self._seconds = seconds

    def wait(self, timeout: timedelta | None = None) -> bool:
        """The group's time-out aborts the group. One that is given here leaves the operation running."""
        try:
            self._ticket.wait(timeout.total_seconds() if timeout else self._seconds, not timeout)
        except _anyccl.Error as error:
            raise failure(error) from None
        return True

    def is_completed(self) -> bool:
        return self._ticket.is_over()

    def _source_rank(self) -> int:
        self.wait()
        sender = self._ticket.wait(0, False)
        if sender is None:
            raise RuntimeError("only a receive has a source rank")
        return sender

    def get_future(self) -> Any:
        # Only what a callback raises is an error to C++ too, such as DDP's reducer.
        trigger: Any = torch.futures.Future()
        future = trigger.then(lambda _: self.result())
        # A callback that waits for a future would otherwise wait for its own thread.
        if self.is_completed() or _completer.is_this_thread():
            trigger.set_result(None)
        else:
            _completer.call_after(self._ticket, lambda: trigger.set_result(None))
        return future


class _Completer:
    """The thread that completes futures, and so runs their callbacks."""

    def __init__(self) -> None:
        self.reset()
        os.register_at_fork(after_in_child=self.reset)
        atexit.register(self._stop)

    def reset(self) -> None:
        self._completions = _anyccl.Completions()
        self._starting = threading.Lock()
        self._thread: threading.Thread | None = None

    def is_this_thread(self) -> bool:
        return threading.current_thread() is self._thread

    def call_after(self, ticket: _anyccl.Ticket, function: Callable[[], None]) -> None:
        with self._starting:
            if self._thread is None:
                self._thread = threading.Thread(target=self._serve, name="anyccl-futures", daemon=True)
                self._thread.start()
        self._completions.put(function, ticket)

    def _serve(self) -> None:
        while function := self._completions.get():
            function()
            # It holds the operation's tensors.
            del function

    def _stop(self) -> None:
        """A thread that is in PyTorch's C++ when the interpreter ends would crash it."""
        if self._thread is not None:
            self._completions.put(None, None)
            self._thread.join()


_completer = _Completer()
