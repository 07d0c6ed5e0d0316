"""A program, bound to the shapes of one call and checked against the limits."""

from collections.abc import Hashable, Sequence

import numpy as np

from neonrpc._contract.errors import InvalidArgument
from neonrpc._contract.operators import check_lengths
from neonrpc._contract.requests import Feed, Run
from neonrpc._contract.tensors import BOOL, INT32, Array, TensorType, check_mask

from ..backend import native
from ..compiler.emit import Program
from ..compiler.front_end.chain import Facts
from ..compiler.front_end.layers import Cut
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

    def run(self, context: native.Context, inputs: tuple[Array, ...]) -> tuple[Array, ...]:
        """Gives the results, and then the state."""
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
        self._check_masks(inputs)
        try:
            return self.code.time(context, inputs, ends)
        except native.BeyondRange as fault:
            raise self.blame(fault) from None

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
