"""Where the caller's picture lies in a tensor that was scaled, cropped or padded from it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from neonrpc._contract.tensors import FLOAT32, Array, Shape


class Placement(NamedTuple):
    """The picture's coordinate is the tensor's * scale + offset. Pairs are (down, across)."""

    size: Shape  # of the picture
    scale: tuple[float, ...] = (1, 1)
    offset: tuple[float, ...] = (0, 0)

    def scaled(self, steps: Sequence[float]) -> "Placement":
        """Each pixel of the new tensor stands for that many of the old."""
        return self._replace(scale=tuple(self.scale[i] * steps[i] for i in (0, 1)))

    def shifted(self, start: Sequence[int]) -> "Placement":
        """The new tensor starts at that pixel of the old."""
        return self._replace(
            offset=tuple(self.offset[i] + start[i] * self.scale[i] for i in (0, 1))
        )

    def for_boxes(self) -> Array:
        """The scale, the offset and the limit of each of left, top, right and bottom."""
        return np.array([pair[::-1] * 2 for pair in (self.scale, self.offset, self.size)], FLOAT32)
