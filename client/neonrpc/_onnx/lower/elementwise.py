"""Functions of each element."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from ..._contract.errors import InvalidArgument
from ..._contract.operators import Activation
from ..._contract.tensors import INT64, Array, DType
from ..._graph.builder import GraphBuilder
from ..._graph.values import Operand, Value
from ..node import Node

_FUNCTIONS = {
    **{
        name: name.lower()
        for name in "Add Cos Div Exp Log Mul Sigmoid Sin Sqrt Sub Tanh".split()  # noqa: SIM905
    },
    "Max": "maximum",
    "Min": "minimum",
    "Sum": "add",
}
# Each with the defaults of alpha and beta.
_CURVES = {
    **{name: Activation(name.lower()) for name in ("Ceil", "Floor", "Round")},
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


def _is_integer(x: Operand) -> bool:
    return x.dtype.kind in "iu"


def _negated(w: GraphBuilder, x: Operand) -> Operand:
    return w.apply("sub", 0, x) if _is_integer(x) else w.apply("neg", x)


def magnitude(w: GraphBuilder, x: Operand) -> Operand:
    if x.dtype.kind == "u":
        return x
    return w.apply("maximum", x, _negated(w, x)) if _is_integer(x) else w.apply("abs", x)


def _relu(w: GraphBuilder, x: Operand) -> Operand:
    return w.apply("maximum", x, 0) if _is_integer(x) else w.apply("relu", x)


def _sign(w: GraphBuilder, node: Node) -> Operand:
    x = node[0]
    if not _is_integer(x):
        return w.emit(Activation("sign"), x)
    return w.apply("minimum", x if x.dtype.kind == "u" else w.apply("maximum", x, -1), 1)


def _mean(w: GraphBuilder, node: Node) -> Operand:
    return w.apply("div", reduce(partial(w.apply, "add"), node.operands), len(node.inputs))


def _mod(w: GraphBuilder, node: Node) -> Operand:
    x, divisor = node.operands
    if node.get("fmod") or _is_integer(x):
        return w.exact("fmod" if node.get("fmod") else "mod", x, divisor)
    rest, sign = w.exact("fmod", x, divisor), w.emit(Activation("sign"), divisor)
    aligned = w.apply("mul", rest, sign)
    return w.where(
        w.exact("less", aligned, 0),
        w.apply("add", rest, divisor),
        w.apply("mul", w.apply("abs", rest), sign),
    )


def _selu(w: GraphBuilder, node: Node) -> Operand:
    y = w.emit(Activation("elu", node.get("alpha", 1.6732631921768188)), node[0])
    return w.apply("mul", y, node.get("gamma", 1.0507010221481323))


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
    if exponent.dtype == x.dtype:
        return w.apply("pow", x, exponent)
    is_small = w.holds(_is_small_and_whole, exponent)
    if _is_integer(x) and (is_small or _is_integer(exponent)):
        y = w.exact("pow", w.cast(x, INT64), _as_type(w, exponent, INT64))
        return w.cast(y, x.dtype)
    if _is_integer(x):
        if Value in map(type, node.operands):
            raise InvalidArgument(f"a power of {x.dtype} data needs whole exponents to be exact")
        return w.apply("pow", x, exponent)
    if is_small or not _is_integer(exponent):
        return w.apply("pow", x, _as_type(w, exponent, x.dtype))
    # A large exponent would be rounded to an even one, and lose the result's sign.
    exponent = _as_type(w, exponent, INT64)
    odd = w.exact("fmod", exponent, 2)
    parts = (w.apply("pow", x, w.cast(e, x.dtype)) for e in (w.exact("sub", exponent, odd), odd))
    return w.apply("mul", *parts)


def _is_small_and_whole(x: Array) -> Any:
    return (abs(x.astype(float)) <= 2**24) & (x == np.rint(x))


def _as_type(w: GraphBuilder, x: Operand, dtype: DType) -> Operand:
    """A constant may be of a type that the server lacks."""
    return w.cast(x, dtype) if isinstance(x, Value) else x.astype(dtype)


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
        return w.apply("add", w.apply("mul", w.apply("minimum", x, 0), slope), _relu(w, x))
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
    "Abs": lambda w, node: magnitude(w, node[0]),
    "Clip": _clip,
    "Gelu": _gelu,
    "Mean": _mean,
    "Mish": _mish,
    "Mod": _mod,
    "Neg": lambda w, node: _negated(w, node[0]),
    "PRelu": _prelu,
    "Pow": _pow,
    "Reciprocal": lambda w, node: w.apply("div", 1.0, node[0]),
    "Relu": lambda w, node: _relu(w, node[0]),
    "Selu": _selu,
    "Sign": _sign,
}
