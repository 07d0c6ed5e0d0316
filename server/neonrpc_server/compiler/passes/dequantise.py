"""Keeps quantised tensors in their bytes for as long as it can, and makes all their levels int8.

    move(dequantise(q, scale, zero))  ->  dequantise(move(q), move(scale), move(zero))

So bytes are moved in place of floats, weights are rearranged once, at load, and of an embedding
only the rows in use are widened. The flips between uint8 and int8 move likewise, and so cancel.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from neonrpc._contract.operators import (
    Cast,
    Concat,
    Dequantize,
    Expand,
    Lookup,
    Quantize,
    Slice,
    Transpose,
)
from neonrpc._contract.tensors import BYTES, FLOAT32, UINT8, Shape, with_extent

from ..graph import Builder, Graph, Node, Value, is_scalar, needed_for, substituted
from ..integer_operators import Flip
from ..operators import Formula, Pooling, Reshape, Resize, Take
from ..target import Target

_MOVES = (Lookup, Reshape, Slice, Take, Transpose)
_CONVERSIONS = (Cast, Dequantize, Flip, Quantize)
_LONGEST_CONVERSION = 8  # in nodes, each of which every later move must pass
_FEWEST_SHARING = 8  # levels for each scale, where scales have to be repeated


def dequantise_late(graph: Graph, target: Target) -> Graph:
    if not any(type(node.operator) in _CONVERSIONS for node in graph.nodes):
        return graph
    builder, uses = _Late(target), graph.uses()
    renamed: dict[Value, Value] = {}
    for given in graph.nodes:
        node, builder.origin = substituted(given, renamed), given.origin
        x = given.inputs[0]
        # A tied weight would be stored a second time, transposed.
        is_tied = type(node.operator) is Transpose and x.is_widened and uses[x] > 1
        if not is_tied and (y := builder.rewritten(node.operator, node.inputs)):
            renamed[node.outputs[0]] = y
        else:
            builder.keep(node)
    outputs = [renamed.get(value, value) for value in graph.outputs]
    return replace(graph, nodes=needed_for(outputs, builder.nodes), outputs=outputs)


class _Late(Builder):
    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._from_bytes: dict[Value, Node] = {}  # the conversions that may wait
        self._lengths: dict[Value, int] = {}  # of the way from the bytes to each of them
        self._made: dict[tuple[Any, ...], Value] = {}  # so that equal zero points are one value

    def keep(self, node: Node) -> None:
        self.nodes.append(node)
        self._note(node)

    def _note(self, node: Node) -> None:
        kind, x, y = type(node.operator), node.inputs[0], node.outputs[0]
        is_float_cast = kind is Cast and y.dtype == FLOAT32 and not x.is_constant
        converts = x.dtype in BYTES and (kind in (Dequantize, Flip) or is_float_cast)
        # Some files scale and shift their weights' bytes with plain arithmetic.
        rescales = (
            kind is Formula
            and y.is_widened
            and x in self._from_bytes
            and is_scalar(*node.inputs[1:])
            and y.shape == x.shape
        )
        if (converts or rescales) and (length := self._lengths.get(x, 0)) < _LONGEST_CONVERSION:
            self._from_bytes[y], self._lengths[y] = node, length + 1

    def _apply(self, operator: Any, *inputs: Value) -> Value:
        if y := self._made.get((operator, *inputs)) or self.rewritten(operator, inputs):
            return y
        y = self._made[(operator, *inputs)] = self.add(operator, *inputs)
        self._note(self.nodes[-1])
        return y

    def rewritten(self, operator: Any, inputs: Sequence[Value]) -> Value | None:
        """Its result, if there is a better way to it."""
        kind, (x, *rest) = type(operator), inputs
        if kind in (Quantize, Dequantize):
            return self._coded(operator, *inputs)
        if kind is Pooling and x.dtype == UINT8:  # its kernel takes only int8
            return self._apply(Flip(), self._apply(operator, self._apply(Flip(), x)))
        if not (source := self._from_bytes.get(x)):
            return None
        conversion, (levels, *coding) = source.operator, source.inputs
        if kind in (Flip, Cast):
            undoes = kind is type(conversion) and operator.types([x.type]) == [levels.type]
            return levels if undoes else None
        if kind is Concat:
            parts = [self._from_bytes.get(value) for value in inputs]
            if (
                type(conversion) is not Cast
                and is_scalar(*coding)
                and all(
                    part
                    and part.operator == conversion
                    and list(part.inputs[1:]) == coding
                    and part.inputs[0].dtype == levels.dtype
                    for part in parts
                )
            ):
                joined = self._apply(operator, *(part.inputs[0] for part in parts if part))
                return self._apply(conversion, joined, *coding)
            return None
        if not _may_precede(operator, source) or any(value.is_widened for value in rest):
            return None
        moved = [_moved(self, operator, inputs, each) for each in coding]
        if None in moved:
            return None
        return self._apply(conversion, self._apply(operator, levels, *rest), *filter(None, moved))

    def _coded(self, operator: Any, x: Value, scale: Value, zero: Value) -> Value | None:
        plain = [
            self._apply(Reshape(()), each) if each.shape and is_scalar(each) else each
            for each in (scale, zero)
        ]
        if plain != [scale, zero]:
            return self._apply(operator, x, *plain)
        if zero.dtype != UINT8 or x.is_widened or not is_scalar(scale, zero):
            return None
        if type(operator) is Quantize:
            return self._apply(Flip(), self._apply(operator, x, scale, self._apply(Flip(), zero)))
        if x.is_constant:
            return None
        return self._apply(operator, self._apply(Flip(), x), scale, self._apply(Flip(), zero))


def _may_precede(operator: Any, conversion: Node) -> bool:
    """Whether the operator gives the same result from the bytes, before they are converted."""
    kind, coding = type(conversion.operator), conversion.inputs[1:]
    if type(operator) in _MOVES:
        return kind is not Cast or type(operator) is Reshape
    if not is_scalar(*coding):
        return False
    if type(operator) is Resize:
        return bool(operator.rules[0] == "nearest")
    if type(operator) is not Pooling or operator.rule.averages or kind not in (Cast, Dequantize):
        return False
    rule = operator.rule
    keeps_order = kind is Cast or bool(coding[0].range and coding[0].range.is_positive)
    # A window that is all padding gives minus infinity, which no level stands for.
    is_never_empty = rule.dilation == (1, 1) and all(
        pad < taps for pad, taps in zip(rule.padding, rule.kernel * 2, strict=True)
    )
    return keeps_order and is_never_empty and 0 not in conversion.inputs[0].shape


def _moved(
    builder: Builder, operator: Any, inputs: Sequence[Value], parameter: Value
) -> Value | None:
    """A scale or a zero point for the result of the move, if there is a small one."""
    if is_scalar(parameter):
        return builder.reshape(parameter, ())
    (x, *indices), result = inputs, operator.types([value.type for value in inputs])[0].shape
    shape = (1,) * (len(x.shape) - len(parameter.shape)) + parameter.shape
    parameter = builder.reshape(parameter, shape)
    varying = [axis for axis, extent in enumerate(shape) if extent != 1]
    match operator:
        case Reshape():
            return _reshaped(builder, parameter, x.shape, result) if len(varying) == 1 else None
        case Slice():
            start = tuple(at if axis in varying else 0 for axis, at in enumerate(operator.start))
            size = tuple(extent if axis in varying else 1 for axis, extent in enumerate(result))
            return builder.add(Slice(start, operator.step, size), parameter)
        case Take() if shape[operator.axis] == 1:
            return parameter
        case Lookup() if math.prod(shape[1:-1]) == 1:
            return builder.reshape(parameter, (shape[0], 1, shape[-1]))
        case Lookup() if shape[1:-1] != x.shape[1:-1]:
            parameter = builder.add(Expand((shape[0], *x.shape[1:-1], shape[-1])), parameter)
    return builder.add(operator, parameter, *indices)


def _reshaped(builder: Builder, parameter: Value, shape: Shape, result: Shape) -> Value | None:
    """Its one axis may be merged with others, as a transposed convolution's outputs are."""
    count, size = math.prod(parameter.shape), math.prod(shape)
    before = math.prod(shape[: parameter.shape.index(count)])
    for axis, extent in enumerate(result if size else ()):
        outer, rest = divmod(before, math.prod(result[:axis]))
        if rest or extent % (outer * count):
            continue
        if extent > count and extent * _FEWEST_SHARING > size:
            return None
        merged = outer, count, extent // (outer * count)
        repeated = builder.expand(builder.reshape(parameter, (1, count, 1)), merged)
        return builder.reshape(repeated, with_extent((1,) * len(result), axis, extent))
    return None
