"""Everything that a device can be asked. Each mirrors its message in neonrpc.proto.

None is changed once made. They are not frozen only because that would slow every small call.
"""

from dataclasses import dataclass
from typing import TypeAlias

from .layers import Model, Named
from .operators import Resize
from .tensors import Array, Shape

MAX_LENGTHS = 1 << 18
MAX_NAME = 64  # characters, of a model's


@dataclass(slots=True, eq=False)
class Elementwise:
    function: str
    operands: tuple[Array, ...] = ()


@dataclass(slots=True, eq=False)
class Evaluate:
    text: str = ""
    variables: tuple[Named, ...] = ()


@dataclass(slots=True, eq=False)
class AddBias:
    x: Array
    bias: Array
    start: int = 0
    end: int | None = None


@dataclass(slots=True, eq=False)
class Dense:
    x: Array
    weight: Array
    bias: Array | None = None
    activation: str = "identity"


@dataclass(slots=True, eq=False)
class Softmax:
    x: Array
    axis: int = -1


@dataclass(slots=True, eq=False, kw_only=True)
class GruStep:
    gates: Array
    hidden: Array | None = None
    gate_weight: Array
    state_weight: Array
    bias: Array | None = None
    origin_mode: bool = False
    gate_activation: str = "sigmoid"
    activation: str = "tanh"
    return_gates: bool = False


@dataclass(slots=True, eq=False, kw_only=True)
class LstmStep:
    gates: Array
    hidden: Array | None = None
    cell: Array | None = None
    weight: Array
    bias: Array | None = None
    peepholes: Array | None = None
    cell_clip: float | None = None


@dataclass(slots=True, eq=False)
class Interpolate:
    x: Array
    resize: Resize


@dataclass(slots=True, eq=False)
class WinogradWeights:
    weight: Array
    tile: int = 2
    layout: str = "hwio"
    row_stride: int | None = None
    matrix_stride: int | None = None


Kernel: TypeAlias = (
    Elementwise
    | Evaluate
    | AddBias
    | Dense
    | Softmax
    | GruStep
    | LstmStep
    | Interpolate
    | WinogradWeights
)


@dataclass(slots=True, eq=False)
class Load:
    model: Model | None = None
    model_id: str = ""
    name: str = ""
    holder: int = 0


@dataclass(slots=True, eq=False)
class Unload:
    model_id: str = ""
    holder: int = 0


@dataclass(slots=True, eq=False)
class Describe:
    model_name: str = ""


@dataclass(slots=True, eq=False)
class Infer:
    model: Model
    shape: Shape = ()


@dataclass(slots=True, eq=False)
class Run:
    x: Array
    state: tuple[Array, ...] = ()
    lengths: tuple[int, ...] = ()
    more_inputs: tuple[Array, ...] = ()
    model_id: str = ""
    model: Model | None = None
    name: str = ""
    holder: int = 0
    model_name: str = ""
    outline_id: str = ""


@dataclass(slots=True, eq=False)
class Bench:
    call: "Call"
    seconds: float = 1.0
    threads: int | None = None
    profile: bool = False
    period: float = 0.0


Call: TypeAlias = Kernel | Load | Infer | Run | Bench


@dataclass(slots=True, eq=False)
class Open:
    state: tuple[Array, ...] = ()
    model_id: str = ""
    model: Model | None = None
    name: str = ""
    holder: int = 0
    model_name: str = ""
    outline_id: str = ""
    lanes: int = 0


@dataclass(slots=True, eq=False)
class Feed:
    x: Array
    more_inputs: tuple[Array, ...] = ()
    series: int = 0


@dataclass(slots=True, eq=False)
class ReadState:
    pass


@dataclass(slots=True, eq=False)
class Reset:
    state: tuple[Array, ...] = ()
    lanes: tuple[int, ...] = ()


StreamStep: TypeAlias = Feed | ReadState | Reset
Request: TypeAlias = Call | Open | StreamStep
