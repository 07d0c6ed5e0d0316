"""An input or an output of a model, whose extents may be open."""

from typing import NamedTuple

from .tensors import DTYPES, FLOAT32, DType, Shape, wrong_shape

Extents = tuple[int | str, ...]  # an open one has its symbol, or ?


class Port(NamedTuple):
    name: str
    dtype: DType | None  # if it is a tensor
    extents: Extents | None  # if its rank is known

    @property
    def shape(self) -> Shape | None:
        """If nothing is open."""
        fixed = tuple(extent for extent in self.extents or () if isinstance(extent, int))
        return fixed if fixed == self.extents else None

    @property
    def is_usable(self) -> bool:
        return self.dtype is not None and self.dtype in DTYPES

    def __str__(self) -> str:
        kind = "" if self.dtype is None or self.dtype == FLOAT32 else f" {self.dtype}"
        return f"{self.name} {self.describe()}{kind}"

    def describe(self) -> str:
        if self.extents is None:
            return "(any shape)"
        return f"({', '.join(map(str, self.extents))}{',' * (len(self.extents) == 1)})"

    def fits(self, given: Extents) -> bool:
        return self.extents is None or (
            len(given) == len(self.extents)
            and all(
                own == other or isinstance(own, str) or isinstance(other, str)
                for own, other in zip(self.extents, given, strict=True)
            )
        )

    def check(self, given: Shape) -> None:
        if not self.fits(given):
            raise wrong_shape(f"input {self.name!r}", given, self.describe())
