"""Convolution and pooling, which the server has for two axes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._contract.errors import InvalidArgument
from ..._contract.operators import Convolve, Pool, as_image
from ..._contract.tensors import BYTES, FLOAT32, Shape, expect_numbers, with_extent
from ..._graph.builder import GraphBuilder, positions
from ..._graph.values import Operand, Value
from ..node import Node


class Slide(NamedTuple):
    """How a window moves along one axis."""

    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    def padded_by(self, total: int, mode: str) -> "Slide":
        before = total // 2 if mode == "SAME_UPPER" else total - total // 2
        return self._replace(before=before, after=total - before)


def auto_pad(node: Node) -> str:
    return node.choice("auto_pad", "NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID")


def as_written(node: Node, kernel: Sequence[int]) -> list[Slide]:
    count = len(node[0].shape) - 2
    strides, dilations = (node.get(name) or [1] * count for name in ("strides", "dilations"))
    pads = (auto_pad(node) == "NOTSET" and node.get("pads")) or [0] * 2 * count
    for name, values in (("the kernel", kernel), ("strides", strides), ("dilations", dilations)):
        expect_numbers(name, values, count, least=1)
    expect_numbers("pads", pads, 2 * count, least=0)
    return list(map(Slide, kernel, strides, dilations, pads, pads[count:]))


def slides_of(node: Node, kernel: Sequence[int]) -> list[Slide]:
    slides, mode = as_written(node, kernel), auto_pad(node)
    if not mode.startswith("SAME"):
        return slides
    return [
        slide.padded_by(
            max((extent - 1) // slide.stride * slide.stride + slide.reach - extent, 0), mode
        )
        for slide, extent in zip(slides, node[0].shape[2:], strict=True)
    ]


def geometry(slides: Sequence[Slide]) -> tuple[Shape, Shape, Shape]:
    _, stride, dilation, before, after = zip(*[Slide(), *slides][-2:], strict=True)
    return stride, dilation, before + after


def check_ranks(x: Operand, weight: Operand) -> None:
    if len(x.shape) not in (3, 4) or len(weight.shape) != len(x.shape):
        raise InvalidArgument(
            f"its input has shape {x.shape} and its weight {weight.shape}; "
            "only 1-D and 2-D convolutions are supported"
        )


def _conv(w: GraphBuilder, node: Node) -> Operand:
    x, weight, bias = node[0], node[1], node.optional(2)
    check_ranks(x, weight)
    slides = slides_of(node, weight.shape[2:])
    padding = w.paddings.get(x.number) if isinstance(x, Value) else None
    # A convolution may skip its own padding, where an infinite weight would give NaN.
    if (
        padding
        and not any([*padding.before[:2], *padding.after[:2]])
        and w.holds(np.isfinite, weight)
    ):
        x = padding.source
        slides = [
            slide._replace(before=slide.before + before, after=slide.after + after)
            for slide, before, after in zip(
                slides, padding.before[2:], padding.after[2:], strict=True
            )
        ]
    rule = Convolve(*geometry(slides), node.get("group", 1))
    return w.emit(
        rule, x, w.reshape(weight, as_image(weight.shape)), *[] if bias is None else [bias]
    )


def _max_pool(w: GraphBuilder, node: Node) -> Operand:
    x = node[0]
    return w.cast(_pool(w, node, w.cast(x, FLOAT32) if x.dtype in BYTES else x), x.dtype)


def _norm_pool(w: GraphBuilder, node: Node) -> Operand:
    p, slides = node.get("p", 2), slides_of(node, node.get("kernel_shape"))
    powers = w.apply("pow", w.apply("abs", node[0]), p)
    counting = replace(node, attributes=node.attributes | {"count_include_pad": 1})
    mean = _pool(w, counting, powers)
    for axis, slide in enumerate(slides, 2):  # a last window may overhang, and count fewer
        left = powers.shape[axis] + slide.before + slide.after
        left = left - positions(mean.shape[axis]).astype(int) * slide.stride
        counts = np.minimum(-(-left // slide.dilation), slide.taps).astype(FLOAT32)
        mean = w.apply("mul", mean, counts.reshape(-1, *[1] * (len(mean.shape) - axis - 1)))
    return w.apply("pow", mean, 1 / p)


def _pool(w: GraphBuilder, node: Node, x: Operand) -> Operand:
    slides = slides_of(node, node.get("kernel_shape"))
    rounds_up = bool(node.get("ceil_mode")) and not auto_pad(node).startswith("SAME")

    def pooled(image: Operand, some: Sequence[Slide]) -> Operand:
        rule = Pool(
            node.operator != "MaxPool",
            tuple(slide.taps for slide in [Slide(), *some][-2:]),
            *geometry(some),
            rounds_up,
            bool(node.get("count_include_pad")),
        )
        return w.emit(rule, image)

    if len(slides) <= 2:
        y = pooled(w.reshape(x, as_image(x.shape)), slides)
        return w.reshape(y, (*y.shape[:2], *y.shape[-len(slides) :]))
    for axis, slide in enumerate(slides, 2):  # a box is pooled one axis at a time
        around = (
            math.prod(x.shape[2:axis]) * x.shape[1],
            x.shape[axis],
            math.prod(x.shape[axis + 1 :]),
        )
        y = pooled(w.reshape(x, (x.shape[0], *around)), [slide, Slide()])
        x = w.reshape(y, with_extent(x.shape, axis, y.shape[2]))
    return x


RULES: dict[str, Callable[[GraphBuilder, Node], Operand]] = {
    "AveragePool": lambda w, node: _pool(w, node, node[0]),
    "Conv": _conv,
    "LpPool": _norm_pool,
    "MaxPool": _max_pool,
}
