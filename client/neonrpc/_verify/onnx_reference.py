"""onnxruntime's answers for a file, and how far from each a right float32 run may be.

That depends on the model and the data, so it is measured: beside the plain run go several noisy
ones, in which each node's result is moved as rounding might move it. Nothing here reads the
imported graph, so a fault of the importer shows like one of the board.
"""

from collections import ChainMap
from collections.abc import Collection, Iterator, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx.inliner

from .._contract.errors import Error
from .._contract.tensors import FLOAT16, FLOAT32, Array
from .._layers.graph import Graph
from . import onnx_graphs, rounding
from .decisions import STEPS, Decisions, Doubt, deciders, exaggerated, is_exact
from .frames import Frame
from .onnx_control import CONTROL, run_control
from .onnx_graphs import needed_for, reached_by_data, reads, widened
from .onnx_nodes import Operation, Runtime, casts_to_half
from .rounding import MAGNIFIERS, Runs, is_float, nth_run, with_noise

# Noise must not reach a shape or an index by way of these.
_DISCRETE = {"ConstantOfShape", "Range", *STEPS}
# Nor must it reach their short later inputs: scales, or an exponent that has to stay whole.
_HAVE_SETTINGS = {"Pow", "Resize", "Upsample"}
_HAVE_CORNERS = {"Clip", "LeakyRelu", "Max", "Min", "PRelu", "Relu"}


def _stored(tensors: Sequence[Any]) -> dict[str, Runs]:
    return {tensor.name: [onnx.numpy_helper.to_array(tensor)] for tensor in tensors}


