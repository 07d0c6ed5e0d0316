"""Functions of each element."""

import math
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from ..._contract.operators import Activation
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
    "Elu": Activation("elu", 1.0),
    "Erf": Activation("erf"),
    "HardSigmoid": Activation("hard_sigmoid", 0.2, 0.5),
    "HardSwish": Activation("hard_swish", 1 / 6, 0.5),
    "LeakyRelu": Activation("leaky_relu", 0.01),
    "Softplus": Activation("softplus"),
}


def _scalar(x: Operand) -> float | None:
    return None if isinstance(x, Value) or x.size != 1 else float(x.item())


def _function(w: GraphBuilder, node: Node) -> Operand:
    if node.operator in ("Max", "Min", "Sum"):
        return reduce(partial(w.apply, _FUNCTIONS[node.operator]), node.operands)
    return w.apply(_FUNCTIONS[node.operator], *node.operands)


def _curve(w: GraphBuilder, node: Node) -> Operand:
    usual = _CURVES[node.operator]
    return w.emit(
        Activation(usual.kind, node.get("alpha", usual.alpha), node.get("beta", usual.beta)),
        node[0],
    )


def _gelu(w: GraphBuilder, node: Node) -> Operand:
    is_exact = node.choice("approximate", "none", "tanh") == "none"
    return w.emit(Activation("gelu" if is_exact else "gelu_tanh"), node[0])


def _mish(w: GraphBuilder, node: Node) -> Operand:
    return w.apply("mul", node[0], w.apply("tanh", w.emit(Activation("softplus"), node[0])))


def _pow(w: GraphBuilder, node: Node) -> Operand:
    x, exponent = node.operands
    if (power := _scalar(exponent)) in (1, 2, 3):
        return w.expand(reduce(partial(w.apply, "mul"), [x] * int(power or 0)), exponent.shape)
    return w.apply("pow", x, exponent)


def _clip(w: GraphBuilder, node: Node) -> Operand:
    """A bound that is left out is the type's largest finite value, which an infinity exceeds."""
    x, is_float = node[0], node[0].dtype.kind == "f"
    limits = np.finfo(x.dtype) if is_float else np.iinfo(x.dtype)
    low, high = (
        np.array(node.get(name, far), x.dtype) if (given := node.optional(place)) is None else given
        for place, name, far in ((1, "min", limits.min), (2, "max", limits.max))
    )
    least, most = _scalar(low), _scalar(high)
    if not is_float or least is None or most is None or math.isnan(least) or math.isnan(most):
        return w.apply("minimum", w.apply("maximum", x, low), high)
    return w.emit(Activation("clip", least, most), x)


def _prelu(w: GraphBuilder, node: Node) -> Operand:
    x, slope = node.operands
    if x.dtype.kind != "f":
        return w.apply("fma", w.apply("minimum", x, 0), slope, w.apply("relu", x))
    if (alpha := _scalar(slope)) is not None:
        return w.emit(Activation("leaky_relu", alpha), x)
    below = w.emit(Activation("clip", -math.inf, 0.0), x)
    if not w.holds(np.isfinite, slope):
        # Where x is not negative, 0 times the slope might be NaN. Its 0th power is always 1.
        is_negative = w.emit(
            Activation("clip", 0.0, 1.0), w.emit(Activation("leaky_relu", -math.inf), below)
        )
        slope = w.apply("pow", slope, is_negative)
    return w.apply("fma", below, slope, w.apply("relu", x))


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
