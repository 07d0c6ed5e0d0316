"""A named model's inputs and outputs: their names, types and shapes, for clients in any language.

Only a graph states its shapes. For the other layers, two sample inputs are made up, as different
as the layers allow, and an extent in which they or their results differ is open.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from neonrpc._contract import graph, layers, operators, pictures, sound
from neonrpc._contract.contents import stand_in
from neonrpc._contract.errors import InvalidArgument, LimitExceeded
from neonrpc._contract.requests import Run
from neonrpc._contract.tensors import (
    FLOAT32,
    INT64,
    DType,
    Shape,
    TensorType,
    check_shape,
    with_extent,
)

from ..compiler.front_end.layers import Stored
from ..compiler.target import Meter, Payer, Target, without_collections
from ..limits import Limits
from .model import Model

OPEN = -1
_PICTURE = 96, 128


class NamedType(NamedTuple):
    name: str
    dtype: DType
    shape: Shape


@dataclass(frozen=True)
class Signature:
    inputs: tuple[NamedType, ...]
    outputs: tuple[NamedType, ...]
    call_bytes: int  # that a call on the sample needs; 0 without a graph


def prepare(model: Model, parts: Sequence[layers.Layer], payer: Payer, limits: Limits) -> Signature:
    """Also compiles the model's graphs, so that a fault shows now, and the first call is quick."""
    chain, first, last = model.chain, parts[0], parts[-1]
    samples = [_sample(parts, scale, model.samples_a_run) for scale in (1, 2)]
    if isinstance(first, graph.Graph):
        fed = zip(first.inputs, first.fed_types(), strict=False)
        inputs = [NamedType(port.name, type_.dtype, type_.shape) for port, type_ in fed]
    else:
        inputs = [NamedType("x", chain.input_dtype(), _common(*samples))]
    types = [
        [TensorType(inputs[0].dtype, x), *(TensorType(*y[1:]) for y in inputs[1:])] for x in samples
    ]
    call_bytes = _compile(model, parts, types[0], payer) if chain.graphs else 0

    if isinstance(last, graph.Graph):
        names = [port.name for port in last.outputs]
    else:
        names = ["values", "indices"] if isinstance(last, pictures.TopK) else ["y"]
    target = Target(Meter(payer, limits))
    results = [_results(model, each, target) for each in types[: len(set(samples))]]
    outputs = []
    for index, name in enumerate(names):
        found = [each[index] for each in results if each]
        if not found:
            outputs.append(_declared(model, last, index, name))
            continue
        shape = _common(found[0].shape, found[-1].shape)
        if len(found) < len(results) and (model.samples_a_run or not chain.graphs):
            # The second sample was too much: the graph runs again for it, or it does not suit.
            shape = (OPEN, *shape[1:]) if model.samples_a_run else (OPEN,) * len(shape)
        for cut in chain.layers[-1].cuts:
            shape = (
                with_extent(shape, cut.axis % len(shape), OPEN) if cut.result == index else shape
            )
        outputs.append(NamedType(name, found[0].dtype, shape))
    return Signature(tuple(inputs), tuple(outputs), call_bytes)


def _declared(model: Model, last: layers.Layer, index: int, name: str) -> NamedType:
    """What the last layer gives for any input. A lone open extent stands for any shape."""
    if isinstance(last, graph.Graph):
        own, is_cut = (
            model.chain.graphs[-1].graph.outputs[index],
            last.outputs[index].length is not None,
        )
        return NamedType(name, own.dtype, (OPEN,) * len(own.shape) if is_cut else own.shape)
    if isinstance(last, pictures.Detections):
        return NamedType(name, FLOAT32, (OPEN, 6))
    return NamedType(name, INT64 if name == "indices" else FLOAT32, (OPEN,))


def _compile(
    model: Model, parts: Sequence[layers.Layer], types: Sequence[TensorType], payer: Payer
) -> int:
    try:
        check_shape("its input", types[0].shape)
        x, *more = [stand_in(each.dtype, each.shape) for each in types]
        if model.chain.takes_jpeg:
            return model.plan_decoded(Run(x), payer, Stored()).need
        return model.plan(Run(x, more_inputs=tuple(more)), payer).need
    except InvalidArgument:
        if _is_sample_sure(parts[: model.chain.layers.index(model.chain.graphs[0])]):
            raise
        return 0


def _is_sample_sure(before: Sequence[layers.Layer]) -> bool:
    """Whether a graph after these layers can take no input at all, if not the sample."""
    is_size_free = False
    for part in reversed(before):
        if isinstance(part, layers.Crop | pictures.Letterbox | operators.Resize):
            is_size_free = True
            if isinstance(part, operators.Resize) and (part.covers or not part.size):
                return False
        elif isinstance(part, layers.Expression):
            if is_size_free and part.constants:  # they may need one size of picture
                return False
        elif not isinstance(part, pictures.Decode | operators.Transpose | operators.Softmax):
            return False
    return True


