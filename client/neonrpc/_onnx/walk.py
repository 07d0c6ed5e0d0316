"""Works out what is known of a tensor, from only the nodes that it needs.

A node that cannot run is noted, and the walk goes on, so that one error can give every cause.
"""

from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from itertools import takewhile
from typing import TypeAlias

import numpy as np

from .._contract.errors import InvalidArgument, LimitExceeded
from .._graph.guarded import GuardedBuilder
from .._graph.values import (
    Known,
    Operand,
    Unknown,
    folded,
    is_data,
)
from . import bounded, control
from .evaluate import READS_ONLY_A_SHAPE, Evaluator
from .file import MAX_FILE_NODES
from .refusals import Refusals
from .scope import Scope, Site

# It yields the names whose values it needs. Real models are too deep for Python's own stack.
_Walk: TypeAlias = Generator[tuple[Scope, str], Known, Known]
_DECIDED = "If", [np.ndarray]


class Walk:
    def __init__(self, top: Scope, builder: GuardedBuilder, given: dict[str, Known]) -> None:
        self._builder, self._given, self._evaluator = builder, given, Evaluator(top, builder)
        self.values: dict[Scope, dict[str, Known]] = defaultdict(lambda: {"": None})
        self._top, self._pending = top, set[tuple[Scope, str]]()
        self._inner: dict[Site, Scope | None] = {}  # the body that stands in for a visited node
        self._undecided: set[Scope] = set()  # branches that may never be taken
        self._guards: dict[Scope, Operand] = {}  # of the branches that data chooses
        self._entered_nodes = 0
        self.refusals = Refusals()

    def value(self, scope: Scope, name: str) -> Known:
        return bounded.as_data(self._builder, self._known(scope, name))

    def _known(self, scope: Scope, name: str) -> Known:
        stack, reply = [self._resolve(scope, name)], None
        while stack:
            try:
                stack.append(self._resolve(*stack[-1].send(reply)))
                reply = None
            except StopIteration as done:
                stack.pop()
                reply = done.value
        return reply

    def certain_order(self) -> list[Site]:
        """The nodes visited before any choice of a body, which every other shape needs too."""
        return list(takewhile(lambda site: not (site.bodies or self._inner[site]), self._inner))

    def follow(self, order: Sequence[Site]) -> None:
        """Visits nodes in an earlier walk's order, which is quicker than finding it again."""
        for site in order:
            scope, values = site.scope, self.values[site.scope]
            self._visit(
                site, [values[n] if n in values else self._known(scope, n) for n in site.inputs]
            )

    def reached_by_data(self) -> Iterator[tuple[Site, list[Known]]]:
        """The nodes that data passes through, each with its inputs."""
        for site in self._inner:
            inputs = [self._known(site.scope, name) for name in site.inputs]
            sources = inputs[:1] if site.operator == "CastLike" else inputs
            if site.operator not in ("If", *READS_ONLY_A_SHAPE) and any(map(is_data, sources)):
                yield site, inputs

    def builder_at(self, site: Site) -> GuardedBuilder:
        outer = site if self._guards else None
        while outer and outer.scope not in self._guards:
            outer = outer.scope.within
        self._builder.guard = self._guards[outer.scope] if outer else None
        self._builder.name, self._builder.weights = site.label, ""
        return self._builder

    def enter(self, body: Scope, given: Sequence[Known], guard: Operand | None = None) -> None:
        self._entered_nodes += 1 + len(body.sites)
        if self._entered_nodes > MAX_FILE_NODES:
            raise LimitExceeded(f"written out, it has more nodes than the limit, {MAX_FILE_NODES}")
        self.values[body].update(zip(body.inputs, given, strict=False))
        if guard is not None:
            self._guards[body] = guard

    def body_of(self, site: Site) -> Scope | None:
        return site.function or self._inner.get(site)

    def shape_of_unknown(self, site: Site) -> Known:
        return Unknown(is_data=False)

    def missing(self, name: str) -> Known:
        raise InvalidArgument(
            f"the model has a dangling input: {name!r} is used, but nothing makes or stores it"
        )

    def _resolve(self, start: Scope, name: str) -> _Walk:
        scope = start.owner(name)
        values = self.values[scope]
        if name in values:
            return values[name]
        if (scope, name) in self._pending:
            raise InvalidArgument(f"the model has a cycle: {name!r} depends on itself")
        self._pending.add((scope, name))
        if scope is self._top and name in self._given:
            values[name] = self._given[name]
        elif scope.within and name in scope.arguments:
            values[name] = yield scope.within.scope, scope.arguments[name]
        elif name not in scope.makers:
            stored = scope.stored(name)
            values[name] = self.missing(name) if stored is None else stored
        else:
            site, place = scope.makers[name]
            if not site.function and site not in self._inner:
                inputs = []
                for each in site.inputs:
                    inputs.append(values[each] if each in values else (yield scope, each))
                kinds = [type(folded(each)) for each in inputs] if site.bodies else []
                if site.operator == "If" and kinds == [Unknown]:
                    yield from self._survey_branches(site, inputs)
                elif site.operator in control.RULES and (site.operator, kinds) != _DECIDED:
                    yield from self._write_out(site, inputs)
                else:
                    self._visit(site, inputs)
            if inner := self.body_of(site):
                if place >= len(inner.outputs):
                    raise InvalidArgument(f"node {site.label!r} has more outputs than its body")
                values[name] = yield inner, inner.outputs[place]
            elif name not in values:
                values[name] = self._refuse(site, f"its output {name!r} is not supported")
        return values[name]

    def _visit(self, site: Site, inputs: list[Known]) -> None:
        if site.operator in READS_ONLY_A_SHAPE and Unknown in map(type, inputs):
            return self._keep(site, [self.shape_of_unknown(site)])
        self.builder_at(site)
        try:
            made = self._evaluator.evaluate(site, inputs)
        except LimitExceeded as error:
            raise LimitExceeded(f"{site.proto.op_type} {site.label!r}: {error}") from None
        except InvalidArgument as error:
            made = [self._refuse(site, str(error))] * len(site.outputs)
        return self._keep(site, made)

    def _write_out(self, site: Site, inputs: list[Known]) -> _Walk:
        self._inner[site] = None  # before its bodies' nodes, which no other shape may follow
        try:
            made = yield from control.RULES[site.operator](self, site, inputs)
        except LimitExceeded as error:
            raise LimitExceeded(f"{site.proto.op_type} {site.label!r}: {error}") from None
        except InvalidArgument as error:
            made = [self._refuse(site, str(error))] * len(site.outputs)
        except (LookupError, ValueError, TypeError):
            made = [self._refuse(site, "its body or attributes are malformed")] * len(site.outputs)
        self._keep(site, made)
        return None

    def _keep(self, site: Site, made: Sequence[Known] | Scope) -> None:
        if isinstance(made, Scope):
            self._inner[site] = made
            return
        self._inner[site], values = None, self.values[site.scope]
        for name, value in zip(site.outputs, made, strict=False):
            if name:
                values[name] = value

    def _refuse(self, site: Site, reason: str) -> Unknown:
        outer: Site | None = site
        while outer and outer.scope not in self._undecided:
            outer = outer.scope.within
        if not outer:
            self.refusals.add(site, reason)
        return Unknown(is_data=True)

    def _survey_branches(self, site: Site, inputs: Sequence[Known]) -> _Walk:
        """For an If whose condition is not known."""
        carries_data = any(map(is_data, inputs))
        self._undecided.update(site.bodies.values())
        for branch in site.bodies.values():
            for output in branch.outputs:
                carries_data |= is_data((yield branch, output))
        self._keep(site, [Unknown(carries_data)] * len(site.outputs))
        return None
