"""The shapes of a graph's states, where the file leaves an axis open. None is guessed."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from .._contract.errors import InvalidArgument
from .._contract.graph import Graph
from .._contract.ports import Extents
from .._contract.tensors import Shape
from .ports import Signature


class StateShapes:
    """An open axis follows its symbol. Otherwise the nodes must allow it only one extent."""

    def __init__(
        self, ports: Signature, write: Callable[[Sequence[Shape], dict[str, Shape]], Graph]
    ) -> None:
        self._ports, self._write, self._is_determined = ports, write, False

    def describe(self, shapes: Sequence[Shape]) -> Graph:
        names = [name for name, own in self._extents(shapes).items() if str in map(type, own)]
        if not names:
            return self._write_with(shapes, {})
        failures = []
        opened = [extent for axes in self._axes(shapes) for symbol, extent in axes if symbol]
        for batch in dict.fromkeys([*opened, 1]):
            try:
                graph = self._write_with(shapes, dict.fromkeys(names, batch))
            except InvalidArgument as error:
                failures.append(error)
            else:
                if not self._is_determined:
                    self._check_determined(shapes, names, batch)
                return graph
        raise InvalidArgument(f"{failures[0]}\n{self._refusal(names[0])}")

    def _axes(self, shapes: Sequence[Shape]) -> list[list[tuple[str | None, int]]]:
        """Each input's extents, with the file's symbol for those that it leaves open."""
        declared = (self._ports.as_declared[port.name].extents for port in self._ports.fed)
        return [
            [
                (symbol if isinstance(symbol, str) else None, extent)
                for symbol, extent in zip(extents or "?" * len(shape), shape, strict=True)
            ]
            for extents, shape in zip(declared, shapes, strict=True)
        ]

    def _extents(self, shapes: Sequence[Shape]) -> dict[str, Extents]:
        """Each state's, of which one at most is still open."""
        ports, found, states = self._ports, defaultdict[object, set[int]](set), {}
        for axes in self._axes(shapes):
            for symbol, extent in axes:
                found[symbol].add(extent)
        symbols = {key: each.pop() for key, each in found.items() if len(each) == 1 and key != "?"}
        for port in ports.states:
            extents = tuple(symbols.get(each, each) for each in port.extents or ())
            if port.shape is None and port.name in ports.initial:
                extents = ports.initial[port.name].shape
            elif port.extents is None or sum(isinstance(each, str) for each in extents) > 1:
                raise self._refusal(port.name)
            states[port.name] = extents
        return states

    def _check_determined(self, shapes: Sequence[Shape], names: list[str], batch: int) -> None:
        free = self._free_state(shapes, names, batch)
        if free and batch <= 1:  # which broadcasts to any extent, so a larger one is tried too
            larger = [
                tuple(2 if symbol and extent == batch else extent for symbol, extent in axes)
                for axes in self._axes(shapes)
            ]
            if self._runs(larger, dict.fromkeys(names, 2)):
                free = self._free_state(larger, names, 2)
        if free:
            raise self._refusal(free)
        self._is_determined = True

    def _free_state(self, shapes: Sequence[Shape], names: list[str], batch: int) -> str | None:
        """One that may have another extent: alone, with those declared alike, or with all."""
        declared = {port.name: port.extents for port in self._ports.states}
        alike = [tuple(other for other in names if declared[other] == declared[n]) for n in names]
        for group in dict.fromkeys([*zip(names), *alike, tuple(names)]):
            for other in {1, batch + 1, 3 * batch} - {batch}:
                if self._runs(shapes, dict.fromkeys(names, batch) | dict.fromkeys(group, other)):
                    return group[0]
        return None

    def _runs(self, shapes: Sequence[Shape], chosen: dict[str, int]) -> bool:
        try:
            self._write_with(shapes, chosen)
        except InvalidArgument:
            return False
        return True

    def _write_with(self, shapes: Sequence[Shape], chosen: dict[str, int]) -> Graph:
        """`chosen` has an extent for the open axis of each state that has one."""
        states = {
            name: tuple(chosen[name] if isinstance(each, str) else each for each in extents)
            for name, extents in self._extents(shapes).items()
        }
        return self._write(shapes, states)

    def _refusal(self, name: str) -> InvalidArgument:
        return InvalidArgument(
            f"the file leaves the shape of the state {name!r} open: "
            f"{self._ports.as_declared[name].describe()}; give it in shapes="
        )
