"""What this machine has, as far as this process may use it."""

import math
import os
import platform
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple


class Processor(NamedTuple):
    """What sizes the kernels' blocks. No result depends on it."""

    first_cache: int  # bytes of data cache
    second_cache: int  # one core's share
    waking_work: int  # multiply-adds that repay waking a thread


# Linux gives only a part number for ARM cores, and on some boards no cache sizes. These are the
# ones in Pis and Jetsons, each with its first cache and its share of the second, in KiB.
_ARM_CORES = {
    "0xd03": ("Cortex-A53", 32, 128),
    "0xd07": ("Cortex-A57", 32, 512),
    "0xd08": ("Cortex-A72", 32, 256),
    "0xd0b": ("Cortex-A76", 64, 512),
    "0xd0c": ("Neoverse-N1", 64, 1024),
    "0xd42": ("Cortex-A78AE", 64, 256),
    "0x003": ("Denver 2", 64, 1024),
    "0x004": ("Carmel", 64, 1024),
}


def _without_waiting(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK)


def read_text(path: Path) -> str:
    """A kernel file's text, or "" where this system lacks it or cannot read it now."""
    try:
        # A powered-down sensor gives EAGAIN, for which a raw read returns None.
        with open(path, "rb", buffering=0, opener=_without_waiting) as file:
            return (file.read() or b"").decode(errors="replace").strip("\0\n ")
    except OSError:
        return ""


def _cpu_fields(root: Path) -> dict[str, str]:
    return dict(re.findall(r"^(.+?)\s*: (.*)$", read_text(root / "proc/cpuinfo"), re.MULTILINE))


def cpu_name(root: Path = Path("/")) -> str:
    fields = _cpu_fields(root)
    known = _ARM_CORES.get(fields.get("CPU part", ""))
    core = known[0] if known else fields.get("model name") or platform.machine()
    # Docker masks the device tree, so `make deploy` passes the name on. UEFI boards have it too.
    board = (
        fields.get("Model")
        or read_text(root / "proc/device-tree/model")
        or os.environ.get("NEONRPC_BOARD", "").strip()
        or (known and read_text(root / "sys/class/dmi/id/product_name"))
    )
    return f"{core} ({board})" if board else core


def _listed_caches(root: Path) -> dict[str, int]:
    """One core's share of each level of data cache, in KiB."""

    def count(path: Path) -> int:
        return int(read_text(path).replace(",", "") or "1", 16).bit_count() or 1

    cpu = root / "sys/devices/system/cpu/cpu0"
    siblings = count(cpu / "topology/thread_siblings")
    return {
        read_text(cache / "level"): int(size[1])
        // max(count(cache / "shared_cpu_map") // siblings, 1)
        for cache in cpu.glob("cache/index*")
        if read_text(cache / "type") != "Instruction"
        and (size := re.fullmatch(r"(\d+)K", read_text(cache / "size")))
    }


def processor(root: Path = Path("/")) -> Processor:
    if known := _ARM_CORES.get(_cpu_fields(root).get("CPU part", "")):
        _, first, second = known
    else:
        caches = _listed_caches(root)
        first, second = max(caches.get("1", 32), 8), max(caches.get("2", 256), 64)
    # A wake takes about as long everywhere, so it is worth more work on a larger core.
    speed = 8 if platform.machine() == "x86_64" else 2 if first >= 64 else 1
    return Processor(first << 10, second << 10, speed << 19)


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
