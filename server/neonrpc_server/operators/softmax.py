"""Softmax along an axis."""

from neonrpc._contract import operators, requests
from neonrpc._contract.tensors import resolve_axis

from ..backend import native
from ..program.builder import Builder
from ..program.tensor import Tensor
from .layer import Layer, Link
from .rearrange import around


def emit_softmax(builder: Builder, x: Tensor, axis: int) -> Tensor:
    axis = resolve_axis("axis", axis, x.shape)
    x, order, outer, inner = around(builder, x, axis)
    return builder.compute(
        x.shape, lambda: native.softmax_step(outer, x.shape[axis], inner), x, order=order
    )


def softmax(builder: Builder, request: requests.Softmax) -> list[Tensor]:
    return [emit_softmax(builder, builder.tensor(request.x), request.axis)]


class Softmax(Layer):
    name = "softmax"

    def __init__(self, builder: Builder, description: operators.Softmax) -> None:
        self._axis = description.axis

    def emit(self, builder: Builder, x: Tensor, link: Link) -> Tensor:
        link.mixes_time = self._axis in (0, -len(x.shape))
        # In one layout, so that a chain gives the same bits as its layers one by one.
        return emit_softmax(builder, builder.dense(x), self._axis)
