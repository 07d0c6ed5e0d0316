"""The state of one stream, wherever it runs."""

import math
from collections.abc import Sequence

from neonrpc._contract.errors import InvalidArgument, refuse
from neonrpc._contract.requests import Feed, Open, ReadState, Reset, StreamStep
from neonrpc._contract.results import Result
from neonrpc._contract.tensors import Array, Shape, with_extent, wrong_shape

from ..backend import Context
from ..compiler.chain import Chain, Schedule
from ..operators.layer import StateSlot
from .job import Again, Job
from .runs import run_schedule, signature


def _fixed_batch(model: Chain) -> Shape:
    if model.lanes:
        return (model.lanes,)
    return max((layer.stored_batch for layer in model.recurrent), default=())


def _batch_of(array: Array, slot: StateSlot) -> int:
    return 0 if slot.name is not None else array.size // (slot.shape[0] * slot.shape[-1])


def _check_start(model: Chain, state: Sequence[Array]) -> None:
    for layer in model.recurrent:
        if layer.direction != "forward":
            raise InvalidArgument(
                f"a {layer.direction} layer needs the whole sequence, so it cannot stream"
            )
    slots = model.slots(_fixed_batch(model))
    if state and len(state) != len(slots):
        raise InvalidArgument(f"state has {len(state)} arrays; the model needs {len(slots)}")
    for array, slot in zip(state, slots, strict=False):
        if array.shape == (0,):
            continue
        if slot.name is not None or model.lanes:
            if not slot.accepts(array.shape):
                raise wrong_shape(slot.label, array.shape, slot.shape)
            continue
        cells, size = slot.shape[0], slot.shape[-1]
        if not slot._replace(shape=(cells, _batch_of(array, slot), size)).accepts(array.shape):
            raise wrong_shape(
                "state", array.shape, f"({cells}, batch, {size}) or ({cells}, {size})"
            )


def _check_lanes(model: Chain, request: Reset) -> None:
    if not model.lanes:
        raise InvalidArgument("lanes was given, but the stream was opened without lanes=")
    if not 0 <= min(request.lanes) <= max(request.lanes) < model.lanes:
        raise refuse("lanes", list(request.lanes), f"numbers from 0 to {model.lanes - 1}")
    slots = model.slots((model.lanes,))
    if request.state and len(request.state) != len(slots):
        raise InvalidArgument(
            f"state has {len(request.state)} arrays; the model needs {len(slots)}"
        )
    for array, slot in zip(request.state, slots, strict=False):
        chosen = with_extent(slot.shape, slot.lane_axis, len(request.lanes))
        if array.shape not in ((0,), slot.shape, chosen):
            raise wrong_shape(
                slot.label, array.shape, f"{chosen}, or {slot.shape} for all the lanes"
            )


class Session:
    """The state changes only when a job has run to its end. One request is planned at a time."""

    def __init__(self) -> None:
        self.state: tuple[Array, ...] = ()
        self._slots: list[StateSlot] | None = (
            None  # of the latest step, for when the state is reset
        )
        self._schedule: Schedule | None = None  # of the step that is planned
        self._suits: list[StateSlot] | None = None  # slots that the state is known to fill

    @property
    def state_bytes(self) -> int:
        return sum([array.nbytes for array in self.state])

    def plan(self, request: Open | StreamStep, model: Chain) -> Job:
        if type(request) is Feed:
            return self._plan_feed(request, model)
        if isinstance(request, ReadState):
            sizes = [4 * math.prod(slot.shape) for slot in self._current_slots(model)]
            return Job(sum(sizes), sizes, self._read)
        assert isinstance(request, Open | Reset)
        if isinstance(request, Reset) and request.lanes:
            _check_lanes(model, request)
            size = sum(4 * math.prod(slot.shape) for slot in self._current_slots(model))
            return Job(2 * size, (), self._reset_lanes)
        _check_start(model, request.state)
        return Job(2 * sum(array.nbytes for array in request.state), (), self._start)

    def _plan_feed(self, request: Feed, model: Chain) -> Job:
        schedule = self._schedule = model.schedule(signature(request, 0, model.repeats))
        if schedule.slots is not self._suits:
            self._check(schedule, request)
        compiled = schedule.compiled
        return Job(model.need(schedule), compiled.output_bytes[: schedule.results], self._feed)

    def _check(self, schedule: Schedule, request: Feed) -> None:
        if schedule.unstreamable:
            raise InvalidArgument(
                f"{schedule.unstreamable} works across the time axis, so it cannot stream"
            )
        try:
            if self.state:
                schedule.check_state(self.state, request.x.shape)
        except InvalidArgument as error:
            raise InvalidArgument(
                f"the batch differs from the stream's; use feed() for several steps, "
                f"or reset() for a new batch: {error}"
            ) from None

    def _feed(self, context: Context, request: Feed, model: Chain) -> Result:
        schedule, self._schedule = self._schedule, None
        assert schedule
        if schedule.slots is self._suits:
            arguments = (request.x, *request.more_inputs, *self.state)
        else:
            arguments = schedule.arguments((request.x, *request.more_inputs), self.state)
        outputs = run_schedule(context, model, schedule, arguments)
        self.state = outputs[schedule.results :]
        self._slots = self._suits = schedule.slots
        return Result(outputs[: schedule.results])

    def again(self, request: Feed, model: Chain) -> Again | None:
        """For a feed that has just run. It holds until the state is next set."""
        schedule = model.kept_schedule(signature(request, 0, model.repeats))
        if schedule is None or schedule.slots is not self._suits:
            return None
        run, results = schedule.compiled.run, schedule.results

        def feed(context: Context, inputs: tuple[Array, ...]) -> Sequence[Array]:
            outputs = run(context, inputs + self.state)
            self.state = outputs[results:]
            return outputs[:results]

        return feed

    def _current_slots(self, model: Chain) -> list[StateSlot]:
        slots = self._slots or model.slots(_fixed_batch(model))
        # Parts that were left out take the batch of those that were given.
        batch = max(map(_batch_of, self.state, slots), default=0)
        return model.slots(_fixed_batch(model) or (batch,) * (batch > 1)) if batch else slots

    def _read(self, context: Context, request: ReadState, model: Chain) -> Result:
        slots = self._current_slots(model)
        if not self.state:
            return Result([slot.initial_array() for slot in slots])
        pairs = zip(self.state, slots, strict=True)
        return Result(
            [array.copy() if array.size else slot.initial_array() for array, slot in pairs]
        )

    def _start(self, context: Context, request: Open | Reset, model: Chain) -> Result:
        self.state, self._suits = tuple(array.copy() for array in request.state), None
        return Result()

    def _reset_lanes(self, context: Context, request: Reset, model: Chain) -> Result:
        slots, lanes = self._current_slots(model), list(request.lanes)
        current = self._read(context, ReadState(), model).outputs
        state = tuple(array.reshape(slot.shape) for array, slot in zip(current, slots, strict=True))
        for index, (array, slot) in enumerate(zip(state, slots, strict=True)):
            given = request.state[index] if request.state else None
            source = given if given is not None and given.size else slot.initial_array()
            if source.shape == slot.shape:
                source = source.take(lanes, slot.lane_axis)
            array.swapaxes(0, slot.lane_axis)[lanes] = source.swapaxes(0, slot.lane_axis)
        self.state, self._suits = state, None
        return Result()
