"""Makes a layer of a GRU or LSTM node of an ONNX file, from what the importer lowers it to."""

import os
from collections import Counter
from typing import Any

import numpy as np

from .._contract.errors import InvalidArgument, refuse
from .._contract.layers import Cell, Recurrent
from .._contract.tensors import FLOAT32, Array
from .._graph.builder import GraphBuilder
from .._graph.guarded import GuardedBuilder
from .._graph.values import Known, Unknown, folded
from .._onnx.file import OnnxFile
from .._onnx.lower import movement
from .._onnx.lower.recurrent import STATES, cells_of, direction_of
from .._onnx.refusals import is_quantised
from .._onnx.scope import Scope, Site
from .._onnx.walk import Walk

_WEIGHTS, _LENGTHS = {1: "W", 2: "R", 3: "B", 7: "P"}, 4


class _AtAnyShape(Walk):
    """A layer takes any shape, but a stored state is usually spread over the batch of an input.

    So each shape that is not known is given one extent, and two such walks must agree.
    """

    def __init__(self, top: Scope, extent: int) -> None:
        super().__init__(top, GuardedBuilder(), {})
        self._extent = extent

    def shape_of_unknown(self, site: Site) -> Known:
        if site.operator == "Size":
            return np.array(self._extent, np.int64)
        return np.full(3, self._extent, np.int64)[
            slice(*map(site.attributes.get, ("start", "end")))
        ]

    def missing(self, name: str) -> Known:
        return Unknown(is_data=True)

    def input(self, site: Site, position: int) -> Known:
        names = site.inputs[position:]
        return folded(self.value(site.scope, names[0])) if names else None

    def hides_a_constant(self, site: Site, position: int) -> bool:
        """Whether a computed input is joined from a stored part that is not zero."""
        waiting, seen = [(site.scope, name) for name in site.inputs[position:][:1]], set()
        while waiting:
            scope, name = waiting.pop()
            scope, value = scope.owner(name), folded(self.value(scope, name))
            if isinstance(value, np.ndarray) and value.any():
                return True
            if isinstance(value, Unknown) and (scope, name) not in seen:
                seen.add((scope, name))
                maker, place = scope.makers.get(name, (None, 0))
                if scope.within and name in scope.arguments:
                    waiting.append((scope.within.scope, scope.arguments[name]))
                elif maker and (body := self.body_of(maker)):
                    waiting.append((body, body.outputs[place]))
                elif maker and maker.operator in movement.RULES:
                    sources = maker.inputs if maker.operator == "Concat" else maker.inputs[:1]
                    waiting += [(scope, source) for source in sources]
        return False


