"""A rule for each ONNX operator, which writes it as the few that the server has."""

from collections.abc import Callable, Sequence

from ..._contract.errors import Error, InvalidArgument
from ..._graph.builder import GraphBuilder
from ..._graph.values import Known
from ..node import Node
from . import (
    elementwise,
    images,
    indexing,
    movement,
    norms,
    products,
    quantised,
    recurrent,
    resize,
    sequences,
    transposed,
)

# A rule gives a result, or a tuple of them.
Rule = Callable[[GraphBuilder, Node], Known | tuple[Known, ...]]
RULES: dict[str, Rule] = {
    **elementwise.RULES,
    **images.RULES,
    **indexing.RULES,
    **movement.RULES,
    **norms.RULES,
    **products.RULES,
    **quantised.RULES,
    **recurrent.RULES,
    **resize.RULES,
    **sequences.RULES,
    **transposed.RULES,
}
# NumPy has no part in these, even when their inputs are constant.
LEFT_TO_THE_BOARD = {
    *images.RULES,
    *quantised.RULES,
    *recurrent.RULES,
    *resize.RULES,
    *transposed.RULES,
}


def lower(builder: GraphBuilder, node: Node, rules: dict[str, Rule] = RULES) -> Sequence[Known]:
    try:
        made = rules[node.operator](builder, node)
    except Error:
        raise
    except (ValueError, TypeError, IndexError, ArithmeticError) as error:
        shapes = ", ".join(str(getattr(each, "shape", None)) for each in node.inputs[:8])
        raise InvalidArgument(f"it does not suit its inputs of {shapes}: {error}") from None
    return made if isinstance(made, tuple) else (made,)