class Reference:
    def __init__(self, whole: Any, frame: Frame, constants: Mapping[str, Array]) -> None:
        """`frame` has the state too. Its shapes and the constants settle most branches."""
        self._constants = {name: widened(array) for name, array in constants.items()}
        self._shapes = {name: array.shape for name, array in frame.items()}
        self.model = onnx.inliner.inline_local_functions(whole)
        self._runtime, self._random = Runtime(self.model), np.random.SFC64(0)
        self._operations: dict[str, Operation] = {}
        self._narrowed: set[str] = set()  # cast to float16, and not yet rounded
        self.deciders: dict[str, None] = {}  # of the nodes that have run, outside any body
        graph, given = self.model.graph, {*frame, *constants}
        stored = [tensor for tensor in graph.initializer if tensor.name not in given]
        del graph.initializer[:], graph.value_info[:]
        graph.initializer.extend(stored)
        onnx_graphs.sort_nodes(graph)
        onnx_graphs.widen_halves(graph)
        self.model.ir_version = max(self.model.ir_version, 4)  # before it, weights were inputs
        self._weights = _stored(graph.initializer)
        self._weights |= {name: [array] for name, array in self._constants.items()}
        self._settle_branches(frame)
        onnx_graphs.split_dynamic_products(graph)
        self.data = reached_by_data(graph, frame)
        magnified = [n.input[MAGNIFIERS[n.op_type]] for n in graph.node if n.op_type in MAGNIFIERS]
        self._magnified = {max(node.output) for node in needed_for(magnified, graph.node)}

    def _settle_branches(self, frame: Frame) -> None:
        graph = self.model.graph
        while True:
            self.data = reached_by_data(graph, frame)
            known = (n for n in graph.node if n.op_type == "If" and n.input[0] not in self.data)
            if (node := next(known, None)) is None:
                return
            (condition,) = self.plain(frame, node.input).values()
            self._weights |= _stored(onnx_graphs.take_branch(graph, node, condition.item()))

    def cut(self, names: Collection[str]) -> Graph:
        """For a board, with these tensors as its outputs and the state among its inputs."""
        return Graph.from_onnx(
            self.model, shapes=self._shapes, constants=self._constants, outputs=list(names)
        )

    def noisy(self, frame: Mapping[str, Array]) -> dict[str, Runs]:
        """An input is rounded too, in effect, when a scale or a shift is folded into weights.

        A mask is not: it may be multiplied by the largest float.
        """
        runs = {name: [widened(x)] for name, x in frame.items()}
        with np.errstate(all="ignore"):
            for name, (x,) in runs.items():
                if is_float(x) and not (x.any() and np.isin(x, (0, 1)).all()):
                    runs[name] = with_noise(self._random, [x], np.abs(x))
        return runs

    def plain(self, frame: Mapping[str, Array], names: Collection[str]) -> Frame:
        feeds = {name: [widened(x)] for name, x in frame.items()}
        return {name: runs[0] for name, runs in self.run(feeds, names, None)}

    def run(
        self, feeds: Mapping[str, Runs], names: Collection[str], decisions: Decisions | None
    ) -> Iterator[tuple[str, Runs]]:
        """Those tensors, which may be inner ones, each as soon as it is made.

        Without `decisions`, there are no noisy runs.
        """
        nodes = needed_for(names, self.model.graph.node)
        last_read = {name: index for index, node in enumerate(nodes) for name in reads(node)}
        values: dict[str, Runs] = {**self._weights, **feeds}
        yield from ((name, values[name]) for name in names if name in values)
        for index, node in enumerate(nodes):
            if decisions:
                inherited = (decisions.doubts.get(name, Doubt.NONE) for name in reads(node))
                decisions.current = max(inherited, default=Doubt.NONE)
            with np.errstate(all="ignore"):
                self._run_node(node, values, decisions, "")
            if decisions:
                decisions.doubts |= dict.fromkeys(node.output, decisions.current)
            yield from ((name, values[name]) for name in node.output if name in names)
            for name in reads(node):
                if last_read[name] == index:
                    values.pop(name, None)

    def _run_node(
        self, node: Any, values: MutableMapping[str, Runs], decisions: Decisions | None, path: str
    ) -> None:
        """`path` names the bodies that the node is in."""

        def body(attribute: str, given: Sequence[Runs]) -> list[Runs]:
            graph = next(each.g for each in node.attribute if each.name == attribute)
            own = dict(zip((each.name for each in graph.input), given, strict=True))
            scope = ChainMap(own, _stored(graph.initializer), values)
            for inner in graph.node:
                self._run_node(inner, scope, decisions, f"{path}{max(node.output)}/{attribute}/")
            return [scope[each.name] for each in graph.output]

        inputs = [values[name] if name else [None] for name in node.input]
        if node.op_type in CONTROL:
            outputs = run_control(node, inputs, body, (decisions or Decisions({}, {})).holds)
        else:
            outputs = self._step(node, inputs, decisions, path)
        for name, (plain, *noisy) in zip(node.output, outputs, strict=True):
            is_settled = is_exact(plain) and all(np.array_equal(plain, y) for y in noisy)
            values[name] = [plain] if is_settled else [plain, *noisy]

    def _rounds(self, node: Any) -> bool:
        is_cast = node.op_type == "Cast" and not casts_to_half(node)
        return is_cast and node.input[0] in self._narrowed

    def _operation(self, node: Any, inputs: Sequence[Any]) -> Operation:
        """As in onnxruntime's whole runs, data is rounded to float16 only between two Casts."""
        narrows = casts_to_half(node) and inputs[0].dtype == FLOAT32 and node.input[0] in self.data
        if narrows or (node.op_type == "Identity" and node.input[0] in self._narrowed):
            self._narrowed.update(node.output)
            return list
        run = self._runtime.operation(node, inputs)
        return (lambda x: run([widened(x[0].astype(FLOAT16))])) if self._rounds(node) else run

    def _step(
        self, node: Any, inputs: list[Runs], decisions: Decisions | None, path: str
    ) -> list[Runs]:
        operator, plain, key = node.op_type, nth_run(inputs, 0), path + max(node.output)
        if key not in self._operations:
            self._operations[key] = self._operation(node, plain)
        run = self._operations[key]
        own = run(plain)
        names = deciders(node, plain, own, self.data, operator in STEPS or self._rounds(node))
        if not path:
            self.deciders |= dict.fromkeys(names)
        if not decisions:
            return [[y] for y in own]
        if names and decisions.board and not path and decisions.current < Doubt.TIE:
            return decisions.follow(node, run, inputs, own, names)
        if names:
            # Runs that are whole steps apart already need no push.
            pushed = inputs if decisions.current >= Doubt.STEPS else [*map(exaggerated, inputs)]
            outputs = _every_run(node, run, pushed, own, decisions)
            if close := decisions.left_to_noise(node, outputs):
                return close
        elif max(node.output) not in self.data and (operator in _DISCRETE or is_exact(own[0])):
            return [[y] for y in own]
        if operator in _HAVE_SETTINGS:
            inputs = [inputs[0], *(x[:1] if np.size(x[0]) <= 8 else x for x in inputs[1:])]
        outputs = _every_run(node, run, inputs, own, decisions)
        is_weight = operator == "DequantizeLinear" and max(node.output) not in self.data
        is_correctly_rounded = len(outputs[0]) == 1 and operator in rounding.CORRECTLY_ROUNDED
        if operator in rounding.EXACT or is_correctly_rounded or is_weight:
            return outputs
        for index, runs in enumerate(outputs):
            if is_float(runs[0]):
                size = rounding.magnitude(node, run, plain, runs[0], key in self._magnified)
                outputs[index] = with_noise(self._random, runs, size)
        return outputs


def _every_run(
    node: Any, run: Operation, inputs: list[Runs], own: list[Any], decisions: Decisions
) -> list[Runs]:
    """A run that decided otherwise may come to another shape, or to none, and is then left out."""
    outputs = [[y] for y in own]
    for index in range(1, max(map(len, inputs), default=1)):
        given = nth_run(inputs, index)
        try:
            results = run(given)
        except Error:
            results = []
        if [*map(_shape, results)] != [*map(_shape, own)]:
            decisions.suspect(Doubt.LENGTH)
            results = own
        elif node.op_type in _HAVE_CORNERS and is_float(own[0]):
            results = [_on_the_steep_side(run, nth_run(inputs, 0), own[0], given, results[0])]
        for runs, y in zip(outputs, results, strict=True):
            runs.append(y)
    return outputs


def _shape(value: Any) -> Any:
    return getattr(value, "shape", None)


def _on_the_steep_side(run: Operation, plain: Runs, y: Array, noisy: Runs, noisy_y: Array) -> Array:
    """Near a corner, as Relu's, every run's noise may happen to fall on the flat side."""
    (mirrored,) = run([np.asarray(plain[0] - (noisy[0] - plain[0])), *noisy[1:]])
    return np.where(np.abs(mirrored - y) > 2 * np.abs(noisy_y - y), mirrored, noisy_y)
