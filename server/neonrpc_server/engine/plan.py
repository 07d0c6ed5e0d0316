"""A program, bound to the shapes of one call and checked against the limits."""

import copy
import math
from bisect import bisect_left
from collections.abc import Hashable, Sequence
from typing import Protocol

import numpy as np

from neonrpc._contract.errors import InvalidArgument
from neonrpc._contract.operators import check_lengths
from neonrpc._contract.requests import Feed, Run
from neonrpc._contract.tensors import BOOL, INT32, Array, TensorType, check_mask

from ..backend import native
from ..compiler.emit import Program
from ..compiler.front_end.chain import Facts
from ..compiler.front_end.layers import Cut
from ..compiler.graph import Origin
from .state import completed, label

_KEPT_STATE_BYTES = 4 << 10


def signature(request: Run | Feed) -> Hashable:
    """All that a model's plan for a request depends on."""
    x = request.x
    key: tuple[object, ...] = type(request), x.shape, x.dtype
    if request.more_inputs:
        key += tuple([(each.shape, each.dtype) for each in request.more_inputs])
    if type(request) is Run and (request.state or request.lengths):
        key += (len(request.lengths), *[(each.shape, each.dtype) for each in request.state])
    return key


class Stage(Protocol):
    """Work that comes before a plan's own program, and turns x into that program's first inputs."""

    need: int
    input_bytes: int

    @property
    def origins(self) -> Sequence[Origin]: ...

    @property
    def flops(self) -> Sequence[float]: ...

    def run(self, context: native.Context, inputs: tuple[Array, ...]) -> tuple[Array, ...]: ...

    def time(
        self, context: native.Context, inputs: tuple[Array, ...], ends: Sequence[int]
    ) -> list[float]: ...


class Plan:
    """It holds no tensors of a call, and threads may share it."""

    def __init__(
        self,
        program: Program,
        facts: Facts,
        arenas: native.ArenaPool | None = None,
        frames: int | None = None,
        has_time: bool = False,
    ) -> None:
        """With `frames`, it runs that many times. Their axis replaces the program's own of time."""
        self.program, self.facts, self.states = program, facts, facts.states
        self.origins, self.flops = program.origins, program.flops  # of its stages' steps too
        self._stages: Sequence[Stage] = ()
        fed, made = (len(each) - program.states for each in (program.inputs, program.outputs))
        self.results = made - len(facts.cuts)  # their lengths follow, and then the state

        def over_frames(type_: TensorType, has_time: bool = has_time) -> TensorType:
            if frames is None:
                return type_
            shape = type_.shape[1:] if has_time and type_.shape[:1] == (1,) else type_.shape
            return type_._replace(shape=(frames, *shape))

        inputs = [*map(over_frames, program.inputs[:fed]), *program.inputs[fed:]]
        outputs = [*map(over_frames, program.outputs[:made]), *program.outputs[made:]]
        for _, result, axis in facts.cuts:
            if -axis == len(program.outputs[result].shape):  # an axis that is cut is not time
                outputs[result] = over_frames(program.outputs[result], has_time=False)
        tensors = [(each.dtype, each.shape) for each in inputs + outputs]
        counts = 1 if frames is None else frames, fed, program.states
        self.code = native.Callable(program.code, tensors, counts, arenas)
        labels = dict(enumerate(facts.labels)) | dict(enumerate(map(label, self.states), fed))
        self._masks = [(i, name) for i, name in labels.items() if inputs[i].dtype == BOOL]
        # Where the code is all of `run`, a small call gains by going straight to it.
        self.run_code = None if self._masks or facts.cuts else self.code.run
        self.takes_only_x = len(inputs) == 1
        self.input_bytes = sum(each.nbytes for each in inputs)
        sizes = [each.nbytes for each in outputs]
        self.output_bytes = sizes[: self.results] + sizes[made:]
        copies = sum(sizes[cut.result] for cut in facts.cuts)
        self.need = self.input_bytes + sum(sizes) + copies + self.code.heap_bytes
        is_small = sum(self.output_bytes[self.results :]) <= _KEPT_STATE_BYTES
        self._initial = completed((), self.states) if is_small else None

    def after(self, stage: Stage) -> "Plan":
        plan = copy.copy(self)
        plan._stages, plan.run_code = (stage, *self._stages), None
        plan.origins, plan.flops = [*stage.origins, *self.origins], [*stage.flops, *self.flops]
        plan.need, plan.input_bytes = stage.need + self.need, stage.input_bytes
        return plan

    def run(self, context: native.Context, inputs: tuple[Array, ...]) -> tuple[Array, ...]:
        """Gives the results, and then the state."""
        for stage in self._stages:
            inputs = (*stage.run(context, inputs[:1]), *inputs[1:])
        self._check_masks(inputs)
        try:
            outputs = self.code.run(context, inputs)
        except native.BeyondRange as fault:
            raise self.blame(fault) from None
        if not (cuts := self.facts.cuts):
            return outputs
        results, rest = list(outputs[: self.results]), outputs[self.results :]
        for cut, length in zip(cuts, rest, strict=False):
            results[cut.result] = _in_use(results[cut.result], cut, length)
        return (*results, *rest[len(cuts) :])

    def time(
        self, context: native.Context, inputs: tuple[Array, ...], ends: Sequence[int]
    ) -> list[float]:
        """The seconds of each run of steps, up to each of `ends`."""
        seconds, start = [0.0] * len(ends), 0
        for stage in self._stages:
            count = len(stage.origins)
            own = [*(end - start for end in ends if start < end < start + count), count]
            for end, spent in zip(own, stage.time(context, inputs[:1], own), strict=True):
                seconds[bisect_left(ends, start + end)] += spent
            inputs, start = (*stage.run(context, inputs[:1]), *inputs[1:]), start + count
        self._check_masks(inputs)
        first = bisect_left(ends, start + 1)
        try:
            times = self.code.time(context, inputs, [end - start for end in ends[first:]])
        except native.BeyondRange as fault:
            raise self.blame(fault) from None
        for index, spent in enumerate(times, first):
            seconds[index] += spent
        return seconds

    def blame(self, fault: native.BeyondRange) -> InvalidArgument:
        step, text = fault.args
        return InvalidArgument(f"{self.program.origins[step]}{text}")

    def _check_masks(self, inputs: Sequence[Array]) -> None:
        for index, name in self._masks:
            check_mask(name, inputs[index])

    def arguments(self, request: Run) -> tuple[Array, ...]:
        inputs = (request.x, *request.more_inputs)
        if request.lengths:
            for steps, batch in self.facts.sequences:
                check_lengths(request.lengths, steps, batch)
            inputs += (np.array(request.lengths, INT32),)
        if request.state or self._initial is None:
            return inputs + completed(request.state, self.states)
        return inputs + self._initial