def _results(model: Model, types: Sequence[TensorType], target: Target) -> list[TensorType]:
    """None at all, if the model does not take the sample."""
    with suppress(InvalidArgument, LimitExceeded), without_collections():
        return [value.type for value in model.chain.graph(target, types)[0].outputs]
    return []


def _common(one: Shape, other: Shape) -> Shape:
    if len(one) != len(other):
        return (OPEN,)
    return tuple(a if a == b else OPEN for a, b in zip(one, other, strict=True))


def _sample(parts: Sequence[layers.Layer], scale: int, samples_a_run: int) -> Shape:
    if samples_a_run:
        return (scale * samples_a_run,)
    wanted: Shape | None = None
    for part in reversed(parts):
        wanted = _input_for(part, wanted, scale)
    return (8 * scale,) if wanted is None else wanted


def _input_for(part: layers.Layer, wanted: Shape | None, scale: int) -> Shape | None:
    """An input from which the layer may give what the next one wants. None is any."""
    height, width = (scale * extent for extent in _PICTURE)
    match part:
        case graph.Graph():
            return part.inputs[0].shape
        case layers.Dense():
            return (*(wanted[:-1] if wanted else (scale,)), part.weight.shape[0])
        case layers.Conv2d():
            return _before_convolution(part, wanted, scale)
        case layers.Recurrent():
            return (
                *(wanted[:-1] if wanted else (scale, scale)),
                part.cells[0].input_weight.shape[0],
            )
        case operators.Transpose():
            rank = len(part.axes)
            wanted = (*(8 * scale,) * rank, *(wanted or ()))[-rank:] if rank else ()
            order = sorted(range(rank), key=lambda place: part.axes[place] % rank)
            return tuple(wanted[place] for place in order)
        case layers.Expression() if wanted is None and part.constants:
            shape = max((each.value.shape for each in part.constants), key=math.prod)
            return tuple(8 * scale if extent == 1 else extent for extent in shape) or None
        case operators.Reshape():
            count = math.prod(extent for extent in part.shape if extent > 0)
            return wanted or (count * scale if -1 in part.shape else count,)
        case operators.Resize():
            return _picture(part.layout, wanted, (height, width), scale)
        case layers.Crop():  # a camera's frame has even sides
            ends = zip(part.size, part.offset or (0, 0), strict=False)
            return _picture(part.layout, wanted, [2 * scale * (a + b) for a, b in ends], scale)
        case pictures.Letterbox():
            return _picture("nhwc", wanted or (1, 0, 0, 3), (height, width), scale)
        case pictures.Decode():
            height, width = part.size or (
                wanted[1:3] if wanted and len(wanted) == 4 else (height, width)
            )
            if part.format == "jpeg":
                return (1, height, width, 3)
            return (height, width, 2) if part.format == "yuyv" else (height // 2 * 3, width)
        case sound.Frames() | sound.Stft() | sound.LogMel():
            return (part.hop * scale,)
        case sound.Istft():
            return (scale, part.size // 2 + 1, 2)
        case pictures.Detections():
            return (1, 8 * scale, 6 if part.head == "boxes" else 8 * scale)
        case pictures.TopK():
            return (scale, part.k * scale)
    return wanted


def _before_convolution(part: layers.Conv2d, wanted: Shape | None, scale: int) -> Shape:
    outputs, inputs, *kernel = part.weight.shape
    batch, sides = scale, [64 * scale] * 2
    if wanted and len(wanted) == 4:
        batch, _, *sides = wanted
    elif wanted and wanted[1:]:  # it is flattened, so only the number of pixels is known
        batch, sides = wanted[0], [math.prod(wanted[1:]) // max(outputs, 1), 1]
        sides = sides if scale == 1 else sides[::-1]
    for axis in (0, 1):
        stride, span = part.stride[axis], part.dilation[axis] * (kernel[axis] - 1) + 1
        unread = 0 if scale == 1 else stride - 1
        sides[axis] = (sides[axis] - 1) * stride + span + unread - sum(part.padding[axis::2])
    return (batch, inputs * part.groups, *(max(side, 1) for side in sides))


def _picture(layout: str, wanted: Shape | None, size: Sequence[int], scale: int) -> Shape:
    wanted = (*(scale,) * len(layout), *(wanted or ()))[-len(layout) :]
    sides = dict(zip("hw", size, strict=False))
    return tuple(sides.get(axis, extent) for axis, extent in zip(layout, wanted, strict=True))
