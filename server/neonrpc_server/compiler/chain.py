"""A resident model: a chain of layers, and a program for each of the last few shapes of input."""

import math
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from neonrpc._contract import graph, layers, operators
from neonrpc._contract.contents import tensors_in
from neonrpc._contract.errors import InvalidArgument, LimitExceeded
from neonrpc._contract.operators import check_lengths
from neonrpc._contract.tensors import INT32, Array, DType, Shape, wrong_shape

from ..backend import Context
from ..limits import MAX_CHAIN_LAYERS, MAX_LANES
from ..operators.conv2d import Conv2d
from ..operators.dense import Dense
from ..operators.elementwise import Expression
from ..operators.interpolate import Interpolate
from ..operators.layer import Layer, Link, StateSlot
from ..operators.rearrange import Crop, Reshape, Transpose
from ..operators.recurrent import Recurrent
from ..operators.softmax import Softmax
from ..program.builder import Builder
from ..program.compiled import Compiled
from ..program.tensor import Tensor
from .graph import Graph, check_indices

_LAYERS: dict[type, type[Layer]] = {
    layers.Dense: Dense,
    layers.Conv2d: Conv2d,
    layers.Recurrent: Recurrent,
    layers.Crop: Crop,
    layers.Expression: Expression,
    operators.Resize: Interpolate,
    operators.Transpose: Transpose,
    operators.Reshape: Reshape,
    operators.Softmax: Softmax,
    graph.Graph: Graph,
}
_KEPT_SCHEDULES = 8
_KEPT_TABLE_BYTES = 1 << 20  # a schedule with more is made again for each call
_KEPT_STATE_BYTES = 4 << 10
_BYTES_PER_STEP = 1024  # of objects, so that even a model without weights has a size
_INITIAL = (0,)  # the shape that stands for the initial state


class Signature(NamedTuple):
    """All that a program depends on."""

    inputs: tuple[tuple[Shape, DType], ...]
    lengths: int = 0
    repeats: bool = False  # the inputs lead with time, and the chain runs once for each step


class Part(NamedTuple):
    """One layer of a schedule."""

    name: str
    flops: float
    bytes: int  # of its input and its output
    end: int  # the number of steps up to its last


class Schedule:
    """A chain's program for one signature. It holds no tensors of a call."""

    def __init__(
        self, compiled: Compiled, link: Link, parts: Sequence[Part], unstreamable: str
    ) -> None:
        self.compiled, self.slots, self.parts = compiled, link.slots, parts
        self.results = len(compiled.output_bytes) - len(link.slots)
        self.unstreamable = unstreamable  # the first layer that works across the time axis, if any
        self._sequences = link.sequences
        self._initial: tuple[Array, ...] | None = None

    def check_state(self, state: Sequence[Array], x: Shape) -> None:
        if len(state) != len(self.slots):
            raise InvalidArgument(
                f"state has {len(state)} arrays; the model needs {len(self.slots)}"
            )
        for array, slot in zip(state, self.slots, strict=True):
            if (
                array.shape != slot.shape
                and array.shape != _INITIAL
                and not slot.accepts(array.shape)
            ):
                if slot.name is not None:
                    raise wrong_shape(slot.label, array.shape, slot.shape)
                raise wrong_shape("state", array.shape, f"{slot.shape} for x of shape {x}")

    def check_lengths(self, lengths: Sequence[int]) -> None:
        if not self._sequences:
            raise InvalidArgument(
                "lengths was given, but the model has no recurrent layer outside a graph"
            )
        for steps, *batch in self._sequences:
            check_lengths(lengths, steps, math.prod(batch))

    def initial_state(self) -> tuple[Array, ...]:
        """Not to be changed, since a small one is kept."""
        if self._initial is not None:
            return self._initial
        arrays = tuple([slot.initial_array() for slot in self.slots])
        if sum(array.nbytes for array in arrays) <= _KEPT_STATE_BYTES:
            self._initial = arrays
        return arrays

    def arguments(
        self, inputs: tuple[Array, ...], state: Sequence[Array], lengths: Sequence[int] = ()
    ) -> tuple[Array, ...]:
        if lengths:
            inputs += (np.array(lengths, INT32),)
        if not state:
            return inputs + self.initial_state()
        pairs = zip(state, self.slots, strict=True)
        return (*inputs, *[array if array.size else slot.initial_array() for array, slot in pairs])


