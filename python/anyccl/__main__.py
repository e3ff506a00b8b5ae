"""The `anyccl` command, which is a program in this package."""

import os
import sys
from pathlib import Path


def main() -> None:
    os.execv(Path(__file__).parent / "bin" / "anyccl", ["anyccl", *sys.argv[1:]])


if __name__ == "__main__":
    main()
