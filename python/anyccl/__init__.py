"""Collective communication for NVIDIA GPUs, AMD GPUs and CPUs.

`Communicator` works on NumPy arrays and anything else with DLPack. With PyTorch, pass "anyccl" to
`torch.distributed.init_process_group`. Importing this package does not import PyTorch.
"""

import sys

from ._anyccl import VERSION as __version__
from ._anyccl import Error, Timeout
from ._communicator import Array, Communicator, Op, unique_id
from ._torch import register

__all__ = ["Array", "Communicator", "Error", "Op", "Timeout", "__version__", "unique_id"]

# A PyTorch that is imported later finds the entry point.
if "torch.distributed" in sys.modules:
    register()
