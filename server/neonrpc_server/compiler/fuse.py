"""Passes that join a graph's nodes into fewer steps. Each takes time in proportion to the graph."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from neonrpc._contract.graph import MAX_NODES, Graph
from neonrpc._contract.operators import Apply, Convolve, Curve, MatMul, Operator
from neonrpc._contract.tensors import Shape

_MOST_TERMS = 48


@dataclass(eq=False)
class Plain:
    name: str
    operator: Operator
    inputs: Sequence[int]
    outputs: Sequence[int]


@dataclass(eq=False)
class Formula:
    name: str
    terms: list[int | Curve]  # in postfix: values, and the functions of those before
    output: int


@dataclass(eq=False)
class Product:
    """A convolution or a matrix product, with what follows it in this order."""

    name: str
    operator: Convolve | MatMul
    inputs: Sequence[int]
    output: int
    by_channel: list[tuple[str, int]] = field(default_factory=list)  # a function and its constant
    residual: int | None = None
    activation: Curve | None = None
    depthwise: "Product | None" = None  # what it reads from, in place of its first input


Item: TypeAlias = Plain | Formula | Product


class Facts:
    """What the passes know of each value."""

    def __init__(self, graph: Graph, most_nodes: int = MAX_NODES) -> None:
        self.shapes, results = graph.infer(most_nodes)
        fed = len(graph.inputs) + len(graph.states)
        self.constant = [False] * fed + [True] * len(graph.constants)
        self.uses = Counter(
            [each.value for each in graph.outputs] + [each.next for each in graph.states]
        )
        self.items: list[Item] = []
        for node, outputs in zip(graph.nodes, results, strict=True):
            self.constant += [all(self.constant[value] for value in node.inputs)] * len(outputs)
            self.uses.update(set(node.inputs))
            self.items.append(self._item(Plain(node.name, node.operator, node.inputs, outputs)))

    def _item(self, node: Plain) -> Item:
        name, operator, inputs, output = node.name, node.operator, node.inputs, node.outputs[0]
        if isinstance(operator, Apply | Curve):
            function = Curve(operator.function) if isinstance(operator, Apply) else operator
            return Formula(name, [*inputs, function], output)
        if isinstance(operator, Convolve) or (
            isinstance(operator, MatMul) and not self.constant[inputs[0]]
        ):
            return Product(name, operator, inputs, output)
        return node

    def feeds_only(self, value: int, user: int) -> bool:
        """Whether a value need not exist, if it is worked out on the way to `user`."""
        return self.uses[value] == 1 and self.constant[value] == self.constant[user]


def _varies_by_channel(shape: Shape, product: Product, rank: int) -> bool:
    channel = 1 - rank if isinstance(product.operator, Convolve) else -1
    return all(extent == 1 for axis, extent in enumerate(shape, -len(shape)) if axis != channel)


def _absorb(product: Product, formula: Formula, facts: Facts) -> bool:
    *operands, function = formula.terms
    shape = facts.shapes[product.output]
    assert isinstance(function, Curve)
    if (
        product.activation
        or shape != facts.shapes[formula.output]
        or operands.count(product.output) != 1
    ):
        return False
    if len(operands) == 1:
        product.activation = function
        return True
    other = operands[operands[0] == product.output]
    assert isinstance(other, int)
    if function.kind not in ("add", "mul") and (
        function.kind not in ("sub", "div") or other == operands[0]
    ):
        return False
    if facts.constant[other] and _varies_by_channel(facts.shapes[other], product, len(shape)):
        scales = function.kind in ("mul", "div")
        if len(product.by_channel) > 8 or (
            scales and (product.residual is not None or not facts.constant[product.inputs[1]])
        ):
            return False
        product.by_channel.append((function.kind, other))
        return True
    if function.kind == "add" and product.residual is None and facts.shapes[other] == shape:
        product.residual = other
        return True
    return False


def fuse_epilogues(items: Sequence[Item], facts: Facts) -> list[Item]:
    """Bias, batch norm, a residual and an activation join the product that feeds them."""
    kept: dict[Item, None] = {}
    products: dict[int | Curve, Product] = {}
    for item in items:
        if isinstance(item, Formula):
            # The later of two products is the one that can find the other's result ready.
            for product in sorted(
                (products[t] for t in item.terms if t in products), key=lambda p: -p.output
            ):
                if facts.feeds_only(product.output, item.output) and _absorb(product, item, facts):
                    del kept[product], products[product.output]
                    product.output, item = item.output, product
                    break
        if isinstance(item, Product):
            products[item.output] = item
        kept[item] = None
    return list(kept)


def fuse_separable(items: Sequence[Item], facts: Facts) -> list[Item]:
    """A depthwise convolution joins the pointwise one that it feeds."""
    kept = dict.fromkeys(items)
    depthwise: dict[int, Product] = {}
    for item in items:
        if not isinstance(item, Product) or not isinstance(item.operator, Convolve):
            continue
        x, weight, rule = item.inputs[0], facts.shapes[item.inputs[1]], item.operator
        if rule.groups == weight[0] > 1 and weight[1] == 1 and item.residual is None:
            depthwise[item.output] = item
        if (
            rule.is_pointwise(weight)
            and x in depthwise
            and facts.feeds_only(x, item.output)
            and x != item.residual
            and x not in item.inputs[1:]
        ):
            item.depthwise, item.name = depthwise[x], f"{depthwise[x].name} + {item.name}"
            del kept[item.depthwise]
    return list(kept)


def fuse_formulas(items: Sequence[Item], facts: Facts) -> list[Item]:
    """A run of elementwise nodes becomes one pass."""
    kept = dict.fromkeys(items)
    formulas: dict[int | Curve, Formula] = {}
    for item in items:
        if not isinstance(item, Formula):
            continue
        terms: list[int | Curve] = []
        for term in item.terms:
            inner = formulas.get(term)
            if (
                inner
                and facts.feeds_only(inner.output, item.output)
                and facts.shapes[inner.output] == facts.shapes[item.output]
                and item.terms.count(term) == 1
                and len(terms) + len(inner.terms) <= _MOST_TERMS
            ):
                terms += inner.terms
                del kept[inner]
            else:
                terms.append(term)
        item.terms, formulas[item.output] = terms, item
    return list(kept)


def fuse(facts: Facts) -> list[Item]:
    items = facts.items
    for each_pass in (fuse_epilogues, fuse_separable, fuse_formulas):
        items = each_pass(items, facts)
    return items
