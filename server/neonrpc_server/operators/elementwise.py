"""Elementwise functions and expressions over them, with broadcasting."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from neonrpc._contract import layers
from neonrpc._contract.errors import InvalidArgument
from neonrpc._contract.functions import ARITY
from neonrpc._contract.operators import Curve
from neonrpc._contract.requests import Elementwise, Evaluate
from neonrpc._contract.tensors import Shape, broadcast

from ..backend import native
from ..program.builder import Builder
from ..program.tensor import Tensor
from . import parser
from .layer import Layer, Link

IDENTITY = Curve("identity")
# In postfix. A curve whose kind is one of ARITY's functions takes that many of the terms before it.
Terms: TypeAlias = Sequence[Tensor | Curve]


def activation(curve: Curve) -> Any:
    return native.Activation(curve.kind, curve.alpha, curve.beta)


def emit_formula(builder: Builder, shape: Shape, terms: Terms) -> Tensor:
    """The result is laid out as the largest operand is."""
    given = list(dict.fromkeys(term for term in terms if isinstance(term, Tensor)))
    lead = max(given, key=lambda tensor: (tensor.size, not tensor.constant)).expanded(shape)
    order = list(range(len(shape))) if lead.repeats else lead.order()
    inner = [axis for axis in order if shape[axis] > 1][-1:]

    def arranged(tensor: Tensor) -> Tensor:
        whole = tensor.expanded(shape)
        # Transposing first is faster than gathering an element at a time.
        if inner and whole.strides[inner[0]] > 1 and tensor.size >= 256:
            padded = tensor.expanded((1,) * (len(shape) - len(tensor.shape)) + tensor.shape)
            whole = builder.dense(padded, order).expanded(shape)
        return whole.transposed(order)

    operands, slots = (
        [arranged(tensor) for tensor in given],
        {t: slot for slot, t in enumerate(given)},
    )
    stack: list[int] = []
    instructions = []
    for term in terms if len(terms) > 1 else [*terms, IDENTITY]:
        if isinstance(term, Curve):
            arity = ARITY.get(term.kind, 1)
            stack, sources = stack[:-arity], stack[-arity:]
            # Live temporaries are numbered in stack order, so the next one up is free.
            stack.append(len(slots) + sum(slot >= len(slots) for slot in stack))
            instructions.append(
                native.Instruction(term.kind, term.alpha, term.beta, stack[-1], sources)
            )
        else:
            stack.append(slots[term])
    strides = [operand.strides for operand in operands]
    return builder.compute(
        shape,
        lambda: native.formula_step(operands[0].shape, strides, instructions),
        *operands,
        order=order,
    )


def apply(builder: Builder, function: str, *operands: Tensor) -> Tensor:
    shape = broadcast([operand.shape for operand in operands])
    return emit_formula(builder, shape, [*operands, Curve(function)])


def elementwise(builder: Builder, request: Elementwise) -> list[Tensor]:
    function, arity = request.function, ARITY.get(request.function, 1)
    if len(request.operands) != arity:
        raise InvalidArgument(
            f"operands has {len(request.operands)} entries; {function} takes {arity}"
        )
    operands = list(map(builder.tensor, request.operands))
    return [
        apply(builder, each, *operands)
        for each in (("sin", "cos") if function == "sincos" else (function,))
    ]


def _by_name(builder: Builder, named: Sequence[layers.Named]) -> dict[str, Tensor]:
    values = {entry.name: builder.tensor(entry.value) for entry in named}
    if len(values) != len(named):
        raise InvalidArgument("two variables have the same name")
    return values


class _Parsed:
    def __init__(self, text: str) -> None:
        self._terms = parser.parse(text)
        self.variables = list(dict.fromkeys(term for term in self._terms if isinstance(term, str)))

    def check_names(self, given: Sequence[str]) -> None:
        known = set(given)
        for name in self.variables:
            if name not in known:
                raise InvalidArgument(
                    f"the expression uses {name!r:.40}, but was given only: "
                    f"{', '.join(given) or 'nothing'}"
                )

    def numbers(self, builder: Builder) -> dict[Any, Tensor]:
        with np.errstate(over="ignore"):
            return {
                number: builder.tensor(np.array(number, np.float32))
                for number in dict.fromkeys(self._terms)
                if isinstance(number, float)
            }

    def emit(self, builder: Builder, values: Mapping[Any, Tensor]) -> Tensor:
        shape = broadcast([values[name].shape for name in self.variables], self.variables)
        terms = [
            Curve(t.function) if isinstance(t, parser.Apply) else values[t] for t in self._terms
        ]
        return emit_formula(builder, shape, terms)


def evaluate(builder: Builder, request: Evaluate) -> list[Tensor]:
    parsed, values = _Parsed(request.text), _by_name(builder, request.variables)
    parsed.check_names(list(values))
    return [parsed.emit(builder, {**parsed.numbers(builder), **values})]


class Expression(Layer):
    name = "expression"

    def __init__(self, builder: Builder, description: layers.Expression) -> None:
        self._parsed, constants = (
            _Parsed(description.text),
            _by_name(builder, description.constants),
        )
        if "x" in constants or "x" not in self._parsed.variables:
            raise InvalidArgument(
                "an Expression's input is called x: its text must use x, "
                "and no constant may be called x"
            )
        self._parsed.check_names(["x", *constants])
        used = {name: constants[name] for name in self._parsed.variables if name != "x"}
        self._values = {**self._parsed.numbers(builder), **used}
        builder.keep(*self._values.values())

    def emit(self, builder: Builder, x: Tensor, link: Link) -> Tensor:
        rank = len(x.shape)
        link.mixes_time = any(
            len(own.shape) > rank or (len(own.shape) == rank > 0 and own.shape[0] != 1)
            for own in self._values.values()
        )
        return self._parsed.emit(builder, {**self._values, "x": x})
