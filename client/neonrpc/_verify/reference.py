"""Each kernel's formula in float64 NumPy, written for clarity and never used by a server."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._contract.tensors import Array


def sigmoid(x: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -x)))


def fma(a: Array, b: Array, c: Array) -> Array:
    """The product is exact. The sum is rounded to odd, so rounding it again to float32 is right."""
    product = a * b
    total = product + c
    part = total - product
    lost = (product - (total - part)) + (c - part)
    even = np.asarray(total).view(np.int64) & 1 == 0
    return np.asarray(
        np.where(even & (np.abs(lost) > 0), np.nextafter(total, lost * np.inf), total)
    )


# Each function with its bound in ULP; 0 means correctly rounded.
FUNCTIONS: dict[str, tuple[Callable[..., Any], float]] = {
    "exp": (np.exp, 1),
    "log": (np.log, 1),
    "sin": (np.sin, 2),
    "cos": (np.cos, 2),
    "tanh": (np.tanh, 2.5),
    "sigmoid": (sigmoid, 2.5),
    "relu": (lambda x: np.where(x <= 0, 0.0, x), 0),
    "sqrt": (np.sqrt, 0),
    "abs": (np.abs, 0),
    "neg": (np.negative, 0),
    "add": (np.add, 0),
    "sub": (np.subtract, 0),
    "mul": (np.multiply, 0),
    "div": (np.divide, 0),
    "pow": (np.power, 2),
    "minimum": (np.minimum, 0),
    "maximum": (np.maximum, 0),
    "fma": (fma, 0),
}
ACTIVATIONS: dict[str, Callable[[Array], Any]] = {"identity": lambda x: x} | {
    name: FUNCTIONS[name][0] for name in ("sigmoid", "tanh", "relu")
}
_WINOGRAD_POINTS: dict[int, list[float]] = {2: [1], 4: [1, 2], 6: [1, 2, 0.5]}
_WINOGRAD_SCALES = {2: [1, 1 / 2], 4: [1 / 4, -1 / 6, 1 / 24], 6: [1, -2 / 9, 1 / 90, 32 / 45]}


def wide(*arrays: Any) -> list[Array]:
    return [np.asarray(array, np.float64) for array in arrays]


def ulp_error(got: Array, exact: Array, correctly_rounded: bool = False) -> Array:
    """In units of the last place of the exact result. A wrong special value counts as infinite."""
    with np.errstate(all="ignore"):
        rounded = exact.astype(np.float32)
        same = (got == rounded) | (np.isnan(got) & np.isnan(rounded))
        # Infinity stands for 2^128, the next number after the largest.
        got64, exact64 = (np.clip(array, -(2.0**128), 2.0**128) for array in wide(got, exact))
        unit = np.ldexp(1.0, np.clip(np.frexp(exact64)[1], -125, 128) - 24)
        error = np.abs(got64 - exact64) / unit
        special = ~np.isfinite(exact) | (exact == 0) | np.isnan(got)
        return np.where(same & (special | correctly_rounded), 0, np.where(special, np.inf, error))


def relative_error(got: Array, exact: Array, least: float = 1e-30) -> float:
    """The largest error, as a share of the largest exact value or of `least`."""
    if got.shape != exact.shape:
        return np.inf
    error = np.abs(got - exact).max(initial=0) / max(np.abs(exact).max(initial=0), least)
    return float(np.nan_to_num(error, nan=np.inf, posinf=np.inf))


def level_error(got: Array, exact: Array) -> float:
    """The most levels by which bytes differ from the rounded, clamped result."""
    if got.dtype != np.uint8 or got.shape != exact.shape:
        return np.inf
    return float(np.abs(got - exact.clip(0, 255).round()).max(initial=0))


def softmax(x: Array, axis: int = -1) -> Array:
    (x,) = wide(x)
    terms: Array = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return terms / terms.sum(axis, keepdims=True)  # type: ignore[no-any-return]


def gru_step(
    gates: Array,
    hidden: Array,
    gate_weight: Array,
    state_weight: Array,
    bias: Any = 0,
    *,
    origin_mode: bool = False,
    gate_activation: str = "sigmoid",
    activation: str = "tanh",
) -> tuple[Array, Array, Array]:
    gates, hidden, bias = wide(gates, hidden, bias)
    gates, size = gates + bias, hidden.shape[1]
    update, reset = np.hsplit(
        ACTIVATIONS[gate_activation](gates[:, : 2 * size] + hidden @ gate_weight), 2
    )
    candidate = ACTIVATIONS[activation](gates[:, 2 * size :] + (reset * hidden) @ state_weight)
    kept = update if origin_mode else 1 - update
    return (
        kept * hidden + (1 - kept) * candidate,
        np.hstack([update, reset, candidate]),
        reset * hidden,
    )


def lstm_step(
    gates: Array,
    hidden: Array,
    cell: Array,
    weight: Array,
    bias: Any = 0,
    *,
    peepholes: Any = None,
    cell_clip: float | None = None,
    gate_activation: str = "sigmoid",
    activation: str = "tanh",
) -> tuple[Array, Array]:
    gates, hidden, cell = wide(gates, hidden, cell)
    gate, squash = ACTIVATIONS[gate_activation], ACTIVATIONS[activation]
    peep_input, peep_forget, peep_output = (0, 0, 0) if peepholes is None else peepholes
    candidate, input_gate, forget, output = np.hsplit(gates + bias + hidden @ weight, 4)
    cell = gate(forget + peep_forget * cell) * cell + gate(input_gate + peep_input * cell) * squash(
        candidate
    )
    if cell_clip is not None:
        cell = cell.clip(-cell_clip, cell_clip)
    return gate(output + peep_output * cell) * squash(cell), cell


def gru_cell(
    x: Array,
    state: Sequence[Array],
    w: Array,
    r: Array,
    input_bias: Array,
    hidden_bias: Array,
    *,
    reset_after: bool,
    activation: str = "tanh",
    gate_activation: str = "sigmoid",
) -> list[Array]:
    """A GRU layer's next state for one frame, with gates in the order "zrn"."""
    (h,), gate = state, ACTIVATIONS[gate_activation]
    (xz, xr, xn), (hz, hr, hn) = np.split(w @ x + input_bias, 3), np.split(r @ h + hidden_bias, 3)
    update, reset = gate(xz + hz), gate(xr + hr)
    recurrent = reset * hn if reset_after else np.split(r @ (reset * h) + hidden_bias, 3)[2]
    return [update * h + (1 - update) * ACTIVATIONS[activation](xn + recurrent)]


