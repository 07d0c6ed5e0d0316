"""Layers that have no state."""

from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from .._arguments import options
from .._arguments.tensors import as_tensor, optional_snapshot, snapshot
from .._contract import layers, operators
from .._contract.errors import refuse
from .._contract.tensors import Shape
from .layer import Layer
from .torch_import import TorchWeights

_ALGORITHMS = ("auto", "direct", "winograd2", "winograd4", "winograd6")


class Dense(Layer):
    """activation(x @ weight + bias). The weight is [in, out], or [out, in] with layout="OI"."""

    def __init__(
        self,
        weight: ArrayLike,
        bias: ArrayLike | None = None,
        *,
        activation: str = "identity",
        layout: str = "IO",
    ) -> None:
        matrix = as_tensor("weight", weight)
        transposed = options.choice("layout", layout, ("IO", "OI")) == "oi"
        part = layers.Dense(
            weight=(matrix.T if transposed else matrix).copy(),
            bias=optional_snapshot("bias", bias),
            activation=options.activation("activation", activation),
        )
        self._parts = (part,)

    @classmethod
    def from_torch(
        cls, state_dict: Mapping[str, Any], prefix: str = "", *, activation: str = "identity"
    ) -> "Dense":
        """From the keys of an nn.Linear, under a prefix like "decoder.fc."."""
        weights = TorchWeights(state_dict, prefix)
        weight, bias = weights.take("weight"), weights.take_optional("bias")
        weights.refuse_leftovers("nn.Linear")
        return cls(weight, bias, activation=activation, layout="OI")


class Conv2d(Layer):
    """Convolution of NCHW images with a weight of [out, in / groups, height, width].

    `padding` is one number, (vertical, horizontal), ((top, bottom), (left, right)) or, as in ONNX,
    (top, left, bottom, right).
    """

    def __init__(
        self,
        weight: ArrayLike,
        bias: ArrayLike | None = None,
        *,
        stride: int | Sequence[int] = 1,
        padding: int | Sequence[int] | Sequence[Sequence[int]] = 0,
        activation: str = "identity",
        algorithm: str = "auto",
        groups: int = 1,
        dilation: int | Sequence[int] = 1,
    ) -> None:
        part = layers.Conv2d(
            weight=snapshot("weight", weight),
            bias=optional_snapshot("bias", bias),
            stride=options.pair("stride", stride, options.integer),
            padding=_sides(padding),
            activation=options.activation("activation", activation),
            algorithm=options.choice("algorithm", algorithm, _ALGORITHMS),
            groups=options.integer("groups", groups),
            dilation=options.pair("dilation", dilation, options.integer),
        )
        self._parts = (part,)

    @classmethod
    def from_torch(
        cls, state_dict: Mapping[str, Any], prefix: str = "", **options: Any
    ) -> "Conv2d":
        """From the keys of an nn.Conv2d. Give its stride, padding, groups and dilation too."""
        weights = TorchWeights(state_dict, prefix)
        weight, bias = weights.take("weight"), weights.take_optional("bias")
        weights.refuse_leftovers("nn.Conv2d")
        return cls(weight, bias, **options)


def _sides(padding: Any) -> Shape:
    axes = options.several(
        "padding", padding, lambda name, axis: options.several(name, axis, options.integer)
    )
    if len(axes) == 4 and all(len(side) == 1 for side in axes):
        return tuple(side[0] for side in axes)
    if len(axes) in (1, 2) and all(len(axis) in (1, 2) for axis in axes):
        return axes[0][0], axes[-1][0], axes[0][-1], axes[-1][-1]
    raise refuse(
        "padding", padding, "one number, (vertical, horizontal) or ((top, bottom), (left, right))"
    )


class Interpolate(Layer):
    """`Device.interpolate`, as a link of a chain."""

    def __init__(
        self,
        size: int | Sequence[int] | None = None,
        scale: float | Sequence[float] | None = None,
        *,
        mode: str = "bilinear",
        layout: str = "NCHW",
        like: str | None = None,
        align_corners: bool | None = None,
        antialias: bool | None = None,
        coordinates: str | None = None,
        rounding: str | None = None,
        cubic_coefficient: float | None = None,
        exclude_outside: bool | None = None,
    ) -> None:
        resize = options.resize(
            size,
            scale,
            mode,
            layout,
            like,
            align_corners,
            antialias,
            coordinates,
            rounding,
            cubic_coefficient,
            exclude_outside,
        )
        self._parts = (resize,)


class Crop(Layer):
    """Keeps `size` (height, width) from `offset` (top, left), or from the centre."""

    def __init__(
        self,
        size: int | Sequence[int],
        offset: Sequence[int] | None = None,
        *,
        layout: str = "NCHW",
    ) -> None:
        part = layers.Crop(
            size=options.pair("size", size, options.integer),
            offset=options.optional(options.pair, "offset", offset, options.integer),
            layout=options.choice("layout", layout, options.IMAGE_LAYOUTS),
        )
        self._parts = (part,)


class Transpose(Layer):
    """Reorders axes, as np.transpose does."""

    def __init__(self, axes: Sequence[int]) -> None:
        self._parts = (operators.Transpose(options.several("axes", axes, options.integer)),)


class Reshape(Layer):
    """Gives x a new shape, in which 0 is x's own extent on that axis and -1 is whatever is left."""

    def __init__(self, shape: Sequence[int]) -> None:
        self._parts = (operators.Reshape(options.several("shape", shape, options.integer)),)


class Softmax(Layer):
    """`Device.softmax`, as a link of a chain."""

    def __init__(self, axis: int = -1) -> None:
        self._parts = (operators.Softmax(options.integer("axis", axis)),)


class Expression(Layer):
    """`Device.evaluate` of the input, which is called x, and of named constants."""

    def __init__(self, text: str, /, **constants: ArrayLike) -> None:
        named = [layers.Named(snapshot(name, constants[name]), name) for name in sorted(constants)]
        self._parts = (layers.Expression(options.text("text", text), tuple(named)),)
