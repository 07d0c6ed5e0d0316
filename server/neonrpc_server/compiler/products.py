"""Emits a product, with all that the passes have joined to it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from neonrpc._contract.operators import Convolve, MatMul, as_image
from neonrpc._contract.tensors import Shape

from ..operators import conv2d, dense
from ..operators.elementwise import IDENTITY, apply
from ..program.builder import Builder
from ..program.tensor import Tensor
from .fuse import Product


class Convolution(NamedTuple):
    """With its weights packed. It can be emitted for all of its output, or for a band of rows."""

    weights: conv2d.Filter
    epilogue: dense.Epilogue
    pointwise: tuple[conv2d.Filter, dense.Epilogue] | None  # that follows it
    tile: int  # Winograd's, if it has one

    @property
    def rule(self) -> Convolve:
        return self.weights.rule

    @property
    def kernel(self) -> Shape:
        return self.weights.shape[2:]

    def emit(self, builder: Builder, x: Tensor, shape: Shape, padding: Shape) -> Tensor:
        weights = self.weights._replace(rule=replace(self.rule, padding=padding))
        if self.pointwise:
            return conv2d.emit_separable(
                builder, x, (weights, self.epilogue), self.pointwise, shape
            )
        if self.tile:
            return conv2d.emit_winograd(builder, x, weights, self.tile, shape, self.epilogue)
        return conv2d.emit_conv(builder, x, weights, shape, self.epilogue)


class Products:
    def __init__(
        self, builder: Builder, shapes: Sequence[Shape], values: Mapping[int, Tensor]
    ) -> None:
        self._builder, self.shapes, self._values = builder, shapes, values

    def emit(self, item: Product) -> Tensor:
        builder, shape = self._builder, self.shapes[item.output]
        x = self._values[(item.depthwise or item).inputs[0]]
        if isinstance(item.operator, MatMul):
            weight, epilogue = self._folded(item)
            return dense.emit_matmul(builder, x, weight, shape, epilogue)
        ready, image = self.convolution(item), builder.reshape(x, as_image(x.shape))
        return builder.reshape(
            ready.emit(builder, image, as_image(shape), ready.rule.padding), shape
        )

    def convolution(self, item: Product) -> Convolution:
        if item.depthwise:
            return Convolution(*self._filter(item.depthwise), self._filter(item), 0)
        weights, epilogue = self._filter(item)
        if tile := conv2d.choose_tile(weights, as_image(self.shapes[item.output])):
            weights = weights._replace(transformed=conv2d.transform(self._builder, weights, tile))
        return Convolution(weights, epilogue, None, tile)

    def _filter(self, item: Product) -> tuple[conv2d.Filter, dense.Epilogue]:
        assert isinstance(item.operator, Convolve)
        builder, (weight, epilogue) = self._builder, self._folded(item)
        x, shape = (as_image(self.shapes[value]) for value in (item.inputs[0], item.output))
        rule, weight = conv2d.drop_idle_taps(item.operator, weight, x, shape)
        residual = epilogue.residual and builder.reshape(epilogue.residual, shape)
        return conv2d.make_filter(builder, rule, weight, shape), epilogue._replace(
            residual=residual
        )

    def _folded(self, item: Product) -> tuple[Tensor, dense.Epilogue]:
        """The weight and the bias, with each scale and shift that follows the product."""
        builder, is_conv = self._builder, isinstance(item.operator, Convolve)
        weight, *biases = (self._values[value] for value in item.inputs[1:])
        bias = biases[0] if biases else None
        channels = self.shapes[item.output][1 if is_conv else -1]
        for function, value in item.by_channel:
            constant = self._values[value]
            vector = builder.reshape(constant, (constant.size,)).expanded((channels,))
            if function in ("mul", "div"):
                factor = builder.reshape(vector, (channels, 1, 1, 1)) if is_conv else vector
                weight = apply(builder, function, weight, factor)
            if bias:
                bias = apply(builder, function, bias, vector)
            elif function in ("add", "sub"):
                bias = vector if function == "add" else apply(builder, "neg", vector)
        residual = None if item.residual is None else self._values[item.residual]
        return weight, dense.Epilogue(
            bias and builder.dense(bias), residual, item.activation or IDENTITY
        )
