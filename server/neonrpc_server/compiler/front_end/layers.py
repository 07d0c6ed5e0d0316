"""The layers of a chain that have no state."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from neonrpc._contract import layers, operators
from neonrpc._contract.errors import InvalidArgument
from neonrpc._contract.operators import Activation, Convolve, Slice
from neonrpc._contract.tensors import (
    DTYPES,
    FLOAT32,
    UINT8,
    Array,
    DType,
    Shape,
    check_rank,
    expect_numbers,
    wrong_shape,
)

from ..graph import ABSENT, Builder, Value
from ..operators import Contiguous, Conv, Product
from ..passes.algorithms import may_use_winograd
from ..passes.pack import pack_filter, pack_matrices
from . import expressions
from .builder import FrontEnd
from .placement import Placement
from .resize import add_resize, check_layer, height_axis, least_source


class StateType(NamedTuple):
    name: str | None  # a graph's; a recurrent layer's is [cells, *batch, size]
    shape: Shape
    initial: Value  # absent for zeros
    dtype: DType = FLOAT32


class Cut(NamedTuple):
    """A result of which only a part is in use. The program says how much."""

    name: str
    result: int  # its place among the results
    axis: int  # from the end, so that it holds with frames too


class Stored(NamedTuple):
    """How a JPEG's decoded pixels differ from its picture."""

    orientation: int = 1  # EXIF's
    reduction: int = 1  # of each side


@dataclass
class Flow:
    """What passes between a chain and its layers, besides x."""

    more_inputs: Sequence[Value]
    lengths: Value
    stored: Stored
    is_computed: bool = False  # x no longer has the caller's own values
    more_outputs: Sequence[Value] = ()
    states: list[tuple[StateType, Value, Value]] = field(default_factory=list)  # now, and next
    sequences: list[Shape] = field(default_factory=list)  # time and batch at each recurrent layer
    mixes_time: bool = False  # the layer does not just carry the first axis along
    has_frames: bool = True  # until they are joined into samples
    seen: list[Shape] = field(default_factory=list)  # x's shape before each layer so far
    placement: Placement | None = None  # once a layer has taken x for a picture
    height_axis: int | None = None  # of that picture; its width follows
    is_turned: bool = False  # a Transpose has parted those two, or swapped them
    box_mapping: Value = ABSENT  # the placement, as `Placement.for_boxes` gives it

    def place(self, size: Shape, axis: int) -> Placement:
        """For a layer that takes x for a picture of that size."""
        self.height_axis = axis
        return self.placement or Placement(size)


class Layer(ABC):
    """Construction checks it, and adds the nodes that pack its weights for any shape of input."""

    name: str
    dtypes: Sequence[DType] = (FLOAT32,)  # that it takes as they are
    cuts: Sequence[Cut] = ()  # their lengths are its last outputs
    constants: Sequence[Value] = ()  # that `build` uses; nothing else of its weights is kept

    @abstractmethod
    def build(self, builder: Builder, x: Value, flow: Flow) -> Value: ...

    def states(self, batch: Shape) -> list[StateType]:
        """For an input whose batch axis is `batch`, which is () if it has none."""
        return []

    def least_source(self, size: Shape) -> Sequence[int]:
        """How small an NHWC picture of that size could be made first, with nothing lost."""
        return size


def widened(builder: Builder, name: str, x: Value, dtype: DType) -> Value:
    """Refuses a type that has values which `dtype` lacks."""
    if not np.can_cast(x.dtype, dtype):
        raise InvalidArgument(f"{name} is {x.dtype}; expected {dtype}")
    return builder.cast(x, dtype)


def dense_bias(builder: FrontEnd, weight: Array, bias: Array | None) -> Value:
    if weight.ndim != 2:
        raise wrong_shape("weight", weight.shape, "[in, out]")
    return builder.bias(bias, weight.shape[1])


def add_dense(builder: Builder, x: Value, weight: Value, bias: Value, activation: str) -> Value:
    if x.shape[-1:] != weight.shape[:1]:
        expected = f"a last axis of {weight.shape[0]}, to match the weight {weight.shape}"
        raise wrong_shape("x", x.shape, expected)
    return builder.add(Product(Activation(activation)), x, weight, bias, ABSENT)


class Dense(Layer):
    name = "dense"

    def __init__(self, builder: FrontEnd, layer: layers.Dense) -> None:
        bias, self._activation = dense_bias(builder, layer.weight, layer.bias), layer.activation
        self.constants = pack_matrices(builder, builder.tensor(layer.weight)), bias

    def build(self, builder: Builder, x: Value, flow: Flow) -> Value:
        (weight, bias), flow.mixes_time = self.constants, len(x.shape) == 1
        return add_dense(builder, x, weight, bias, self._activation)


