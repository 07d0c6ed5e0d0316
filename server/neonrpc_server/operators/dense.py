"""Matrix products: activation(x @ weight + bias + residual)."""

import math
from typing import Any, NamedTuple

from neonrpc._contract import layers, requests
from neonrpc._contract.layers import NARROWED_FROM
from neonrpc._contract.operators import Curve
from neonrpc._contract.tensors import Array, Shape, wrong_shape

from ..backend import Step, native
from ..program.builder import Builder
from ..program.tensor import Tensor
from .add_bias import as_bias
from .elementwise import IDENTITY, activation
from .layer import Layer, Link

PANEL = 16
_SHORTEST_NARROWED_SIDE = 32


class Matrices(NamedTuple):
    """Weights as the native product reads them."""

    data: Tensor
    depth: int
    columns: int
    packed: bool = True
    precision: str = "float32"


class Epilogue(NamedTuple):
    """What a product does to its sums before they leave the cache."""

    bias: Tensor | None = None
    residual: Tensor | None = None
    activation: Curve = IDENTITY


def native_precision(name: str) -> Any:
    return getattr(native.Precision, name)


def packed_floats(depth: int, columns: int, precision: str = "float32") -> int:
    return int(native.packed_floats(depth, columns, native_precision(precision)))


def pack(builder: Builder, weight: Tensor, name: str | None = None) -> Matrices:
    """From [..., depth, columns]. With a name for messages, it may take the builder's precision."""
    *batch, depth, columns = weight.shape
    stack = builder.reshape(weight, (math.prod(batch), depth, columns))
    if not stack.runs_along(2) and stack.strides[1] != 1:
        stack = builder.dense(stack)
    strides = (*stack.strides[:2], 1 if stack.runs_along(2) else stack.strides[2])
    gains = depth * columns >= NARROWED_FROM and min(depth, columns) >= _SHORTEST_NARROWED_SIDE
    precision = builder.precision if name and weight.constant and gains else "float32"

    def make_step() -> Step:
        if precision == "float32":
            return native.pack_step(stack.shape, strides)
        refusal = (
            f"{builder.subject}{name} has a value beyond float16's range of 65504; "
            "load it with precision='int8' or 'float32'"
        )
        return native.narrow_step(stack.shape, strides, native_precision(precision), refusal)

    shape = (stack.shape[0], packed_floats(depth, columns, precision))
    return Matrices(builder.compute(shape, make_step, stack), depth, columns, True, precision)


def pack_for(builder: Builder, weight: Tensor, rows: int) -> Matrices:
    """One row reads weights that are not constant where they lie: packing would take as long."""
    if rows > 1 or weight.constant or not weight.is_dense():
        return pack(builder, weight, "weight")
    return Matrices(weight, weight.shape[-2], weight.shape[-1], packed=False)


def _multiply(
    builder: Builder, x: Tensor, weights: Matrices, shape: Shape, epilogue: Epilogue
) -> Tensor:
    """x is [matrices, rows, depth]."""
    bias, residual = (each and builder.dense(each) for each in epilogue[:2])
    strides, curve = (*x.strides[:2], 1), activation(epilogue.activation)
    form = weights.columns, weights.packed, native_precision(weights.precision)
    builder.flops += 2 * x.size * weights.columns * (not x.constant)
    return builder.compute(
        shape,
        lambda: native.product_step(x.shape, strides, *form, curve),
        x,
        weights.data,
        bias,
        residual,
    )


def emit_dense(builder: Builder, x: Tensor, weights: Matrices, epilogue: Epilogue) -> Tensor:
    if x.shape[-1:] != (weights.depth,):
        raise wrong_shape(
            "x", x.shape, f"a last axis of {weights.depth}, to match the weight {weights[1:3]}"
        )
    rows = builder.rows(x, (1, math.prod(x.shape[:-1]), weights.depth))
    return _multiply(builder, rows, weights, (*x.shape[:-1], weights.columns), epilogue)


def emit_matmul(builder: Builder, a: Tensor, b: Tensor, shape: Shape, epilogue: Epilogue) -> Tensor:
    *batch, rows, columns = shape
    depth = a.shape[-1]
    if math.prod(b.shape[:-2]) == 1:
        x = builder.rows(a, (1, math.prod(shape[:-1]), depth))
        return _multiply(builder, x, pack_for(builder, b, x.shape[1]), shape, epilogue)
    x = builder.rows(a.expanded((*batch, rows, depth)), (math.prod(batch), rows, depth))
    return _multiply(
        builder, x, pack_for(builder, b.expanded((*batch, depth, columns)), rows), shape, epilogue
    )


def emit_weights_first(builder: Builder, weights: Tensor, x: Tensor, shape: Shape) -> Tensor:
    """weights @ x, as the transpose of x' @ weights', so that it is the constant that is packed."""

    def turned(tensor: Tensor) -> Tensor:
        rank = len(tensor.shape)
        return tensor.transposed((*range(rank - 2), rank - 1, rank - 2))

    return turned(
        emit_matmul(
            builder, turned(x), turned(weights), (*shape[:-2], shape[-1], shape[-2]), Epilogue()
        )
    )


def _epilogue(builder: Builder, weight: Array, bias: Array | None, name: str) -> Epilogue:
    if weight.ndim != 2:
        raise wrong_shape("weight", weight.shape, "[in, out]")
    return Epilogue(as_bias(builder, bias, weight.shape[1]), None, Curve(name))


def dense(builder: Builder, request: requests.Dense) -> list[Tensor]:
    epilogue = _epilogue(builder, request.weight, request.bias, request.activation)
    weights = pack_for(builder, builder.tensor(request.weight), math.prod(request.x.shape[:-1]))
    return [emit_dense(builder, builder.tensor(request.x), weights, epilogue)]


class Dense(Layer):
    name = "dense"

    def __init__(self, builder: Builder, description: layers.Dense) -> None:
        self._epilogue = _epilogue(
            builder, description.weight, description.bias, description.activation
        )
        self._weights = pack(builder, builder.tensor(description.weight), "weight")
        builder.keep(self._weights.data, self._epilogue.bias)

    def emit(self, builder: Builder, x: Tensor, link: Link) -> Tensor:
        link.mixes_time = len(x.shape) == 1
        return emit_dense(builder, x, self._weights, self._epilogue)

    def emit_lanes(self, builder: Builder, x: Tensor, link: Link) -> Tensor:
        if len(x.shape) < 2:
            raise wrong_shape("x", x.shape, "features after its lanes")
        y = self.emit(builder, x, link)
        link.mixes_time = len(x.shape) == 2
        return y
