"""Convolution and pooling. The server has them for two axes, and no transposed convolution."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._contract.errors import InvalidArgument
from ..._contract.operators import Convolve, Pool, as_image
from ..._contract.tensors import Shape, expect_numbers, expect_shape, with_extent, wrong_shape
from ..._graph.builder import GraphBuilder, positions
from ..._graph.values import Operand, Value
from ..node import Node


class _Slide(NamedTuple):
    """How a window moves along one axis."""

    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    def padded_by(self, total: int, mode: str) -> "_Slide":
        before = total // 2 if mode == "SAME_UPPER" else total - total // 2
        return self._replace(before=before, after=total - before)


def _auto_pad(node: Node) -> str:
    return node.choice("auto_pad", "NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID")


def _as_written(node: Node, kernel: Sequence[int]) -> list[_Slide]:
    count = len(node[0].shape) - 2
    strides, dilations = (node.get(name) or [1] * count for name in ("strides", "dilations"))
    pads = (_auto_pad(node) == "NOTSET" and node.get("pads")) or [0] * 2 * count
    for name, values in (("the kernel", kernel), ("strides", strides), ("dilations", dilations)):
        expect_numbers(name, values, count, least=1)
    expect_numbers("pads", pads, 2 * count, least=0)
    return list(map(_Slide, kernel, strides, dilations, pads, pads[count:]))


def _slides(node: Node, kernel: Sequence[int]) -> list[_Slide]:
    slides, mode = _as_written(node, kernel), _auto_pad(node)
    if not mode.startswith("SAME"):
        return slides
    return [
        slide.padded_by(
            max((extent - 1) // slide.stride * slide.stride + slide.reach - extent, 0), mode
        )
        for slide, extent in zip(slides, node[0].shape[2:], strict=True)
    ]


def _geometry(slides: Sequence[_Slide]) -> tuple[Shape, Shape, Shape]:
    _, stride, dilation, before, after = zip(*[_Slide(), *slides][-2:], strict=True)
    return stride, dilation, before + after


def _as_image(w: GraphBuilder, x: Operand) -> Operand:
    return w.reshape(x, as_image(x.shape))


def _check_ranks(x: Operand, weight: Operand) -> None:
    if len(x.shape) not in (3, 4) or len(weight.shape) != len(x.shape):
        raise InvalidArgument(
            f"its input has shape {x.shape} and its weight {weight.shape}; "
            "only 1-D and 2-D convolutions are supported"
        )


def _conv(w: GraphBuilder, node: Node) -> Operand:
    x, weight, bias = node[0], node[1], node.optional(2)
    _check_ranks(x, weight)
    slides = _slides(node, weight.shape[2:])
    padding = w.paddings.get(x.number) if isinstance(x, Value) else None
    if padding and not any([*padding.before[:2], *padding.after[:2]]):
        x = padding.source
        slides = [
            slide._replace(before=slide.before + before, after=slide.after + after)
            for slide, before, after in zip(
                slides, padding.before[2:], padding.after[2:], strict=True
            )
        ]
    rule = Convolve(*_geometry(slides), node.get("group", 1))
    return w.emit(rule, x, _as_image(w, weight), *[] if bias is None else [bias])


def _transposed_slides(node: Node) -> list[tuple[_Slide, int]]:
    """Each with the extent of its output."""
    extents, mode = node[0].shape[2:], _auto_pad(node)
    count = len(extents)
    extras, wanted = (
        node.get("output_padding") or [0] * count,
        node.get("output_shape", [])[-count:],
    )
    found = []
    for axis, slide in enumerate(_as_written(node, node[1].shape[2:])):
        whole = (extents[axis] - 1) * slide.stride + slide.reach + extras[axis]
        size = whole - slide.before - slide.after
        if wanted or mode.startswith("SAME"):
            size = wanted[axis] if wanted else extents[axis] * slide.stride
            slide = slide.padded_by(max(whole - size, 0), mode)
        if size < 1:
            raise InvalidArgument(f"its padding leaves nothing of an input of {node[0].shape}")
        found.append((slide, size))
    return found


def _by_phase(w: GraphBuilder, weight: Operand, axis: int, slide: _Slide) -> Operand:
    """The kernel reversed, as [taps, stride] in one axis: each phase of the stride has its taps."""
    if slide.stride == 1:
        return w.slice(weight, axis, range(slide.taps)[::-1])
    count = -(-slide.reach // slide.stride) * slide.stride
    spread = positions(count).reshape(-1, slide.stride)[::-1].reshape(-1)
    is_tap = (spread % slide.dilation == 0) & (spread < slide.reach)
    zero = np.zeros(with_extent(weight.shape, axis, 1), np.float32)
    places = np.where(is_tap, spread // slide.dilation, slide.taps)
    return w.take(w.concat([weight, zero], axis), axis, places)


def _conv_transpose(w: GraphBuilder, node: Node) -> Operand:
    """A plain convolution makes each phase of the stride as channels, and they are interleaved."""
    _check_ranks(node[0], node[1])
    x, weight, bias = _as_image(w, node[0]), _as_image(w, node[1]), node.optional(2)
    (batch, channels, *_), groups, each = x.shape, node.get("group", 1), weight.shape[1]
    if weight.shape[0] != channels or groups < 1 or channels % groups:
        raise wrong_shape("its weight", node[1].shape, f"{channels} inputs, in {groups} groups")
    slides, kept, strides = [], [], []
    for axis, (slide, size) in enumerate([(_Slide(), 1), *_transposed_slides(node)][-2:], 2):
        weight, stride, last_input = (
            _by_phase(w, weight, axis, slide),
            slide.stride,
            x.shape[axis] - 1,
        )
        plain = _Slide(weight.shape[axis] // stride, 1, slide.dilation if stride == 1 else 1)
        # The inputs that the wanted outputs read, which may lie beyond either end.
        first, last = slide.before // stride - plain.reach + 1, (slide.before + size - 1) // stride
        low = min(max(first, 0), last_input)
        high = min(max(last, low), last_input)
        x = w.slice(x, axis, range(low, high + 1))
        slides.append(plain._replace(before=max(low - first, 0), after=max(last - high, 0)))
        start = slide.before - (min(low, first) + plain.reach - 1) * stride
        kept.append(range(start, start + size))
        strides.append(stride)

    (down, across), (rows, columns) = strides, (slide.taps for slide in slides)
    weight = w.reshape(weight, (groups, channels // groups, each, rows, down, columns, across))
    outputs = groups * down * across * each
    weight = w.transpose(weight, (0, 4, 6, 2, 1, 3, 5))
    inputs = [x, w.reshape(weight, (outputs, channels // groups, rows, columns))]
    if bias is not None:
        expect_shape("its bias", bias.shape, (groups * each,))
        spread = positions(groups * each).reshape(groups, 1, each).repeat(down * across, 1)
        inputs.append(w.take(bias, 0, spread.reshape(-1)))
    y = w.emit(Convolve(*_geometry(slides), groups), *inputs)
    height, width = y.shape[2:]
    if down * across > 1:
        y = w.reshape(y, (batch, groups, down, across, each, height, width))
        y = w.transpose(y, (0, 5, 2, 6, 3, 1, 4))
        y = w.reshape(y, (batch, height * down, width * across, groups * each))
        y = w.transpose(y, (0, 3, 1, 2))
    y = w.slice(w.slice(y, 2, kept[0]), 3, kept[1])
    return w.reshape(y, (*y.shape[:2], *y.shape[2 - len(node[0].shape) :]))


def _pool(w: GraphBuilder, node: Node) -> Operand:
    x, slides = node[0], _slides(node, node.get("kernel_shape"))
    rounds_up = bool(node.get("ceil_mode")) and not _auto_pad(node).startswith("SAME")
    counts_padding = bool(node.get("count_include_pad"))
    if rounds_up and counts_padding and not {"pads", "auto_pad"} & node.attributes.keys():
        # What a last window overhangs is not counted, as in PyTorch and onnxruntime. But it is in
        # ONNX's own test of a dilated one.
        slides = [
            slide._replace(after=(slide.reach - extent) % slide.stride * (slide.dilation > 1))
            for slide, extent in zip(slides, x.shape[2:], strict=True)
        ]

    def pooled(image: Operand, some: Sequence[_Slide]) -> Operand:
        rule = Pool(
            node.operator == "AveragePool",
            tuple(slide.taps for slide in [_Slide(), *some][-2:]),
            *_geometry(some),
            rounds_up,
            counts_padding,
        )
        return w.emit(rule, image)

    if len(slides) <= 2:
        y = pooled(_as_image(w, x), slides)
        return w.reshape(y, (*y.shape[:2], *y.shape[-len(slides) :]))
    for axis, slide in enumerate(slides, 2):  # a box is pooled one axis at a time
        around = (
            math.prod(x.shape[2:axis]) * x.shape[1],
            x.shape[axis],
            math.prod(x.shape[axis + 1 :]),
        )
        y = pooled(w.reshape(x, (x.shape[0], *around)), [slide, _Slide()])
        x = w.reshape(y, with_extent(x.shape, axis, y.shape[2]))
    return x


RULES = {"AveragePool": _pool, "Conv": _conv, "ConvTranspose": _conv_transpose, "MaxPool": _pool}
