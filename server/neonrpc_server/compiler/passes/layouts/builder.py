"""The graph once its layouts are chosen: native steps between views of buffers."""

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, ParamSpec

from neonrpc._contract.operators import Activation
from neonrpc._contract.tensors import FLOAT32, DType, Shape, check_shape, with_extent

from ....backend import native
from ...graph import Origin, Value
from ...target import Target
from .views import Buffer, View, dense_strides, view

_Arguments = ParamSpec("_Arguments")
# Roughly what a step takes while it is compiled, and each of its operands.
_STEP_BYTES, _OPERAND_BYTES = 2048, 112


class Kernel(NamedTuple):
    """What makes a native step. Its arguments are plain data."""

    make: Callable[..., native.Step]
    arguments: tuple[Any, ...]

    def __str__(self) -> str:
        return f"{self.make.__name__.removesuffix('_step')}{list(self.arguments)}"


def kernel(
    make: Callable[_Arguments, native.Step], *arguments: _Arguments.args, **_: _Arguments.kwargs
) -> Kernel:
    return Kernel(make, arguments)


def plain(curve: Activation) -> tuple[str, float, float]:
    return curve.kind, curve.alpha, curve.beta


class Step(NamedTuple):
    kernel: Kernel
    inputs: Sequence[View | None]
    outputs: Sequence[View | None]
    origin: Origin
    flops: float  # of its matrix products, by the plain algorithm


@dataclass(frozen=True)
class Schedule:
    inputs: Sequence[Buffer]
    setup: Sequence[Step]  # these make constants, and run only if one of those is not stored yet
    steps: Sequence[Step]
    outputs: Sequence[Buffer]

    def __str__(self) -> str:
        numbers = {buffer: number for number, buffer in enumerate([*self.inputs, *self.outputs])}

        def describe(operand: View | None) -> str:
            if operand is None:
                return "_"
            root, offset = operand.locate()
            name = f"{'c' if root.is_constant else 'b'}{numbers.setdefault(root, len(numbers))}"
            return f"{name}+{offset}: {operand.dtype}{list(operand.shape)}/{list(operand.strides)}"

        return "\n".join(
            f"{', '.join(map(describe, outputs))} = {kernel}({', '.join(map(describe, inputs))})"
            for kernel, inputs, outputs, *_ in (*self.setup, *self.steps)
        )


def new_view(
    shape: Shape, dtype: DType, is_constant: bool = False, order: Shape | None = None
) -> View:
    if (size := math.prod(shape)) >= 2**46:
        check_shape("a tensor", shape)
    return View(Buffer(size, dtype, is_constant), shape, dense_strides(shape, order), 0)


