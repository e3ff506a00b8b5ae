"""The backend "anyccl" of `torch.distributed`. Only its use imports the other modules."""

from typing import Any


def register() -> None:
    """PyTorch calls this when it is imported."""
    import torch.distributed as dist

    if dist.is_available():
        dist.Backend.register_backend("anyccl", _create, devices=["cpu", "cuda"])


def _create(*arguments: Any) -> Any:
    from . import functional
    from .process_group import ProcessGroup

    functional.install()
    return ProcessGroup(*arguments)