class Chain:
    """Made from shapes alone. `fill` then reads the weights, once, and lets go of them."""

    def __init__(self, threads: int, description: layers.Model) -> None:
        parts = description.layers
        if len(parts) > MAX_CHAIN_LAYERS:
            raise LimitExceeded(
                f"the chain has {len(parts)} layers; the limit is {MAX_CHAIN_LAYERS}"
            )
        if not parts:
            raise InvalidArgument("layers must not be empty")
        self.lanes = lanes = description.lanes
        if not 0 <= lanes <= MAX_LANES:
            raise LimitExceeded(f"lanes is {lanes}; the limit is {MAX_LANES}")
        self._threads, self._names = threads, [_LAYERS[type(part)].name for part in parts]
        builder = Builder(threads, description.precision)

        def make(index: int, part: Any) -> Layer:
            builder.subject = f"layer {index} ({self._names[index]}): " * (len(parts) > 1)
            if isinstance(part, graph.Graph):
                return Graph(builder, part, lanes)
            return _LAYERS[type(part)](builder, part)  # type: ignore[call-arg]

        self.layers: list[Layer] = [
            self._naming(index, make, index, part) for index, part in enumerate(parts)
        ]
        self.recurrent = [layer for layer in self.layers if isinstance(layer, Recurrent)]
        self.kind = _kind(self.layers[0]) if len(parts) == 1 else "sequential"
        graphs = [layer.compiled for layer in self.layers if isinstance(layer, Graph)]
        # A stream takes many steps in one pass through the layers, unless a graph fixes the shapes.
        self.repeats = bool(graphs) or not self.recurrent
        self._stocks = [builder.stock(), *(stock for each in graphs for stock in each.stocks)]
        self._graph_tables = sum(each.table_bytes for each in graphs)
        steps = _KEPT_SCHEDULES * sum(_most_steps(part, lanes) for part in parts) + sum(
            len(each.program) for each in graphs
        )
        self.base_bytes = (
            sum(stock.nbytes for stock in self._stocks)
            + self._graph_tables
            + steps * _BYTES_PER_STEP
        )
        self.packing_bytes = max(stock.filling_bytes - stock.nbytes for stock in self._stocks)
        self.resident_bytes = self.base_bytes  # with what its schedules have added
        self._schedules: dict[Signature, Schedule] = {}
        self._lock = threading.Lock()

    def fill(self, context: Context, header: layers.Model, description: layers.Model) -> None:
        """`header` is what the chain was made from, and `description` has all its data."""
        for part in description.layers:
            if isinstance(part, graph.Graph):
                check_indices(part)
        pairs = zip(tensors_in(header), tensors_in(description), strict=True)
        arrived = {id(stand_in): array for (_, stand_in), (_, array) in pairs}
        for stock in self._stocks:
            stock.fill(context, arrived)

    def slots(self, batch: Shape) -> list[StateSlot]:
        return [slot for layer in self.layers for slot in layer.slots(batch)]

    def kept_schedule(self, signature: Any) -> Schedule | None:
        return self._schedules.get(signature)

    def schedule(self, signature: Any) -> Schedule:
        """`signature` is a Signature, or a plain tuple like one, which is quicker to make."""
        schedule = self._schedules.get(signature)
        if schedule is None:
            signature = Signature(*signature)
            schedule = self._repeated(signature) if signature.repeats else self._compile(signature)
            if schedule.compiled.table_bytes - self._graph_tables <= _KEPT_TABLE_BYTES:
                with self._lock:
                    self._schedules[signature] = schedule
                    if len(self._schedules) > _KEPT_SCHEDULES:
                        del self._schedules[next(iter(self._schedules))]
                self.recount()
        return schedule

    def need(self, schedule: Schedule) -> int:
        """The bytes that a run takes, besides the model's own."""
        compiled = schedule.compiled
        if compiled.has_run:
            return compiled.need
        own = sum(stock.filling_bytes for stock in compiled.stocks if stock in self._stocks)
        return compiled.need - own - min(self._graph_tables, compiled.table_bytes)

    def recount(self, forget: bool = False) -> None:
        """A schedule's first run adds its tables, and the forms of the weights that it needs."""
        with self._lock:
            if forget:
                self._schedules.clear()
            ran = [each.compiled for each in self._schedules.values() if each.compiled.has_run]
            stocks = {stock for compiled in ran for stock in compiled.stocks} - set(self._stocks)
            tables = sum(compiled.table_bytes - self._graph_tables for compiled in ran)
            self.resident_bytes = (
                self.base_bytes + sum(stock.nbytes for stock in stocks) + max(tables, 0)
            )

    def _naming(self, index: int, action: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return action(*arguments)
        except InvalidArgument as error:
            if len(self._names) == 1:
                raise
            raise InvalidArgument(f"layer {index} ({self._names[index]}): {error}") from None

    def _lanes_first(self, x: Tensor) -> Tensor:
        """Callers put them after a recurrent chain's time."""
        axis = bool(self.recurrent)
        if x.shape[axis : axis + 1] != (self.lanes,):
            raise wrong_shape("a frame", x.shape[axis:], f"a leading axis of {self.lanes} lanes")
        return _swapped(x) if axis else x

    def _compile(self, signature: Signature) -> Schedule:
        builder = Builder(self._threads)
        x, *more = (builder.input(shape, dtype) for shape, dtype in signature.inputs)
        link = Link(more, builder.input((signature.lengths,), INT32) if signature.lengths else None)
        parts, unstreamable = [], ""
        if self.lanes:
            x = self._lanes_first(x)
        for index, layer in enumerate(self.layers):
            if link.more_outputs:
                raise InvalidArgument("a graph with several outputs must be the chain's last layer")
            link.feeds_convolution = self._names[index + 1 : index + 2] == [Conv2d.name]
            before, flops = x, builder.flops
            emit = layer.emit_lanes if self.lanes else layer.emit
            x = self._naming(
                index, emit, builder, x if layer.keeps_uint8 else builder.floats(x), link
            )
            if link.more_inputs:
                raise InvalidArgument(f"the model takes one input, and was given {len(more) + 1}")
            if link.mixes_time and not unstreamable:
                unstreamable = f"layer {index} ({layer.name})"
            parts.append(
                Part(
                    _kind(layer),
                    builder.flops - flops,
                    before.nbytes + x.nbytes,
                    len(builder.calls),
                )
            )
        results = [x, *link.more_outputs]
        if self.lanes and self.recurrent:
            results = [_swapped(y) if len(y.shape) > 1 else y for y in results]
        compiled = builder.finish([*results, *link.next_states])
        parts[-1] = parts[-1]._replace(end=len(builder.calls))
        return Schedule(compiled, link, parts, unstreamable)

    def _repeated(self, signature: Signature) -> Schedule:
        times = {shape[:1] for shape, _ in signature.inputs}
        if len(times) > 1 or times == {()}:
            shapes = ", ".join(str(shape) for shape, _ in signature.inputs)
            raise InvalidArgument(
                f"the frames have shapes {shapes}; expected one leading axis of time"
            )
        (count,), lead = times.pop(), (1,) * bool(self.recurrent)
        once = self._compile(
            Signature(tuple((lead + shape[1:], dtype) for shape, dtype in signature.inputs))
        )
        builder = Builder(self._threads)
        inputs = [builder.input(shape, dtype) for shape, dtype in signature.inputs]
        results = builder.repeat(
            once.compiled, inputs, [builder.input(slot.shape) for slot in once.slots], count
        )
        for index, result in enumerate(results[: once.results] if lead else ()):
            if result.shape[1:2] == lead:
                results[index] = builder.reshape(result, (count, *result.shape[2:]))
        return Schedule(
            builder.finish(results),
            Link([], None, slots=once.slots),
            (),
            once.unstreamable if lead else "",
        )


def _kind(layer: Layer) -> str:
    return layer.kind.partition("_")[0] if isinstance(layer, Recurrent) else layer.name


def _swapped(x: Tensor) -> Tensor:
    return x.transposed((1, 0, *range(2, len(x.shape))))


def _most_steps(part: layers.Layer, lanes: int) -> int:
    if isinstance(part, layers.Recurrent):
        return len(part.cells)
    each = 1 + len(part.text) // 8 if isinstance(part, layers.Expression) else 1
    return each * (1 if isinstance(part, layers.Dense | graph.Graph) else lanes or 1)
