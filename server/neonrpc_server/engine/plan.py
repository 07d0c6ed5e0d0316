"""A program, bound to the shapes of one call and checked against the limits."""

from collections.abc import Hashable, Sequence

import numpy as np

from neonrpc._contract.operators import check_lengths
from neonrpc._contract.requests import Feed, Run
from neonrpc._contract.tensors import INT32, Array, TensorType

from ..backend import native
from ..compiler.emit import Program
from ..compiler.front_end.chain import Facts
from .state import completed

_KEPT_STATE_BYTES = 4 << 10


def signature(request: Run | Feed) -> Hashable:
    """All that a model's plan for a request depends on."""
    x = request.x
    key: tuple[object, ...] = type(request), x.shape, x.dtype
    if request.more_inputs:
        key += tuple([(each.shape, each.dtype) for each in request.more_inputs])
    if type(request) is Run and (request.state or request.lengths):
        key += (len(request.lengths), *[each.shape for each in request.state])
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
        fed, self.results = (
            len(each) - program.states for each in (program.inputs, program.outputs)
        )

        def over_frames(type_: TensorType) -> TensorType:
            if frames is None:
                return type_
            shape = type_.shape[1:] if has_time and type_.shape[:1] == (1,) else type_.shape
            return type_._replace(shape=(frames, *shape))

        inputs = [*map(over_frames, program.inputs[:fed]), *program.inputs[fed:]]
        outputs = [
            *map(over_frames, program.outputs[: self.results]),
            *program.outputs[self.results :],
        ]
        tensors = [(each.dtype, each.shape) for each in inputs + outputs]
        counts = 1 if frames is None else frames, fed, program.states
        bound = native.Callable(program.code, tensors, counts, arenas)
        self.run, self.time = bound.run, bound.time
        self.input_bytes = sum(each.nbytes for each in inputs)
        self.output_bytes = [each.nbytes for each in outputs]
        self.need = self.input_bytes + sum(self.output_bytes) + bound.heap_bytes
        is_small = sum(self.output_bytes[self.results :]) <= _KEPT_STATE_BYTES
        self._initial = completed((), self.states) if is_small else None

    def arguments(self, request: Run) -> tuple[Array, ...]:
        inputs = (request.x, *request.more_inputs)
        if request.lengths:
            for steps, batch in self.facts.sequences:
                check_lengths(request.lengths, steps, batch)
            inputs += (np.array(request.lengths, INT32),)
        if request.state or self._initial is None:
            return inputs + completed(request.state, self.states)
        return inputs + self._initial


def types_of(tensors: Sequence[Array]) -> tuple[TensorType, ...]:
    return tuple([TensorType(tensor.dtype, tensor.shape) for tensor in tensors])
