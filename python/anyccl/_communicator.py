"""The direct API."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, Protocol

from . import _anyccl

Op = Literal["sum", "prod", "max", "min", "avg", "and", "or", "xor"]


class Array(Protocol):
    """Anything with DLPack. Its elements count in row-major order, whatever its shape."""

    def __dlpack__(self) -> Any: ...

    def __dlpack_device__(self) -> tuple[int, int]: ...


def unique_id() -> bytes:
    """Names a new communicator. One process makes it and passes it to the ranks. It holds their secret."""
    return _anyccl.unique_id(True)


def _in_blocks(array: Array, counts: Sequence[int] | None) -> object:
    return array if counts is None else (array, counts)


class Communicator:
    """One rank of a group of ranks that make the same calls in the same order.

    Calls return when this rank's part is done. Given a `stream`, the handle of a CUDA or HIP stream, they return when
    they are in it, and their arrays must live until it has run them. A time-out or Ctrl-C aborts the communicator.
    """

    __slots__ = ("_native",)

    def __init__(self, id: bytes, rank: int, ranks: int, *, device: str = "cpu", timeout: float | None = None) -> None:
        """Returns when all ranks have joined. `timeout` is in seconds, for this and for each call."""
        self._native = _anyccl.Rank(id, rank, ranks, device, timeout)

    @classmethod
    def from_env(cls, *, device: str = "cpu", timeout: float | None = None) -> Communicator:
        """Joins the processes that `anyccl run`, `torchrun`, `mpirun` or `srun` has started with this one.

        A `device` of "cuda" or "hip" means the GPU of the local rank.
        """
        return cls._of(_anyccl.Rank.launched(device, timeout))

    @classmethod
    def _of(cls, native: _anyccl.Rank) -> Communicator:
        communicator = cls.__new__(cls)
        communicator._native = native
        return communicator

    @property
    def rank(self) -> int:
        return self._native.rank

    @property
    def ranks(self) -> int:
        return self._native.ranks

    @property
    def device(self) -> str:
        return self._native.device

    def all_reduce(
        self, input: Array, output: Array | None = None, *, op: Op = "sum", stream: int | None = None
    ) -> None:
        """In place without an output."""
        self._native.run(stream, ("all_reduce", input, input if output is None else output, op, 0, None))

    def broadcast(self, array: Array, *, root: int = 0, stream: int | None = None) -> None:
        self._native.run(stream, ("broadcast", array, array, "sum", root, None))

    def reduce(
        self, input: Array, output: Array | None = None, *, root: int = 0, op: Op = "sum", stream: int | None = None
    ) -> None:
        """In place without an output. Only the root's is written."""
        if output is None and self.rank == root:
            output = input
        self._native.run(stream, ("reduce", input, output, op, root, None))

    def all_gather(
        self, input: Array, output: Array, *, counts: Sequence[int] | None = None, stream: int | None = None
    ) -> None:
        """The output gets a block from each rank: equal ones, or of `counts` elements."""
        self._native.run(stream, ("all_gather", input, _in_blocks(output, counts), "sum", 0, None))

    def reduce_scatter(
        self,
        input: Array,
        output: Array,
        *,
        op: Op = "sum",
        counts: Sequence[int] | None = None,
        stream: int | None = None,
    ) -> None:
        """The input has a block for each rank: equal ones, or of `counts` elements."""
        self._native.run(stream, ("reduce_scatter", _in_blocks(input, counts), output, op, 0, None))

    def all_to_all(
        self,
        input: Array,
        output: Array,
        *,
        input_counts: Sequence[int] | None = None,
        output_counts: Sequence[int] | None = None,
        stream: int | None = None,
    ) -> None:
        """Blocks are equal, or have the given numbers of elements. All ranks give counts if one does."""
        call = "all_to_all", _in_blocks(input, input_counts), _in_blocks(output, output_counts), "sum", 0, None
        self._native.run(stream, call)

    def gather(self, input: Array, output: Array | None = None, *, root: int = 0, stream: int | None = None) -> None:
        """Only the root needs an output."""
        self._native.run(stream, ("gather", input, output, "sum", root, None))

    def scatter(self, input: Array | None, output: Array, *, root: int = 0, stream: int | None = None) -> None:
        """Only the root needs an input."""
        self._native.run(stream, ("scatter", input, output, "sum", root, None))

    def barrier(self, *, stream: int | None = None) -> None:
        self._native.run(stream, ("barrier", None, None, "sum", 0, None))

    def send(self, array: Array, peer: int, *, stream: int | None = None) -> None:
        """It may wait for the receive, so an exchange needs `send_recv`."""
        self._native.run(stream, ("send", array, None, "sum", peer, None))

    def recv(self, array: Array, peer: int, *, stream: int | None = None) -> None:
        self._native.run(stream, ("recv", None, array, "sum", peer, None))

    def send_recv(self, input: Array, to: int, output: Array, source: int, *, stream: int | None = None) -> None:
        """Sends and receives at once."""
        self._native.run(stream, ("send", input, None, "sum", to, None), ("recv", None, output, "sum", source, None))

    def split(self, colour: int | None, key: int = 0) -> Communicator | None:
        """All ranks call it. Those of one colour form a new communicator, in the order of `key` and then of rank."""
        native = self._native.split(colour, key)
        return None if native is None else self._of(native)

    def shrink(self, excluded: Sequence[int] | None = None) -> tuple[Communicator, list[int]]:
        """Makes a communicator without some ranks, and tells the former number of each that is in it. They all call it.

        Without a list, they agree by themselves on who is lost, and this communicator is of no further use.
        """
        native, former_ranks = self._native.shrink(excluded)
        return self._of(native), former_ranks

    def check(self) -> None:
        """Raises the error that has stopped the communicator, if one has. A call in a stream can leave one."""
        self._native.check()

    def abort(self) -> None:
        """Ends this rank's calls with an error, from any thread. Peers get one as soon as they need this rank."""
        self._native.abort()

    def close(self) -> None:
        """Leaves, once this rank's calls are done."""
        self._native.close()

    def __enter__(self) -> Communicator:  # noqa: PYI034  Python 3.10 lacks `Self`.
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not None:
            self.abort()
        self.close()

    def __repr__(self) -> str:
        return f"<anyccl.Communicator: rank {self.rank} of {self.ranks} on {self.device}>"
