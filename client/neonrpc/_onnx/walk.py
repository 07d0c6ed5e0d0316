"""Works out what is known of a tensor, from only the nodes that it needs.

Constant nodes are folded, and the rest are lowered. A node that cannot be is noted, and the walk
goes on, so that one error can list them all.
"""

import math
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from itertools import takewhile
from typing import TypeAlias

import numpy as np

from .._contract.errors import InvalidArgument, LimitExceeded
from .._contract.layers import NARROWED_FROM
from .._contract.sizes import format_size
from .._contract.tensors import BYTES, FLOAT32
from .._graph.builder import GraphBuilder
from .._graph.values import (
    Bounded,
    DataSequence,
    Known,
    Operand,
    Sizes,
    Unknown,
    Value,
    check_constant,
    folded,
    is_data,
)
from . import bounded, control
from .file import MAX_FILE_NODES, dtype_of
from .fold import FOLDS, fold
from .functions import definition, schema_with_body, signature
from .lower import LEFT_TO_THE_BOARD, RULES, lower, quantised
from .lower.quantised_scales import dequantise
from .refusals import Refusals, unsupported
from .scope import Scope, Site

MAX_FOLDED_BYTES = 1 << 30  # in all, besides a few rearrangements of the file's own weights
# It yields the names whose values it needs. Real models are too deep for Python's own stack.
_Walk: TypeAlias = Generator[tuple[Scope, str], Known, Known]
_READS_ONLY_A_SHAPE = ("Shape", "Size")
_DECIDED = "If", [np.ndarray]


def _widens_weights(cast: Site, x: Known = None, *_: Known) -> bool:
    """Some quantisers write DequantizeLinear as a Cast and a Mul."""
    is_weight = isinstance(x, np.ndarray) and x.dtype in BYTES and x.size >= NARROWED_FROM
    return is_weight and dtype_of(cast.attributes["to"]).kind == "f"


