"""The state of one stream, wherever it runs."""

from collections.abc import Iterator, Sequence

import numpy as np

from neonrpc._contract.errors import InvalidArgument, refuse
from neonrpc._contract.requests import Feed, Open, ReadState, Reset, StreamStep
from neonrpc._contract.results import Result
from neonrpc._contract.tensors import Array, Shape, with_extent, wrong_shape

from ..compiler.front_end.chain import Chain
from ..compiler.front_end.layers import StateType
from ..compiler.target import Payer
from ..limits import Limits
from .job import Job
from .model import Model, check_stackable, data_bytes
from .plan import Plan
from .state import (
    INITIAL,
    accepts,
    check_dtypes,
    check_masks,
    check_state,
    completed,
    initial_array,
    label,
    state_bytes,
)


def _fixed_batch(chain: Chain) -> Shape:
    if chain.lanes:
        return (chain.lanes,)
    return max((layer.stored_batch for layer in chain.recurrent), default=())


def _batch_of(array: Array, state: StateType) -> int:
    return 0 if state.name is not None else array.size // (state.shape[0] * state.shape[-1])


def _lane_axis(state: StateType) -> int:
    return 1 if state.name is None else 0


def _check_start(chain: Chain, arrays: Sequence[Array]) -> None:
    for layer in chain.recurrent:
        if layer.direction != "forward":
            raise InvalidArgument(
                f"a {layer.direction} layer needs the whole sequence, so it cannot stream"
            )
    states = chain.states(_fixed_batch(chain))
    check_dtypes(arrays, states)
    for array, state in zip(arrays, states, strict=False):
        if array.shape == INITIAL:
            continue
        if state.name is not None or chain.lanes:
            if not accepts(state, array.shape):
                raise wrong_shape(label(state), array.shape, state.shape)
            continue
        cells, size = state.shape[0], state.shape[-1]
        if not accepts(state._replace(shape=(cells, _batch_of(array, state), size)), array.shape):
            raise wrong_shape(
                "state", array.shape, f"({cells}, batch, {size}) or ({cells}, {size})"
            )


def _check_lanes(chain: Chain, request: Reset) -> None:
    if not chain.lanes:
        raise InvalidArgument("lanes was given, but the stream was opened without lanes=")
    if not 0 <= min(request.lanes) <= max(request.lanes) < chain.lanes:
        raise refuse("lanes", list(request.lanes), f"numbers from 0 to {chain.lanes - 1}")
    states = chain.states((chain.lanes,))
    check_dtypes(request.state, states)
    for array, state in zip(request.state, states, strict=False):
        chosen = with_extent(state.shape, _lane_axis(state), len(request.lanes))
        if array.shape not in (INITIAL, state.shape, chosen):
            raise wrong_shape(
                label(state), array.shape, f"{chosen}, or {state.shape} for all the lanes"
            )


def _goes_singly(request: Feed, model: Model) -> bool:
    return model.feeds_singly and request.x.ndim > 1 and len(request.x) > 1


def _singly(request: Feed) -> Iterator[Feed]:
    return (Feed(x[None], request.more_inputs) for x in request.x)


