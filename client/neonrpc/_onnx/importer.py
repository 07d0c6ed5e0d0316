"""From a file and the caller's arguments to a graph for each shape of input."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from .._contract.errors import InvalidArgument
from .._contract.graph import Graph, Output
from .._contract.ports import Port
from .._contract.sizes import format_size
from .._contract.tensors import (
    BYTES,
    DTYPES,
    FLOAT16,
    FLOAT32,
    DType,
    Shape,
    TensorType,
    check_shape,
)
from .._graph.guarded import GuardedBuilder
from .._graph.memo import Memo
from .._graph.values import Bounded, Known, Unknown, folded
from .cut import Cut
from .file import OnnxFile, computed_as
from .ports import Signature, type_name
from .scope import Scope, Site
from .states import StateShapes
from .walk import Walk

_OLDEST_OPSET = 7  # before it, broadcasting had other rules
_TYPES = f"{', '.join(map(str, DTYPES[:-1]))} or {DTYPES[-1]}"


class Importer:
    def __init__(self, source: Any, shapes: Any, constants: Any, state: Any, outputs: Any) -> None:
        self._file = OnnxFile(source)
        self._top, self._memo = Scope(self._file, self._file.model.graph), Memo()
        opset = self._file.versions.get("", 0)
        if opset < _OLDEST_OPSET and any(_is_outdated(s, opset) for s in self._top.every_site()):
            raise InvalidArgument(
                f"{self._file.label} has opset {opset}; raise it to {_OLDEST_OPSET} or later with "
                "onnx.version_converter"
            )
        self.name = self._file.path.stem if self._file.path else None
        self.ports = ports = Signature(self._file, shapes, constants, state, outputs)
        self._order: list[Site] = []
        self._states = StateShapes(ports, self._write)
        self.fixed: Graph | None = None
        known = [port.shape for port in ports.fed if port.shape is not None]
        is_usable = all(port.is_usable for port in (*ports.fed, *ports.states))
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
            types = graph.infer()[0]
            states = [Port(each.name, np.dtype(each.dtype), each.shape) for each in graph.states]
            outputs = [_port_of(each, types[each.value]) for each in graph.outputs]
        counts = ", ".join(f"{name} {count}" for name, count in self._operators.most_common())
        return [
            *(("input", str(port)) for port in inputs),
            *(("output", str(port)) for port in outputs),
            *(("state", f"{port} from {ports.feedback[port.name]}") for port in states),
            ("nodes", f"{self._operators.total()}: {counts}"),
            ("weights", format_size(self._weight_bytes)),
        ]

    def _walk(
        self, builder: GuardedBuilder, given: dict[str, Known]
    ) -> tuple[Walk, dict[str, Known]]:
        walk, ports = Walk(self._top, builder, {**self.ports.constants, **given}), self.ports
        walk.follow(self._order)
        wanted = [*ports.outputs, *ports.feedback.values()]
        return walk, {name: walk.value(self._top, name) for name in wanted}

    def _refusal(self, walk: Walk, subject: str) -> InvalidArgument:
        cut = Cut(self._top, walk.values[self._top], walk.refusals.sites)
        lost = [name for name, source in self.ports.feedback.items() if source in cut.lost]
        kept = {source for name, source in self.ports.feedback.items() if name not in lost}
        outputs = [name for name in cut.before(self.ports.outputs) if name not in kept]
        return walk.refusals.error(subject, outputs, lost)

    def _count(self, walk: Walk) -> None:
        """For the summary."""
        nodes = list(walk.reached_by_data())
        self._operators = Counter(site.operator for site, _ in nodes)
        arrays = (folded(each) for _, inputs in nodes for each in inputs)
        sizes = {
            id(x): x.nbytes
            for x in arrays
            if isinstance(x, np.ndarray) and (x.dtype.kind == "f" or x.dtype in BYTES)
        }
        self._weight_bytes = sum(sizes.values())

    def _survey(self) -> None:
        """Finds what can be found without the shapes: refusals, and inputs that nothing needs."""
        ports = self.ports
        every = (*ports.fed, *ports.states)
        builder = GuardedBuilder()
        walk, _ = self._walk(builder, {port.name: Unknown(is_data=True) for port in every})
        self._memo = builder.memo
        self._count(walk)
        reached = walk.values[self._top]
        ports.fed = [
            port
            for port in ports.fed
            if port.name in reached or (port.is_usable and not ports.is_cut)
        ]
        if wrong := [port for port in (*ports.fed, *ports.states) if not port.is_usable]:
            others = f", and {len(wrong) - 1} more have such types" if wrong[1:] else ""
            raise InvalidArgument(
                f"the input {wrong[0].name!r} is {type_name(wrong[0].dtype)}{others}, but a model "
                f"is fed {_TYPES}; if it never changes, give its value, as in "
                f"constants={{{wrong[0].name!r}: ...}}"
            )
        if walk.refusals:
            raise self._refusal(walk, self._file.label)

    def _write(self, shapes: Sequence[Shape], state_shapes: dict[str, Shape]) -> Graph:
        ports, builder = self.ports, GuardedBuilder(Memo(self._memo))
        fed = {
            port.name: builder.new(shape, port.dtype or FLOAT32)
            for port, shape in zip(ports.fed, shapes, strict=True)
        }
        states = {
            port.name: builder.new(state_shapes[port.name], port.dtype or FLOAT32)
            for port in ports.states
        }
        given: dict[str, Known] = {}
        for name, value in (fed | states).items():
            builder.name, dtype = name, computed_as(value.dtype)
            is_empty = 0 in value.shape
            given[name] = np.zeros(value.shape, dtype) if is_empty else builder.cast(value, dtype)
        walk, results = self._walk(builder, given)
        if walk.refusals:
            inputs = ", ".join(f"{name} {value.shape}" for name, value in fed.items())
            raise self._refusal(walk, f"{self._file.label}, fed {inputs},")
        declared = {name: port.dtype for name, port in ports.tensors.items()}
        following = {
            name: _as_result(builder, source, results[source], states[name].dtype)
            for name, source in ports.feedback.items()
        }
        graph = builder.finish(
            fed,
            {
                name: (value, following[name], ports.initial.get(name))
                for name, value in states.items()
            },
            {
                name: _as_result(builder, name, results[name], declared.get(name))
                for name in ports.outputs
            },
        )
        if not self._order:
            self._count(walk)
        self._memo, self._order = builder.memo, walk.certain_order()
        named = {output.name: output for output in graph.outputs}
        return replace(graph, outputs=tuple(named[name] for name in ports.outputs))  # with repeats


def _is_outdated(site: Site, opset: int) -> bool:
    """Whether its operator changed between that opset and the oldest that has rules."""
    if not onnx.defs.has(site.operator):
        return False
    try:
        return bool(onnx.defs.get_schema(site.operator, _OLDEST_OPSET).since_version > opset)
    except onnx.defs.SchemaError:
        return True


def _port_of(output: Output, type_: TensorType) -> Port:
    extents: list[int | str] = [*type_.shape]
    if output.length is not None:
        extents[output.axis] = f"up to {extents[output.axis]}"
    return Port(output.name, type_.dtype, tuple(extents))


def _as_result(builder: GuardedBuilder, name: str, result: Any, declared: DType | None) -> Any:
    dtype = getattr(result, "dtype", None)
    if dtype is None or dtype not in DTYPES:
        raise InvalidArgument(
            f"the output {name!r} is {type_name(dtype)}, but results are {_TYPES}; "
            "leave it out with outputs="
        )
    builder.name, builder.weights = name, ""
    if dtype != FLOAT32 or declared != FLOAT16:
        return result
    if isinstance(result, Bounded):
        return replace(result, padded=builder.cast(result.padded, FLOAT16))
    return builder.cast(result, FLOAT16)
