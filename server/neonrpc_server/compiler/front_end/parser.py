"""Parses arithmetic into postfix form. The text is never executed.

sum     = product (("+" | "-") product)*
product = signed (("*" | "/") signed)*
signed  = ("+" | "-") signed | atom ("**" signed)?
atom    = number | name | name "(" sum ("," sum)* ")" | "(" sum ")"
"""

import re
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from neonrpc._contract.errors import InvalidArgument, LimitExceeded
from neonrpc._contract.functions import ARITY

from ...limits import MAX_EXPRESSION_DEPTH, MAX_EXPRESSION_LENGTH

_TOKEN = re.compile(
    r"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)|(?P<name>[^\W\d]\w*)|(?P<symbol>\*\*|\S)"
)


class Apply(NamedTuple):
    function: str


Term: TypeAlias = float | str | Apply  # a constant, a variable, or a function of the terms before


def parse(text: str) -> list[Term]:
    if len(text) > MAX_EXPRESSION_LENGTH:
        raise LimitExceeded(
            f"the expression has {len(text)} characters; "
            f"the limit on its length is {MAX_EXPRESSION_LENGTH}"
        )
    return _Parser(text).parse()


class _Parser:
    def __init__(self, text: str) -> None:
        self._tokens = _TOKEN.finditer(text)
        self._token = next(self._tokens, None)
        self._terms: list[Term] = []
        self._depth = 0

    def parse(self) -> list[Term]:
        self._sum()
        if self._token:
            raise self._unexpected("an operator (+, -, *, / or **)")
        return self._terms

    def _take(self, *wanted: str) -> str | None:
        """Consume the next token if it is one of these symbols."""
        return self._advance() if self._token and self._token[0] in wanted else None

    def _advance(self) -> str:
        assert self._token
        taken, self._token = self._token[0], next(self._tokens, None)
        return taken

    def _unexpected(self, expected: str) -> InvalidArgument:
        found = (
            f"has {self._token[0]!r:.40} at column {self._token.start() + 1}"
            if self._token
            else "ends"
        )
        return InvalidArgument(f"the expression {found} where it needs {expected}")

    def _chain(self, operand: Callable[[], None], functions: dict[str, str]) -> None:
        operand()
        while symbol := self._take(*functions):
            operand()
            self._terms.append(Apply(functions[symbol]))

    def _sum(self) -> None:
        self._chain(self._product, {"+": "add", "-": "sub"})

    def _product(self) -> None:
        self._chain(self._signed, {"*": "mul", "/": "div"})

    def _signed(self) -> None:
        self._depth += 1
        if self._depth > MAX_EXPRESSION_DEPTH:
            raise LimitExceeded(
                f"the expression nests too far; the limit on its depth is {MAX_EXPRESSION_DEPTH}"
            )
        if sign := self._take("+", "-"):
            self._signed()
            if sign == "-":
                self._terms.append(Apply("neg"))
        else:
            self._atom()
            if self._take("**"):
                self._signed()
                self._terms.append(Apply("pow"))
        self._depth -= 1

    def _atom(self) -> None:
        kind = self._token and self._token.lastgroup
        if kind == "number":
            self._terms.append(float(self._advance()))
        elif kind == "name":
            name = self._advance()
            self._terms.append(self._call(name) if self._take("(") else name)
        elif self._take("("):
            self._sum()
            self._close()
        else:
            raise self._unexpected("a number, a name or '('")

    def _call(self, name: str) -> Apply:
        function = name.lower()
        if function not in ARITY:
            raise InvalidArgument(
                f"the expression calls {name!r:.40}; the functions are {', '.join(ARITY)}"
            )
        count = 1
        self._sum()
        while self._take(","):
            count += 1
            self._sum()
        self._close()
        if count != ARITY[function]:
            raise InvalidArgument(
                f"the expression gives {function} {count} operands; it takes {ARITY[function]}"
            )
        return Apply(function)

    def _close(self) -> None:
        if not self._take(")"):
            raise self._unexpected("')'")
