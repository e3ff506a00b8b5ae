"""What the installed package holds, in interpreters of their own."""

import os
import subprocess
import sys
from pathlib import Path

import anyccl
from jobs import SECONDS

PACKAGE = Path(anyccl.__file__).parent
COMMAND = sys.executable, "-m", "anyccl"
# Launchers listen on every interface.
WITH_LOOPBACK = "unshare", "-rn", "sh", "-c", 'PATH=$PATH:/usr/sbin:/sbin; ip link set lo up && exec "$0" "$@"'

DIRECT = """
import sys, anyccl, numpy
with anyccl.Communicator.from_env() as comm:
    comm.all_reduce(value := numpy.array(comm.rank + 1))
    sys.stdout.write(f"{value} {'torch' in sys.modules}\\n")
"""
PROFILED = """
import anyccl, numpy
with anyccl.Communicator.from_env() as comm:
    for _ in range(7):
        comm.all_reduce(numpy.zeros(250, numpy.float32))
"""
THROUGH_C = """
import ctypes, sys
for name in "libnccl.so.2", "librccl.so.1", None:
    library, comm, value = ctypes.CDLL(name), ctypes.c_void_p(), ctypes.c_int(7)
    assert library.ncclCommInitAll(ctypes.byref(comm), 1, None) == 0
    assert library.ncclCommCount(comm, ctypes.byref(value)) == 0 and value.value == 1
    assert library.ncclCommDestroy(comm) == 0
import anyccl
anyccl.Communicator(anyccl.unique_id(), 0, 1).barrier()
"""


def output(*command, **environment):
    done = subprocess.run(
        command, capture_output=True, text=True, check=False, timeout=SECONDS, env=os.environ | environment
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_torchrun_finds_the_backend():
    options = ["--master-addr", "127.0.0.1", "--local-addr", "127.0.0.1", "--nproc-per-node", "2"]
    script = Path(__file__).with_name("under_torchrun.py")
    printed = output(*WITH_LOOPBACK, sys.executable, "-m", "torch.distributed.run", *options, script)
    assert sorted(printed.splitlines()) == ["rank 0 has 12.0", "rank 1 has 12.0"]


def test_the_command_starts_ranks_that_do_not_import_torch(tmp_path):
    printed = output(*COMMAND, "run", "--ranks", "2", "--", sys.executable, "-c", DIRECT, HOME=str(tmp_path))
    assert printed == "3 False\n" * 2


def test_the_profiler_counts_calls_and_bytes(tmp_path):
    ranks = *COMMAND, "run", "--ranks", "2", "--", sys.executable, "-c", PROFILED
    output(*ranks, ANYCCL_PROFILE=str(tmp_path / "profile"), HOME=str(tmp_path))
    (summary,) = tmp_path.glob("profile/summary-*.txt")
    rows = [[cell.strip() for cell in line.split("|")] for line in summary.read_text().splitlines()]
    calls, on_device, traffic, *_ = (row for row in rows if row[0] == "all_reduce")
    assert (calls[3], on_device[3], traffic[1]) == ("14", "14", "14.00kB")


def test_the_command_starts_its_own_workers():
    assert output(*COMMAND, "--version") == f"anyccl {anyccl.__version__}\n"
    output(*COMMAND, *["bench", "all_reduce", "--ranks", "2", "-b", "8", "-e", "8", "-n", "1", "--backend", "host"])
    assert subprocess.run([*COMMAND, "info", "--nonsense"], capture_output=True, check=False).returncode == 2


def test_the_drop_in_library_serves_programs_with_and_without_python():
    preloaded = *COMMAND, "run", "--preload", "--"
    output(*preloaded, sys.executable, "-c", THROUGH_C, ANYCCL_BACKEND="host")
    assert str(PACKAGE / "_anyccl.abi3.so") in output(*preloaded, "cat", "/proc/self/maps")


def test_the_code_is_there_once():
    large = [file.name for file in PACKAGE.rglob("*") if file.stat().st_size > 200_000]
    assert large == ["_anyccl.abi3.so"]


def test_the_stubs_name_what_the_module_has():
    stubs = (PACKAGE / "_anyccl.pyi").read_text()
    for name, value in vars(anyccl._anyccl).items():
        members = vars(value) if isinstance(value, type) else ()
        assert all(word in stubs for word in (name, *members) if not word.startswith("_")), name
