"""The operators that only the compiler has. Those that travel are in the contract.

An input in brackets may be ABSENT. Constant weights are packed: they keep their shape, and have the
element type and the layout in which a step reads them.
"""

import math
from dataclasses import dataclass
from functools import cache

from neonrpc._contract.errors import InvalidArgument
from neonrpc._contract.functions import ARITY
from neonrpc._contract.operators import (
    Activation,
    Convolve,
    MatMul,
    Movement,
    Pool,
    Recur,
    Shapes,
    Suppress,
    Types,
    one_of,
)
from neonrpc._contract.tensors import (
    BYTES,
    FLOAT16,
    FLOAT32,
    INT8,
    INT32,
    DType,
    Shape,
    TensorType,
    broadcast,
    expect_dtype,
    expect_shape,
    resolve_axis,
    with_extent,
    wrong_shape,
)

IDENTITY = Activation("identity")
ABSENT_TYPE = TensorType(FLOAT32, (), "absent")


def _floats(*shapes: Shape) -> Types:
    return [TensorType(FLOAT32, shape) for shape in shapes]


def expect(name: str, given: TensorType, shape: Shape, dtype: DType = FLOAT32) -> None:
    if given is not ABSENT_TYPE:
        expect_dtype([given], dtype)
        expect_shape(name, given.shape, shape)


@dataclass(frozen=True, slots=True)
class Widen:
    """Constant bytes as float32. It runs at each call, so that only the bytes are stored."""

    def types(self, inputs: Types) -> Types:
        one_of(inputs[0], BYTES)
        return _floats(inputs[0].shape)


@dataclass(frozen=True, slots=True)
class Narrow:
    """To float16 arithmetic. Unlike a Cast, it refuses a value that overflows."""

    def types(self, inputs: Types) -> Types:
        expect_dtype(inputs, FLOAT32)
        return [inputs[0]._replace(dtype=FLOAT16)]


@dataclass(frozen=True, slots=True)
class Reshape(Movement):
    shape: Shape

    def shapes(self, inputs: Shapes) -> Shapes:
        expect_shape("its size", (math.prod(self.shape),), (math.prod(inputs[0]),))
        return [self.shape]


@dataclass(frozen=True, slots=True)
class Contiguous(Movement):
    """Lays x out in row-major order."""

    def shapes(self, inputs: Shapes) -> Shapes:
        return inputs


@dataclass(frozen=True, slots=True)
class Take:
    """x, int32 indices"""

    axis: int

    def types(self, inputs: Types) -> Types:
        x, indices = inputs
        expect("indices", indices, indices.shape[:1], INT32)
        axis = resolve_axis("axis", self.axis, x.shape)
        return [x._replace(shape=with_extent(x.shape, axis, *indices.shape))]


@dataclass(frozen=True, slots=True)
class Formula:
    """Elementwise functions in postfix. None stands for the next input."""

    terms: tuple[Activation | None, ...]
    dtype: DType = FLOAT32

    @staticmethod
    @cache
    def named(function: str) -> "Formula":
        return Formula((*[None] * ARITY[function], Activation(function)))

    @property
    def function(self) -> Activation | None:
        """Its function, if it has only one."""
        return None if any(self.terms[:-1]) else self.terms[-1]

    def types(self, inputs: Types) -> Types:
        if len(inputs) != (arity := self.terms.count(None)):
            raise InvalidArgument(f"it has {len(inputs)} inputs; expected {arity}")
        expect_dtype(inputs, self.dtype)
        return [TensorType(self.dtype, broadcast([each.shape for each in inputs]))]


@dataclass(frozen=True, slots=True)
class Pack:
    """Matrices go in "panels". A convolution's weights become a "filter", or "depthwise"."""

    layout: str
    dtype: DType = FLOAT32
    groups: int = 1

    def types(self, inputs: Types) -> Types:
        expect_dtype(inputs, FLOAT32)
        return [TensorType(self.dtype, inputs[0].shape, self.layout)]


