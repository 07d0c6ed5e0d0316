"""How much a right float32 kernel may err at each element of a node's result.

An error is a few roundings of some magnitude. For most nodes that is the result itself, but a sum
errs by a share of its terms, however much they cancel.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from .._contract.tensors import FLOAT32, Array
from .onnx_nodes import Operation, attributes_of

# A tensor's value in the plain run, and then in each noisy one unless they are all the same.
Runs = list[Any]
NOISY_RUNS = 8
_NOISE = 2.0**-20  # of the magnitude, at most: 16 roundings
_SMALLEST = 2.0**-106  # so that a result may underflow a little early
_MASKED = 1e30  # a score beyond it stands for infinity
_WINOGRAD_ERROR, _WINOGRAD_TILE = 3, 6  # times a direct convolution's; the largest side

# These only move or choose values.
EXACT = {
    *("Abs", "Cast", "CastLike", "Clip", "Concat", "ConcatFromSequence", "Constant"),
    *("DepthToSpace", "Dropout", "Expand", "Flatten", "Gather", "GatherND", "GlobalMaxPool"),
    *("Identity", "Max", "MaxPool", "Min", "Neg", "Pad", "ReduceMax", "ReduceMin", "Relu"),
    *("Reshape", "SequenceAt", "Slice", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"),
    *("Compress", "GatherElements", "OneHot", "SpaceToDepth", "TopK", "Trilu", "Where"),
    *("Ceil", "Floor", "Hardmax", "Round", "Sign"),
}
# From the same inputs, these give the same bits everywhere.
CORRECTLY_ROUNDED = {"Add", "Sub", "Mul", "Div", "Sqrt", "Reciprocal"}
# Each with the input in which it magnifies the error of a small value.
MAGNIFIERS = {"Div": 1, "Log": 0, "Pow": 0, "Reciprocal": 0, "Sqrt": 0}
_RUNNING_SUMS = {"AveragePool", "Conv", "ConvTranspose", "Gemm", "MatMul"}
# These sum in blocks, so their error hardly grows with their length.
_REDUCTIONS = {
    *("GlobalAveragePool", "Mean", "ReduceL1", "ReduceL2", "ReduceMean", "ReduceSum"),
    *("ReduceSumSquare", "ScatterElements", "ScatterND", "Sum"),
}
# These sum terms that are no larger than about their largest result.
_MIXTURES = {"Attention", "DFT", "MatMulIntegerToFloat", "QGemm", "RotaryEmbedding", "STFT"}
_BLENDS = (b"linear", b"bilinear", b"cubic")
# These add a term of about 1 to another that may cancel it, and some then multiply by x.
_NEAR_ONE = {
    *("Celu", "Elu", "HardSigmoid", "LogSoftmax", "ReduceLogSum", "ReduceLogSumExp", "Selu"),
    *("SoftmaxCrossEntropyLoss", "Softplus"),
}
_NEAR_X = {"Gelu", "HardSwish", "Mish"}


def is_float(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == FLOAT32 and value.size > 0


def nth_run(tensors: Sequence[Runs], index: int) -> list[Any]:
    return [runs[index % len(runs)] for runs in tensors]


def _largest_nearby(x: Array, axes: Iterable[int], distance: int) -> Array:
    x = np.where(np.isfinite(x), x, 0)
    for axis in axes:
        line = np.moveaxis(x, axis, 0)
        for _ in range(distance):
            pairs = np.maximum(line[1:], line[:-1])
            line[1:] = pairs
            np.maximum(line[:-1], pairs, out=line[:-1])
    return x


def _may_be_winograd(node: Any, weight: Array) -> bool:
    rules = attributes_of(node)
    is_plain = {*rules.get("dilations", ()), rules.get("group", 1)} == {1}
    return is_plain and weight.shape[2:] == (3, 3) and set(rules.get("strides", [1])) in ({1}, {2})


def _count_terms(node: Any, inputs: Sequence[Any], y: Array) -> float:
    if node.op_type == "AveragePool":
        return float(math.prod(attributes_of(node)["kernel_shape"]))
    if node.op_type.startswith("Conv"):
        return float(inputs[1].size / y.shape[1])
    return float(inputs[0].shape[0 if attributes_of(node).get("transA") else -1])


def magnitude(
    node: Any, run: Operation, inputs: Sequence[Any], y: Array, is_magnified: bool
) -> Any:
    """What the error of each element of `y`, a result of the node, is a share of."""
    operator, x, size = node.op_type, inputs[0], np.abs(y)
    if operator in _RUNNING_SUMS or operator in _REDUCTIONS:
        (terms,) = run([np.asarray(abs(each)) if is_float(each) else each for each in inputs])
        terms = np.abs(terms) + _SMALLEST  # Gemm's factors may be negative
        if operator in _REDUCTIONS:
            return 2 * terms
        count = _count_terms(node, inputs, y)
        # Terms of one sign make partial sums that are all large. Equal ones round the same way.
        drift = size * (math.sqrt(count) / 4 + size / terms * (count / 64))
        if operator == "Conv" and _may_be_winograd(node, inputs[1]):
            # It errs by a share of a tile's largest value, which is not right before a root.
            distance = 0 if is_magnified else _WINOGRAD_TILE - 1
            terms = _WINOGRAD_ERROR * _largest_nearby(terms, (2, 3), distance)
        return (terms + size) / 2 + drift
    if operator in ("CumSum", "Einsum"):
        (terms,) = run([np.asarray(abs(each)) if is_float(each) else each for each in inputs])
        return terms + size * math.sqrt(max(x.shape, default=1)) / 4
    if operator in _MIXTURES and y.ndim:
        lines = (-1,) if operator not in ("DFT", "STFT") else tuple(range(1, y.ndim))
        return size + 4 * np.where(size < _MASKED, size, 0).max(lines, keepdims=True)
    if operator == "GridSample":  # as a resize, but the neighbours may be anywhere
        largest = np.nan_to_num(np.abs(x), posinf=0).max(tuple(range(2, x.ndim)), keepdims=True)
        return size + largest * sum(x.shape[2:]) / 8
    if operator == "ReduceProd":
        return size * math.sqrt(x.size / y.size)
    if operator in ("Resize", "Upsample") and attributes_of(node).get("mode") in _BLENDS:
        # The position of a sample is rounded, which moves it towards a neighbour.
        axes = [axis for axis in range(x.ndim) if x.shape[axis] != y.shape[axis]]
        (nearby,) = run([_largest_nearby(np.abs(x), axes, 1), *inputs[1:]])
        return np.abs(nearby) * (1 + sum(x.shape[axis] for axis in axes) / 4)
    if operator.endswith("Normalization") and x.shape == y.shape:
        # The mean that is taken away errs by a share of x, which a small variance magnifies.
        nudged = x.copy()
        nudged.reshape(-1)[::2] *= 1 + 2 * _NOISE
        slope = np.abs(run([nudged, *inputs[1:]])[0] - y) / _NOISE
        return size + np.where(np.isfinite(size), size, 0).mean() + 2 * slope
    if operator in ("DynamicQuantizeLSTM", "GRU", "LSTM", "RNN"):
        return (size + 1) * (2 + math.sqrt(inputs[2].shape[-1]) / 2)
    if operator in _NEAR_ONE:
        return size + 1
    return size + np.abs(x) if operator in _NEAR_X else size


def with_noise(random: np.random.BitGenerator, runs: Sequence[Array], magnitudes: Any) -> list[Any]:
    """The plain run, then the noisy ones, each with more noise. Until now they may have been one.

    Equal values are often rounded alike, so their errors do not average out over a flat image.
    Half of the noise is therefore a hash of the value.
    """
    plain, amplitude = runs[0], (magnitudes + _SMALLEST) * _NOISE
    noisy = [plain]
    for y in runs[1:] or [plain] * NOISY_RUNS:
        bits = random.random_raw(plain.size // 2 + 1).view(np.int32)
        hashes = plain.ravel().view(np.int32) * (bits[-1] | 1)
        moved = np.add(hashes, bits[: plain.size], dtype=FLOAT32).reshape(plain.shape)
        moved *= 2.0**-32
        moved *= amplitude
        moved += y
        # Noise never excuses a NaN, and one must not wipe out the rest of a run.
        is_finite = np.isfinite(moved)
        noisy.append(moved if is_finite.all() else np.where(is_finite, moved, plain))
    return noisy
