"""GRU and LSTM layers."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, TypeVar

from numpy.typing import ArrayLike

from .._arguments import options
from .._arguments.tensors import as_tensor
from .._contract.errors import InvalidArgument
from .._contract.layers import Recurrent
from .._contract.operators import Activation
from .._extras import import_extra
from .cells import GRU_FAMILY, LSTM_FAMILY, Family, describe, make_cell
from .keras_import import read_keras
from .layer import Layer
from .torch_import import read_torch

_Self = TypeVar("_Self", bound="_Recurrent")


class _Recurrent(Layer):
    _family: ClassVar[Family]

    @classmethod
    def from_torch(cls: type[_Self], state_dict: Mapping[str, Any], prefix: str = "") -> _Self:
        """From the keys of the PyTorch module or its Cell, under a prefix like "encoder.rnn."."""
        return cls._of(read_torch(cls._family, state_dict, prefix))

    @classmethod
    def from_onnx(cls: type[_Self], path_or_model: Any, node: str | None = None) -> _Self:
        """From the only such node of an ONNX graph, or the one named."""
        import_extra("onnx", "onnx", "from_onnx")
        from .onnx_import import read_onnx

        return cls._of(read_onnx(cls._family.name, path_or_model, node))

    @classmethod
    def _of(cls: type[_Self], description: Recurrent) -> _Self:
        layer = cls.__new__(cls)
        layer._parts = (description,)
        return layer

    def _describe(
        self,
        gate_order: str,
        reset_after: bool,
        direction: str,
        gate_activation: str,
        activation: str,
        cell_clip: float | None = None,
        **arrays: Any,
    ) -> None:
        direction = options.choice("direction", direction, ("forward", "reverse", "bidirectional"))
        sides = _both_directions(arrays) if direction == "bidirectional" else [arrays]
        curves = [
            Activation(options.activation("gate_activation", gate_activation)),
            Activation(options.activation("activation", activation)),
        ]
        cells = [
            make_cell(self._family, gate_order, **side, curves=curves, cell_clip=cell_clip)
            for side in sides
        ]
        self._parts = (describe(self._family, reset_after, direction, cells),)


def _both_directions(arrays: dict[str, Any]) -> list[dict[str, Any]]:
    sides: list[dict[str, Any]] = [dict.fromkeys(arrays), dict.fromkeys(arrays)]
    for name, value in arrays.items():
        if value is not None:
            array = as_tensor(name, value)
            if array.shape[:1] != (2,):
                raise InvalidArgument(
                    f"{name} has shape {array.shape}; a bidirectional layer needs a leading axis "
                    "of 2"
                )
            sides[0][name], sides[1][name] = array
    return sides


class GRU(_Recurrent):
    """A GRU from weights [3H, I] and [3H, H], whose gates are in an order like "zrn".

    z is the update gate, r the reset gate and n the candidate. With `reset_after`, r applies after
    the recurrent product, as in PyTorch.
    """

    _family = GRU_FAMILY

    def __init__(
        self,
        input_weight: ArrayLike,
        hidden_weight: ArrayLike,
        input_bias: ArrayLike | None = None,
        hidden_bias: ArrayLike | None = None,
        *,
        gate_order: str,
        reset_after: bool,
        activation: str = "tanh",
        gate_activation: str = "sigmoid",
        direction: str = "forward",
    ) -> None:
        self._describe(
            gate_order,
            options.flag("reset_after", reset_after),
            direction,
            gate_activation,
            activation,
            input_weight=input_weight,
            hidden_weight=hidden_weight,
            input_bias=input_bias,
            hidden_bias=hidden_bias,
        )

    @classmethod
    def from_keras(
        cls,
        weights: Sequence[ArrayLike],
        *,
        activation: str | None = "tanh",
        recurrent_activation: str | None = "sigmoid",
        reset_after: bool | None = None,
    ) -> "GRU":
        """From `get_weights()`. The bias's shape tells `reset_after`; with no bias, give it."""
        after = options.optional(options.flag, "reset_after", reset_after)
        return cls._of(read_keras(GRU_FAMILY, weights, activation, recurrent_activation, after))


class LSTM(_Recurrent):
    """An LSTM from weights [4H, I] and [4H, H], whose gates are in an order like "ifgo".

    `peepholes` is [3, H], for the input, forget and output gates. `projection` is [P, H], and makes
    the hidden weight [4H, P].
    """

    _family = LSTM_FAMILY

    def __init__(
        self,
        input_weight: ArrayLike,
        hidden_weight: ArrayLike,
        input_bias: ArrayLike | None = None,
        hidden_bias: ArrayLike | None = None,
        *,
        gate_order: str,
        activation: str = "tanh",
        gate_activation: str = "sigmoid",
        direction: str = "forward",
        peepholes: ArrayLike | None = None,
        projection: ArrayLike | None = None,
        cell_clip: float | None = None,
    ) -> None:
        self._describe(
            gate_order,
            False,
            direction,
            gate_activation,
            activation,
            options.optional(options.number, "cell_clip", cell_clip),
            input_weight=input_weight,
            hidden_weight=hidden_weight,
            input_bias=input_bias,
            hidden_bias=hidden_bias,
            peepholes=peepholes,
            projection=projection,
        )

    @classmethod
    def from_keras(
        cls,
        weights: Sequence[ArrayLike],
        *,
        activation: str | None = "tanh",
        recurrent_activation: str | None = "sigmoid",
    ) -> "LSTM":
        """From `get_weights()`."""
        return cls._of(read_keras(LSTM_FAMILY, weights, activation, recurrent_activation, False))
