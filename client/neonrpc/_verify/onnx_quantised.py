"""The quantised operators that onnxruntime cannot be trusted with as they are.

On some x86 processors it saturates pairs of products unless both factors are unsigned, and
everywhere it lets a sum overflow when a bias is near the limit of int32.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._contract.tensors import FLOAT32, INT8, UINT8, Array
from .typed_reference import quantize

_Operation = Callable[[Sequence[Any]], list[Any]]
# From an operator's name, inputs like those to come, and its attributes.
_Maker = Callable[[str, Sequence[Any], dict[str, Any]], _Operation]


def _padded(inputs: Sequence[Any], count: int) -> list[Any]:
    return [*inputs, *[None] * (count - len(inputs))]


def _unsigned(
    make: _Maker, operator: str, rules: dict[str, Any], inputs: Sequence[Any]
) -> _Operation:
    has_scales = operator == "MatMulIntegerToFloat"

    def shifted(given: Sequence[Any]) -> list[Any]:
        x = _padded(given, 6 if has_scales else 4)
        for factor in 0, 1:
            zero = factor + (4 if has_scales else 2)
            if x[factor].dtype == INT8:
                if x[zero] is None:
                    x[zero] = np.zeros(x[factor + 2].shape if has_scales else (), INT8)
                for place in factor, zero:
                    x[place] = np.asarray(x[place].view(UINT8) ^ np.uint8(128))
        return x

    run = make(operator, shifted(inputs), rules)
    return lambda x: run(shifted(x))


def _real(levels: Array, scale: Array, zero: Array | None, axis: int) -> Array:
    """A scale or zero point of one axis lies along `axis`."""

    def along(x: Array) -> Array:
        return x.reshape(-1, *[1] * (levels.ndim - 1 - axis % levels.ndim)) if x.ndim == 1 else x

    centred = levels.astype(FLOAT32) - (0 if zero is None else along(zero))
    return np.asarray(centred * along(scale), FLOAT32)


def _in_floats(
    make: _Maker, operator: str, rules: dict[str, Any], inputs: Sequence[Any]
) -> _Operation:
    """Dequantises, runs the float operator, and quantises."""
    name, axes, bias_at, scale_at = {
        "QLinearConv": ("Conv", (0, 0), 8, 6),
        "QLinearMatMul": ("MatMul", (-2, -1), 8, 6),
        "QGemm": ("Gemm", (0, 0 if rules.get("transB") else 1), 6, 7),
    }[operator]
    is_channels_last = rules.get("channels_last", 0)
    rules = {key: value for key, value in rules.items() if key != "channels_last"}
    if name == "Gemm":
        rules["beta"] = rules.get("alpha", 1.0)

    def floats(given: Sequence[Any]) -> list[Array]:
        x = _padded(given, 9)
        a, b = _real(x[0], x[1], x[2], axes[0]), _real(x[3], x[4], x[5], axes[1])
        a = np.ascontiguousarray(np.moveaxis(a, -1, 1)) if is_channels_last else a
        bias = (
            []
            if x[bias_at] is None
            else [np.asarray(x[bias_at].astype(float) * x[1] * x[4], FLOAT32)]
        )
        return [a, b, *bias]

    run = make(name, floats(inputs), rules)

    def requantised(given: Sequence[Any]) -> list[Array]:
        (y,), (scale, zero) = run(floats(given)), _padded(given, 9)[scale_at : scale_at + 2]
        y = np.ascontiguousarray(np.moveaxis(y, 1, -1)) if is_channels_last else y
        if scale is None:
            return [y]
        return [quantize(y, scale, np.zeros((), given[0].dtype) if zero is None else zero)]

    return requantised


def _lstm(make: _Maker, operator: str, rules: dict[str, Any], inputs: Sequence[Any]) -> _Operation:
    """Neither x nor h is rounded, as on a board."""

    def real(weight: Array, scale: Array, zero: Array) -> Array:
        scale, zero = (each.reshape(len(weight), 1, -1) for each in (scale, zero))
        return np.ascontiguousarray(_real(weight, scale, zero, 0).swapaxes(1, 2))

    def floats(x: Sequence[Any]) -> list[Any]:
        return [x[0], real(x[1], x[8], x[9]), real(x[2], x[10], x[11]), *x[3:8]]

    run = make("LSTM", floats(inputs), rules)
    return lambda x: run(floats(x))


MENDS = {
    **dict.fromkeys(("ConvInteger", "MatMulInteger", "MatMulIntegerToFloat"), _unsigned),
    **dict.fromkeys(("QGemm", "QLinearConv", "QLinearMatMul"), _in_floats),
    "DynamicQuantizeLSTM": _lstm,
}
