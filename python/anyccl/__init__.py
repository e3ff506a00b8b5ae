"""Collective communication for NVIDIA GPUs, AMD GPUs and CPUs.

`Communicator` works on NumPy arrays and anything else with DLPack or a buffer. With PyTorch, pass "anyccl" to
`torch.distributed.init_process_group`. Importing this package does not import PyTorch.
"""

import sys

from ._anyccl import VERSION as __version__
from ._anyccl import Communicator, Error, Timeout, unique_id
from ._torch import register
from ._types import Array, Op

__all__ = ["Array", "Communicator", "Error", "Op", "Timeout", "__version__", "unique_id"]

# A PyTorch that is imported later finds the entry point.
if "torch.distributed" in sys.modules:
    register()
