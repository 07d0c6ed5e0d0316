"""Compiles a graph, once: its shapes are fixed, so nothing is left to decide at a call."""

from collections.abc import Sequence

from neonrpc._contract import graph, operators
from neonrpc._contract.errors import InvalidArgument, LimitExceeded
from neonrpc._contract.operators import Convolve, Curve
from neonrpc._contract.tensors import Shape, wrong_shape

from ..operators import conv2d, dense
from ..operators.elementwise import IDENTITY, apply, emit_formula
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
from .fuse import Facts, Formula, Item, Product, fuse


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

    def emit(self, item: Item) -> None:
        builder, values = self._builder, self.values
        if isinstance(item, Formula):
            terms = [term if isinstance(term, Curve) else values[term] for term in item.terms]
            values[item.output] = emit_formula(builder, self._shapes[item.output], terms)
        elif isinstance(item, Product):
            values[item.output] = self._product(item)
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

    def _folded(self, item: Product) -> tuple[Tensor, dense.Epilogue]:
        """The weight and the bias, with each scale and shift that follows the product."""
        builder, is_conv = self._builder, isinstance(item.operator, Convolve)
        weight, *biases = (self.values[value] for value in item.inputs[1:])
        bias = biases[0] if biases else None
        channels = self._shapes[item.output][1 if is_conv else -1]
        for function, value in item.by_channel:
            constant = self.values[value]
            vector = builder.reshape(constant, (constant.size,)).expanded((channels,))
            if function in ("mul", "div"):
                factor = builder.reshape(vector, (channels, 1, 1, 1)) if is_conv else vector
                weight = apply(builder, function, weight, factor)
            if bias:
                bias = apply(builder, function, bias, vector)
            elif function in ("add", "sub"):
                bias = vector if function == "add" else apply(builder, "neg", vector)
        residual = None if item.residual is None else self.values[item.residual]
        return weight, dense.Epilogue(bias, residual, item.activation or IDENTITY)

    def _filter(self, item: Product) -> tuple[conv2d.Filter, dense.Epilogue]:
        assert isinstance(item.operator, Convolve)
        weight, epilogue = self._folded(item)
        shapes = self._shapes[item.inputs[0]], self._shapes[item.output]
        return conv2d.make_filter(
            self._builder, *conv2d.drop_idle_taps(item.operator, weight, *shapes)
        ), epilogue

    def _product(self, item: Product) -> Tensor:
        builder, shape = self._builder, self._shapes[item.output]
        x = self.values[(item.depthwise or item).inputs[0]]
        if isinstance(item.operator, operators.MatMul):
            weight, epilogue = self._folded(item)
            return dense.emit_matmul(builder, x, weight, shape, epilogue)
        if item.depthwise:
            return conv2d.emit_separable(
                builder, x, self._filter(item.depthwise), self._filter(item), shape
            )
        weights, epilogue = self._filter(item)
        if tile := conv2d.choose_tile(weights, shape):
            weights = weights._replace(data=conv2d.transform(builder, weights, tile))
            return conv2d.emit_winograd(builder, x, weights, tile, shape, epilogue)
        return conv2d.emit_conv(builder, x, weights, shape, epilogue)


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

    def __init__(self, chain: Builder, description: graph.Graph) -> None:
        facts, builder = Facts(description), Builder(chain.threads)
        self.inputs, self.outputs = description.inputs, len(description.outputs)
        self._slots = [
            StateSlot(state.name, state.shape, chain.optional(state.initial))
            for state in description.states
        ]
        chain.keep(*(slot.initial for slot in self._slots))
        given = [
            builder.input(shape) for shape in facts.shapes[: len(self.inputs) + len(self._slots)]
        ]
        emitter = _Emitter(
            builder, facts.shapes, [*given, *map(builder.tensor, description.constants)]
        )
        for item in fuse(facts):
            try:
                emitter.emit(item)
            except (InvalidArgument, LimitExceeded) as error:
                raise type(error)(f"node {item.name!r}: {error}") from None
        results = [each.value for each in description.outputs] + [
            each.next for each in description.states
        ]
        self.compiled = builder.finish([emitter.values[value] for value in results])
        self.least_arena = most_alive(builder.lives)

    def slots(self, batch: Shape) -> list[StateSlot]:
        return self._slots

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
