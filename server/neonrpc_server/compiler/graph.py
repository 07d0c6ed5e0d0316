"""Compiles a graph, once: its shapes are fixed, so nothing is left to decide at a call."""

from collections.abc import Sequence

from neonrpc._contract import graph, operators
from neonrpc._contract.errors import InvalidArgument, LimitExceeded
from neonrpc._contract.operators import Curve
from neonrpc._contract.tensors import Shape, wrong_shape

from ..operators import dense
from ..operators.elementwise import emit_formula
from ..operators.interpolate import emit_resample
from ..operators.layer import Layer, Link, StateSlot
from ..operators.pool import emit_pool
from ..operators.rearrange import emit_gather, emit_slice
from ..operators.recurrent import emit_recur
from ..operators.reduce import emit_reduce
from ..operators.softmax import emit_softmax
from ..program.arena import most_alive
from ..program.builder import Builder
from ..program.tensor import Tensor
from .bands import Banded, emit_banded, join_in_bands
from .fuse import Facts, Formula, Item, Product, fuse
from .lanes import MOST_NODES, with_lanes
from .products import Products

_KEPT_NAME = 200  # characters of a node's, for a profile


def _emit_plain(
    builder: Builder, rule: operators.Operator, inputs: Sequence[Tensor], shape: Shape
) -> Tensor:
    x = inputs[0]
    match rule:
        case operators.MatMul():
            return dense.emit_weights_first(builder, x, inputs[1], shape)
        case operators.Pool():
            return emit_pool(builder, x, rule, shape)
        case operators.Reduce():
            return emit_reduce(builder, x, rule)
        case operators.Softmax():
            return emit_softmax(builder, x, rule.axis)
        case operators.Resample():
            return emit_resample(builder, x, rule)
        case operators.Reshape():
            return builder.reshape(x, shape)
        case operators.Transpose():
            return x.transposed(rule.axes)
        case operators.Slice():
            return emit_slice(x, rule)
        case operators.Expand():
            return x.expanded(shape)
        case operators.Concat():
            return builder.concat(inputs, rule.axis % len(shape))
        case operators.Gather():
            return emit_gather(builder, x, rule)
    raise AssertionError(f"{rule} belongs to another kind of item")


class _Emitter:
    def __init__(self, builder: Builder, shapes: Sequence[Shape], given: Sequence[Tensor]) -> None:
        self._builder, self._shapes = builder, shapes
        self.values = dict(enumerate(given))
        self._products = Products(builder, shapes, self.values)

    def emit(self, item: Item | Banded) -> None:
        builder, values = self._builder, self.values
        if isinstance(item, Formula):
            terms = [term if isinstance(term, Curve) else values[term] for term in item.terms]
            values[item.output] = emit_formula(builder, self._shapes[item.output], terms)
        elif isinstance(item, Product):
            values[item.output] = self._products.emit(item)
        elif isinstance(item, Banded):
            values[item.output] = emit_banded(builder, self._products, item, values[item.input])
        else:
            inputs, shape = [values[value] for value in item.inputs], self._shapes[item.outputs[0]]
            if isinstance(item.operator, operators.Recur):
                values.update(
                    zip(
                        item.outputs, emit_recur(builder, item.operator, inputs, shape), strict=True
                    )
                )
            else:
                values[item.outputs[0]] = _emit_plain(builder, item.operator, inputs, shape)


def check_indices(description: graph.Graph) -> None:
    """The one check that needs the tensors' data."""
    gathers = [node for node in description.nodes if isinstance(node.operator, operators.Gather)]
    shapes = description.infer()[0] if gathers else []
    for node in gathers:
        assert isinstance(node.operator, operators.Gather)
        indices, extent = node.operator.indices, shapes[node.inputs[0]][node.operator.axis]
        if indices.size and not 0 <= indices.min() <= indices.max() < extent:
            raise InvalidArgument(
                f"node {node.name!r}: its indices run from {indices.min()} to {indices.max()}, "
                f"out of range for an axis of {extent}"
            )


class Graph(Layer):
    name = "graph"

    def __init__(self, chain: Builder, description: graph.Graph, lanes: int = 0) -> None:
        initials = [chain.optional(state.initial) for state in description.states]
        weights = {node.name: f" ({node.weights})" for node in description.nodes if node.weights}
        if lanes:
            description = with_lanes(description, lanes)
        facts = Facts(description, MOST_NODES if lanes else graph.MAX_NODES)
        builder = Builder(chain.threads, chain.precision)
        self.inputs, self.outputs = description.inputs, len(description.outputs)
        self._slots = [
            StateSlot(state.name, state.shape, initial)
            for state, initial in zip(description.states, initials, strict=True)
        ]
        chain.keep(*(slot.initial for slot in self._slots))
        given = [
            builder.input(shape) for shape in facts.shapes[: len(self.inputs) + len(self._slots)]
        ]
        emitter = _Emitter(
            builder, facts.shapes, [*given, *map(builder.tensor, description.constants)]
        )
        for item in join_in_bands(fuse(facts), facts):
            builder.node = item.name
            builder.subject = f"node {item.name!r}{weights.get(item.name, '')}: its "
            try:
                emitter.emit(item)
            except (InvalidArgument, LimitExceeded) as error:
                raise type(error)(f"node {item.name!r}: {error}") from None
        results = [each.value for each in description.outputs] + [
            each.next for each in description.states
        ]
        builder.node = "(copying the results)"
        self.compiled = builder.finish([emitter.values[value] for value in results])
        self.step_nodes = [call.node[:_KEPT_NAME] for call in builder.calls]
        self.least_arena = most_alive(builder.lives)

    def slots(self, batch: Shape) -> list[StateSlot]:
        return self._slots

    def emit_lanes(self, builder: Builder, x: Tensor, link: Link) -> Tensor:
        return self.emit(builder, x, link)  # it was compiled with them

    def emit(self, builder: Builder, x: Tensor, link: Link) -> Tensor:
        inputs, link.more_inputs = [x, *map(builder.floats, link.more_inputs)], []
        if len(inputs) != len(self.inputs):
            raise InvalidArgument(
                f"the graph takes {len(self.inputs)} inputs, and was given {len(inputs)}"
            )
        for tensor, wanted in zip(inputs, self.inputs, strict=True):
            if tensor.shape != wanted.shape:
                raise wrong_shape(f"input {wanted.name!r}", tensor.shape, wanted.shape)
        results = builder.repeat(
            self.compiled, inputs, [builder.input(slot.shape) for slot in self._slots]
        )
        link.more_outputs = results[1 : self.outputs]
        link.next_states += results[self.outputs :]
        link.slots += self._slots
        return results[0]
