"""Arithmetic that users write as text."""

from collections.abc import Mapping, Sequence
from typing import Any

from neonrpc._contract.errors import InvalidArgument
from neonrpc._contract.functions import ARITY
from neonrpc._contract.layers import Named
from neonrpc._contract.operators import Activation
from neonrpc._contract.tensors import broadcast

from ..graph import Builder, Value
from ..operators import IDENTITY, Formula
from ..passes.fuse import MOST_TERMS
from . import parser
from .builder import FrontEnd


class Expression:
    def __init__(self, builder: FrontEnd, text: str, named: Sequence[Named]) -> None:
        self._terms = parser.parse(text)
        tensors = {each.name: each.value for each in named}
        self.given = dict.fromkeys(tensors)
        if len(tensors) != len(named):
            raise InvalidArgument("two variables have the same name")
        self.names = list(dict.fromkeys(term for term in self._terms if isinstance(term, str)))
        # By name, or by number.
        self.values: dict[Any, Value] = {
            term: builder.number(term) if isinstance(term, float) else builder.tensor(tensors[term])
            for term in dict.fromkeys(self._terms)
            if isinstance(term, float) or term in self.given
        }

    def check_names(self, *others: str) -> None:
        for name in self.names:
            if name not in self.given and name not in others:
                given = ", ".join([*others, *self.given]) or "nothing"
                raise InvalidArgument(
                    f"the expression uses {name!r:.40}, but was given only: {given}"
                )

    def build(
        self, builder: Builder, others: Mapping[str, Value], may_split: bool = False
    ) -> Value:
        """As one node it needs no temporaries. Split, it may fuse with the layers beside it."""
        values = {**self.values, **others}
        broadcast([values[name].shape for name in self.names], self.names)
        if may_split and len(self._terms) <= MOST_TERMS:
            stack: list[Value] = []
            for term in self._terms:
                if isinstance(term, parser.Apply):
                    arity = ARITY[term.function]
                    stack[-arity:] = [builder.add(Formula.named(term.function), *stack[-arity:])]
                else:
                    stack.append(values[term])
            return stack[0]
        terms = [
            Activation(t.function) if isinstance(t, parser.Apply) else None for t in self._terms
        ]
        inputs = [values[term] for term in self._terms if not isinstance(term, parser.Apply)]
        return builder.add(Formula(tuple(terms) if terms[1:] else (None, IDENTITY)), *inputs)
