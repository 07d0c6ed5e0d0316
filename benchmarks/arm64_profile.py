"""Shares a traced call's modelled cycles among the functions that it ran."""

import re
import subprocess
from bisect import bisect_right
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from arm64_cycles import disassemble, window_cycles
from arm64_trace import Trace, neon_module


class Function(NamedTuple):
    name: str
    cycles: float
    instructions: float


def _places(printed: str) -> list[tuple[int, str]]:
    """Where each of the NEON module's functions starts, and each other file that the guest maps."""
    maps = re.findall(r"^map (\w+)-\w+ \S+ \S+ \S+ \S+ *(.*)$", printed, re.MULTILINE)
    places = [(int(start, 16), Path(file).name) for start, file in maps]
    module = neon_module()
    base = min(start for start, name in places if name == module.name)
    listing = subprocess.check_output(["aarch64-linux-gnu-nm", "-C", module], text=True)
    functions = [
        (
            base + int(offset, 16),
            re.sub(r"neonrpc::|neon::|\(anonymous namespace\)::|^void ", "", name),
        )
        for offset, name in re.findall(r"^(\w+) [tTwW] ([^$].*)$", listing, re.MULTILINE)
    ]
    others = [place for place in places if place[1] != module.name]
    return sorted([*others, (base, module.name), *functions])


def by_function(trace: Trace, printed: str, core: str) -> list[Function]:
    """The costliest first. A window's cycles are shared evenly among its instructions."""
    starts, names = zip(*_places(printed), strict=True)
    weight = trace.instructions / sum(map(len, trace.windows))  # that a sampled one stands for
    cycles: dict[str, float] = defaultdict(float)
    instructions: dict[str, float] = defaultdict(float)
    costs = window_cycles(disassemble(trace.windows), core)
    for addresses, cost in zip(trace.addresses, costs, strict=True):
        for address in addresses:
            name = names[bisect_right(starts, address) - 1]
            cycles[name] += weight * cost / len(addresses)
            instructions[name] += weight
    functions = (Function(name, cycles[name], instructions[name]) for name in cycles)
    return sorted(functions, key=lambda each: -each.cycles)
