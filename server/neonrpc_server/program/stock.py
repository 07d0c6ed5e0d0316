"""Constants in the form that steps read: folded, packed, and in one block of memory."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from neonrpc._contract.tensors import Array

from ..backend import Context


class Recipe(NamedTuple):
    """A native program from the client's arrays, and other stocks, to the block."""

    call: Any
    sources: Sequence[Array]
    stocks: "Sequence[Stock]"
    working_bytes: int


class Stock:
    """Its size is known at once. It takes no memory until `fill`, which lets go of its sources."""

    def __init__(self, nbytes: int) -> None:
        self.nbytes = nbytes
        self.recipe: Recipe | None = None
        self.data: Array | None = None
        self._lock = threading.Lock()

    @property
    def filling_bytes(self) -> int:
        """The memory that `fill` would still take."""
        recipe = self.recipe
        return self.nbytes + recipe.working_bytes if recipe else 0

    def fill(self, context: Context, arrived: Mapping[int, Array] | None = None) -> Array:
        """`arrived` has, by the id of each source that was only a stand-in, its real array."""
        with self._lock:
            if self.recipe:
                call, sources, stocks, _ = self.recipe
                arrays = [(arrived or {}).get(id(source), source) for source in sources]
                (self.data,) = call.run(
                    context, (*arrays, *(stock.fill(context) for stock in stocks))
                )
                self.recipe = None
        assert self.data is not None
        return self.data
