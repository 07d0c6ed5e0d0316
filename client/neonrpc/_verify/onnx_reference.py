"""onnxruntime's answers for a file, and how far from each a right float32 run may be.

That depends on the model and the data, so it is measured: beside the plain run go several noisy
ones, in which each node's result is moved as rounding might move it. Nothing here reads the
imported graph, so a fault of the importer shows like one of the board.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx.inliner

from .._contract.tensors import Array
from .._onnx.file import subgraphs
from .._onnx.scope import label
from . import rounding
from .frames import Frame
from .onnx_nodes import Operation, Runtime
from .rounding import MAGNIFIERS, is_float, with_noise

# A tensor's value in the plain run, and then in each noisy one unless they are all the same.
Runs = list[Any]
# Noise must not reach a shape or an index by way of these.
_DISCRETE = {"Ceil", "ConstantOfShape", "Floor", "Range", "Round"}
# Nor must it reach their short later inputs: scales, or an exponent that has to stay whole.
_HAVE_SETTINGS = {"Pow", "Resize", "Upsample"}
_HAVE_CORNERS = {"Clip", "LeakyRelu", "Max", "Min", "PRelu", "Relu"}


def needed_for(names: Collection[str], nodes: Sequence[Any]) -> list[Any]:
    needed, kept = set(names), []
    for node in reversed(nodes):
        if needed.intersection(node.output):
            needed.update(filter(None, node.input))
            kept.append(node)
    return kept[::-1]


class Reference:
    def __init__(self, whole: Any, frame: Frame, constants: Mapping[str, Array]) -> None:
        """`frame` has the state too. Its shapes and the constants settle the branches."""
        self.constants, given = constants, {**frame, **constants}
        self.model = onnx.inliner.inline_local_functions(whole)
        self._runtime, self._random = Runtime(self.model), np.random.SFC64(0)
        self._operations: dict[str, Operation] = {}
        graph = self.model.graph
        stored = [tensor for tensor in graph.initializer if tensor.name not in given]
        del graph.initializer[:], graph.value_info[:]
        graph.initializer.extend(stored)
        self.model.ir_version = max(self.model.ir_version, 4)  # before it, weights were inputs
        self._weights = {tensor.name: [onnx.numpy_helper.to_array(tensor)] for tensor in stored}
        self._weights |= {name: [array] for name, array in constants.items()}
        feeds = {name: [array] for name, array in frame.items()}
        while node := next((each for each in graph.node if each.op_type == "If"), None):
            ((_, runs),) = self.run(feeds, node.input, adds_noise=False)
            self._take_branch(node, runs[0].item())
        magnified = [n.input[MAGNIFIERS[n.op_type]] for n in graph.node if n.op_type in MAGNIFIERS]
        self._magnified = {max(node.output) for node in needed_for(magnified, graph.node)}

    def _take_branch(self, node: Any, condition: bool) -> None:
        graph, side = self.model.graph, "then_branch" if condition else "else_branch"
        branch = next(each.g for each in node.attribute if each.name == side)
        own = [*(t.name for t in branch.initializer), *(n for e in branch.node for n in e.output)]
        for each in branch.node:
            each.name = label(each)
        _rename(branch, {name: f"{name}#{max(node.output)}" for name in own if name})
        graph.initializer.extend(branch.initializer)
        self._weights |= {t.name: [onnx.numpy_helper.to_array(t)] for t in branch.initializer}
        links = zip(branch.output, node.output, strict=False)
        copies = [onnx.helper.make_node("Identity", [a.name], [b]) for a, b in links if b]
        nodes = list(graph.node)
        place = nodes.index(node)
        nodes[place : place + 1] = [*branch.node, *copies]
        del graph.node[:]
        graph.node.extend(nodes)

    def noisy(self, frame: Mapping[str, Array]) -> dict[str, Runs]:
        """An input is rounded too, in effect, when a scale or a shift is folded into weights."""
        with np.errstate(all="ignore"):
            return {
                name: with_noise(self._random, [x], np.abs(x)) if is_float(x) else [x]
                for name, x in frame.items()
            }

    def run(
        self, feeds: Mapping[str, Runs], names: Collection[str], adds_noise: bool = True
    ) -> Iterator[tuple[str, Runs]]:
        """Those tensors, which may be inner ones, each as soon as it is made."""
        nodes = needed_for(names, self.model.graph.node)
        last_read = {name: index for index, node in enumerate(nodes) for name in node.input}
        values: dict[str, Runs] = {**self._weights, **feeds}
        yield from ((name, values[name]) for name in names if name in values)
        for index, node in enumerate(nodes):
            inputs = [values[name] if name else [None] for name in node.input]
            with np.errstate(all="ignore"):
                values.update(zip(node.output, self._step(node, inputs, adds_noise), strict=True))
            yield from ((name, values[name]) for name in node.output if name in names)
            for name in node.input:
                if last_read[name] == index:
                    values.pop(name, None)

    def _step(self, node: Any, inputs: list[Runs], adds_noise: bool) -> list[Runs]:
        operator, plain, key = node.op_type, [each[0] for each in inputs], max(node.output)
        if key not in self._operations:
            self._operations[key] = self._runtime.operation(node, plain)
        run = self._operations[key]
        outputs = [[y] for y in run(plain)]
        carries_noise = any(is_float(y) or isinstance(y, list) for (y,) in outputs)
        if not adds_noise or not carries_noise or operator in _DISCRETE:
            return outputs
        if operator in _HAVE_SETTINGS:
            inputs = [inputs[0], *(x[:1] if np.size(x[0]) <= 8 else x for x in inputs[1:])]
        count = max(map(len, inputs), default=1)
        for index in range(1, count):
            given = [each[index % len(each)] for each in inputs]
            results = run(given)
            if operator in _HAVE_CORNERS:
                results = [_on_the_steep_side(run, plain, outputs[0][0], given, results[0])]
            for runs, y in zip(outputs, results, strict=True):
                runs.append(y)
        if operator in rounding.EXACT or (count == 1 and operator in rounding.CORRECTLY_ROUNDED):
            return outputs
        for index, runs in enumerate(outputs):
            if is_float(runs[0]):
                size = rounding.magnitude(node, run, plain, runs[0], key in self._magnified)
                outputs[index] = with_noise(self._random, runs, size)
        return outputs


def _on_the_steep_side(run: Operation, plain: Runs, y: Array, noisy: Runs, noisy_y: Array) -> Array:
    """Near a corner, as Relu's, every run's noise may happen to fall on the flat side."""
    (mirrored,) = run([np.asarray(plain[0] - (noisy[0] - plain[0])), *noisy[1:]])
    return np.where(np.abs(mirrored - y) > 2 * np.abs(noisy_y - y), mirrored, noisy_y)


def _rename(graph: Any, names: Mapping[str, str]) -> None:
    """Two branches may use one name for two tensors."""
    for each in (*graph.initializer, *graph.output):
        each.name = names.get(each.name, each.name)
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
        for inner in subgraphs(node):
            _rename(inner, names)
