"""The state of one stream, wherever it runs."""

import math
from collections.abc import Sequence

import numpy as np

from neonrpc import InvalidArgument
from neonrpc._tensors import Array

from .backend import Context
from .model import Model, Schedule, is_same_state
from .operators.plan import Plan, Shape, float_bytes
from .operators.shapes import wrong_shape


def check_streamable(model: Model, state: Sequence[Array]) -> None:
    if not model.recurrent:
        raise InvalidArgument(
            "the model has no recurrent layer, so it has no state to stream; call it instead"
        )
    for layer in model.recurrent:
        if layer.direction != "forward":
            raise InvalidArgument(
                f"a {layer.direction} layer needs the whole sequence, so it cannot stream"
            )
    shapes = _state_shapes(model, ())
    if state and len(state) != len(shapes):
        raise InvalidArgument(f"state has {len(state)} arrays; the model needs {len(shapes)}")
    for array, (cells, size) in zip(state, shapes, strict=False):
        batch = array.size // (cells * size)
        if array.shape != (0,) and not is_same_state(array.shape, (cells, batch, size)):
            raise wrong_shape(
                "state", array.shape, f"({cells}, batch, {size}) or ({cells}, {size})"
            )


def _state_shapes(model: Model, batch: Shape) -> list[Shape]:
    return [shape for layer in model.recurrent for shape in layer.state_shapes(batch)]


class Session:
    """Each method is named after a part of StreamRequest, and plans it.

    The state changes only when a plan has run to its end.
    """

    def __init__(self, model: Model, state: Sequence[Array]) -> None:
        check_streamable(model, state)
        self._model = model
        self._state = [array.copy() for array in state]
        self._shapes = _state_shapes(model, ())  # of the latest state, for when it is all zeros
        self._checked: Schedule | None = None  # a schedule known to suit the state

    @property
    def state_bytes(self) -> int:
        return sum(array.nbytes for array in self._state)

    def feed(self, x: Array) -> Plan:
        schedule = self._checked
        if schedule is None or schedule.shape != x.shape or schedule.itemsize != x.itemsize:
            schedule = self._model.schedule(x)
            self._check(schedule)

        def run(context: Context) -> list[Array]:
            y, *self._state = schedule.run(context, x, self._state, None)
            self._checked, self._shapes = schedule, schedule.state_shapes
            return [y]

        y_bytes, *state_bytes = schedule.output_bytes
        return Plan([y_bytes], schedule.scratch_bytes + sum(state_bytes), run)

    def _check(self, schedule: Schedule) -> None:
        for index, stage in enumerate(schedule.stages):
            if stage.mixes_time:
                name = self._model.names[index]
                raise InvalidArgument(
                    f"layer {index} ({name}) works across the time axis, so it cannot stream"
                )
        try:
            schedule.check(self._state, None)
        except InvalidArgument as error:
            raise InvalidArgument(
                f"the batch differs from the stream's; use feed() for several steps, "
                f"or reset() for a new batch: {error}"
            ) from None

    def read_state(self) -> Plan:
        held = self._state or [np.empty(0, np.float32)] * len(self._shapes)
        pairs = zip(held, self._shapes, strict=True)
        # Parts that were left out take the batch of those that were given.
        batch = max(array.size // (shape[0] * shape[-1]) for array, shape in pairs)
        zeros = _state_shapes(self._model, (batch,) * (batch > 1)) if batch else self._shapes
        shapes = [
            array.shape if array.size else shape for array, shape in zip(held, zeros, strict=True)
        ]

        def run(context: Context) -> list[Array]:
            return [
                array.copy() if array.size else np.zeros(shape, np.float32)
                for array, shape in zip(held, shapes, strict=True)
            ]

        return Plan([float_bytes(math.prod(shape)) for shape in shapes], 0, run)

    def reset(self, state: Sequence[Array] = ()) -> Plan:
        check_streamable(self._model, state)

        def run(context: Context) -> list[Array]:
            self._state, self._checked = [array.copy() for array in state], None
            return []

        return Plan([], sum(array.nbytes for array in state), run)
