"""The kernel methods, written once for the blocking and the asyncio device."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Generic, Literal, TypeVar, overload

from numpy.typing import ArrayLike

from ._arguments import options
from ._arguments.tensors import as_optional_tensor, as_tensor
from ._contract import requests
from ._contract.layers import Named
from ._contract.parts import check_parts
from ._contract.requests import Elementwise, Kernel

_SURELY_FEW_CHARACTERS = 1024  # an expression and names this short in all need no check

One = TypeVar("One")
Several = TypeVar("Several")


class Kernels(ABC, Generic[One, Several]):
    """Inputs are converted to float32 and never modified. docs/kernels.md has the formulas."""

    @abstractmethod
    def _one(self, request: Kernel) -> One: ...

    @abstractmethod
    def _several(self, request: Kernel) -> Several: ...

    def _unary(self, function: str, x: ArrayLike) -> One:
        return self._one(Elementwise(function, (as_tensor("x", x),)))

    def _binary(self, function: str, a: ArrayLike, b: ArrayLike) -> One:
        return self._one(Elementwise(function, (as_tensor("a", a), as_tensor("b", b))))

    def exp(self, x: ArrayLike) -> One:
        """e to the power of x."""
        return self._unary("exp", x)

    def log(self, x: ArrayLike) -> One:
        """The natural logarithm."""
        return self._unary("log", x)

    def sin(self, x: ArrayLike) -> One:
        """The sine of x, in radians."""
        return self._unary("sin", x)

    def cos(self, x: ArrayLike) -> One:
        """The cosine of x, in radians."""
        return self._unary("cos", x)

    def tanh(self, x: ArrayLike) -> One:
        """The hyperbolic tangent."""
        return self._unary("tanh", x)

    def sigmoid(self, x: ArrayLike) -> One:
        """1 / (1 + exp(-x))."""
        return self._unary("sigmoid", x)

    def relu(self, x: ArrayLike) -> One:
        """max(x, 0), passing NaN on."""
        return self._unary("relu", x)

    def sqrt(self, x: ArrayLike) -> One:
        """The square root."""
        return self._unary("sqrt", x)

    def abs(self, x: ArrayLike) -> One:
        """The absolute value."""
        return self._unary("abs", x)

    def neg(self, x: ArrayLike) -> One:
        """-x."""
        return self._unary("neg", x)

    def sincos(self, x: ArrayLike) -> Several:
        """(sin(x), cos(x))."""
        return self._several(Elementwise("sincos", (as_tensor("x", x),)))

    def add(self, a: ArrayLike, b: ArrayLike) -> One:
        """a + b."""
        return self._binary("add", a, b)

    def sub(self, a: ArrayLike, b: ArrayLike) -> One:
        """a - b."""
        return self._binary("sub", a, b)

    def mul(self, a: ArrayLike, b: ArrayLike) -> One:
        """a * b."""
        return self._binary("mul", a, b)

    def div(self, a: ArrayLike, b: ArrayLike) -> One:
        """a / b."""
        return self._binary("div", a, b)

    def pow(self, a: ArrayLike, b: ArrayLike) -> One:
        """a to the power of b, with C99's special cases."""
        return self._binary("pow", a, b)

    def minimum(self, a: ArrayLike, b: ArrayLike) -> One:
        """The lesser of a and b, passing NaN on."""
        return self._binary("minimum", a, b)

    def maximum(self, a: ArrayLike, b: ArrayLike) -> One:
        """The greater of a and b, passing NaN on."""
        return self._binary("maximum", a, b)

    def fma(self, a: ArrayLike, b: ArrayLike, c: ArrayLike) -> One:
        """a * b + c, rounded once."""
        operands = (as_tensor("a", a), as_tensor("b", b), as_tensor("c", c))
        return self._one(Elementwise("fma", operands))

    def evaluate(self, text: str, /, **variables: ArrayLike) -> One:
        """Arithmetic over the elementwise functions, like "a*exp(-b*b)", in a single pass."""
        named = tuple([Named(as_tensor(name, value), name) for name, value in variables.items()])
        request = requests.Evaluate(options.text("text", text), named)
        if len(text) + len("".join(variables)) > _SURELY_FEW_CHARACTERS:
            check_parts(request)
        return self._one(request)

    def add_bias(
        self, x: ArrayLike, bias: ArrayLike, start: int = 0, end: int | None = None
    ) -> One:
        """See x as [rows, width], and add bias[j] to column j for start <= j < min(end, width)."""
        request = requests.AddBias(
            x=as_tensor("x", x),
            bias=as_tensor("bias", bias),
            start=options.integer("start", start),
            end=options.optional(options.integer, "end", end),
        )
        return self._one(request)

    def dense(
        self,
        x: ArrayLike,
        weight: ArrayLike,
        bias: ArrayLike | None = None,
        *,
        activation: str = "identity",
    ) -> One:
        """activation(x @ weight + bias) over the last axis. The weight is [in, out]."""
        request = requests.Dense(
            x=as_tensor("x", x),
            weight=as_tensor("weight", weight),
            bias=as_optional_tensor("bias", bias),
            activation=options.activation("activation", activation),
        )
        return self._one(request)

    def softmax(self, x: ArrayLike, axis: int = -1) -> One:
        """exp(x - max) / sum along an axis."""
        return self._one(requests.Softmax(as_tensor("x", x), options.integer("axis", axis)))

    @overload
    def gru_step(
        self,
        gates: ArrayLike,
        hidden: ArrayLike | None,
        gate_weight: ArrayLike,
        state_weight: ArrayLike,
        bias: ArrayLike | None = None,
        *,
        return_gates: Literal[False] = False,
        **rules: Any,
    ) -> One: ...

    @overload
    def gru_step(
        self,
        gates: ArrayLike,
        hidden: ArrayLike | None,
        gate_weight: ArrayLike,
        state_weight: ArrayLike,
        bias: ArrayLike | None = None,
        *,
        return_gates: Literal[True],
        **rules: Any,
    ) -> Several: ...

    def gru_step(  # type: ignore[misc]
        self,
        gates: ArrayLike,
        hidden: ArrayLike | None,
        gate_weight: ArrayLike,
        state_weight: ArrayLike,
        bias: ArrayLike | None = None,
        *,
        origin_mode: bool = False,
        gate_activation: str = "sigmoid",
        activation: str = "tanh",
        return_gates: bool = False,
    ) -> One | Several:
        """One GRU step on projected gates [B, 3H], in the order update, reset, candidate.

        Returns the new hidden state, or with `return_gates`, that and the activated gates and
        reset * previous hidden. `hidden=None` means zeros.
        """
        request = requests.GruStep(
            gates=as_tensor("gates", gates),
            hidden=as_optional_tensor("hidden", hidden),
            gate_weight=as_tensor("gate_weight", gate_weight),
            state_weight=as_tensor("state_weight", state_weight),
            bias=as_optional_tensor("bias", bias),
            origin_mode=options.flag("origin_mode", origin_mode),
            gate_activation=options.activation("gate_activation", gate_activation),
            activation=options.activation("activation", activation),
            return_gates=options.flag("return_gates", return_gates),
        )
        return self._several(request) if return_gates else self._one(request)

    def lstm_step(
        self,
        gates: ArrayLike,
        hidden: ArrayLike | None,
        cell: ArrayLike | None,
        weight: ArrayLike,
        bias: ArrayLike | None = None,
        *,
        peepholes: ArrayLike | None = None,
        cell_clip: float | None = None,
    ) -> Several:
        """One LSTM step on projected gates [B, 4H], in the order candidate, input, forget, output.

        Returns (hidden, cell).
        """
        request = requests.LstmStep(
            gates=as_tensor("gates", gates),
            hidden=as_optional_tensor("hidden", hidden),
            cell=as_optional_tensor("cell", cell),
            weight=as_tensor("weight", weight),
            bias=as_optional_tensor("bias", bias),
            peepholes=as_optional_tensor("peepholes", peepholes),
            cell_clip=options.optional(options.number, "cell_clip", cell_clip),
        )
        return self._several(request)

    def interpolate(
        self,
        x: ArrayLike,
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
    ) -> One:
        """Resize images to `size`, which is (height, width), or by `scale`. uint8 stays uint8.

        `like` names a library to match. A rule left at None follows it, or else the default.
        """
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
        return self._one(requests.Interpolate(as_tensor("x", x, keep_uint8=True), resize))

    def winograd_weights(
        self,
        weight: ArrayLike,
        *,
        tile: int = 2,
        layout: str = "HWIO",
        row_stride: int | None = None,
        matrix_stride: int | None = None,
    ) -> One:
        """Transform 3x3 weights to [(tile + 2)**2, in, out]; with strides, to the flat buffer."""
        request = requests.WinogradWeights(
            weight=as_tensor("weight", weight),
            tile=options.integer("tile", tile),
            layout=options.choice("layout", layout, ("HWIO", "OIHW")),
            row_stride=options.optional(options.integer, "row_stride", row_stride),
            matrix_stride=options.optional(options.integer, "matrix_stride", matrix_stride),
        )
        return self._one(request)
