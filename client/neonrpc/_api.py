"""The package's public names."""

from ._contract.errors import (
    DeadlineExceeded,
    Error,
    InvalidArgument,
    LimitExceeded,
    Overloaded,
    StateLost,
    Unauthenticated,
    Unavailable,
)
from ._contract.results import Info, Timing
from ._contract.version import __version__
from ._device import Device, connect, local
from ._layers.feedforward import (
    Conv2d,
    Crop,
    Dense,
    Expression,
    Interpolate,
    Reshape,
    Softmax,
    Transpose,
)
from ._layers.graph import Graph
from ._layers.layer import Layer, Sequential
from ._layers.pictures import Decode, Detections, Letterbox, TopK
from ._layers.recurrent import GRU, LSTM
from ._layers.sound import ISTFT, STFT, Frames, LogMel
from ._model import Model
from ._report import Report
from ._stream import Stream

__all__ = [
    "GRU",
    "ISTFT",
    "LSTM",
    "STFT",
    "Conv2d",
    "Crop",
    "DeadlineExceeded",
    "Decode",
    "Dense",
    "Detections",
    "Device",
    "Error",
    "Expression",
    "Frames",
    "Graph",
    "Info",
    "Interpolate",
    "InvalidArgument",
    "Layer",
    "Letterbox",
    "LimitExceeded",
    "LogMel",
    "Model",
    "Overloaded",
    "Report",
    "Reshape",
    "Sequential",
    "Softmax",
    "StateLost",
    "Stream",
    "Timing",
    "TopK",
    "Transpose",
    "Unauthenticated",
    "Unavailable",
    "__version__",
    "connect",
    "local",
]
