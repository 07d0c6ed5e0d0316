"""Chooses what becomes of one node: it is folded, lowered, or replaced by a body."""

import math
from collections.abc import Sequence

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
    Sizes,
    Unknown,
    Value,
    check_constant,
    folded,
    is_data,
)
from . import bounded
from .file import dtype_of
from .fold import FOLDS, fold
from .functions import definition, schema_with_body, signature
from .lower import LEFT_TO_THE_BOARD, RULES, lower, quantised
from .lower.quantised_scales import dequantise
from .refusals import unsupported
from .scope import Scope, Site

MAX_FOLDED_BYTES = 1 << 30  # in all, besides a few rearrangements of the file's own weights
READS_ONLY_A_SHAPE = ("Shape", "Size")


def _taken_branch(site: Site, inputs: Sequence[Known]) -> Scope:
    condition = np.asarray(folded(inputs[0])).ravel()
    if len(condition) != 1 or site.bodies.keys() != {"then_branch", "else_branch"}:
        raise InvalidArgument("it needs one condition and two branches")
    return site.bodies["then_branch" if condition[0] else "else_branch"]


def _widens_weights(cast: Site, x: Known = None, *_: Known) -> bool:
    """Some quantisers write DequantizeLinear as a Cast and a Mul."""
    is_weight = isinstance(x, np.ndarray) and x.dtype in BYTES and x.size >= NARROWED_FROM
    return is_weight and dtype_of(cast.attributes["to"]).kind == "f"


class Evaluator:
    def __init__(self, top: Scope, builder: GraphBuilder) -> None:
        self._builder, self._folded_bytes = builder, 0
        self._is_quantised = any(site.operator in quantised.RULES for site in top.sites)

    def evaluate(self, site: Site, inputs: list[Known]) -> Sequence[Known] | Scope:
        operator = site.operator
        if operator == "If":
            return _taken_branch(site, inputs)
        if site.bodies:
            raise unsupported(site.proto)
        if operator == "Constant" and type(stored := site.attributes.get("value")) is np.ndarray:
            return [stored]
        if operator in READS_ONLY_A_SHAPE and Bounded not in map(type, inputs):
            only_a_shape = [np.empty(x.shape, bool) if type(x) is Sizes else x for x in inputs]
            return lower(self._builder, site.node(only_a_shape))
        if (
            operator == "CastLike"
            and len(inputs) == 2
            and (is_data(inputs[1]) or type(inputs[1]) is Value)
        ):
            inputs[1] = np.zeros(0, getattr(inputs[1], "dtype", FLOAT32))
        has_data = any(map(is_data, inputs))
        has_rule = operator in (RULES if has_data else FOLDS) or operator in bounded.SOURCES
        if has_data and not has_rule:
            schema_with_body(site)
        if Unknown in map(type, inputs):
            return [Unknown(has_data)] * len(site.outputs)
        if Sizes in map(type, inputs):
            if followed := bounded.follow_sizes(self._builder, site.node(inputs)):
                return followed
            inputs = list(bounded.with_data_for_sizes(self._builder, site.node(inputs)).inputs)
        if not has_rule:
            types = signature(inputs)
            return self._builder.memo.get((site, types), lambda: definition(site, types))
        is_selection = operator in bounded.SOURCES and (has_data or operator not in FOLDS)
        if is_selection or Bounded in map(type, inputs) or Sizes in map(type, inputs):
            if operator not in bounded.RULES:
                raise InvalidArgument(
                    "it is not supported on an input whose length depends on data"
                )
            return lower(self._builder, site.node(inputs), bounded.RULES)
        if has_data or operator in quantised.RULES:
            return self._lower(site, inputs)
        return self._of_constants(site, inputs)

    def _of_constants(self, site: Site, inputs: Sequence[Known]) -> Sequence[Known]:
        if site.operator == "Cast" and self._is_quantised and _widens_weights(site, *inputs):
            x = site.node(inputs)[0]
            return [dequantise(self._builder, x, np.ones((), FLOAT32), np.zeros((), x.dtype))]
        if site.operator not in LEFT_TO_THE_BOARD:
            return self._fold(site, inputs)
        made = self._lower(site, inputs)
        check_constant(sum(4 * math.prod(x.shape) for x in made if isinstance(x, Value)))
        return made

    def _lower(self, site: Site, inputs: Sequence[Known]) -> Sequence[Known]:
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
