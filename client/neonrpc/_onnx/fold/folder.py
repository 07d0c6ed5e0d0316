"""The builder that a rule is given for constants: it works each step out, in the inputs' type."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._contract import operators
from ..._contract.errors import InvalidArgument, refuse
from ..._contract.tensors import Array, DType, Shape, broadcast
from ..._graph.builder import EXACT, GraphBuilder
from ..._graph.exact import exactly, is_float
from ..._graph.fourier import fourier
from ..._graph.values import Operand, check_constant
from .exact import converted, places_of, ranked, scattered

_erf, _erfc = (np.vectorize(each, otypes=[float]) for each in (math.erf, math.erfc))
_IN_ANY_TYPE: dict[str, Callable[..., Any]] = {
    **EXACT,
    "fma": lambda a, b, c: a * b + c,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "relu": lambda x: np.maximum(x, np.zeros((), x.dtype)),
}
_IN_FLOAT64: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("cos", "exp", "log", "sin", "sqrt", "tanh")},
    "pow": np.power,
    "sigmoid": lambda x: np.exp(-np.logaddexp(0, -x)),
}
# Each takes x, alpha and beta.
_CURVES: dict[str, Callable[[Array, float, float], Any]] = {
    "clip": lambda x, a, b: np.minimum(np.maximum(x, a), b),
    "elu": lambda x, a, b: np.where(x < 0, a * np.expm1(x), x),
    "erf": lambda x, a, b: _erf(x),
    "gelu": lambda x, a, b: x / 2 * _erfc(-x / math.sqrt(2)),
    "gelu_tanh": lambda x, a, b: x / (1 + np.exp(-math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))),
    "hard_sigmoid": lambda x, a, b: np.clip(a * x + b, 0, 1),
    "hard_swish": lambda x, a, b: x * np.clip(a * x + b, 0, 1),
    "leaky_relu": lambda x, a, b: np.where(x < 0, a * x, x),
    "softplus": lambda x, a, b: np.logaddexp(0, x),
    "thresholded_relu": lambda x, a, b: np.where(x <= a, 0, x),
}

_WHOLE: dict[str, Callable[[Array], Any]] = {
    "ceil": np.ceil,
    "floor": np.floor,
    "round": np.rint,
    "sign": lambda x: np.copysign(np.sign(x), x),
}


def _check_growth(result: Shape, inputs: Sequence[Array]) -> None:
    if math.prod(result) > max(each.size for each in inputs):  # the file's own may be any size
        check_constant(inputs[0].itemsize * math.prod(result))


def _check_broadcast(*arrays: Any) -> None:
    _check_growth(broadcast([each.shape for each in arrays]), arrays)


def _check_alike(*arrays: Any) -> None:
    if len({each.dtype for each in arrays}) > 1:
        raise InvalidArgument("its inputs have different types")


class Folder(GraphBuilder):
    is_exact = True  # until a step is one that the board may round otherwise

    def apply(self, function: str, *given: Any) -> Operand:
        dtype = next(each.dtype for each in given if isinstance(each, np.ndarray))
        operands = [each if isinstance(each, np.ndarray) else _typed(each, dtype) for each in given]
        if function != "pow":
            _check_alike(*operands)
        if function in operators.EXACT_FUNCTIONS and not any(is_float(x.dtype) for x in operands):
            return self.exact(function, *operands)
        _check_broadcast(*operands)
        self.is_exact &= function in EXACT
        if function in _IN_FLOAT64:
            result = _IN_FLOAT64[function](*(each.astype(float) for each in operands))
        else:
            result = _IN_ANY_TYPE[function](*operands)
        return np.asarray(result).astype(dtype, copy=False)

    def cast(self, x: Any, dtype: DType) -> Operand:
        check_constant(x.size * max(dtype.itemsize - x.itemsize, 0))
        return x if x.dtype == dtype else converted(x, dtype)

    def emit_all(self, operator: operators.Operator, *inputs: Any) -> list[Operand]:
        x = inputs[0]
        match operator:
            case operators.Exact():
                _check_alike(*inputs)
                _check_broadcast(*inputs)
                result = exactly(operator.function, *inputs)
            case operators.Where():
                _check_alike(*inputs[1:])
                _check_broadcast(*inputs[::-1])
                result = np.where(x, inputs[1], inputs[2])
            case operators.Lookup():
                _check_growth((max(map(len, inputs)), inputs[1].shape[1], x.shape[-1]), inputs)
                result = x[places_of(*inputs)]
            case operators.Scatter():
                _check_alike(x, inputs[2])
                self.is_exact &= operator.reduction == "none"
                result = scattered(operator, *inputs)
            case operators.TopK():
                return [*ranked(operator, x)]
            case operators.Activation(kind) if kind in _WHOLE:
                result = _WHOLE[kind](x)
            case _:
                result = self._compute(operator, inputs)
        return [np.asarray(result)]

    def _compute(self, operator: operators.Operator, inputs: Sequence[Array]) -> Array:
        assert isinstance(operator, operators.Arithmetic)
        x, (shape,) = inputs[0], operator.shapes([each.shape for each in inputs])
        _check_growth(shape, inputs)
        match operator:
            case operators.Expand():
                return np.broadcast_to(x, shape)
            case operators.CumSum():
                result = x.cumsum(operator.axis, x.dtype)
            case operators.Activation():
                result = _CURVES[operator.kind](x.astype(float), operator.alpha, operator.beta)
            case operators.MatMul():
                result = x @ inputs[1]
            case operators.Fourier():
                result = fourier(operator, x)
            case operators.Softmax():
                terms = np.exp(
                    x - x.max(operator.axis, keepdims=True, initial=-np.inf), dtype=float
                )
                result = terms / terms.sum(operator.axis, keepdims=True)
            case operators.Reduce():
                result = self._reduce(operator, x)
        self.is_exact = False
        return np.asarray(result).astype(x.dtype, copy=False)

    def _reduce(self, rule: operators.Reduce, x: Array) -> Any:
        if rule.kind in ("maximum", "minimum"):
            ends: Any = -np.inf, np.inf
            if not is_float(x.dtype):
                ends = (0, 1) if x.dtype == bool else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
            initial = ends[0] if rule.kind == "maximum" else ends[1]
            return getattr(np, rule.kind).reduce(x, rule.axes, keepdims=True, initial=initial)
        if rule.kind == "product":
            return x.prod(rule.axes, x.dtype, keepdims=True)
        total = np.asarray(x.sum(rule.axes, float if is_float(x.dtype) else None, keepdims=True))
        count = math.prod(x.shape[axis] for axis in rule.axes)
        return total if rule.kind == "sum" else self.apply("div", total, count)


def _typed(number: float, dtype: DType) -> Array:
    typed = np.array(number).astype(dtype)
    if not is_float(dtype) and typed != number:
        raise refuse("one of its factors", number, f"a number that {dtype} holds")
    return typed