def lstm_cell(
    x: Array,
    state: Sequence[Array],
    w: Array,
    r: Array,
    input_bias: Array,
    hidden_bias: Array,
    *,
    projection: Array | None = None,
    **rules: Any,
) -> list[Array]:
    """The same for an LSTM, with gates in the order "gifo"."""
    gates = w @ x + input_bias + hidden_bias
    (h,), (c,) = lstm_step(gates[None], state[0][None], state[1][None], r.T, **rules)
    return [h if projection is None else projection @ h, c]


def resize_matrix(
    length: int,
    size: int,
    mode: str = "bilinear",
    align_corners: bool = False,
    antialias: bool = False,
) -> Array:
    """[size, length]: the weight of each source sample in each output, by the default rules."""
    index = np.arange(size)
    step = (length - 1) / max(size - 1, 1) if align_corners else length / size
    if mode == "nearest":
        (place,) = wide(index.astype(np.float32) * np.float32(step))
        nearest = np.minimum((place + 0.5 * align_corners).astype(int), length - 1)
        return np.asarray(np.eye(length)[nearest])
    position = index * step if align_corners else (index + 0.5) * step - 0.5
    taps = np.arange(length) if antialias else np.arange(-3, length + 3)
    x = np.abs(taps - position[:, None]) / (max(length / size, 1) if antialias else 1)
    if mode == "bilinear":
        weights = np.maximum(1 - x, 0)
    else:
        a = -0.5 if antialias else -0.75
        weights = np.where(
            x < 1, ((a + 2) * x - (a + 3)) * x * x + 1, (x < 2) * a * (((x - 5) * x + 8) * x - 4)
        )
    matrix = np.zeros((size, length))
    np.add.at(matrix.T, taps.clip(0, length - 1), (weights / weights.sum(1, keepdims=True)).T)
    return matrix


def interpolate(x: Array, size: tuple[int, int], layout: str = "NCHW", **rules: Any) -> Array:
    (x,) = wide(x)
    for axis, extent in enumerate(size, layout.index("H")):
        matrix = resize_matrix(x.shape[axis], extent, **rules)
        # Nearly all of the matrix is zeros, which would take nearly all of the time.
        taps = np.argsort(matrix == 0, kind="stable")[:, : np.count_nonzero(matrix, axis=1).max()]
        terms = np.moveaxis(x, axis, -1)[..., taps] * np.take_along_axis(matrix, taps, 1)
        x = np.moveaxis(terms.sum(-1), -1, axis)
    return x


def winograd_matrix(tile: int) -> Array:
    """G: a scaled row (1, p, p^2) for each point, from 0 through the pairs to infinity."""
    first, *scales = _WINOGRAD_SCALES[tile]
    pairs = [
        [scale, scale * sign * p, scale * p * p]
        for p, scale in zip(_WINOGRAD_POINTS[tile], scales, strict=True)
        for sign in (1, -1)
    ]
    return np.array([[first, 0, 0], *pairs, [0, 0, 1]])


def winograd_weights(weight: Array, tile: int = 2) -> Array:
    g = winograd_matrix(tile)
    return np.tensordot(np.kron(g, g), weight.reshape(9, *weight.shape[2:]), 1)


def conv2d(
    x: Array, weight: Array, bias: Any = 0, stride: tuple[int, int] = (1, 1), padding: Any = 0
) -> Array:
    """`padding` is a number or ((top, bottom), (left, right))."""
    padded = np.pad(wide(x)[0], [(0, 0), (0, 0), *np.broadcast_to(padding, (2, 2))])
    patches = np.lib.stride_tricks.sliding_window_view(padded, weight.shape[2:], (2, 3))
    result: Array = (
        np.tensordot(patches[:, :, :: stride[0], :: stride[1]], weight, ((1, 4, 5), (1, 2, 3)))
        + bias
    )
    return np.moveaxis(result, 3, 1)


def narrow_product(x: Array, weight: Array, precision: str) -> Array:
    """x @ weight after a precision's rounding, which is itself done in float32."""
    if precision == "float16":
        return np.asarray(x.astype(float) @ weight.astype(np.float16).astype(float))
    total, least = np.zeros((len(x), weight.shape[1])), np.finfo(np.float32).tiny
    for start in range(0, len(weight), 4096):
        rows, columns = x[:, start : start + 4096], weight[start : start + 4096]
        unit = np.maximum(np.abs(columns).max(0) / np.float32(127), least)
        below, above = (np.maximum(side.max(1, keepdims=True), 0) for side in (-rows, rows))
        step = np.maximum(below / np.float32(255) + above / np.float32(255), least)
        zero = np.floor(below * (1 / step) + np.float32(0.5))
        levels = np.clip(np.rint(rows * (1 / step)) + zero, 0, 255) - zero
        total += levels.astype(float) @ np.rint(columns / unit) * step * unit
    return total
