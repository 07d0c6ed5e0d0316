"""Runs a script in the emulated Python, and reads what trace_instructions.c says of it."""

import os
import subprocess
import tempfile
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
BUILD = HERE.parent / "build/arm64"
PLUGIN_SOURCE = HERE / "trace_instructions.c"


class Trace(NamedTuple):
    """Of one call."""

    instructions: int
    moved_bytes: int  # that passed the last cache, if one was simulated
    windows: list[list[int]]  # of instruction words
    addresses: list[list[int]]  # of those words


def neon_module() -> Path:
    """With its symbols, from the build that scripts/arm64_python.sh runs."""
    (path,) = BUILD.glob(f"{os.environ.get('ARM64_BUILD', 'release')}/native/_neon*.so")
    return path


def run_guest(
    script: str, arguments: Sequence[str | Path], cpu: str, windows: int, cache_bytes: int = 0
) -> str:
    with tempfile.TemporaryDirectory() as folder:
        plugin = Path(folder, "plugin.so")
        flags = ["-std=gnu2x", "-O2", "-Wall", "-Wextra", "-shared", "-fPIC"]
        subprocess.run(["cc", *flags, "-o", plugin, PLUGIN_SOURCE], check=True)
        settings = {
            "QEMU_PLUGIN": f"{plugin},windows={windows},cache={cache_bytes}",
            "QEMU_CPU": cpu,
            "ARM64_PATH": str(BUILD / "peers"),
            "OMP_NUM_THREADS": "1",
        }
        command = [HERE.parent / "scripts/arm64_python.sh", HERE / script, *arguments]
        return subprocess.check_output(command, env=os.environ | settings, text=True)


def read_trace(output: str) -> Trace:
    """The leanest of the calls that lie between markers."""

    def rows(kind: str, base: int) -> list[list[int]]:
        lines = (line.split()[1:] for line in output.splitlines() if line.startswith(f"{kind} "))
        return [[int(number, base) for number in line] for line in lines]

    instructions, moved_bytes = min(
        (after[0] - before[0], after[1] - before[1])
        for before, after in pairwise(rows("count", 10))
    )
    return Trace(instructions, moved_bytes, rows("window", 16), rows("addresses", 16))
