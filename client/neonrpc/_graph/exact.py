"""What the Exact operator means, in NumPy and for any type. Tests hold the kernels to it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._contract import operators
from .._contract.errors import InvalidArgument
from .._contract.tensors import Array, DType

COMBINERS = {"add": np.add, "mul": np.multiply, "maximum": np.maximum, "minimum": np.minimum}


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or (dtype.kind == "V" and "float" in dtype.name)


def _power(x: Array, y: Array) -> Any:
    if ((x == 0) & (y < 0)).any():
        raise InvalidArgument("it divides an integer by 0")
    power = np.power(x.astype(np.uint64), y.astype(np.uint64)).astype(x.dtype)  # it wraps as x does
    return np.where((y < 0) & (x != 1) & (x != -1), np.zeros((), x.dtype), power)


_FUNCTIONS: dict[str, Callable[[Array, Array], Any]] = {
    **COMBINERS,
    **{name: getattr(np, name) for name in ("mod", "fmod", *operators.COMPARISONS)},
    **{name: getattr(np, f"bitwise_{name}") for name in ("and", "or", "xor")},
    "div": lambda x, y: (x - np.fmod(x, y)) // y,
    "pow": _power,
    "shift_left": np.left_shift,
    "shift_right": np.right_shift,
    "sub": np.subtract,
}


def exactly(function: str, x: Array, y: Array) -> Any:
    if function in ("div", "mod", "fmod") and not is_float(y.dtype) and x.size and not y.all():
        raise InvalidArgument("it divides an integer by 0")
    if function in ("div", "mod", "fmod") and y.dtype.kind == "i":
        # Older NumPy crashes on the least integer over -1.
        result = np.asarray(_FUNCTIONS[function](x, np.where(y == -1, np.ones_like(y), y)))
        return np.where(y == -1, -result, result)
    return _FUNCTIONS[function](x, y)
