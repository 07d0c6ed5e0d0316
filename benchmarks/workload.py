"""One job, as neonrpc and each peer would do it."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import neonrpc
from neonrpc._contract.tensors import Array
from peers import Run

SetUp = Callable[[], Run]


@dataclass
class Workload:
    name: str
    ours: Callable[[neonrpc.Device], Run]
    peers: dict[str, SetUp] = field(repr=False)
    moved_bytes: int = 0  # inputs, weights and outputs, once each
    flops: float = 0  # of its matrix products, by the plain algorithm
    tolerance: float = 1e-4  # as a share of the largest output
    warm_ups: int = 0  # that Python needs to specialise its code, where that shows in a count
    # Where the answer is known, this judges each library's result in place of the tolerance.
    check: Callable[[str, Any], None] | None = None

    def checked_runs(
        self, device: neonrpc.Device, names: Collection[str] | None = None
    ) -> dict[str, Run]:
        """Ours, and those of the peers, whose first results agree with it."""
        runs = {"neonrpc": self.ours(device)}
        chosen = self.peers if names is None else self.peers.keys() & names
        if self.check:
            runs |= {name: self.peers[name]() for name in chosen}
            for name, run in runs.items():
                self.check(name, run())
            return runs
        expected = _flat(runs["neonrpc"]())
        for name in chosen:
            runs[name] = self.peers[name]()
            got, bound = _flat(runs[name]()), self.tolerance * np.abs(expected).max()
            if got.shape != expected.shape or not np.abs(got - expected).max() <= bound:
                raise SystemExit(f"{self.name}: neonrpc and {name} disagree")
        return runs


def _flat(result: Any) -> Array:
    result = result() if callable(result) else result
    parts = list(result.values()) if isinstance(result, dict) else result
    if not isinstance(parts, list | tuple):
        parts = [parts]
    return np.concatenate([np.array(part, np.float64).ravel() for part in parts])


def normal(*shape: int, scale: float = 1) -> Array:
    return np.random.default_rng(shape).standard_normal(shape, np.float32) * np.float32(scale)
