"""The layers that turn a network's scores into answers: the best classes, or boxes."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from neonrpc._contract import operators, pictures
from neonrpc._contract.errors import InvalidArgument
from neonrpc._contract.operators import Concat, Exact, Lookup, Reduce, Suppress, Transpose
from neonrpc._contract.tensors import FLOAT32, INT64, Array, Shape, resolve_axis, wrong_shape

from ..graph import Builder, Value
from ..operators import Formula, SuppressWithinClasses
from .builder import FrontEnd
from .layers import Cut, Flow, Layer

_FORMS = {
    "yolov8": "[1, 4 + classes, n]",
    "yolov5": "[1, n, 5 + classes]",
    "yolox": "[1, n, 5 + classes]",
    "boxes": "[1, n, 6]",
}
_YOLOX_STRIDES = ((8, 16, 32), (8, 16, 32, 64))


class TopK(Layer):
    name = "top_k"

    def __init__(self, builder: FrontEnd, layer: pictures.TopK) -> None:
        layer.check()
        self._count = layer.k

    def build(self, builder: Builder, x: Value, flow: Flow) -> Value:
        axis = resolve_axis("axis", -1, x.shape)
        values, *flow.more_outputs = builder.add_all(operators.TopK(axis, self._count), x)
        flow.mixes_time = axis == 0
        return values


def _apply(builder: Builder, function: str, *given: Value | Array | float) -> Value:
    values = [x if isinstance(x, Value) else _floats(builder, x) for x in given]
    return builder.add(Formula.named(function), *values)


def _floats(builder: Builder, numbers: Array | float) -> Value:
    return builder.constant(np.array(numbers, FLOAT32, order="C"))


def _yolox_cells(count: int, seen: Sequence[Shape]) -> tuple[Array, Array]:
    """Each row's column and line in its grid, and that grid's stride.

    The network's picture is among the shapes seen before it. Without one, it must be square.
    """
    sizes = [size for shape in seen[::-1] if len(shape) == 4 for size in (shape[2:], shape[1:3])]
    side = 32 * round((count / 21) ** 0.5)
    for (height, width), strides in product(sizes or [(side, side)], _YOLOX_STRIDES):
        grids = [(-(-height // stride), -(-width // stride)) for stride in strides]
        counts = [rows * columns for rows, columns in grids]
        if sum(counts) == count:
            cells = [np.indices(grid).reshape(2, -1)[::-1].T for grid in grids]
            return np.concatenate(cells), np.repeat(strides, counts)[:, None]
    picture = "the network's input" if sizes else "a square picture"
    raise InvalidArgument(f"x has {count} rows, which YOLOX's grids on {picture} do not make")


class Detections(Layer):
    name, cuts = "detections", (Cut("boxes", 0, -2),)

    def __init__(self, builder: FrontEnd, layer: pictures.Detections) -> None:
        layer.check()
        self._rule = layer

    def build(self, builder: Builder, x: Value, flow: Flow) -> Value:
        rule, rows = self._rule, self._rows(builder, x)
        if rule.head == "boxes":
            corners, scores, classes = (
                builder.part(rows, 2, each) for each in (range(4), range(4, 5), range(5, 6))
            )
        else:
            corners = self._corners(builder, rows, flow)
            first = 4 if rule.head == "yolov8" else 5
            scores, best = builder.add_all(
                operators.TopK(2, 1), builder.part(rows, 2, range(first, rows.shape[2]))
            )
            classes = builder.cast(best, FLOAT32)
            if rule.head != "yolov8":
                scores = _apply(builder, "mul", scores, builder.part(rows, 2, range(4, 5)))

        count = rows.shape[1]
        most = min(rule.most, count)
        kept = builder.add(
            SuppressWithinClasses(Suppress(most)),
            corners,
            builder.reshape(scores, (1, 1, count)),
            _floats(builder, np.inf if rule.head == "boxes" else rule.overlap),
            _floats(builder, rule.score),
            classes,
        )
        is_kept = builder.add(Exact("less"), builder.constant(np.array(-1, INT64)), kept)
        length = builder.add(Reduce("sum", (2,)), builder.cast(is_kept, INT64))
        flow.more_outputs = [builder.reshape(length, ())]
        # The -1 that follows the last kept box picks one that is cut off.
        kept = builder.reshape(kept, (1, most, 1))
        corners, *rest = (builder.add(Lookup(), each, kept) for each in (corners, scores, classes))
        if flow.box_mapping:
            scale, offset, limit = (
                builder.part(flow.box_mapping, 0, range(i, i + 1)) for i in range(3)
            )
            corners = _apply(builder, "fma", corners, scale, offset)
            corners = _apply(builder, "minimum", _apply(builder, "relu", corners), limit)
        return builder.reshape(builder.add(Concat(2), corners, *rest), (most, 6))

    def _rows(self, builder: Builder, x: Value) -> Value:
        """[1, n, fields]"""
        head = self._rule.head
        if len(x.shape) == 3 and x.shape[0] == 1:
            rows = builder.add(Transpose((0, 2, 1)), x) if head == "yolov8" else x
            fields = rows.shape[2]
            if fields == 6 if head == "boxes" else fields >= (5 if head == "yolov8" else 6):
                return rows
        raise wrong_shape("x", x.shape, f"{_FORMS[head]}, for the head {head!r}")

    def _corners(self, builder: Builder, rows: Value, flow: Flow) -> Value:
        centre, size = builder.part(rows, 2, range(2)), builder.part(rows, 2, range(2, 4))
        if self._rule.head == "yolox":
            builder.target.meter.spend(64 * rows.shape[1])
            cells, strides = _yolox_cells(rows.shape[1], flow.seen)
            strides = strides.repeat(2, 1)
            centre = _apply(builder, "mul", _apply(builder, "add", centre, cells), strides)
            size = _apply(builder, "mul", _apply(builder, "exp", size), strides)
        ends = [_apply(builder, "fma", size, half, centre) for half in (-0.5, 0.5)]
        return builder.add(Concat(2), *ends)
