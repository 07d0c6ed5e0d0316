"""Operators validate their arguments, state their memory need and run their kernel.

Typed RPCs, layers, streams and `local()` all go through them. They know nothing of gRPC.
"""

from collections.abc import Callable

from .add_bias import add_bias
from .conv2d import Conv2d
from .dense import Dense, dense
from .elementwise import Expression, elementwise, evaluate
from .interpolate import Interpolate, interpolate
from .plan import Layer, Plan
from .rearrange import Crop, Transpose
from .recurrent import Recurrent
from .recurrent_step import gru_step, lstm_step
from .softmax import Softmax, softmax
from .winograd import winograd_weights

# Keyed by the field names of TransferRequest and Layer. Each takes its message's fields as
# keywords; a kernel takes the number of threads first.
KERNELS: dict[str, Callable[..., Plan]] = {
    "elementwise": elementwise,
    "evaluate": evaluate,
    "add_bias": add_bias,
    "dense": dense,
    "softmax": softmax,
    "gru_step": gru_step,
    "lstm_step": lstm_step,
    "interpolate": interpolate,
    "winograd_weights": winograd_weights,
}

LAYERS: dict[str, Callable[..., Layer]] = {
    "dense": Dense,
    "conv2d": Conv2d,
    "recurrent": Recurrent,
    "interpolate": Interpolate,
    "crop": Crop,
    "transpose": Transpose,
    "softmax": Softmax,
    "expression": Expression,
}