class Walk:
    def __init__(self, top: Scope, builder: GraphBuilder, given: dict[str, Known]) -> None:
        self._builder, self._given, self._folded_bytes = builder, given, 0
        self.values: dict[Scope, dict[str, Known]] = defaultdict(lambda: {"": None})
        self._top, self._pending = top, set[tuple[Scope, str]]()
        self._inner: dict[Site, Scope | None] = {}  # the body that stands in for a visited node
        self._undecided: set[Scope] = set()  # branches that may never be taken
        self._guards: dict[Scope, Operand] = {}  # of the branches that data chooses
        self._entered_nodes = 0
        self._is_quantised = any(site.operator in quantised.RULES for site in top.sites)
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
            if site.operator not in ("If", *_READS_ONLY_A_SHAPE) and any(map(is_data, sources)):
                yield site, inputs

    def builder_at(self, site: Site) -> GraphBuilder:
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
        try:
            made = self._evaluate(site, inputs)
        except LimitExceeded as error:
            raise LimitExceeded(f"{site.proto.op_type} {site.label!r}: {error}") from None
        except InvalidArgument as error:
            made = [self._refuse(site, str(error))] * len(site.outputs)
        self._keep(site, made)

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

    def _evaluate(self, site: Site, inputs: list[Known]) -> Sequence[Known] | Scope:
        operator, is_unknown = site.operator, Unknown in map(type, inputs)
        if operator == "If":
            condition = np.asarray(folded(inputs[0])).ravel()
            if len(condition) != 1 or site.bodies.keys() != {"then_branch", "else_branch"}:
                raise InvalidArgument("it needs one condition and two branches")
            return site.bodies["then_branch" if condition[0] else "else_branch"]
        if site.bodies:
            raise unsupported(site.proto)
        if operator == "Constant" and isinstance(
            stored := site.attributes.get("value"), np.ndarray
        ):
            return [stored]
        if operator in _READS_ONLY_A_SHAPE and is_unknown:
            return [self.shape_of_unknown(site)]
        if operator in _READS_ONLY_A_SHAPE and not isinstance(inputs[0], Bounded):
            only_a_shape = [np.empty(x.shape, bool) if type(x) is Sizes else x for x in inputs]
            return lower(self._builder, site.node(only_a_shape))
        if (
            operator == "CastLike"
            and len(inputs) == 2
            and (is_data(inputs[1]) or type(inputs[1]) is Value)
        ):
            inputs[1] = np.zeros(0, getattr(inputs[1], "dtype", FLOAT32))
            is_unknown = isinstance(inputs[0], Unknown)
        has_data = any(map(is_data, inputs))
        has_rule = operator in (RULES if has_data else FOLDS) or operator in bounded.SOURCES
        if has_data and not has_rule and operator not in bounded.RULES:
            schema_with_body(site)
        if is_unknown:
            return [Unknown(has_data)] * len(site.outputs)
        if Sizes in map(type, inputs):
            node = site.node(inputs)
            if followed := bounded.follow_sizes(self.builder_at(site), node):
                return followed
            inputs = list(bounded.with_data_for_sizes(self._builder, node).inputs)
        is_bounded = Bounded in map(type, inputs) or Sizes in map(type, inputs)
        if operator in bounded.RULES and (is_bounded or (has_data and operator in bounded.SOURCES)):
            return lower(self.builder_at(site), site.node(inputs), bounded.RULES)
        if is_bounded and has_rule:
            raise InvalidArgument("it is not supported on an input whose length depends on data")
        if not has_rule:
            types = signature(inputs)
            return self._builder.memo.get((site, types), lambda: definition(site, types))
        if has_data or operator in quantised.RULES:
            return self._lower(site, inputs)
        if operator == "Cast" and self._is_quantised and _widens_weights(site, *inputs):
            x = site.node(inputs)[0]
            return [
                dequantise(self.builder_at(site), x, np.ones((), FLOAT32), np.zeros((), x.dtype))
            ]
        if operator in LEFT_TO_THE_BOARD:
            made = self._lower(site, inputs)
            check_constant(sum(4 * math.prod(x.shape) for x in made if isinstance(x, Value)))
            return made
        if operator not in FOLDS:
            return lower(self.builder_at(site), site.node(inputs), bounded.SOURCES)
        return self._fold(site, inputs)

    def _lower(self, site: Site, inputs: Sequence[Known]) -> Sequence[Known]:
        self.builder_at(site)
        for name, value in zip(site.inputs[:4], inputs, strict=False):
            if type(value) is np.ndarray and value.size >= NARROWED_FROM:
                self._builder.weights += f"{', ' if self._builder.weights else ''}{name!r:.200}"
        made = lower(self._builder, site.node(inputs))
        return [DataSequence(made[0])] if isinstance(made[0], list) else made

    def _fold(self, site: Site, inputs: Sequence[Known]) -> Sequence[Known]:
        """What NumPy might round otherwise is lowered as well, so that it has the bits of data."""
        made, is_exact = self._builder.memo.get(
            site.meaning, lambda *arrays: fold(site.node(arrays)), *map(folded, inputs)
        )
        self._folded_bytes += sum([getattr(each, "nbytes", 0) for each in made])
        if self._folded_bytes > MAX_FOLDED_BYTES + 4 * site.scope.file.array_bytes:
            limit = format_size(MAX_FOLDED_BYTES)
            raise LimitExceeded(f"it would take the folded constants past their limit, {limit}")
        if (is_exact and Value not in map(type, inputs)) or site.operator not in RULES:
            return made
        if not isinstance(made[0], np.ndarray) or made[0].dtype != FLOAT32:
            return made
        return [
            Value(value.number, value.shape, FLOAT32, np.asarray(array))
            if isinstance(value, Value)
            else array
            for value, array in zip(self._lower(site, inputs), made, strict=False)
        ]
