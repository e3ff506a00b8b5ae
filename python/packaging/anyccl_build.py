"""The build backend: maturin's, and then the command and the drop-in libraries are added to its wheel.

They are a few kilobytes each, and only load the Python module, which holds all code and kernels.
"""

from __future__ import annotations

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import maturin
from elftools.elf.elffile import ELFFile
from maturin import (
    build_sdist,
    get_requires_for_build_editable,
    get_requires_for_build_sdist,
    get_requires_for_build_wheel,
    prepare_metadata_for_build_wheel,
)

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_wheel",
]

MODULE = "_anyccl.abi3.so"
COMMAND = "int anycclCommand(void); int main(void) { return anycclCommand(); }"
LIBRARIES = "libnccl.so.2", "librccl.so.1"


def build_wheel(wheel_directory: str, config_settings: Any = None, metadata_directory: str | None = None) -> str:
    with tempfile.TemporaryDirectory() as folder:
        name: str = maturin.build_wheel(folder, config_settings, metadata_directory)
        wheel = [sys.executable, "-m", "wheel"]
        subprocess.run([*wheel, "unpack", "--dest", folder, Path(folder, name)], check=True)
        (package,) = Path(folder).glob("*/anyccl")
        complete(package)
        subprocess.run([*wheel, "pack", "--dest-dir", wheel_directory, package.parent], check=True)
    return name


def build_editable(wheel_directory: str, config_settings: Any = None, metadata_directory: str | None = None) -> str:
    name: str = maturin.build_editable(wheel_directory, config_settings, metadata_directory)
    complete(Path(__file__).parents[1] / "anyccl")
    return name


def complete(package: Path) -> None:
    """Adds `bin` and `lib` to a package that has its module."""
    # Cargo's own copy may be a link to it.
    module = package / MODULE
    weakened = _with_weak_imports(module)
    module.unlink()
    module.write_bytes(weakened)
    module.chmod(0o755)
    _link(package / "bin" / "anyccl", COMMAND)
    for library in LIBRARIES:
        _link(package / "lib" / library, "", "-shared", f"-Wl,-soname,{library}")


def _with_weak_imports(module: Path) -> bytes:
    """Lets a program without Python load the module. No linker has an option for that."""
    weak, info_offset = 2, 4
    image = bytearray(module.read_bytes())
    with module.open("rb") as file:
        (table,) = ELFFile(file).iter_sections("SHT_DYNSYM")
        for index, symbol in enumerate(table.iter_symbols()):
            if symbol["st_shndx"] == "SHN_UNDEF" and symbol.name.startswith(("Py", "_Py")):
                info = table["sh_offset"] + index * table["sh_entsize"] + info_offset
                image[info] = weak << 4 | image[info] & 0xF
    return bytes(image)


def _link(file: Path, source: str, *flags: str) -> None:
    file.parent.mkdir(exist_ok=True)
    compiler = shlex.split(os.environ.get("CC", "cc"))
    module = f"-L{file.parents[1]}", "-Wl,--no-as-needed", f"-l:{MODULE}", "-Wl,-rpath,$ORIGIN/.."
    subprocess.run([*compiler, "-x", "c", "-", *flags, *module, "-o", file], input=source, text=True, check=True)


if __name__ == "__main__":
    complete(Path(sys.argv[1]))
