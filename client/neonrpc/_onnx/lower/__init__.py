"""A rule for each ONNX operator, which writes it as the few that the server has."""

from collections.abc import Callable, Sequence

from ..._contract.errors import Error, InvalidArgument
from ..._graph.builder import GraphBuilder
from ..._graph.values import Known
from ..node import Node
from . import (
    casts,
    einsum,
    elementwise,
    features,
    fourier,
    images,
    indexing,
    making,
    masks,
    movement,
    norms,
    products,
    quantised,
    ranking,
    recurrent,
    reductions,
    resize,
    sampling,
    sequences,
    stored_formats,
    transcendental,
    transposed,
)

# A rule gives a result, or a tuple of them.
Rule = Callable[[GraphBuilder, Node], Known | tuple[Known, ...]]
RULES: dict[str, Rule] = {
    **casts.RULES,
    **einsum.RULES,
    **elementwise.RULES,
    **features.RULES,
    **fourier.RULES,
    **images.RULES,
    **indexing.RULES,
    **making.RULES,
    **masks.RULES,
    **movement.RULES,
    **norms.RULES,
    **products.RULES,
    **quantised.RULES,
    **ranking.RULES,
    **recurrent.RULES,
    **reductions.RULES,
    **resize.RULES,
    **sampling.RULES,
    **sequences.RULES,
    **stored_formats.RULES,  # which stands in front of two of the quantised ones
    **transcendental.RULES,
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
    if node.operator not in casts.RULES and any(map(casts.is_held, node.inputs)):
        return casts.through_holders(builder, node, lambda held: lower(builder, held, rules))
    try:
        made = rules[node.operator](builder, node)
    except Error:
        raise
    except (ValueError, TypeError, IndexError, ArithmeticError) as error:
        shapes = ", ".join(str(getattr(each, "shape", None)) for each in node.inputs[:8])
        raise InvalidArgument(f"it does not suit its inputs of {shapes}: {error}") from None
    return made if isinstance(made, tuple) else (made,)
