"""From a file and the caller's arguments to a graph for each shape of input."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._contract.errors import InvalidArgument
from .._contract.graph import Graph
from .._contract.sizes import format_size
from .._contract.tensors import FLOAT32, UINT8, Shape, check_shape
from .._graph.builder import GraphBuilder
from .._graph.memo import Memo
from .._graph.values import Known, Operand, Unknown, Value, folded
from .file import OnnxFile
from .ports import Port, Signature, type_name
from .scope import Scope, Site
from .states import StateShapes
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
        self._top, self._memo = Scope(self._file, self._file.model.graph), Memo()
        self._order: list[Site] = []
        self._states = StateShapes(ports, self._write)
        self.fixed: Graph | None = None
        known = [port.shape for port in ports.fed if port.shape is not None]
        is_usable = all(port.dtype in (FLOAT32, UINT8) for port in (*ports.fed, *ports.states))
        if len(known) < len(ports.fed) or not is_usable or ports.is_cut:
            self._survey()
            known = [port.shape for port in ports.fed if port.shape is not None]
        if not ports.fed:
            raise InvalidArgument("the model has no input left to feed, besides its state")
        if len(known) == len(ports.fed):
            self.fixed = self.describe(known)
            del self._file, self._top, self._memo, self._order  # only another shape needs them

    def describe(self, shapes: Sequence[Shape]) -> Graph:
        """The graph for fed inputs of these shapes."""
        for port, shape in zip(self.ports.fed, shapes, strict=True):
            port.check(shape)
            check_shape(f"input {port.name!r}", shape)
        return self.fixed or self._states.describe(shapes)

    def summary(self) -> list[tuple[str, str]]:
        """Headings, each with its text."""
        ports, graph = self.ports, self.fixed
        inputs, states = ports.fed, ports.states
        outputs = [ports.declared.get(name, Port(name, None, None)) for name in ports.outputs]
        if graph:
            shapes = [each.shape for each in graph.infer()[0]]
            states = [Port(each.name, FLOAT32, each.shape) for each in graph.states]
            outputs = [Port(each.name, FLOAT32, shapes[each.value]) for each in graph.outputs]
        counts = ", ".join(f"{name} {count}" for name, count in self._operators.most_common())
        return [
            *(
                ("input", f"{port.name} {port.describe()}{' uint8' if port.dtype == UINT8 else ''}")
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

    def _walk(
        self, builder: GraphBuilder, given: dict[str, Known]
    ) -> tuple[Walk, dict[str, Known]]:
        walk, ports = Walk(self._top, builder, {**self.ports.constants, **given}), self.ports
        walk.follow(self._order)
        wanted = [*ports.outputs, *ports.feedback.values()]
        return walk, {name: walk.value(self._top, name) for name in wanted}

    def _count(self, walk: Walk) -> None:
        """For the summary."""
        nodes = list(walk.reached_by_data())
        self._operators = Counter(site.operator for site, _ in nodes)
        arrays = (folded(each) for _, inputs in nodes for each in inputs)
        sizes = {
            id(x): x.nbytes for x in arrays if isinstance(x, np.ndarray) and x.dtype.kind == "f"
        }
        self._weight_bytes = sum(sizes.values())

    def _survey(self) -> None:
        """Finds what can be found without the shapes: refusals, and inputs that nothing needs."""
        ports = self.ports
        every = (*ports.fed, *ports.states)
        builder = GraphBuilder()
        walk, _ = self._walk(builder, {port.name: Unknown(is_data=True) for port in every})
        self._memo = builder.memo
        self._count(walk)
        reached = walk.values[self._top]
        ports.fed = [
            port
            for port in ports.fed
            if port.name in reached or (port.dtype in (FLOAT32, UINT8) and not ports.is_cut)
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

    def _write(self, shapes: Sequence[Shape], state_shapes: dict[str, Shape]) -> Graph:
        ports, builder = self.ports, GraphBuilder(Memo(self._memo))
        fed = {
            port.name: builder.new(shape, port.dtype or FLOAT32)
            for port, shape in zip(ports.fed, shapes, strict=True)
        }
        states = {name: builder.new(shape) for name, shape in state_shapes.items()}
        given: dict[str, Known] = {
            name: np.zeros(value.shape, value.dtype) if 0 in value.shape else value
            for name, value in (fed | states).items()
        }
        walk, results = self._walk(builder, given)
        if walk.refusals:
            inputs = ", ".join(f"{name} {value.shape}" for name, value in fed.items())
            raise walk.refusals.error(f"{self._file.label}, fed {inputs},")
        floats = {name: _as_result(name, result) for name, result in results.items()}
        graph = builder.finish(
            fed,
            {
                name: (value, floats[ports.feedback[name]], ports.initial.get(name))
                for name, value in states.items()
            },
            {name: floats[name] for name in ports.outputs},
        )
        if not self._order:
            self._count(walk)
        self._memo, self._order = builder.memo, walk.certain_order()
        named = {output.name: output for output in graph.outputs}
        return replace(graph, outputs=tuple(named[name] for name in ports.outputs))  # with repeats


def _as_result(name: str, result: Known) -> Operand:
    if isinstance(result, Value | np.ndarray) and result.dtype == FLOAT32:
        return result
    kind = type_name(getattr(result, "dtype", None))
    raise InvalidArgument(
        f"the output {name!r} is {kind}, but results are float32; leave it out with outputs="
    )
