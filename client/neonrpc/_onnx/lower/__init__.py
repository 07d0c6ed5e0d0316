"""A rule for each ONNX operator, which writes it as the few that the server has."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ..._contract.errors import Error, InvalidArgument
from ..._graph.builder import GraphBuilder
from ..._graph.values import Known, Value
from ..node import Node
from . import elementwise, images, indexing, movement, norms, products, recurrent, resize, sequences

# A rule gives a result, or a tuple of them.
Rule = Callable[[GraphBuilder, Node], Known | tuple[Known, ...]]
RULES: dict[str, Rule] = {
    **elementwise.RULES,
    **images.RULES,
    **indexing.RULES,
    **movement.RULES,
    **norms.RULES,
    **products.RULES,
    **recurrent.RULES,
    **resize.RULES,
    **sequences.RULES,
}
_MOVES_BYTES = {*movement.RULES, *indexing.RULES}
# On constants too: the reference takes minutes over these, or has only their newest meaning.
LEFT_TO_THE_BOARD = {
    *images.RULES,
    *recurrent.RULES,
    *resize.RULES,
    "BatchNormalization",
    "LogSoftmax",
    "Softmax",
}


def lower(writer: GraphBuilder, node: Node) -> Sequence[Known]:
    has_bytes = any(isinstance(each, Value) and each.is_bytes for each in node.inputs)
    if has_bytes and node.operator not in _MOVES_BYTES:
        raise InvalidArgument("it works on uint8, which only a Cast to float32 may do")
    try:
        made = RULES[node.operator](writer, node)
    except Error:
        raise
    except (ValueError, IndexError, ArithmeticError) as error:
        shapes = ", ".join(str(getattr(each, "shape", None)) for each in node.inputs)
        raise InvalidArgument(f"its attributes do not suit inputs of {shapes}: {error}") from None
    results = made if isinstance(made, tuple) else (made,)
    if not has_bytes or node.operator.startswith("Cast"):
        return results
    return [replace(each, is_bytes=True) if isinstance(each, Value) else each for each in results]
