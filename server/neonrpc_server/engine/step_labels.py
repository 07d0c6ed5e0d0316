"""What a profile says of a step besides its times: its name, its operator and its shapes."""

from collections.abc import Iterable, Sequence

from neonrpc._contract.results import Timed
from neonrpc._contract.tensors import Shape

from ..compiler.front_end.chain import Chain, Facts
from ..compiler.front_end.graph_layer import GraphLayer
from ..compiler.graph import Node, Origin

_LISTED_SHAPES = 4
# The compiler's operators that ONNX's users know by another name.
_FAMILIAR = {
    "Cell": "Recurrent",
    "Formula": "Elementwise",
    "IntegerProduct": "IntegerMatMul",
    "Pooling": "Pool",
    "Product": "MatMul",
    "Separable": "Conv",
    "Take": "Gather",
}
# One node of a file may become several. These seldom do its work, and the first least often.
_MINOR = ("Reshape", "Transpose", "Slice", "Expand", "Concat", "Cast", "Formula")


class StepLabels:
    """Shapes are those of one lane, as the file has them, whatever the layout in memory."""

    def __init__(self, chain: Chain, facts: Facts) -> None:
        self._names, self._layer_shapes = chain.names, facts.layer_shapes
        self._nodes: dict[tuple[int, str], list[Node]] = {}
        for index, layer in enumerate(chain.layers):
            for node in layer.graph.nodes if isinstance(layer, GraphLayer) else ():
                self._nodes.setdefault((index, node.origin.node), []).append(node)

    def of(self, origin: Origin) -> Timed:
        layer, node = origin.layer, origin.node
        if not node:
            name, (x, y) = self._names[layer], self._layer_shapes[layer]
            return Timed(name, operator=name, shapes=f"{_listed([x])} -> {_listed([y])}")
        names = [node] if (layer, node) in self._nodes else origin.fused
        parts = [self._nodes[layer, name] for name in names if (layer, name) in self._nodes]
        if not parts:
            return Timed(node)
        operator = max((type(n.operator).__name__ for part in parts for n in part), key=_importance)
        made = [y.shape for y in parts[-1][-1].outputs]
        shapes = f"{_listed(_read_by(parts[0]))} -> {_listed(made)}"
        return Timed(node, operator=_FAMILIAR.get(operator, operator), shapes=shapes)


def _importance(operator: str) -> int:
    return _MINOR.index(operator) if operator in _MINOR else len(_MINOR)


def _read_by(nodes: Sequence[Node]) -> list[Shape]:
    """The shapes of what these nodes take from others, but for constants."""
    own = {value for node in nodes for value in node.outputs}
    read = dict.fromkeys(x for node in nodes for x in node.inputs)
    return [x.shape for x in read if not x.is_constant and x not in own]


def _listed(shapes: Iterable[Shape]) -> str:
    texts = ["x".join(map(str, shape)) or "scalar" for shape in shapes]
    if len(texts) > _LISTED_SHAPES:
        texts[_LISTED_SHAPES:] = ["..."]
    return ", ".join(texts)
