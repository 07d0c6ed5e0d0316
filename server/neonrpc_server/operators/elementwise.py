"""Elementwise functions and expressions over them, with broadcasting."""

import math
from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import zip_longest

import numpy as np

from neonrpc import InvalidArgument
from neonrpc._tensors import Array
from neonrpc._transport import Fields

from ..backend import Context, native
from .functions import ARITY
from .parser import Apply, parse
from .plan import Layer, Plan, Shape, Stage

PROGRAMS = {
    name: native.Program(count, [(name, count, range(count))]) for name, count in ARITY.items()
}


def _broadcast(names: Sequence[str], shapes: Sequence[Shape]) -> Shape:
    if len(set(shapes)) == 1:
        return shapes[0]
    axes = [
        set(extents) - {1} or {1} for extents in zip_longest(*map(reversed, shapes), fillvalue=1)
    ]
    if any(len(extents) > 1 for extents in axes):
        listed = ", ".join(
            f"{name} has shape {shape}" for name, shape in zip(names, shapes, strict=False)
        )
        raise InvalidArgument(f"the operands do not broadcast together: {listed}")
    return tuple(extents.pop() for extents in reversed(axes))


def elementwise(threads: int, function: str | None = None, operands: Sequence[Array] = ()) -> Plan:
    if function is None:
        raise InvalidArgument("function is missing")
    arity = ARITY.get(function, 1)
    if len(operands) != arity:
        raise InvalidArgument(f"operands has {len(operands)} entries; {function} takes {arity}")
    size, scratch = operands[0].nbytes, 0
    if function == "sincos":
        both = PROGRAMS["sin"], PROGRAMS["cos"]
        return Plan((size, size), 0, lambda context: [each.run(context, operands) for each in both])
    program, shape = PROGRAMS[function], operands[0].shape
    if arity > 1 and not shape == operands[1].shape == operands[-1].shape:
        count = math.prod(_broadcast("abc", [operand.shape for operand in operands]))
        size, scratch = 4 * count, threads * program.scratch_bytes_per_thread(min(count, 2**31))
    return Plan((size,), scratch, lambda context: (program.run(context, operands),))


class _Compiled:
    """An expression as a native program, whose operands are its variables and then its numbers."""

    def __init__(self, text: str) -> None:
        terms = parse(text)
        self.variables = list(dict.fromkeys(term for term in terms if isinstance(term, str)))
        numbers = list(dict.fromkeys(term for term in terms if isinstance(term, float)))
        with np.errstate(over="ignore"):
            self.numbers = [np.array(number, np.float32) for number in numbers]
        slots = {operand: slot for slot, operand in enumerate([*self.variables, *numbers])}

        stack: list[int] = []
        instructions = []
        for term in terms if len(terms) > 1 else [*terms, Apply("identity")]:
            if isinstance(term, Apply):
                arity = ARITY.get(term.function, 1)
                stack, sources = stack[:-arity], stack[-arity:]
                # Live temporaries are numbered in stack order, so the next one up is free.
                stack.append(len(slots) + sum(slot >= len(slots) for slot in stack))
                instructions.append((term.function, stack[-1], sources))
            else:
                stack.append(slots[term])
        self.program = native.Program(len(slots), instructions)

    def check_names(self, given: Collection[str]) -> None:
        for name in self.variables:
            if name not in given:
                raise InvalidArgument(
                    f"the expression uses {name!r:.40}, but was given only: "
                    f"{', '.join(given) or 'nothing'}"
                )

    def plan(self, threads: int, shapes: dict[str, Shape]) -> tuple[Shape, int]:
        shape = _broadcast(self.variables, [shapes[name] for name in self.variables])
        return shape, threads * self.program.scratch_bytes_per_thread(min(math.prod(shape), 2**31))

    def run(self, context: Context, values: dict[str, Array]) -> Array:
        result: Array = self.program.run(
            context, [values[name] for name in self.variables] + self.numbers
        )
        return result


_compile = lru_cache(maxsize=32)(_Compiled)


def _by_name(named: Sequence[Fields]) -> dict[str, Array]:
    values = {entry.get("name", ""): entry["value"] for entry in named}
    if len(values) != len(named):
        raise InvalidArgument("two variables have the same name")
    return values


def evaluate(threads: int, text: str = "", variables: Sequence[Fields] = ()) -> Plan:
    compiled, values = _compile(text), _by_name(variables)
    compiled.check_names(values)
    shape, scratch = compiled.plan(threads, {name: value.shape for name, value in values.items()})
    return Plan([4 * math.prod(shape)], scratch, lambda context: [compiled.run(context, values)])


class Expression(Layer):
    def __init__(self, text: str = "", constants: Sequence[Fields] = ()) -> None:
        self._compiled, self._constants = _compile(text), _by_name(constants)
        if "x" in self._constants or "x" not in self._compiled.variables:
            raise InvalidArgument(
                "an Expression's input is called x: its text must use x, "
                "and no constant may be called x"
            )
        self._compiled.check_names(["x", *self._constants])
        self.resident_bytes = 256 * len(text) + sum(
            value.nbytes + 256 for value in self._constants.values()
        )

    def plan(self, threads: int, shape: Shape) -> Stage:
        shapes = {name: value.shape for name, value in self._constants.items()}
        output, scratch = self._compiled.plan(threads, shapes | {"x": shape})
        spans_time = any(
            len(own) > len(shape) or (len(own) == len(shape) and own[:1] != (1,))
            for own in shapes.values()
        )
        return Stage(
            output,
            scratch,
            lambda context, x: self._compiled.run(context, self._constants | {"x": x}),
            spans_time,
        )