class Layouts:
    """Has each value's view, and collects the steps that make them."""

    def __init__(self, target: Target) -> None:
        self.target, self.origin = target, Origin()
        self.views: dict[Value, View] = {}
        self.planar: set[Value] = set()  # images that are wanted with their channels first
        self.turned: dict[View, View] = {}  # copies with the channels last, which readers share
        self.setup: list[Step] = []
        self.steps: list[Step] = []

    def __getitem__(self, value: Value) -> View:
        if found := self.views.get(value):
            return found
        assert value.source
        # A packed weight has a shape only as a value. Its steps know their way around it.
        shape = (value.source.nbytes // value.dtype.itemsize,) if value.type.layout else value.shape
        found = self.views[value] = new_view(shape, value.dtype, is_constant=True)
        found.buffer.key, found.buffer.source = value.source.key, value.source
        return found

    def optional(self, value: Value, order: Shape | None = None) -> View | None:
        """Dense, if it is given."""
        return self.dense(self[value], order) if value else None

    def new(
        self,
        shape: Shape,
        inputs: Sequence[View | None],
        order: Shape | None = None,
        dtype: DType = FLOAT32,
    ) -> View:
        """Room for what a step makes from `inputs`."""
        is_constant = all(each.buffer.is_constant for each in inputs if each)
        made = new_view(shape, dtype, is_constant, order)
        made.buffer.movable = not is_constant
        if is_constant and not made.buffer.size:
            made.buffer.key = f"empty {dtype}"
        return made

    def add(
        self,
        kernel: Kernel,
        inputs: Sequence[View | None],
        outputs: Sequence[View | None],
        flops: float = 0,
    ) -> None:
        self.target.meter.spend(_STEP_BYTES + _OPERAND_BYTES * len(inputs))
        step, made = Step(kernel, inputs, outputs, self.origin, flops), list(filter(None, outputs))
        if not made[0].buffer.is_constant:
            self.steps.append(step)
            return
        self.setup.append(step)
        # The key of a constant that several steps write includes its key so far.
        operands = [each and (each.buffer.key, *each[1:]) for each in (*inputs, *outputs)]
        digest = hashlib.sha256(f"step {kernel}{operands}".encode()).hexdigest()
        for index, each in enumerate(made):
            each.buffer.key = f"{digest}.{index}"

    def compute(
        self,
        shape: Shape,
        kernel: Kernel,
        *inputs: View | None,
        order: Shape | None = None,
        dtype: DType = FLOAT32,
        flops: float = 0,
    ) -> View:
        """The one output of a step, which is not made at all if that is empty."""
        out = self.new(shape, inputs, order, dtype)
        if out.buffer.size:
            self.add(kernel, inputs, (out,), flops)
        return out

    def _copy(self, sources: Sequence[View], offsets: Sequence[int], target: View) -> None:
        """The sources are laid out alike. Each goes to the part of the target at its offset."""
        order = target.order()
        source, strides = sources[0].transposed(order), target.transposed(order).strides
        if 0 not in source.shape:
            copy = kernel(
                native.copy_step, source.dtype, source.shape, source.strides, strides, offsets
            )
            self.add(copy, sources, (target,))

    def _moved(self, source: View, target: View, offset: int) -> bool:
        """Has the source's step write straight into the target, at an offset, if it can."""
        buffer = source.buffer
        if not buffer.movable or buffer.size != source.size or source.repeats:
            return False
        if source.strides != view(buffer, source.shape, target.strides, 0).strides:
            return False
        buffer.home, buffer.movable = (target.buffer, offset * buffer.dtype.itemsize), False
        return True

    def whole(self, source: View) -> Buffer:
        """A buffer that has just the source's elements, in row-major order, for a result."""
        target = new_view(source.shape, source.dtype)
        if not self._moved(source, target, 0):
            self._copy([source], [0], target)
        return target.buffer

    def dense(self, x: View, order: Shape | None = None) -> View:
        """With its axes in this order in memory, and no gaps."""
        return x if x.is_dense(order) else self.copied(x, order)

    def copied(self, x: View, order: Shape | None = None) -> View:
        out = self.new(x.shape, [x], order, x.dtype)
        self._copy([x], [0], out)
        return out

    def reshape(self, x: View, shape: Shape) -> View:
        result = x.reshaped(shape) or self.dense(x).reshaped(shape)
        assert result
        return result

    def rows(self, x: View, shape: Shape) -> View:
        """Reshaped, with its last axis contiguous."""
        result = self.reshape(x, shape)
        return result if result.runs_along(-1) else self.dense(result)

    def around(self, x: View, axis: int) -> tuple[View, Shape, int, int]:
        """x made dense as it lies, its order of axes, and its sizes outside and inside one."""
        order = x.order()
        place = order.index(axis)
        outer, inner = (
            math.prod(x.shape[i] for i in each) for each in (order[:place], order[place + 1 :])
        )
        return self.dense(x, order), order, outer, inner

    def concat(self, parts: Sequence[View], axis: int) -> View:
        """It is laid out as its largest part is. Parts that are alike are copied by one step."""
        shape = with_extent(parts[0].shape, axis, sum([part.shape[axis] for part in parts]))
        lead = max(parts, key=lambda part: (not part.buffer.is_constant, part.shape[axis]))
        out, offset = self.new(shape, parts, lead.order(), lead.dtype), 0
        copies: dict[tuple[Shape, Shape], tuple[list[View], list[int]]] = {}
        for part in parts:
            if not self._moved(part, out, offset):
                sources, offsets = copies.setdefault((part.shape, part.strides), ([], []))
                sources.append(part)
                offsets.append(offset)
            offset += part.shape[axis] * out.strides[axis]
        for sources, offsets in copies.values():
            self._copy(sources, offsets, out)
        return out
