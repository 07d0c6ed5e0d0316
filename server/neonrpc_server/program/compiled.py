"""Links steps into a native program, and runs it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from neonrpc._contract.errors import LimitExceeded
from neonrpc._contract.tensors import Array

from ..backend import Context, Step, native
from .arena import Life, lay_out
from .stock import Stock
from .tensor import Buffer, Tensor

_STACK_BYTES = 16 << 10  # an arena up to this size is on the thread's stack


class Call(NamedTuple):
    step: Step
    operands: Sequence[Tensor | None]
    node: str = ""  # that it is part of


def locate(tensor: Tensor) -> tuple[Buffer | Stock, int]:
    """What a tensor lies within in the end, and how many bytes into it."""
    root: Buffer | Stock = tensor.buffer
    offset = tensor.offset * tensor.dtype.itemsize
    while isinstance(root, Buffer) and root.home:
        root, within = root.home
        offset += within
    return root, offset


def roots_of(calls: Sequence[Call]) -> list[Buffer | Stock]:
    return list(dict.fromkeys(locate(t)[0] for call in calls for t in call.operands if t))


def link(
    threads: int, calls: Sequence[Call], operands: Sequence[Buffer | Stock]
) -> tuple[Any, list[Life]]:
    """A native program. Each buffer that is not one of its operands goes in the arena."""
    numbers = {operand: number for number, operand in enumerate(operands)}
    located = [[tensor and locate(tensor) for tensor in call.operands] for call in calls]
    lives: dict[Buffer | Stock | int, Life] = {}  # a step's scratch goes by the step's index
    for index, places in enumerate(located):
        for root, _ in filter(None, places):
            if root not in numbers:
                lives[root] = Life(
                    root.nbytes, lives[root].first if root in lives else index, index
                )
        if scratch := calls[index].step.scratch_bytes(threads):
            lives[index] = Life(scratch, index, index)
    if sum(life.nbytes for life in lives.values()) >= 2**60:
        raise LimitExceeded("the model's tensors are beyond any --memory-budget")
    offsets, size = lay_out(list(lives.values()))
    in_arena = dict(zip(lives, offsets, strict=True))

    def place(root: Buffer | Stock, offset: int) -> tuple[int, int]:
        return (
            (numbers[root], offset) if root in numbers else (len(operands), in_arena[root] + offset)
        )

    entries = [
        (call.step, [own and place(*own) for own in places], in_arena.get(index, 0))
        for index, (call, places) in enumerate(zip(calls, located, strict=True))
    ]
    program = native.Program(threads, [operand.nbytes for operand in operands], size, entries)
    return program, list(lives.values())


def heap_bytes(program: Any) -> int:
    size: int = program.memory_bytes
    return size if size > _STACK_BYTES else 0


class Compiled:
    """A program whose operands are its inputs, its stocks and its outputs. Threads may share it."""

    def __init__(
        self,
        program: Any,
        inputs: Sequence[Tensor],
        stocks: Sequence[Stock],
        outputs: Sequence[Tensor],
        flops: float,
    ) -> None:
        self.program, self.stocks, self.flops = program, stocks, flops
        self.output_forms = [(output.dtype, output.shape) for output in outputs]
        self.input_bytes = [tensor.nbytes for tensor in inputs]
        self.output_bytes = [tensor.nbytes for tensor in outputs]
        self.table_bytes: int = program.table_bytes
        self.has_run = False
        self._running_bytes = sum(self.input_bytes) + sum(self.output_bytes) + heap_bytes(program)

    @property
    def need(self) -> int:
        """The bytes that the next run takes. The first also makes tables, and fills stocks."""
        if self.has_run:
            return self._running_bytes
        return (
            self._running_bytes
            + self.table_bytes
            + sum(stock.filling_bytes for stock in self.stocks)
        )

    def time(self, context: Context, inputs: tuple[Array, ...], ends: Sequence[int]) -> list[float]:
        """The seconds of one run, in parts that end before these steps."""
        if not self.has_run:
            self._fill(context)
        seconds: list[float] = self._callable.time(context, inputs, ends)
        return seconds

    def run(self, context: Context, inputs: tuple[Array, ...]) -> tuple[Array, ...]:
        self._fill(context)
        return self.run(context, inputs)

    def _fill(self, context: Context) -> None:
        blocks = tuple(stock.fill(context) for stock in self.stocks)
        self._callable = native.Callable(self.program, blocks, self.output_forms)
        # From now on `run` is the native function itself, with no Python before it.
        self.run = self._callable.run  # type: ignore[method-assign]
        self.has_run = True