class Conv2d(Layer):
    name = "conv2d"

    def __init__(self, builder: FrontEnd, layer: layers.Conv2d) -> None:
        rule, shape = (
            Convolve(layer.stride, layer.dilation, layer.padding, layer.groups),
            layer.weight.shape,
        )
        rule.check_weight(shape)
        tile = {"auto": None, "direct": 0, "winograd2": 2, "winograd4": 4, "winograd6": 6}[
            layer.algorithm
        ]
        if tile and not may_use_winograd(rule, shape):
            raise InvalidArgument(
                f"algorithm {layer.algorithm} needs a 3x3 kernel at stride 1, without groups or "
                f"dilation; the kernel is {shape[2:]} and the stride {rule.stride}"
            )
        self._conv, bias = (
            Conv(rule, Activation(layer.activation), tile),
            builder.bias(layer.bias, shape[0]),
        )
        self.constants = pack_filter(builder, rule, builder.tensor(layer.weight)), bias

    def build(self, builder: Builder, x: Value, flow: Flow) -> Value:
        if len(x.shape) == 3:
            channels = self.constants[0].shape[1] * self._conv.rule.groups
            raise wrong_shape("x", x.shape, f"[batch, {channels}, height, width]")
        return builder.add(self._conv, x, *self.constants, ABSENT, ABSENT)


class Expression(Layer):
    name = "expression"

    def __init__(self, builder: FrontEnd, layer: layers.Expression) -> None:
        self._expression = expression = expressions.Expression(builder, layer.text, layer.constants)
        if "x" in expression.given or "x" not in expression.names:
            raise InvalidArgument(
                "an Expression's input is called x: its text must use x, "
                "and no constant may be called x"
            )
        expression.check_names("x")
        self.constants = list(expression.values.values())

    def build(self, builder: Builder, x: Value, flow: Flow) -> Value:
        rank = len(x.shape)
        flow.mixes_time = any(
            len(own.shape) > rank or (len(own.shape) == rank > 0 and own.shape[0] != 1)
            for own in self.constants
        )
        y = self._expression.build(builder, {"x": x}, may_split=True)
        if flow.height_axis is not None:
            flow.height_axis += len(y.shape) - rank
        return y


class Softmax(Layer):
    name = "softmax"

    def __init__(self, builder: FrontEnd, layer: operators.Softmax) -> None:
        self._softmax = layer

    def build(self, builder: Builder, x: Value, flow: Flow) -> Value:
        flow.mixes_time = self._softmax.axis in (0, -len(x.shape))
        # In one layout, so that a chain gives the same bits as its layers one by one.
        return builder.add(self._softmax, builder.add(Contiguous(), x))


class Interpolate(Layer):
    name, dtypes = "interpolate", (FLOAT32, UINT8)

    def __init__(self, builder: FrontEnd, layer: operators.Resize) -> None:
        check_layer(layer)
        self._resize = layer

    def build(self, builder: Builder, x: Value, flow: Flow) -> Value:
        axis = height_axis(self._resize.layout, x.shape)
        flow.mixes_time = axis == 0
        y, size = add_resize(builder, x, axis, self._resize), x.shape[axis : axis + 2]
        factors = builder.nodes[-1].operator.scale
        steps = [1 / factors[i] if factors[i] else size[i] / y.shape[axis + i] for i in (0, 1)]
        flow.placement = flow.place(size, axis).scaled(steps)
        return y

    def least_source(self, size: Shape) -> Sequence[int]:
        return least_source(self._resize, size)


class Crop(Layer):
    name, dtypes = "crop", DTYPES

    def __init__(self, builder: FrontEnd, layer: layers.Crop) -> None:
        expect_numbers("size", layer.size, 2, least=1)
        if layer.offset is not None:
            expect_numbers("offset", layer.offset, 2, least=0)
        self._crop = layer

    def build(self, builder: Builder, x: Value, flow: Flow) -> Value:
        axis, size = height_axis(self._crop.layout, x.shape), self._crop.size
        spare = [x.shape[axis + i] - size[i] for i in (0, 1)]
        # Halves round to even, as in torchvision's centre crop.
        offset = self._crop.offset or tuple(max(round(room / 2), 0) for room in spare)
        if offset[0] > spare[0] or offset[1] > spare[1]:
            raise wrong_shape("x", x.shape, f"room for a crop of {size} at {offset}")
        flow.mixes_time = axis == 0
        flow.placement = flow.place(x.shape[axis : axis + 2], axis).shifted(offset)
        start, shape = [0] * len(x.shape), list(x.shape)
        start[axis : axis + 2], shape[axis : axis + 2] = offset, size
        return builder.add(Slice(tuple(start), (1,) * len(shape), tuple(shape)), x)


class Transpose(Layer):
    name, dtypes = "transpose", DTYPES

    def __init__(self, builder: FrontEnd, layer: operators.Transpose) -> None:
        check_rank("axes", len(layer.axes))
        self._transpose = layer

    def build(self, builder: Builder, x: Value, flow: Flow) -> Value:
        flow.mixes_time = self._transpose.axes[:1] not in ((0,), (-len(x.shape),))
        y = builder.add(self._transpose, x)
        if (height := flow.height_axis) is not None:
            axes = [axis % len(x.shape) for axis in self._transpose.axes]
            flow.is_turned |= axes.index(height + 1) != axes.index(height) + 1
            flow.height_axis = None if flow.is_turned else axes.index(height)
        return y


class Reshape(Layer):
    name, dtypes = "reshape", DTYPES

    def __init__(self, builder: FrontEnd, layer: operators.Reshape) -> None:
        layer.check()
        self._reshape = layer

    def build(self, builder: Builder, x: Value, flow: Flow) -> Value:
        (shape,) = self._reshape.shapes([x.shape])
        flow.mixes_time = shape[:1] != x.shape[:1]
        flow.height_axis = None
        return builder.reshape(x, shape)
