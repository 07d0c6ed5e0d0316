"""Makes one step of a layer normalisation, and one of an attention.

Each multiplies by an inverse where the file may divide, which moves a result by a last place or so.
"""

import numpy as np

from neonrpc._contract.operators import Reduce, Softmax
from neonrpc._contract.tensors import FLOAT32

from ..graph import ABSENT, Graph, Node, Value, is_scalar
from ..operators import IDENTITY, Attention, Formula, Normalise, Product
from ..target import Target
from .fold import is_mild_scale
from .patterns import Matcher, is_number, replace_patterns

_SHORTEST_ROW, _LONGEST_ROW = 16, 1 << 20  # which fills vectors, and can be stopped in time
_FEWEST_QUERIES = 8  # that repay packing the keys and values


def fuse_norms(graph: Graph, target: Target) -> Graph:
    if not any(type(node.operator) is Reduce for node in graph.nodes):
        return graph
    return replace_patterns(graph, target, Formula, _normalised, _scaled)


def _averaged(matcher: Matcher, mean: Value) -> Value | None:
    """What it is the mean of, along the last axis."""
    node = matcher.maker(mean, Reduce)
    if not node or node.operator.kind != "mean" or mean.dtype != FLOAT32:
        return None
    x = node.inputs[0]
    is_last = [axis % len(x.shape) for axis in node.operator.axes] == [len(x.shape) - 1]
    return x if is_last and _SHORTEST_ROW <= x.shape[-1] <= _LONGEST_ROW else None


def _normalised(matcher: Matcher, node: Node) -> Node | None:
    """centred / sqrt(mean(centred * centred) + epsilon), where centred is x - mean(x), or any x."""
    (y,) = node.outputs
    quotients = [matcher.operands(y, "div")]
    for centred, factor in matcher.either_way(y, "mul"):
        if (inverse := matcher.operands(factor, "div")) and is_number(inverse[0], 1):
            quotients.append((centred, inverse[1]))
    for centred, deviation in filter(None, quotients):
        for root_of in matcher.operands(deviation, "sqrt"):
            for variance, epsilon in matcher.either_way(root_of, "add"):
                squares = _averaged(matcher, variance) if is_scalar(epsilon) else None
                if (
                    squares
                    and matcher.operands(squares, "mul") == (centred,) * 2
                    and y.shape == centred.shape
                ):
                    x, *mean = matcher.operands(centred, "sub") or (centred,)
                    centres = bool(mean) and _averaged(matcher, mean[0]) is x
                    inputs = x if centres else centred, epsilon, ABSENT, ABSENT
                    return Node(Normalise(centres), inputs, (y,), node.origin)
    return None


def _scaled(matcher: Matcher, node: Node) -> Node | None:
    """normalised * scale + bias, in one node or two."""
    (y,) = node.outputs
    options: list[tuple[Value, ...]] = [
        (x, factor, ABSENT) for x, factor in matcher.either_way(y, "mul")
    ]
    options += [(x, ABSENT, term) for x, term in matcher.either_way(y, "add")]
    for x, scale, bias in filter(None, [*options, matcher.operands(y, "fma")]):
        norm = matcher.maker(x, Normalise)
        if not norm or matcher.uses[x] > 1 or norm.inputs[3] or bool(norm.inputs[2]) == bool(scale):
            continue
        if all(each.shape == y.shape[-1:] for each in (scale, bias) if each):
            inputs = *norm.inputs[:2], scale or norm.inputs[2], bias
            return Node(norm.operator, inputs, (y,), node.origin)
    return None


def fuse_attention(graph: Graph, target: Target) -> Graph:
    if not any(type(node.operator) is Softmax for node in graph.nodes):
        return graph
    return replace_patterns(graph, target, Product, _attention)


def _is_of_data(product: Node) -> bool:
    """And of two matrices, with nothing fused to it."""
    a, b, bias, residual = product.inputs
    is_plain = product.operator == Product(IDENTITY) and not (bias or residual or b.is_constant)
    return is_plain and len(a.shape) > 1 and min(*a.shape, b.shape[-1]) > 0


def _attention(matcher: Matcher, node: Node) -> Node | None:
    (shares, values, *_), (y,) = node.inputs, node.outputs
    softmax, rank = matcher.maker(shares, Softmax), len(shares.shape)
    if not (softmax and _is_of_data(node)) or softmax.operator.axis % rank != rank - 1:
        return None
    if (
        matcher.uses[shares] > 1
        or shares.shape[:-1] != y.shape[:-1]
        or y.shape[-2] < _FEWEST_QUERIES
    ):
        return None
    (masked,) = softmax.inputs
    for scaled, mask in [(masked, ABSENT), *matcher.either_way(masked, "add")]:
        options = [(scaled, ABSENT), *matcher.either_way(scaled, "mul")]
        quotient = matcher.operands(scaled, "div")
        for scores, scale in filter(None, [*options, quotient]):
            product = matcher.maker(scores, Product)
            if not (product and _is_of_data(product) and scores.shape == shares.shape):
                continue
            if any(matcher.uses[each] > 1 for each in (scores, scaled, masked)) or not is_scalar(
                scale
            ):
                continue
            if scale and quotient:
                if not (scale.range and is_mild_scale(scale.range, "div")):
                    continue
                scale = matcher.add(
                    Formula.named("div"), matcher.constant(np.ones((), FLOAT32)), scale
                )
            return Node(Attention(), (*product.inputs[:2], values, scale, mask), (y,), node.origin)
    return None
