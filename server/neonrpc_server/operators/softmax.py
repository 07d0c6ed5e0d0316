"""Softmax along an axis."""

from neonrpc._tensors import Array

from ..backend import native
from .plan import Layer, Plan, Shape, Stage
from .shapes import resolve_axis


class Softmax(Layer):
    def __init__(self, axis: int = -1) -> None:
        self._axis = axis

    def plan(self, threads: int, shape: Shape) -> Stage:
        axis = resolve_axis("axis", self._axis, shape)
        return Stage(shape, 0, lambda context, x: native.softmax(context, x, axis), axis == 0)


def softmax(threads: int, x: Array, axis: int = -1) -> Plan:
    return Softmax(axis).plan(threads, x.shape).on(x)
