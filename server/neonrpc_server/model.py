"""A chain of layers: planned for a shape of input, then run in one call."""

import hashlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from neonrpc import InvalidArgument, LimitExceeded
from neonrpc._tensors import Array
from neonrpc._transport import Fields

from .backend import Context, native
from .limits import MAX_CHAIN_LAYERS
from .operators import LAYERS
from .operators.plan import Layer, Shape, Stage, float_bytes
from .operators.recurrent import Recurrent
from .operators.shapes import wrong_shape

_BYTES_PER_LAYER = 4096  # of Python objects, so that even a model without weights has a size
_ZEROS = (0,)  # the shape that stands for a state of zeros


def content_id(description: Any) -> str:
    """A name that depends on nothing but a model's layers and weights."""
    digest = hashlib.sha256()

    def absorb(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            digest.update(value.reshape(-1).data)
            return value.shape
        if isinstance(value, dict):
            return {key: absorb(item) for key, item in value.items()}
        return [absorb(item) for item in value] if isinstance(value, list) else value

    outline = repr(absorb(description)).encode()
    return hashlib.sha256(digest.digest() + outline).hexdigest()


def _in_layer(error: InvalidArgument, index: int, names: Sequence[str]) -> InvalidArgument:
    return error if len(names) == 1 else InvalidArgument(f"layer {index} ({names[index]}): {error}")


class Model:
    def __init__(self, threads: int, layers: Sequence[Fields] = ()) -> None:
        if len(layers) > MAX_CHAIN_LAYERS:
            raise LimitExceeded(
                f"the chain has {len(layers)} layers; the limit is {MAX_CHAIN_LAYERS}"
            )
        if not layers or not all(layers):
            raise InvalidArgument("layers must not be empty, and each must be of a known kind")
        self.threads = threads
        self.names = [next(iter(layer)) for layer in layers]
        self.layers: list[Layer] = []
        for index, name in enumerate(self.names):
            try:
                self.layers.append(LAYERS[name](**layers[index][name]))
            except InvalidArgument as error:
                raise _in_layer(error, index, self.names) from None
        self.recurrent = [layer for layer in self.layers if isinstance(layer, Recurrent)]
        self.resident_bytes = sum(layer.resident_bytes + _BYTES_PER_LAYER for layer in self.layers)
        self.packing_bytes = max(layer.packing_bytes for layer in self.layers)
        self._latest: Schedule | None = None

    def pack(self, context: Context) -> None:
        for layer in self.layers:
            context.stop_if_cancelled()
            layer.pack(context)

    def schedule(self, x: Array) -> "Schedule":
        """Callers tend to repeat one shape, so the latest schedule is kept."""
        latest = self._latest
        if latest is None or latest.shape != x.shape or latest.itemsize != x.itemsize:
            latest = self._latest = Schedule(self, x.shape, x.itemsize)
        return latest


class Schedule:
    """A model's stages for one shape and type of input. It holds no tensors."""

    def __init__(self, model: Model, shape: Shape, itemsize: int) -> None:
        self.shape, self.itemsize = shape, itemsize
        self.stages: list[Stage] = []
        self.state_shapes: list[Shape] = []
        self.tensor_bytes = [math.prod(shape) * itemsize]  # of x, and after each layer
        self._sequences: list[Shape] = []  # time and batch at each recurrent layer
        self._links: list[tuple[bool, Any, int]] = []  # whether to widen, the kernel, state arrays
        self.scratch_bytes = held = 0
        for index, layer in enumerate(model.layers):
            try:
                stage = layer.plan(model.threads, shape)
            except InvalidArgument as error:
                raise _in_layer(error, index, model.names) from None
            widens = itemsize == 1 and not layer.keeps_uint8
            if widens:
                itemsize, held = 4, held + float_bytes(*shape)
            states = layer.state_shapes(shape[1:-1]) if isinstance(layer, Recurrent) else []
            if states:
                self._sequences.append(shape[:-1])
            self.stages.append(stage)
            self.state_shapes += states
            self._links.append((widens, stage.run, len(states)))
            shape, size = stage.shape, math.prod(stage.shape) * itemsize
            if max(size, *shape, 0) >= 2**48:
                raise LimitExceeded(
                    f"a layer's output would have shape {shape}, beyond any --max-tensor"
                )
            is_last = index == len(model.layers) - 1
            self.scratch_bytes = max(
                self.scratch_bytes, held + stage.scratch_bytes + (0 if is_last else size)
            )
            held = size
            self.tensor_bytes.append(size)
        self.output_bytes = [held] + [float_bytes(*state) for state in self.state_shapes]

    def check(self, state: Sequence[Array], lengths: Sequence[int] | None) -> None:
        if state and len(state) != len(self.state_shapes):
            raise InvalidArgument(
                f"state has {len(state)} arrays; the model needs {len(self.state_shapes)}"
            )
        for array, shape in zip(state, self.state_shapes, strict=False):
            if (
                array.shape != shape
                and array.shape != _ZEROS
                and not is_same_state(array.shape, shape)
            ):
                raise wrong_shape("state", array.shape, f"{shape} for x of shape {self.shape}")
        if lengths is not None:
            self._check_lengths(lengths)

    def _check_lengths(self, lengths: Sequence[int]) -> None:
        if not self._sequences:
            raise InvalidArgument("lengths was given, but the model has no recurrent layer")
        for steps, *batch in self._sequences:
            if len(lengths) != math.prod(batch):
                raise InvalidArgument(
                    f"lengths has {len(lengths)} entries; the batch has {math.prod(batch)}"
                )
            if lengths and not 0 <= min(lengths) <= max(lengths) <= steps:
                raise InvalidArgument(
                    f"lengths runs from {min(lengths)} to {max(lengths)}; expected 0 to {steps}"
                )

    def run(
        self,
        context: Context,
        x: Array,
        state: Sequence[Array],
        lengths: Sequence[int] | None,
        lap: Callable[[], None] | None = None,
    ) -> list[Array]:
        """Returns y and the final state. `lap` is called after each layer."""
        outputs = [x]
        for widens, run, arrays in self._links:
            if widens:
                x = native.to_floats(x)
            if arrays:
                used = len(outputs) - 1
                x, *final = run(context, x, state[used : used + arrays], lengths)
                outputs += final
            else:
                x = run(context, x)
            if lap:
                lap()
        outputs[0] = x
        return outputs


def is_same_state(given: Shape, wanted: Shape) -> bool:
    """A state may leave out its axis of cells or of the batch when that has one entry."""
    cells, batch, size = wanted[0], math.prod(wanted[1:-1]), wanted[-1]
    forms: list[Shape] = [(cells, batch, size)]
    forms += [(cells, size)] if batch == 1 else []
    forms += [(batch, size)] if cells == 1 else []
    forms += [(size,)] if cells == batch == 1 else []
    return given in forms
