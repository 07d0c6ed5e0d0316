"""Works out what is known of a tensor, from only the nodes that it needs.

Constant nodes are folded, and the rest are lowered. A node that cannot be is noted, and the walk
goes on, so that one error can list them all.
"""

import math
from collections import Counter
from collections.abc import Generator, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx

from .._contract.errors import InvalidArgument, LimitExceeded
from .._contract.layers import NARROWED_FROM
from .._contract.tensors import Array
from .._graph.builder import GraphBuilder
from .._graph.values import Known, Unknown, Value, check_constant, is_data
from .file import OnnxFile
from .fold import Folder
from .lower import LEFT_TO_THE_BOARD, RULES, lower
from .node import Node
from .refusals import Refusals, why_not
from .scope import Scope, label

# It yields the names whose values it needs. Real models are too deep for Python's own stack.
_Walk: TypeAlias = Generator[tuple[Scope, str], Known, Known]
_READS_ONLY_A_SHAPE = ("Shape", "Size")


def _is_unknown(value: Known) -> bool:
    return any(map(_is_unknown, value)) if isinstance(value, list) else isinstance(value, Unknown)


class Walk:
    def __init__(self, file: OnnxFile, writer: GraphBuilder | None) -> None:
        """With no writer, it only folds."""
        self._file, self._writer, self._folder = file, writer, Folder()
        self.top = Scope(file.model.graph, file.versions)
        self.refusals = Refusals()
        self.reached: set[str] = set()  # among the top scope's names
        self.operators: Counter[str] = Counter()  # of the nodes that data passes through
        self.weights: dict[int, Array] = {}  # that they read

    def value(self, scope: Scope, name: str) -> Known:
        stack, reply = [self._resolve(scope, name)], None
        while stack:
            try:
                stack.append(self._resolve(*stack[-1].send(reply)))
                reply = None
            except StopIteration as done:
                stack.pop()
                reply = done.value
        return reply

    def shape_of_unknown(self, node: Any) -> Known:
        return Unknown(is_data=False)

    def missing(self, name: str) -> Known:
        raise InvalidArgument(
            f"the model has a dangling input: {name!r} is used, but nothing makes or stores it"
        )

    def _resolve(self, start: Scope, name: str) -> _Walk:
        scope = start.owner(name)
        if scope is None:
            return self.missing(name) if name else None
        if scope is self.top:
            self.reached.add(name)
        if name not in scope.values:
            if name in scope.pending:
                raise InvalidArgument(f"the model has a cycle: {name!r} depends on itself")
            scope.pending.add(name)
            if name in scope.makers and name not in scope.links:
                yield from self._visit(scope, scope.bound(scope.makers[name]))
            if name in scope.links:
                scope.values[name] = yield scope.links[name]
            elif name not in scope.makers:
                scope.values[name] = self._stored(scope.stored[name])
            elif name not in scope.values:
                reason = f"its output {name!r} is not float32"
                scope.values[name] = self._refuse(scope, scope.makers[name], reason)
        return scope.values[name]

    def _stored(self, tensor: Any) -> Array:
        array = self._file.array(tensor)
        self._folder.allow_for(array.nbytes)
        return array

    def _visit(self, scope: Scope, node: Any) -> _Walk:
        if function := self._file.function(node):
            _link(scope, node, scope.call(node, function), function.output)
            return None
        if not scope.values.keys().isdisjoint(node.output):
            return None  # it has run, and left this output out
        inputs = []
        for name in node.input:
            inputs.append((yield scope, name))
        results: Sequence[Known]
        try:
            if node.op_type == "If" and node.domain in ("", "ai.onnx"):
                return (yield from self._branch(scope, node, inputs))
            results = self._evaluate(scope, node, inputs)
        except LimitExceeded as error:
            raise LimitExceeded(f"{node.op_type} {label(node)!r}: {error}") from None
        except InvalidArgument as error:
            results = [self._refuse(scope, node, str(error))] * len(node.output)
        scope.values.update(
            (name, result) for name, result in zip(node.output, results, strict=False) if name
        )
        return None

    def _refuse(self, scope: Scope, node: Any, reason: str) -> Unknown:
        if not scope.may_be_dead:
            self.refusals.add(node.op_type, label(node), reason)
        return Unknown(is_data=True)

    def _branch(self, scope: Scope, node: Any, inputs: Sequence[Known]) -> _Walk:
        graphs = {each.name: each.g for each in node.attribute}
        if len(inputs) != 1 or graphs.keys() != {"then_branch", "else_branch"}:
            raise InvalidArgument("it needs a condition and two branches")
        (condition,) = inputs
        if isinstance(condition, np.ndarray) and condition.size == 1:
            graph = graphs["then_branch" if condition.item() else "else_branch"]
            _link(scope, node, scope.branch(graph), [each.name for each in graph.output])
            return None
        if condition != Unknown(is_data=False):
            self._refuse(scope, node, "a branch that depends on data is not supported")
        carries_data = is_data(condition)
        for graph in graphs.values():
            inner = scope.branch(graph)
            inner.may_be_dead = True
            for output in graph.output:
                carries_data |= is_data((yield inner, output.name))
        scope.values.update(dict.fromkeys(filter(None, node.output), Unknown(carries_data)))
        return None

    def _evaluate(self, scope: Scope, node: Any, inputs: Sequence[Known]) -> Sequence[Known]:
        operator = node.op_type if node.domain in ("", "ai.onnx") else None
        if operator == "Constant" and [each.name for each in node.attribute] == ["value"]:
            return [self._stored(node.attribute[0].t)]
        if operator in _READS_ONLY_A_SHAPE and _is_unknown(inputs[0] if inputs else None):
            return [self.shape_of_unknown(node)]
        if operator == "CastLike" and len(inputs) == 2 and is_data(inputs[1]):
            levels = isinstance(inputs[1], Value) and inputs[1].is_bytes
            inputs = [inputs[0], np.zeros(0, np.uint8 if levels else np.float32)]
        has_data = any(map(is_data, inputs))
        if reason := why_not(node, has_data and operator not in RULES):
            raise InvalidArgument(reason)
        if has_data and operator not in _READS_ONLY_A_SHAPE:
            self.operators[node.op_type] += 1
            arrays = [each for each in inputs if isinstance(each, np.ndarray)]
            self.weights.update((id(each), each) for each in arrays if each.dtype.kind == "f")
        if any(map(_is_unknown, inputs)):
            return [Unknown(has_data)] * len(node.output)
        if self._writer and (has_data or operator in LEFT_TO_THE_BOARD):
            _check_against_schema(node, scope.opsets)
            self._writer.name = label(node)
            self._writer.weights = ", ".join(
                f"{name!r:.200}"
                for name, value in zip(node.input[:4], inputs, strict=False)
                if isinstance(value, np.ndarray) and value.size >= NARROWED_FROM
            )
            made = lower(self._writer, Node(node, scope.opsets[""], inputs))
            if not has_data:
                check_constant(sum(4 * math.prod(x.shape) for x in made if isinstance(x, Value)))
            return made
        return self._folder.fold(_in_plain_domain(node), scope.opsets, inputs)


def _link(scope: Scope, node: Any, inner: Scope, results: Sequence[str]) -> None:
    if len(results) < len(node.output):
        raise InvalidArgument(f"{node.op_type} {label(node)!r} has more outputs than its body")
    scope.links.update(
        (name, (inner, result)) for name, result in zip(node.output, results, strict=False) if name
    )


def _in_plain_domain(node: Any) -> Any:
    if node.domain == "ai.onnx":
        node.domain = ""
    return node


def _check_against_schema(node: Any, opsets: dict[str, int]) -> None:
    try:
        onnx.defs.get_schema(node.op_type, opsets[""])
    except onnx.defs.SchemaError:  # onnxruntime writes LayerNormalization into older opsets
        opsets = {"": onnx.defs.onnx_opset_version()}
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, opsets
    try:
        onnx.checker.check_node(_in_plain_domain(node), context)
    except onnx.checker.ValidationError as error:
        raise InvalidArgument(str(error).partition("\n")[0]) from None
