"""Where to cut a model so that it stops short of the nodes that cannot run."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from .._contract.tensors import DTYPES
from .._graph.values import Bounded, Known, Unknown, Value, is_data
from .scope import Scope, Site


def _sources(top: Scope, site: Site) -> list[str]:
    """Its inputs, and what its branches or its body take from around them."""
    names = list(site.inputs)
    for body in site.bodies.values():
        names += body.outputs
        names += (name for inner in body.every_site() for name in inner.inputs)
    return [name for name in names if name in top.makers]


def _outermost(site: Site) -> Site:
    while site.scope.within:
        site = site.scope.within
    return site


class Cut:
    def __init__(self, top: Scope, values: Mapping[str, Known], refused: Iterable[Site]) -> None:
        self._top, self._values = top, values
        users = defaultdict(list)
        for site in top.sites:
            for name in _sources(top, site):
                users[name].append(site)
        self.lost: set[str] = set()  # the tensors that follow a refused node
        left = [*map(_outermost, refused)]
        while left:
            for name in {*left.pop().outputs} - self.lost:
                self.lost.add(name)
                left += users[name]

    def before(self, outputs: Sequence[str]) -> list[str]:
        """The last tensors on the way to these that can be results."""
        found, seen, left = [], set(), [name for name in outputs[::-1] if name in self._top.makers]
        while left:
            if (name := left.pop()) in seen:
                continue
            seen.add(name)
            value, (site, _) = self._values.get(name), self._top.makers[name]
            if name in self.lost or (is_data(value) and not _is_result(value, site)):
                left += _sources(self._top, site)[::-1]
            elif is_data(value):
                found.append(name)
        return found


def _is_result(value: Known, maker: Site) -> bool:
    if isinstance(value, Unknown):
        return not maker.operator.endswith(("ToSequence", "Construct", "Insert", "Erase"))
    return isinstance(value, Value | Bounded) and value.dtype in DTYPES