class _Nodes:
    def __init__(self, source: Any) -> None:
        file = OnnxFile(source)
        top = Scope(file, file.model.graph)
        sites, self._label = list(top.every_site()), file.label
        self.cells = [site for site in sites if site.operator in STATES and not site.function]
        self.operators = Counter(site.proto.op_type for site in sites)
        self._walks = _AtAnyShape(top, 1), _AtAnyShape(top, 2)

    def none_found(self, wanted: str) -> InvalidArgument:
        advice = "Graph.from_onnx runs a whole model"
        for name in self.operators:
            if name in STATES:
                advice = f"use {name}.from_onnx"
            elif name in ("Loop", "Scan"):
                advice = f"for a {name} that Keras 3 wrote, pass get_weights() to from_keras"
            elif is_quantised(name) and name.endswith(tuple(STATES)):
                advice = f"its {name} is quantised, so use the float model"
        return InvalidArgument(f"{self._label} has no {wanted} node; {advice}")

    def read(self, site: Site) -> Recurrent:
        for attribute in ("clip", "input_forget"):
            if value := site.attributes.get(attribute):
                raise InvalidArgument(
                    f"the {site.operator} node sets {attribute}={value}, which only "
                    "Graph.from_onnx offers"
                )
        lengths, others = (walk.input(site, _LENGTHS) for walk in self._walks)
        # Lengths that follow the input's shape are no stored lengths.
        if _agree(lengths, others) or (
            isinstance(lengths, Unknown) and self._walks[0].hides_a_constant(site, _LENGTHS)
        ):
            raise _taken_with_each_call("sequence_lens")
        inputs = [self._walks[0].input(site, n) if n in _WEIGHTS else None for n in range(8)]
        for position, role in _WEIGHTS.items():
            given = inputs[position]
            is_optional = role in ("B", "P") and given is None
            if not is_optional and not (isinstance(given, np.ndarray) and given.ndim > 1):
                raise InvalidArgument(f"the node's {role} is not a weight stored in the graph")
        node, cells = site.node(inputs), []
        lowered = cells_of(GraphBuilder(), node, node[1].shape[-1])
        for rule, weights in lowered:
            w, r, input_bias, hidden_bias, *rest = (
                np.array(x, FLOAT32, order="C") for x in weights
            )
            peepholes = rest[0] if rest else None
            cells.append(
                Cell(w, r, input_bias, hidden_bias, peepholes=peepholes, curves=rule.curves)
            )
        shape = len(cells), len(cells[0].hidden_weight)
        states = [self._state(site, *each, *shape) for each in STATES[site.operator].items()]
        if len({part.shape for part in states if part.shape[1] > 1}) > 1:
            raise InvalidArgument("the node's initial_h and initial_c have different batches")
        initial = [np.array(part, FLOAT32, order="C") for part in np.broadcast_arrays(*states)]
        is_stored = any(part.any() for part in initial)
        kind = lowered[0][0].kind
        return Recurrent(
            kind, direction_of(node), tuple(cells), tuple(initial) if is_stored else ()
        )

    def _state(self, site: Site, position: int, role: str, sides: int, size: int) -> Array:
        """With a batch of 1, if each sequence starts alike."""
        given, other = (walk.input(site, position) for walk in self._walks)
        if isinstance(given, Unknown) and self._walks[0].hides_a_constant(site, position):
            raise _taken_with_each_call(role)
        if (
            isinstance(given, np.ndarray)
            and isinstance(other, np.ndarray)
            and not _agree(given, other)
        ):
            raise InvalidArgument(f"the node's {role} depends on a shape; use Graph.from_onnx")
        if not isinstance(given, np.ndarray) or not given.any():
            return np.zeros((sides, 1, size), FLOAT32)
        array = given.swapaxes(0, 1) if site.attributes.get("layout") and given.ndim == 3 else given
        if array.ndim != 3 or (array.shape[0], array.shape[2]) != (sides, size):
            raise InvalidArgument(
                f"the node's {role} has shape {given.shape}; expected ({sides}, batch, {size})"
            )
        return array[:, :1] if (array == array[:, :1]).all() else array


def _agree(first: Known, second: Known) -> bool:
    """Whether both are constants, with the same values in whatever shapes."""
    if not isinstance(first, np.ndarray) or not isinstance(second, np.ndarray):
        return False
    return np.array_equal(np.unique(first), np.unique(second), equal_nan=True)


def _taken_with_each_call(role: str) -> InvalidArgument:
    return InvalidArgument(
        f"the graph stores some of the node's {role}, which a layer takes with each call; "
        "use Graph.from_onnx"
    )


def read_onnx(operator: str, source: Any, name: str | None) -> Recurrent:
    nodes = _Nodes(source)
    found = [site for site in nodes.cells if site.operator == operator]
    chosen = [site for site in found if name in (None, site.label, *site.outputs)]
    if len(chosen) == 1:
        return nodes.read(chosen[0])
    if not found:
        raise nodes.none_found(operator)
    names = ", ".join(repr(site.label) for site in found)
    raise refuse("node", name, f"just one of the graph's {operator} nodes: {names}")


def read_every_onnx_node(
    path: os.PathLike[str],
) -> tuple[list[tuple[str, Recurrent]], Counter[str]]:
    """Each GRU and LSTM, with a name for it, and the other nodes by operator."""
    nodes = _Nodes(path)
    read = [(f"{site.operator} {site.label!r}", nodes.read(site)) for site in nodes.cells]
    return read, nodes.operators - Counter(site.operator for site in nodes.cells)