class RepeatedPlan(Plan):
    """For more samples than a chain's graph takes. Its runs' results join on their first axis."""

    def __init__(
        self,
        program: Program,
        facts: Facts,
        arenas: native.ArenaPool,
        lead: tuple[int | None, int],
        runs: int,
    ) -> None:
        """`lead` has the frames, if it is for a stream, and the lanes."""
        frames, lanes = lead
        self._counts = 1 if frames is None else frames, max(lanes, 1), runs
        super().__init__(program, facts, arenas, self._counts[0] * runs)
        outer = (*(() if frames is None else (frames,)), *((lanes,) if lanes else ()))
        own = [y.shape[1:] if lanes else y.shape for y in program.outputs[: self.results]]
        self._shapes = [(*outer, runs * math.prod(shape[:1]), *shape[1:]) for shape in own]
        self._samples, self.run_code = program.inputs[0].shape[-1], None
        if lanes:
            self.need += self.input_bytes + sum(self.output_bytes)

    def run(self, context: native.Context, inputs: tuple[Array, ...]) -> tuple[Array, ...]:
        frames, lanes, runs = self._counts
        by_run = inputs[0].reshape(frames, lanes, runs, self._samples).swapaxes(1, 2)
        outputs = super().run(context, (np.ascontiguousarray(by_run), *inputs[1:]))
        results = [
            np.ascontiguousarray(
                y.reshape(frames, runs, lanes, math.prod(y.shape[1:]) // lanes).swapaxes(1, 2)
            ).reshape(shape)
            for y, shape in zip(outputs, self._shapes, strict=False)
        ]
        return (*results, *outputs[self.results :])

    def time(
        self, context: native.Context, inputs: tuple[Array, ...], ends: Sequence[int]
    ) -> list[float]:
        raise InvalidArgument(f"the graph takes {self._samples} samples, so time it on that many")


def _in_use(result: Array, cut: Cut, length: Array) -> Array:
    """A copy, so that the rest is freed. A feed of no frames has no length."""
    count, bound = length.item() if length.size else 0, result.shape[cut.axis]
    if not 0 <= count <= bound:
        raise InvalidArgument(
            f"the length of output {cut.name!r} is {count}; expected 0 to {bound}"
        )
    if count == bound:
        return result
    return result[(slice(None),) * (result.ndim + cut.axis) + (slice(count),)].copy()


def types_of(tensors: Sequence[Array]) -> tuple[TensorType, ...]:
    return tuple([TensorType(tensor.dtype, tensor.shape) for tensor in tensors])