@dataclass(frozen=True, slots=True)
class Product:
    """activation(a @ b + [bias] + [residual]), where a may be one row."""

    activation: Activation = IDENTITY
    dtype: DType = FLOAT32

    def types(self, inputs: Types) -> Types:
        a, b, bias, residual = inputs
        expect_dtype([a], self.dtype)
        (shape,) = MatMul().shapes([(1,) * (len(a.shape) == 1) + a.shape, b.shape])
        shape = shape[-1:] if len(a.shape) == 1 else shape
        expect("bias", bias, shape[-1:], self.dtype)
        expect("the residual", residual, shape, self.dtype)
        return [TensorType(self.dtype, shape)]


@dataclass(frozen=True, slots=True)
class Conv:
    """activation(x * weight + [bias] + [residual]), and last the [transformed weight] of a tile."""

    rule: Convolve
    activation: Activation = IDENTITY
    tile: int | None = None  # Winograd's; 0 for none, and None until it is chosen
    dtype: DType = FLOAT32
    overhang: Shape = (0, 0)  # of the first tiles, above the image and before it

    def types(self, inputs: Types) -> Types:
        x, weight, bias, residual, _ = inputs
        expect_dtype([x], self.dtype)
        (shape,) = self.rule.shapes([x.shape, weight.shape])
        expect("bias", bias, weight.shape[:1], self.dtype)
        expect("the residual", residual, shape, self.dtype)
        return [TensorType(self.dtype, shape)]


@dataclass(frozen=True, slots=True)
class Separable:
    """x, the weight and [bias] of each convolution, [residual]"""

    depthwise: Conv
    pointwise: Conv

    def types(self, inputs: Types) -> Types:
        (middle,) = self.depthwise.types([*inputs[:3], ABSENT_TYPE, ABSENT_TYPE])
        return self.pointwise.types([middle, *inputs[3:], ABSENT_TYPE])


@dataclass(frozen=True, slots=True)
class Normalise:
    """Layer normalisation along the last axis: x, epsilon, [scale], [bias]"""

    centres: bool

    def types(self, inputs: Types) -> Types:
        x, _, scale, bias = inputs
        expect("the scale", scale, x.shape[-1:])
        expect("bias", bias, x.shape[-1:])
        return _floats(x.shape)


@dataclass(frozen=True, slots=True)
class Attention:
    """softmax(queries @ keys * [scale] + [mask]) @ values. The scale and the mask come last."""

    def types(self, inputs: Types) -> Types:
        queries, keys, values = (each.shape for each in inputs[:3])
        return _floats(*MatMul().shapes([*MatMul().shapes([queries, keys]), values]))


@dataclass(frozen=True, slots=True)
class WinogradTransform:
    """Of a packed filter."""

    tile: int
    stride: int

    def types(self, inputs: Types) -> Types:
        return [inputs[0]._replace(layout=f"winograd{self.tile}")]


@dataclass(frozen=True, slots=True)
class Pooling:
    """x. An average of int8 also takes the scale and zero point of x, and those of its result."""

    rule: Pool

    def types(self, inputs: Types) -> Types:
        x, *codings = inputs
        if codings:
            expect_dtype([x], INT8)
        else:
            one_of(x, [FLOAT32] if self.rule.averages else [FLOAT32, FLOAT16, INT8])
        return [x._replace(shape=self.rule.shapes([x.shape])[0])]


@dataclass(frozen=True, slots=True)
class Resize(Movement):
    """Of an axis and the next. A scale of 0 follows from the sizes."""

    axis: int
    size: Shape
    scale: tuple[float, ...]
    rules: tuple[str, str, str, str, bool, bool, float]

    def shapes(self, inputs: Shapes) -> Shapes:
        return [(*inputs[0][: self.axis], *self.size, *inputs[0][self.axis + 2 :])]


@dataclass(frozen=True, slots=True)
class SuppressWithinClasses:
    """The inputs of Suppress, and then each box's class. Other classes' boxes never drop it."""

    rule: Suppress

    def types(self, inputs: Types) -> Types:
        expect("the classes", inputs[4], (*inputs[0].shape[:2], 1))
        return self.rule.types(inputs[:4])


