"""Layers that have no state."""

from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from .. import _options as options
from .._tensors import as_tensor, optional_snapshot, snapshot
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
        fields = {
            "weight": (matrix.T if transposed else matrix).copy(),
            "bias": optional_snapshot("bias", bias),
            "activation": options.activation("activation", activation),
        }
        self._parts = [{"dense": fields}]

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
    """Convolution of NCHW images with an OIHW weight.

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
    ) -> None:
        fields = {
            "weight": snapshot("weight", weight),
            "bias": optional_snapshot("bias", bias),
            "stride": options.pair("stride", stride, options.integer),
            "padding": _sides(padding),
            "activation": options.activation("activation", activation),
            "algorithm": options.choice("algorithm", algorithm, _ALGORITHMS),
        }
        self._parts = [{"conv2d": fields}]


def _sides(padding: Any) -> list[int]:
    axes = options.several(
        "padding", padding, lambda name, axis: options.several(name, axis, options.integer)
    )
    if len(axes) == 4 and all(len(side) == 1 for side in axes):
        return [side[0] for side in axes]
    if len(axes) in (1, 2) and all(len(axis) in (1, 2) for axis in axes):
        return [axes[0][0], axes[-1][0], axes[0][-1], axes[-1][-1]]
    raise options.refuse(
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
        self._parts = [{"interpolate": resize}]


class Crop(Layer):
    """Keeps `size` (height, width) from `offset` (top, left), or from the centre."""

    def __init__(
        self,
        size: int | Sequence[int],
        offset: Sequence[int] | None = None,
        *,
        layout: str = "NCHW",
    ) -> None:
        fields = {
            "size": options.pair("size", size, options.integer),
            "offset": options.optional(options.pair, "offset", offset, options.integer),
            "layout": options.choice("layout", layout, options.IMAGE_LAYOUTS),
        }
        self._parts = [{"crop": fields}]


class Transpose(Layer):
    """Reorders axes, as np.transpose does."""

    def __init__(self, axes: Sequence[int]) -> None:
        self._parts = [{"transpose": {"axes": options.several("axes", axes, options.integer)}}]


class Softmax(Layer):
    """`Device.softmax`, as a link of a chain."""

    def __init__(self, axis: int = -1) -> None:
        self._parts = [{"softmax": {"axis": options.integer("axis", axis)}}]


class Expression(Layer):
    """`Device.evaluate` of the input, which is called x, and of named constants."""

    def __init__(self, text: str, /, **constants: ArrayLike) -> None:
        named = [
            {"name": name, "value": snapshot(name, value)}
            for name, value in sorted(constants.items())
        ]
        self._parts = [{"expression": {"text": options.text("text", text), "constants": named}}]
