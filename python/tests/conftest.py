"""`cargo xtask test python` runs these tests. Their ranks are forks, so that PyTorch is imported once."""

import os

import pytest

# A thread pool does not survive a fork.
os.environ |= {"OMP_NUM_THREADS": "1", "NCCL_SOCKET_IFNAME": "lo", "GLOO_SOCKET_IFNAME": "lo"}
pytest.register_assert_rewrite("jobs", "scenarios")