class Session:
    """The state changes only when a job has run to its end."""

    def __init__(self, limits: Limits) -> None:
        self.state: tuple[Array, ...] = ()
        self.fills: Sequence[StateType] | None = None  # a plan's states, if the state is just those
        self._latest: Sequence[StateType] = ()  # the latest step's, for when the state is reset
        self._limits = limits
        self._refused_series: int | None = None

    @property
    def state_bytes(self) -> int:
        return sum([array.nbytes for array in self.state])

    def plan(self, request: Open | StreamStep, payer: Payer, model: Model) -> Job:
        if type(request) is Feed:
            if _goes_singly(request, model):
                return self._plan_singly(request, payer, model)
            plan = model.plan(request, payer)
            if plan.states is not self.fills:
                self._check_batch(plan, request)
            return Job(plan.need, plan.output_bytes[: plan.results], self._feed)
        self._limits.check_tensors(request)
        if isinstance(request, ReadState):
            sizes = state_bytes(self._current(model.chain))
            self._limits.check_tensor("the result", max(sizes, default=0))
            return Job(sum(sizes), sizes, self._read)
        assert isinstance(request, Open | Reset)
        if isinstance(request, Reset) and request.lanes:
            _check_lanes(model.chain, request)
            size = sum(state_bytes(self._current(model.chain)))
            taken = size * len(request.lanes) // model.chain.lanes
            return Job(2 * size + taken + data_bytes(request), (), self._reset_lanes)
        _check_start(model.chain, request.state)
        return Job(2 * sum(array.nbytes for array in request.state), (), self._start)

    def _check_batch(self, plan: Plan, request: Feed) -> None:
        try:
            check_state(self.state, plan.states, request.x.shape)
        except InvalidArgument as error:
            raise InvalidArgument(
                f"the batch differs from the stream's; use feed() for several steps, "
                f"or reset() for a new batch: {error}"
            ) from None

    def _plan_singly(self, request: Feed, payer: Payer, model: Model) -> Job:
        self._limits.check_tensors(request)
        need, forms = 0, set()
        for frame in _singly(request):
            payer.context.stop_if_cancelled()
            plan = model.plan(frame, payer)
            need = max(need, plan.need)
            forms.add(tuple(plan.program.outputs))
            if not model.chain.takes_jpeg:  # the other frames are like it
                break
        check_stackable(plan.facts, len(request.x))
        if len(forms) > 1:
            raise InvalidArgument(
                "the pictures differ in size, so their results cannot be stacked; "
                "use step() or map()"
            )
        self._check_batch(plan, request)
        sizes = [size * len(request.x) for size in plan.output_bytes[: plan.results]]
        self._limits.check_tensor("the result", max(sizes))
        return Job(need + request.x.nbytes + sum(sizes) + self.state_bytes, sizes, self._feed)

    def refuse_series(self, request: Feed) -> None:
        """Refuses the feeds that were sent after this one without waiting for it."""
        if request.series:
            self._refused_series = request.series

    def _feed(self, payer: Payer, request: Feed, model: Model) -> Result:
        if request.series == self._refused_series:
            raise InvalidArgument("an earlier feed of its series was refused")
        try:
            if _goes_singly(request, model):
                plan, outputs = self._run_singly(payer, request, model)
            else:
                plan = model.plan(request, payer)
                inputs = (request.x, *request.more_inputs, *self._state_for(plan))
                outputs = plan.run(payer.context, inputs)
        except InvalidArgument:
            self.refuse_series(request)
            raise
        self.state, self.fills, self._latest = outputs[plan.results :], plan.states, plan.states
        return Result(outputs[: plan.results])

    def _state_for(self, plan: Plan) -> tuple[Array, ...]:
        return self.state if plan.states is self.fills else completed(self.state, plan.states)

    def _run_singly(
        self, payer: Payer, request: Feed, model: Model
    ) -> tuple[Plan, tuple[Array, ...]]:
        results: list[Array] = []
        state: tuple[Array, ...] = ()
        for index, frame in enumerate(_singly(request)):
            plan = model.plan(frame, payer)
            outputs = plan.run(payer.context, (frame.x, *(state or self._state_for(plan))))
            own, state = outputs[: plan.results], outputs[plan.results :]
            results = results or [np.empty((len(request.x), *y.shape[1:]), y.dtype) for y in own]
            for whole, y in zip(results, own, strict=True):
                whole[index] = y[0]
        return plan, (*results, *state)

    def _current(self, chain: Chain) -> Sequence[StateType]:
        states = self._latest or chain.states(_fixed_batch(chain))
        # Parts that were left out take the batch of those that were given.
        batch = max(map(_batch_of, self.state, states), default=0)
        return (
            chain.states(_fixed_batch(chain) or ((batch,) if batch > 1 else ()))
            if batch
            else states
        )

    def _read(self, payer: Payer, request: ReadState, model: Model) -> Result:
        return Result(completed([array.copy() for array in self.state], self._current(model.chain)))

    def _start(self, payer: Payer, request: Open | Reset, model: Model) -> Result:
        check_masks(request.state, model.chain.states(()))
        self.state, self.fills = tuple(array.copy() for array in request.state), None
        return Result()

    def _reset_lanes(self, payer: Payer, request: Reset, model: Model) -> Result:
        states, lanes = self._current(model.chain), list(request.lanes)
        check_masks(request.state, states)
        current = self._read(payer, ReadState(), model).outputs
        arrays = tuple(
            array.reshape(state.shape) for array, state in zip(current, states, strict=True)
        )
        for index, (array, state) in enumerate(zip(arrays, states, strict=True)):
            given, axis = request.state[index] if request.state else None, _lane_axis(state)
            source = given if given is not None and given.size else initial_array(state)
            if source.shape == state.shape:
                source = source.take(lanes, axis)
            array.swapaxes(0, axis)[lanes] = source.swapaxes(0, axis)
        self.state, self.fills = arrays, None
        return Result()
