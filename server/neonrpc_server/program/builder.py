"""What operators write their steps into.

A step whose inputs are all constant does not join the program. It runs once, to fill a stock. So
an operator packs its weights in the same way whether they are resident or come with the call.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from neonrpc._contract.errors import LimitExceeded
from neonrpc._contract.tensors import FLOAT32, UINT8, Array, DType, Shape, check_shape, with_extent

from ..backend import Step, native
from .arena import Life, aligned
from .compiled import Call, Compiled, heap_bytes, link, locate, roots_of
from .stock import Recipe, Stock
from .tensor import Buffer, Tensor, dense_strides, view


def _whole(
    shape: Shape, dtype: DType, constant: bool, order: Sequence[int] | None = None
) -> Tensor:
    check_shape("a tensor", shape)
    return view(Buffer(math.prod(shape), dtype, constant), shape, dense_strides(shape, order), 0)


def _copy_of_source(buffer: Buffer) -> Call:
    original = Buffer(buffer.size, buffer.dtype, True, source=buffer.source)
    step = native.copy_step(buffer.dtype.itemsize, (buffer.size,), (1,), (1,))
    return Call(step, [view(each, (buffer.size,), (1,), 0) for each in (original, buffer)])


def read_constant(tensor: Tensor) -> Array:
    """A dense constant that was kept, once its stock is filled."""
    stock, offset = locate(tensor)
    assert isinstance(stock, Stock)
    return np.ndarray(tensor.shape, tensor.dtype, stock.data, offset)


class Builder:
    def __init__(self, threads: int, precision: str = "float32") -> None:
        self.threads, self.precision = threads, precision
        self.subject = ""  # what a message about the next weights starts with
        self.flops = 0.0  # of the matrix products so far, by the plain algorithm
        self.node = ""  # the name that the next steps get
        self.calls: list[Call] = []
        self.lives: list[Life] = []  # of what is in the arena, once it is finished
        self._setup: list[Call] = []
        self._inputs: list[Tensor] = []
        self._known: dict[int, tuple[Array, Tensor]] = {}
        self._kept: list[Tensor] = []

    def input(self, shape: Shape, dtype: DType = FLOAT32) -> Tensor:
        self._inputs.append(_whole(shape, dtype, constant=False))
        return self._inputs[-1]

    def bind(self, array: Array) -> None:
        """Lets this array stand for the next input."""
        self._known[id(array)] = array, self.input(array.shape, array.dtype)

    def tensor(self, array: Array) -> Tensor:
        """The input that the array stands for, or else a constant. Only its shape is read now."""
        if id(array) not in self._known:
            tensor = _whole(array.shape, array.dtype, constant=True)
            tensor.buffer.source = array
            self._known[id(array)] = array, tensor
        return self._known[id(array)][1]

    def optional(self, array: Array | None) -> Tensor | None:
        return None if array is None else self.tensor(array)

    def new(
        self,
        shape: Shape,
        *inputs: Tensor | None,
        order: Sequence[int] | None = None,
        dtype: DType = FLOAT32,
    ) -> Tensor:
        """Room for what a step makes from `inputs`."""
        tensor = _whole(shape, dtype, all(each.constant for each in inputs if each), order)
        tensor.buffer.movable = True
        return tensor

    def emit(self, step: Step, *operands: Tensor | None) -> None:
        """The outputs come last."""
        output = next(filter(None, reversed(operands)))
        (self._setup if output.constant else self.calls).append(Call(step, operands, self.node))

    def compute(
        self,
        shape: Shape,
        make_step: Callable[[], Step],
        *inputs: Tensor | None,
        order: Sequence[int] | None = None,
        dtype: DType = FLOAT32,
    ) -> Tensor:
        """The one output of a step, which is not made at all if that is empty."""
        out = self.new(shape, *inputs, order=order, dtype=dtype)
        if out.size:
            self.emit(make_step(), *inputs, out)
        return out

    def copy(self, source: Tensor, target: Tensor) -> None:
        if source.size:
            order = target.order()
            a, b = source.transposed(order), target.transposed(order)
            self.emit(native.copy_step(a.dtype.itemsize, a.shape, a.strides, b.strides), a, b)

    def place(self, source: Tensor, target: Tensor) -> None:
        """Gets a tensor into `target`: if it can, by having its producer write there."""
        buffer = source.buffer
        if (
            buffer.movable
            and buffer.constant == target.constant
            and buffer.size == source.size
            and source.strides == target.strides
            and not source.repeats
        ):
            buffer.home, buffer.movable = (
                (target.buffer, target.offset * target.dtype.itemsize),
                False,
            )
        else:
            self.copy(source, target)

    def dense(self, tensor: Tensor, order: Sequence[int] | None = None) -> Tensor:
        """With its axes in this order in memory, and no gaps."""
        if tensor.is_dense(order):
            return tensor
        out = self.new(tensor.shape, tensor, order=order, dtype=tensor.dtype)
        self.copy(tensor, out)
        return out

    def reshape(self, tensor: Tensor, shape: Shape) -> Tensor:
        result = tensor.reshaped(shape) or self.dense(tensor).reshaped(shape)
        assert result
        return result

    def rows(self, tensor: Tensor, shape: Shape) -> Tensor:
        """Reshaped, with its last axis contiguous."""
        result = self.reshape(tensor, shape)
        return result if result.runs_along(-1) else self.dense(result)

    def floats(self, tensor: Tensor) -> Tensor:
        if tensor.dtype != UINT8:
            return tensor
        order = tensor.order()
        levels = self.dense(tensor, order)
        return self.compute(
            tensor.shape, lambda: native.widen_step(levels.size), levels, order=order
        )

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        shape = with_extent(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
        lead = max(parts, key=lambda part: (not part.constant, part.size))
        out, start = self.new(shape, *parts, order=lead.order(), dtype=lead.dtype), 0
        for part in parts:
            self.place(part, out.sliced(axis, start, part.shape[axis]))
            start += part.shape[axis]
        return out

    def keep(self, *constants: Tensor | None) -> None:
        """Puts constants in this builder's stock, for other builders to use."""
        self._kept += filter(None, constants)

    def stock(self) -> Stock:
        """Closes the setup. Only the constants that are kept, or that steps read, outlast it."""
        stock, copies = Stock(0), []
        for root in dict.fromkeys(
            [locate(tensor)[0] for tensor in self._kept] + roots_of(self.calls)
        ):
            if isinstance(root, Buffer) and root.constant:
                if root.source is not None and root.size:
                    copies.append(_copy_of_source(root))
                root.home, root.movable, root.source = (stock, stock.nbytes), False, None
                stock.nbytes += aligned(root.nbytes)
        self._setup[:0] = copies
        roots = roots_of(self._setup)
        sources = [root for root in roots if isinstance(root, Buffer) and root.source is not None]
        stocks = [root for root in roots if isinstance(root, Stock) and root is not stock]
        if stock.nbytes >= 2**60:
            raise LimitExceeded("the model's constants are beyond any --memory-budget")
        program, _ = link(self.threads, self._setup, [*sources, *stocks, stock])
        call = native.Callable(program, (), [(UINT8, (stock.nbytes,))])
        arrays = [buffer.source for buffer in sources if buffer.source is not None]
        stock.recipe = Recipe(call, arrays, stocks, heap_bytes(program) + program.table_bytes)
        return stock

    def finish(self, results: Sequence[Tensor]) -> Compiled:
        outputs = [_whole(result.shape, result.dtype, constant=False) for result in results]
        for result, output in zip(results, outputs, strict=True):
            self.place(result, output)
        if any(isinstance(root, Buffer) and root.constant for root in roots_of(self.calls)):
            self.stock()
        stocks = [root for root in roots_of(self.calls) if isinstance(root, Stock)]
        operands: list[Buffer | Stock] = [
            *(t.buffer for t in self._inputs),
            *stocks,
            *(t.buffer for t in outputs),
        ]
        program, self.lives = link(self.threads, self.calls, operands)
        return Compiled(program, self._inputs, stocks, outputs, self.flops)

    def repeat(
        self,
        compiled: Compiled,
        inputs: Sequence[Tensor],
        states: Sequence[Tensor],
        times: int | None = None,
    ) -> list[Tensor]:
        """Runs another program as one step. With `times`, inputs and results lead with time."""
        count = len(compiled.output_forms) - len(states)
        lead = () if times is None else (times,)
        results = [
            self.new((*lead, *shape), inputs[0], dtype=dtype)
            for dtype, shape in compiled.output_forms[:count]
        ]
        if times == 0:
            return [*results, *states]
        results += [self.new(state.shape, inputs[0]) for state in states]
        blocks = [
            view(Buffer(stock.nbytes, UINT8, True, home=(stock, 0)), (), (), 0)
            for stock in compiled.stocks
        ]
        step = native.repeat_step(compiled.program, times or 1, len(inputs), len(states), count)
        self.emit(step, *map(self.dense, [*inputs, *states]), *blocks, *results)
        self.flops += compiled.flops * (times or 1)
        return results
