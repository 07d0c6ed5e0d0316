"""Descriptions of layers, and of the chain that every model is. Each mirrors its message."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from .graph import Graph
from .operators import Activation, Reshape, Resize, Softmax, Transpose
from .pictures import Decode, Detections, Letterbox, TopK
from .sound import Frames, Istft, LogMel, Stft
from .tensors import Array, Shape

PRECISIONS = ("float32", "float16", "int8")
ARITHMETICS = ("float32", "float16")
NARROWED_FROM = 16384  # weights; a smaller matrix stays float32


@dataclass(slots=True, eq=False)
class Named:
    value: Array
    name: str = ""


@dataclass(frozen=True, slots=True, eq=False)
class Dense:
    weight: Array
    bias: Array | None = None
    activation: str = "identity"


@dataclass(frozen=True, slots=True, eq=False)
class Conv2d:
    weight: Array
    bias: Array | None = None
    stride: Shape = (1, 1)
    padding: Shape = (0, 0, 0, 0)
    activation: str = "identity"
    algorithm: str = "auto"
    groups: int = 1
    dilation: Shape = (1, 1)


@dataclass(frozen=True, slots=True, eq=False)
class Cell:
    input_weight: Array
    hidden_weight: Array
    input_bias: Array | None = None
    hidden_bias: Array | None = None
    gate_activation: str = "sigmoid"
    activation: str = "tanh"
    output_activation: str | None = None
    peepholes: Array | None = None
    projection: Array | None = None
    cell_clip: float | None = None
    curves: tuple[Activation, ...] = ()


@dataclass(frozen=True, slots=True, eq=False)
class Recurrent:
    kind: str
    direction: str = "forward"
    cells: tuple[Cell, ...] = ()
    initial_state: tuple[Array, ...] = ()


@dataclass(frozen=True, slots=True)
class Crop:
    size: Shape = ()
    offset: Shape | None = None
    layout: str = "nchw"


@dataclass(frozen=True, slots=True, eq=False)
class Expression:
    text: str = ""
    constants: tuple[Named, ...] = ()


PictureLayer: TypeAlias = Decode | Letterbox | Detections | TopK
SoundLayer: TypeAlias = Frames | Stft | Istft | LogMel
Layer: TypeAlias = (
    Dense
    | Conv2d
    | Recurrent
    | Resize
    | Crop
    | Transpose
    | Softmax
    | Expression
    | Reshape
    | Graph
    | PictureLayer
    | SoundLayer
)


@dataclass(frozen=True, slots=True, eq=False)
class Model:
    layers: tuple[Layer, ...] = ()
    lanes: int = 0
    precision: str = "float32"
    arithmetic: str = "float32"


MOVERS = (Crop, Reshape, Transpose)  # these layers change no value, so they keep any type
_FRAMERS = (Frames, Stft, LogMel)


def takes_samples(layers: Sequence[object]) -> bool:
    """Whether the caller's own values are cut into frames of sound."""
    return isinstance(next((each for each in layers if not isinstance(each, MOVERS)), 0), _FRAMERS)


def takes_jpeg(layers: Sequence[object]) -> bool:
    return isinstance(layers[0], Decode) and layers[0].format == "jpeg"


def leads_with_time(layers: Sequence[object]) -> bool:
    """Whether x is a recurrent layer's sequence, so that a stream's step lacks its first axis."""
    kinds = (Recurrent, Decode, *_FRAMERS)
    return isinstance(next((each for each in layers if isinstance(each, kinds)), 0), Recurrent)
