"""Turns a schedule into a native program, and computes the constants that are not stored yet."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from neonrpc._contract.errors import InvalidArgument, LimitExceeded, ModelMissing
from neonrpc._contract.tensors import Array, DType, TensorType

from ..backend import native
from .constants import Constant, ConstantCache
from .graph import Graph, Node, Origin, Value, needed_for
from .operators import Narrow
from .passes import FOR_A_SHAPE, run_passes
from .passes.arena import ALIGNMENT, Life, most_alive, plan_arena
from .passes.layouts import assign_constant_layouts, assign_layouts
from .passes.layouts.builder import Step
from .passes.layouts.views import Buffer
from .target import Target

# Roughly what a native step keeps, and each of its operands.
_STEP_BYTES, _OPERAND_BYTES = 640, 48


@dataclass(frozen=True, eq=False)
class Program:
    """Threads may share it."""

    code: native.Program
    inputs: Sequence[TensorType]
    outputs: Sequence[TensorType]
    states: int
    constants: frozenset[Constant]
    origins: Sequence[Origin]  # of each step
    flops: Sequence[float]
    step_bytes: int
    table_bytes: int  # that its steps make at their first run, at most
    arena_bytes: int
    least_arena_bytes: int
    arithmetic: str  # "float16" if any step computes in it


def compile_graph(graph: Graph, target: Target, cache: ConstantCache) -> Program:
    graph = run_passes(FOR_A_SHAPE, graph, target)
    schedule = assign_layouts(graph, target)
    steps = schedule.steps
    read = {each.buffer: None for step in steps for each in step.inputs if each}
    stored = _store([each for each in read if each.is_constant], schedule.setup, target, cache)
    linker = _Linker(steps, [*schedule.inputs, *schedule.outputs], stored, target)
    return Program(
        linker.link({buffer: constant.data for buffer, constant in stored.items()}),
        [value.type for value in graph.inputs],
        [value.type for value in graph.outputs],
        graph.states,
        frozenset(stored.values()),
        [step.origin for step in steps],
        [step.flops for step in steps],
        sum([_STEP_BYTES + _OPERAND_BYTES * len(step.inputs) for step in steps]),
        sum([step.table_bytes for step in linker.native_steps]),
        linker.arena_bytes,
        most_alive(linker.lives),
        "float16" if any(type(node.operator) is Narrow for node in graph.nodes) else "float32",
    )


def store_constants(
    values: Sequence[Value], nodes: Sequence[Node], target: Target, cache: ConstantCache
) -> None:
    """Gives each of these values its source."""
    schedule = assign_constant_layouts(Graph((), needed_for(values, nodes), values), target)
    stored = _store(schedule.outputs, schedule.setup, target, cache)
    for value, buffer in zip(values, schedule.outputs, strict=True):
        value.source = stored[buffer]


def _store(
    wanted: Sequence[Buffer], setup: Sequence[Step], target: Target, cache: ConstantCache
) -> dict[Buffer, Constant]:
    """Raises ModelMissing if that takes a weight which was only referred to."""
    by_key = {buffer.key: buffer for buffer in wanted}
    found: dict[Buffer, Constant] = {}
    unmade: set[Buffer] = set()

    def look_for(buffers: Iterable[Buffer]) -> None:
        for buffer in buffers:
            if constant := cache.find(buffer.key) or buffer.source:
                found[buffer] = constant
            else:
                unmade.add(buffer)

    look_for(by_key.values())
    steps = []
    for step in reversed(setup):
        if not unmade.isdisjoint([each.buffer for each in step.outputs if each]):
            steps.append(step)
            look_for([each.buffer for each in step.inputs if each])
    if missing := [constant.key for constant in found.values() if constant.data is None]:
        raise ModelMissing(*missing)
    target.meter.payer.hold([each for each in found.values() if cache.find(each.key) is each])

    new = [buffer for buffer in by_key.values() if buffer in unmade]
    if new:
        # Another output of a step that runs is made again, since what is stored is never written.
        written = {each.buffer for step in steps for each in step.outputs if each}
        arrays = {each: constant.data for each, constant in found.items() if each not in written}
        linker = _Linker(steps[::-1], (), [*arrays, *new], target)
        tables = sum([step.table_bytes for step in linker.native_steps])
        target.meter.spend(sum(buffer.nbytes for buffer in new) + linker.arena_bytes + tables)
        made = {buffer: _aligned_array(buffer) for buffer in new}
        program = native.Callable(linker.link(arrays | made), (), (1, 0, 0), None)
        try:
            program.run(target.meter.payer.context, ())
        except native.BeyondRange as fault:
            origin = steps[-1 - fault.args[0]].origin
            raise InvalidArgument(f"{origin}{origin.weights} {fault.args[1]}") from None
        found |= {buffer: Constant(buffer.key, buffer.nbytes, made[buffer]) for buffer in new}
    shared = {key: cache.share(found[buffer]) for key, buffer in by_key.items()}
    return {buffer: shared[buffer.key] for buffer in wanted}


def _aligned_array(buffer: Buffer) -> Array:
    block = np.empty(buffer.nbytes + ALIGNMENT, np.uint8)
    start = -block.__array_interface__["data"][0] % ALIGNMENT
    return np.ndarray(buffer.size, buffer.dtype, block, start)


class _Linker:
    """Makes native steps, and finds room in an arena for each buffer that is not given."""

    def __init__(
        self,
        steps: Sequence[Step],
        operands: Sequence[Buffer],
        constants: Iterable[Buffer],
        target: Target,
    ) -> None:
        self._steps, self._operands, self._constants = steps, operands, list(constants)
        self._target, given = target, {*operands, *self._constants}
        self.native_steps = [make(*arguments) for (make, arguments), *_ in steps]
        lives: dict[Buffer | int, Life] = {}  # a step's scratch goes by the step's index
        for index, step in enumerate(steps):
            target.meter.spend(0)
            for root in {each.locate()[0]: None for each in (*step.inputs, *step.outputs) if each}:
                if root not in given:
                    first = lives[root].first if root in lives else index
                    lives[root] = Life(root.nbytes, first, index)
            if scratch := self.native_steps[index].scratch_bytes(target.threads):
                lives[index] = Life(scratch, index, index)
        self.lives = list(lives.values())
        if sum([life.nbytes for life in self.lives]) >= 2**60:
            raise LimitExceeded("the model's tensors are beyond any --memory-budget")
        offsets, self.arena_bytes = plan_arena(self.lives, target.meter)
        self._offsets = dict(zip(lives, offsets, strict=True))

    def link(self, arrays: Mapping[Buffer, Array | None]) -> native.Program:
        constants = [array for each in self._constants if (array := arrays[each]) is not None]
        operands = [(buffer.dtype, buffer.nbytes) for buffer in self._operands]
        program = native.Program(self._target.threads, operands, constants, self.arena_bytes)
        given = [*self._operands, *self._constants]
        homes = {each: (len(given), offset) for each, offset in self._offsets.items()}
        homes |= {buffer: (number, 0) for number, buffer in enumerate(given)}
        for index, step in enumerate(self._steps):
            self._target.meter.spend(0)
            places: list[tuple[int, int, DType] | None] = []
            for operand in (*step.inputs, *step.outputs):
                if operand is None:
                    places.append(None)
                    continue
                root, offset = operand.locate()
                number, start = homes[root]
                places.append((number, start + offset, root.dtype))
            program.add(self.native_steps[index], places, self._offsets.get(index, 0))
        return program
