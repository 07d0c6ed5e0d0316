"""What this machine has, as far as this process may use it."""

import math
import os
import platform
import re
from collections.abc import Iterator
from pathlib import Path

# Linux gives only a part number for ARM cores. These are the ones in Pis and Jetsons.
_ARM_CORES = {
    "0xd03": "Cortex-A53",
    "0xd07": "Cortex-A57",
    "0xd08": "Cortex-A72",
    "0xd0b": "Cortex-A76",
    "0xd0c": "Neoverse-N1",
    "0xd42": "Cortex-A78AE",
    "0x003": "Denver 2",
    "0x004": "Carmel",
}


def read_text(path: Path) -> str:
    """A kernel file's text, or "" where this system lacks it."""
    try:
        return path.read_text(errors="replace").strip("\0\n ")
    except OSError:
        return ""


def cpu_name(root: Path = Path("/")) -> str:
    fields = dict(re.findall(r"^(.+?)\s*: (.*)$", read_text(root / "proc/cpuinfo"), re.MULTILINE))
    core = (
        _ARM_CORES.get(fields.get("CPU part", "")) or fields.get("model name") or platform.machine()
    )
    board = fields.get("Model") or read_text(root / "proc/device-tree/model")
    return f"{core} ({board})" if board else core


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and its ancestors, in version 1 or 2."""
    for line in read_text(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            yield from (
                root / "sys/fs/cgroup" / controllers / part for part in (group, *group.parents)
            )


def usable_threads(root: Path = Path("/")) -> int:
    counts = [
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    ]
    for group in _cgroups(root, "cpu"):
        files = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        words = " ".join(read_text(group / name) for name in files).split()
        if len(words) == 2 and words[0].isdigit():
            counts.append(math.ceil(int(words[0]) / int(words[1])))
    return min(counts)


def usable_memory(root: Path = Path("/")) -> int:
    sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for group in _cgroups(root, "memory"):
        limits = (read_text(group / name) for name in ("memory.max", "memory.limit_in_bytes"))
        sizes += [int(limit) for limit in limits if limit.isdigit()]
    return min(sizes)