@dataclass(frozen=True, slots=True)
class Cell:
    """One direction of a GRU or an LSTM. Its inputs are as native/kernels/recurrent.h has them:

    x, the input and hidden weights, [a second weight], [bias], [extra], [lengths], h, [c]
    """

    rule: Recur
    cell_clip: float = math.inf

    def types(self, inputs: Types) -> Types:
        x, input_weight, hidden_weight, _, bias, _, lengths, h, c = inputs
        (steps, batch, _), (depth, width) = x.shape, input_weight.shape
        expect("x", x, (steps, batch, depth))
        expect("bias", bias, (width,))
        expect("lengths", lengths, (batch,), INT32)
        expect("h", h, (batch, hidden_weight.shape[0]))
        expect("c", c, (batch, width // 4))
        return [*_floats((steps, *h.shape)), h, c][: 3 if self.rule.kind == "lstm" else 2]


@dataclass(frozen=True, slots=True)
class AddBias:
    """x as [rows, width], with a bias added to some of its columns."""

    start: int
    end: int

    def types(self, inputs: Types) -> Types:
        x, bias = inputs
        if math.prod(bias.shape) < self.end:
            raise wrong_shape("bias", bias.shape, f"at least {self.end} values")
        return _floats(x.shape)


def _batch_and_size(gates: TensorType, count: int) -> tuple[int, int]:
    if len(gates.shape) != 2 or gates.shape[1] % count:
        raise wrong_shape("gates", gates.shape, f"[batch, {count} * hidden size]")
    return gates.shape[0], gates.shape[1] // count


@dataclass(frozen=True, slots=True)
class GruStep:
    origin_mode: bool
    gate_activation: Activation
    activation: Activation

    def types(self, inputs: Types) -> Types:
        gates, hidden, gate_weight, state_weight, bias = inputs
        batch, size = _batch_and_size(gates, 3)
        expect("hidden", hidden, (batch, size))
        expect("gate_weight", gate_weight, (size, 2 * size))
        expect("state_weight", state_weight, (size, size))
        expect("bias", bias, (3 * size,))
        return _floats((batch, size), gates.shape, (batch, size))


@dataclass(frozen=True, slots=True)
class LstmStep:
    cell_clip: float

    def types(self, inputs: Types) -> Types:
        gates, hidden, cell, weight, bias, peepholes = inputs
        batch, size = _batch_and_size(gates, 4)
        expect("hidden", hidden, (batch, size))
        expect("cell", cell, (batch, size))
        expect("weight", weight, (size, 4 * size))
        expect("bias", bias, (4 * size,))
        expect("peepholes", peepholes, (3, size))
        return _floats((batch, size), (batch, size))


@dataclass(frozen=True, slots=True)
class WinogradWeights:
    """The transform that a caller asks for. With either stride, its result is flat."""

    tile: int
    layout: str
    row_stride: int | None
    matrix_stride: int | None

    def sizes(self, weight: Shape) -> tuple[int, int, int, bool, int, int]:
        """The native WinogradWeights."""
        if self.tile not in (2, 4, 6):
            raise InvalidArgument(f"tile is {self.tile}; expected 2, 4 or 6")
        extents = dict(zip(self.layout, weight, strict=False))
        if len(weight) != 4 or (extents["h"], extents["w"]) != (3, 3):
            expected = "[3, 3, in, out]" if self.layout == "hwio" else "[out, in, 3, 3]"
            raise wrong_shape("weight", weight, f"{expected} for layout {self.layout.upper()}")
        inputs, outputs = extents["i"], extents["o"]
        row = outputs if self.row_stride is None else self.row_stride
        if row < outputs:
            raise InvalidArgument(f"row_stride is {row}; rows of {outputs} outputs would overlap")
        matrix = inputs * row if self.matrix_stride is None else self.matrix_stride
        span = (inputs - 1) * row + outputs if inputs else 0
        if matrix < span:
            raise InvalidArgument(
                f"matrix_stride is {matrix}; matrices that span {span} values would overlap"
            )
        return self.tile, inputs, outputs, self.layout == "oihw", row, matrix

    def types(self, inputs: Types) -> Types:
        tile, depth, columns, _, _, matrix = self.sizes(inputs[0].shape)
        if self.row_stride is None and self.matrix_stride is None:
            return _floats(((tile + 2) ** 2, depth, columns))
        return _floats(((tile + 2) ** 2 * matrix,))
