"""Functions that the server lacks, in forms that neither cancel near 0 nor overflow early."""

import math
from collections.abc import Callable

from ..._contract.operators import Activation
from ..._graph.builder import GraphBuilder
from ..._graph.values import Operand
from ..node import Node

_Function = Callable[[GraphBuilder, Operand], Operand]
_LARGE = 2.0**28  # beside whose square 1 is nothing, even in float64


def _odd(of_magnitude: _Function) -> _Function:
    def function(w: GraphBuilder, x: Operand) -> Operand:
        return w.apply("mul", of_magnitude(w, w.apply("abs", x)), w.emit(Activation("sign"), x))

    return function


def _expm1(w: GraphBuilder, x: Operand) -> Operand:
    below = w.emit(Activation("elu", 1.0), w.apply("neg", w.apply("abs", x)))
    above = w.apply("mul", w.apply("abs", below), w.apply("exp", x))
    return w.where(w.exact("less", x, 0), below, above)


def _log1p(w: GraphBuilder, x: Operand) -> Operand:
    """The logarithm of the rounded sum, corrected by how much of x the sum kept."""
    total = w.apply("add", x, 1.0)
    log, kept = w.apply("log", total), w.apply("sub", total, 1.0)
    corrected = w.where(
        w.exact("equal", kept, x), log, w.apply("mul", log, w.apply("div", x, kept))
    )
    return w.where(w.exact("equal", kept, 0), x, corrected)


def _times_half_exp(w: GraphBuilder, factor: Operand, x: Operand) -> Operand:
    root = w.apply("exp", w.apply("mul", x, 0.5))
    return w.apply("mul", w.apply("mul", w.apply("mul", factor, 0.5), root), root)


def _sinh(w: GraphBuilder, x: Operand) -> Operand:
    return _times_half_exp(w, w.emit(Activation("elu", -1.0), w.apply("mul", x, -2.0)), x)


def _cosh(w: GraphBuilder, x: Operand) -> Operand:
    x = w.apply("abs", x)
    return _times_half_exp(w, w.apply("add", w.apply("exp", w.apply("mul", x, -2.0)), 1.0), x)


def _area(w: GraphBuilder, x: Operand, excess: Operand) -> Operand:
    """log(1 + excess), which tends to log(2x)."""
    far = w.apply("add", w.apply("log", x), math.log(2))
    return w.where(w.exact("less", x, _LARGE), _log1p(w, excess), far)


def _asinh(w: GraphBuilder, x: Operand) -> Operand:
    root = w.apply("sqrt", w.apply("fma", x, x, 1.0))
    return _area(w, x, w.apply("fma", x, w.apply("div", x, w.apply("add", root, 1.0)), x))


def _acosh(w: GraphBuilder, x: Operand) -> Operand:
    less, more = w.apply("sub", x, 1.0), w.apply("add", x, 1.0)
    return _area(w, x, w.apply("fma", w.apply("sqrt", less), w.apply("sqrt", more), less))


def _atanh(w: GraphBuilder, x: Operand) -> Operand:
    ratio = w.apply("div", w.apply("add", x, x), w.apply("sub", 1.0, x))
    return w.apply("mul", _log1p(w, ratio), 0.5)


def _atan(w: GraphBuilder, x: Operand) -> Operand:
    """A guess within 0.005, and the series for the angle that is left."""
    t = w.apply("minimum", x, w.apply("div", 1.0, x))
    guess = w.apply("div", t, w.apply("fma", w.apply("mul", t, t), 0.28, 1.0))
    sin, cos = w.apply("sin", guess), w.apply("cos", guess)
    rest = w.apply("div", w.apply("fma", t, cos, w.apply("neg", sin)), w.apply("fma", t, sin, cos))
    angle = w.apply("fma", rest, w.apply("fma", w.apply("mul", rest, rest), -1 / 3, 1.0), guess)
    return w.where(w.exact("less_equal", x, 1), angle, w.apply("sub", math.pi / 2, angle))


def _asin(w: GraphBuilder, x: Operand) -> Operand:
    square = w.apply("mul", w.apply("sub", 1.0, x), w.apply("add", 1.0, x))
    return _atan(w, w.apply("div", x, w.apply("sqrt", square)))


def _acos(w: GraphBuilder, x: Operand) -> Operand:
    ratio = w.apply("div", w.apply("sub", 1.0, x), w.apply("add", 1.0, x))
    return w.apply("mul", _atan(w, w.apply("sqrt", ratio)), 2.0)


_FUNCTIONS: dict[str, _Function] = {
    "Acos": _acos,
    "Acosh": _acosh,
    "Asin": _odd(_asin),
    "Asinh": _odd(_asinh),
    "Atan": _odd(_atan),
    "Atanh": _odd(_atanh),
    "Cosh": _cosh,
    "Expm1": _expm1,
    "Log1p": _log1p,
    "Sinh": _odd(_sinh),
    "Tan": lambda w, x: w.apply("div", w.apply("sin", x), w.apply("cos", x)),
}
RULES: dict[str, Callable[[GraphBuilder, Node], Operand]] = dict.fromkeys(
    _FUNCTIONS, lambda w, node: _FUNCTIONS[node.operator](w, node[0])
)
