"""The types of the direct API's arguments."""

from typing import Any, Literal, Protocol, TypeAlias

Op: TypeAlias = Literal["sum", "prod", "max", "min", "avg", "and", "or", "xor"]


class _WithDLPack(Protocol):
    def __dlpack__(self) -> Any: ...

    def __dlpack_device__(self) -> tuple[int, int]: ...


class _WithBuffer(Protocol):
    def __buffer__(self, flags: int, /) -> memoryview: ...


Array: TypeAlias = _WithDLPack | _WithBuffer
