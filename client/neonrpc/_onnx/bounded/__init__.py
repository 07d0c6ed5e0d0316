"""Rules for tensors that have one extent which depends on data, as a detector's boxes do.

The board holds such a tensor at its bound, beside its true length. An operator takes one only if it
is listed here, since an ordinary rule would take the padding for data.
"""

from collections.abc import Sequence
from dataclasses import replace

from ..._graph.builder import GraphBuilder
from ..._graph.values import Bounded, Known, Sizes, Value, folded
from ..lower import Rule, lower
from ..node import Node
from . import arithmetic, selecting, shaping, sizes

SOURCES = selecting.SOURCES
RULES: dict[str, Rule] = {**arithmetic.RULES, **selecting.RULES, **shaping.RULES, **sizes.RULES}


def as_data(builder: GraphBuilder, x: Known) -> Known:
    return sizes.as_data(builder, x) if isinstance(x, Sizes) else x


def follow_sizes(builder: GraphBuilder, node: Node) -> Sequence[Known] | None:
    """The node's results, if it works on Sizes and constants alone, and they have bounds."""
    if any(isinstance(folded(x), Value | Bounded) for x in node.inputs):
        return None
    made = lower(builder, node, {node.operator: sizes.work_out})
    return None if made[0] is None else made


def with_data_for_sizes(builder: GraphBuilder, node: Node) -> Node:
    """Sizes stay only where they give the result's shape."""
    kept = shaping.SIZED.get(node.operator, ())
    inputs = [x if place in kept else as_data(builder, x) for place, x in enumerate(node.inputs)]
    return replace(node, inputs=inputs)
