"""What has been derived from constants, so that tied weights and later shapes share one array."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

_Result = TypeVar("_Result")
_MOST_COMPARED = 16  # elements


def identity(source: object) -> Hashable:
    """A small array is known by its contents, and anything else by its address."""
    if isinstance(source, np.ndarray) and source.size <= _MOST_COMPARED:
        return source.dtype, source.shape, source.tobytes()
    return id(source)


class Memo:
    """It keeps only what it is asked for, so what an earlier shape alone needed is let go."""

    def __init__(self, earlier: "Memo | None" = None) -> None:
        # An entry holds its sources, so that nothing else can take their addresses.
        self._entries: dict[Hashable, tuple[Any, object]] = {}
        self._earlier: dict[Hashable, tuple[Any, object]] = earlier._entries if earlier else {}

    def __reduce__(self) -> tuple[type["Memo"], tuple[()]]:
        return Memo, ()  # a copy starts empty, since the addresses would mean nothing to it

    def get(self, how: Hashable, make: Callable[..., _Result], *sources: object) -> _Result:
        """`make(*sources)`, where `how` stands for all else that it depends on."""
        key = (how, *map(identity, sources))
        entry = self._entries.get(key) or self._earlier.get(key) or (make(*sources), sources)
        self._entries[key] = entry
        result: _Result = entry[0]
        return result
