"""Functions of each element."""

import math
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from ..._contract.operators import Curve
from ..._graph.builder import GraphBuilder
from ..._graph.values import Operand, Value
from ..node import Node

_FUNCTIONS = {
    **{
        name: name.lower()
        for name in "Abs Add Cos Div Exp Log Mul Neg Relu Sigmoid Sin Sqrt Sub Tanh".split()  # noqa: SIM905
    },
    "Max": "maximum",
    "Min": "minimum",
    "Sum": "add",
}
# Each with the defaults of alpha and beta.
_CURVES = {
    "Elu": Curve("elu", 1.0),
    "Erf": Curve("erf"),
    "HardSigmoid": Curve("hard_sigmoid", 0.2, 0.5),
    "HardSwish": Curve("hard_swish", 1 / 6, 0.5),
    "LeakyRelu": Curve("leaky_relu", 0.01),
    "Softplus": Curve("softplus"),
}


def _scalar(x: Operand | float) -> float | None:
    return None if isinstance(x, Value) or np.size(x) != 1 else float(np.reshape(x, ()))


def _function(w: GraphBuilder, node: Node) -> Operand:
    apply = partial(w.apply, _FUNCTIONS[node.operator])
    if node.operator in ("Max", "Min", "Sum"):
        return reduce(apply, node.operands)
    return apply(*node.operands)


def _curve(w: GraphBuilder, node: Node) -> Operand:
    usual = _CURVES[node.operator]
    return w.emit(
        Curve(usual.kind, node.get("alpha", usual.alpha), node.get("beta", usual.beta)), node[0]
    )


def _gelu(w: GraphBuilder, node: Node) -> Operand:
    is_exact = node.choice("approximate", "none", "tanh") == "none"
    return w.emit(Curve("gelu" if is_exact else "gelu_tanh"), node[0])


def _mish(w: GraphBuilder, node: Node) -> Operand:
    return w.apply("mul", node[0], w.apply("tanh", w.emit(Curve("softplus"), node[0])))


def _pow(w: GraphBuilder, node: Node) -> Operand:
    x, exponent = node.operands
    if (power := _scalar(exponent)) in (1, 2, 3):
        return w.expand(reduce(partial(w.apply, "mul"), [x] * int(power or 0)), exponent.shape)
    return w.apply("pow", x, exponent)


def _clip(w: GraphBuilder, node: Node) -> Operand:
    low, high = (
        node.get(name, far) if (given := node.optional(position)) is None else given
        for position, name, far in ((1, "min", -math.inf), (2, "max", math.inf))
    )
    least, most = _scalar(low), _scalar(high)
    if least is None or most is None:
        return w.apply("minimum", w.apply("maximum", node[0], low), high)
    return w.emit(Curve("clip", least, most), node[0])


def _prelu(w: GraphBuilder, node: Node) -> Operand:
    x, slope = node.operands
    if (alpha := _scalar(slope)) is not None:
        return w.emit(Curve("leaky_relu", alpha), x)
    return w.apply("fma", w.emit(Curve("clip", -math.inf, 0.0), x), slope, w.apply("relu", x))


RULES: dict[str, Callable[[GraphBuilder, Node], Operand]] = {
    **dict.fromkeys(_FUNCTIONS, _function),
    **dict.fromkeys(_CURVES, _curve),
    "Clip": _clip,
    "Gelu": _gelu,
    "Mish": _mish,
    "PRelu": _prelu,
    "Pow": _pow,
    "Reciprocal": lambda w, node: w.apply("div", 1.0, node[0]),
}
