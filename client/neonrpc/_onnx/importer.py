"""From a file and the caller's arguments to a graph for each shape of input."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .._contract.errors import InvalidArgument
from .._contract.graph import Graph
from .._contract.sizes import format_size
from .._contract.tensors import FLOAT32, UINT8, Shape
from .._graph.builder import GraphBuilder
from .._graph.values import Known, Operand, Unknown, Value
from .file import OnnxFile
from .ports import Port, Signature, type_name
from .walk import Walk

_OLDEST_OPSET = 7  # before it, broadcasting had other rules


class Importer:
    def __init__(self, source: Any, shapes: Any, constants: Any, state: Any, outputs: Any) -> None:
        self._file = OnnxFile(source)
        if (opset := self._file.versions.get("", 0)) < _OLDEST_OPSET:
            raise InvalidArgument(
                f"{self._file.label} has opset {opset}; raise it to {_OLDEST_OPSET} or later with "
                "onnx.version_converter"
            )
        self.name = self._file.path.stem if self._file.path else None
        self.ports = ports = Signature(self._file, shapes, constants, state, outputs)
        known = [port.shape for port in ports.fed if port.shape is not None]
        is_usable = all(port.dtype in (FLOAT32, UINT8) for port in (*ports.fed, *ports.states))
        if len(known) < len(ports.fed) or not is_usable or ports.is_cut:
            self._survey()
            known = [port.shape for port in ports.fed if port.shape is not None]
        if not ports.fed:
            raise InvalidArgument("the model has no input left to feed, besides its state")
        self.fixed = self.describe(known) if len(known) == len(ports.fed) else None

    def describe(self, shapes: Sequence[Shape]) -> Graph:
        """The graph for fed inputs of these shapes."""
        for port, shape in zip(self.ports.fed, shapes, strict=True):
            port.check(shape)
        failures = []
        for states in self._state_shapes(shapes):
            try:
                return self._write(shapes, states)
            except InvalidArgument as error:
                failures.append(error)
        guessed = [port.name for port in self.ports.states if port.shape is None]
        hint = (
            f"\nIf {guessed[0]!r} was given the wrong shape, fix it in shapes=." if guessed else ""
        )
        raise InvalidArgument(f"{failures[0]}{hint}")

    def summary(self) -> list[tuple[str, str]]:
        """Headings, each with its text."""
        ports, graph = self.ports, self.fixed
        inputs, states = ports.fed, ports.states
        outputs = [ports.declared.get(name, Port(name, None, None)) for name in ports.outputs]
        if graph:
            shapes = graph.infer()[0]
            states = [Port(each.name, FLOAT32, each.shape) for each in graph.states]
            outputs = [Port(each.name, FLOAT32, shapes[each.value]) for each in graph.outputs]
        counts = ", ".join(f"{name} {count}" for name, count in self._operators.most_common())
        return [
            *(
                ("input", f"{port.name} {port.describe()}{' uint8' * (port.dtype == UINT8)}")
                for port in inputs
            ),
            *(("output", f"{port.name} {port.describe()}") for port in outputs),
            *(
                ("state", f"{port.name} {port.describe()} from {ports.feedback[port.name]}")
                for port in states
            ),
            ("nodes", f"{self._operators.total()}: {counts}"),
            ("weights", format_size(self._weight_bytes)),
        ]

    def _walk(self, writer: GraphBuilder, given: dict[str, Known]) -> tuple[Walk, dict[str, Known]]:
        walk, ports = Walk(self._file, writer), self.ports
        walk.top.values.update({**ports.constants, **given})
        wanted = [*ports.outputs, *ports.feedback.values()]
        results = {name: walk.value(walk.top, name) for name in wanted}
        self._operators = walk.operators
        self._weight_bytes = sum(array.nbytes for array in walk.weights.values())
        return walk, results

    def _survey(self) -> None:
        """Finds what can be found without the shapes: refusals, and inputs that nothing needs."""
        ports = self.ports
        every = (*ports.fed, *ports.states)
        walk, _ = self._walk(GraphBuilder(), {port.name: Unknown(is_data=True) for port in every})
        ports.fed = [
            port
            for port in ports.fed
            if port.name in walk.reached or (port.dtype in (FLOAT32, UINT8) and not ports.is_cut)
        ]
        wrong = [port for port in ports.fed if port.dtype not in (FLOAT32, UINT8)]
        wrong += [port for port in ports.states if port.dtype != FLOAT32]
        if any(port.dtype == "float16" for port in wrong):
            raise InvalidArgument(
                "the file computes in float16; use the float32 model, with precision='float16'"
            )
        if wrong:
            listed = " and ".join(f"{port.name!r} is {type_name(port.dtype)}" for port in wrong)
            raise InvalidArgument(
                f"the input {listed}, but a model is fed float32 or uint8; if it never changes, "
                f"give its value, as in constants={{{wrong[0].name!r}: ...}}"
            )
        if walk.refusals:
            raise walk.refusals.error(self._file.label)

    def _state_shapes(self, shapes: Sequence[Shape]) -> Iterator[list[Shape]]:
        """An open extent follows its symbol. Without one it is a batch: an input's, or else 1."""
        ports = self.ports
        opened = [
            (symbol, extent)
            for port, shape in zip(ports.fed, shapes, strict=True)
            for symbol, extent in zip(
                ports.as_declared[port.name].extents or "?" * len(shape), shape, strict=True
            )
            if isinstance(symbol, str)
        ]
        symbols = {symbol: extent for symbol, extent in opened if symbol != "?"}

        def shape_of(port: Port, batch: int) -> Shape:
            if port.shape is None and port.name in ports.initial:
                return ports.initial[port.name].shape
            if port.extents is None:
                raise InvalidArgument(
                    f"the file has no shape for {port.name!r}; give it in shapes="
                )
            return tuple(symbols.get(e, batch) if isinstance(e, str) else e for e in port.extents)

        batches = [*(extent for _, extent in opened), 1]
        tries = (tuple(shape_of(port, batch) for port in ports.states) for batch in batches)
        return map(list, dict.fromkeys(tries))

    def _write(self, shapes: Sequence[Shape], state_shapes: Sequence[Shape]) -> Graph:
        ports, writer = self.ports, GraphBuilder()
        fed, states = (
            {
                port.name: Value(writer.new(shape).number, shape, port.dtype == UINT8)
                for port, shape in zip(some, theirs, strict=True)
            }
            for some, theirs in ((ports.fed, shapes), (ports.states, state_shapes))
        )
        given: dict[str, Known] = {
            name: np.zeros(value.shape, FLOAT32) if 0 in value.shape else value
            for name, value in (fed | states).items()
        }
        walk, results = self._walk(writer, given)
        if walk.refusals:
            inputs = ", ".join(f"{name} {value.shape}" for name, value in fed.items())
            raise walk.refusals.error(f"{self._file.label}, fed {inputs},")
        floats = {name: _as_result(name, result) for name, result in results.items()}
        return writer.finish(
            fed,
            {
                name: (value, floats[ports.feedback[name]], ports.initial.get(name))
                for name, value in states.items()
            },
            {name: floats[name] for name in ports.outputs},
        )


def _as_result(name: str, result: Known) -> Operand:
    if isinstance(result, Value) and not result.is_bytes:
        return result
    if isinstance(result, np.ndarray) and result.dtype == FLOAT32:
        return result
    kind = "uint8" if isinstance(result, Value) else type_name(getattr(result, "dtype", None))
    raise InvalidArgument(
        f"the output {name!r} is {kind}, but results are float32; leave it out with outputs="
    )
