"""Graphs as a QDQ file has them."""

import numpy as np

from graphs import conv, matmul
from neonrpc._contract import operators


def quantised(b, x, scale, zero):
    return b.emit(operators.Quantize(), x, np.asarray(scale, np.float32), np.asarray(zero))


def dequantised(b, x, scale, zero):
    return b.emit(operators.Dequantize(), x, np.asarray(scale, np.float32), np.asarray(zero))


def rounded(b, x, scale, zero):
    return dequantised(b, quantised(b, x, scale, zero), scale, zero)


def levels(random, dtype, *shape):
    return random.bytes(*shape).view(dtype)


def any_weights(random, b, shape, axis):
    """Symmetric, or with every level and any zero points. A sum's spread is about that of x."""
    along = random.pick((), tuple(n if i == axis else 1 for i, n in enumerate(shape)))
    dtype = random.pick(np.int8, np.int8, np.uint8)
    weights, zeros = levels(random, dtype, *shape), levels(random, dtype, *along)
    if dtype == np.int8 and random.pick(True, True, False):
        weights, zeros = np.maximum(weights, -127), np.zeros_like(zeros)
    depth = np.prod(shape) // shape[axis]
    return dequantised(b, weights, (1 + abs(random(*along))) / 150 / depth**0.5, zeros)


def quantised_network(random, dtype, b, x):
    """A stem, SiLU, a separable block with a shortcut, pools, a resize and a classifier."""

    def step(y, scale=0.03):
        return rounded(
            b, y, scale, np.array(random.between(100, 150) - 128 * (dtype == np.int8), dtype)
        )

    def layer(y, outputs, side, **options):
        shape = (outputs, y.shape[1] // options.get("groups", 1), side, side)
        return conv(b, y, any_weights(random, b, shape, 0), random(outputs, scale=0.2), **options)

    y = step(layer(step(x), 16, 3, stride=2))
    y = step(b.apply("mul", y, step(b.apply("sigmoid", y), 0.01)), 0.02)
    inner = step(b.emit(operators.Activation("clip", 0, 6), layer(y, 16, 3, groups=16)))
    y = step(b.apply("relu", b.apply("add", y, step(layer(inner, 16, 1)))))
    small = b.emit(operators.Pool(False, (3, 3), (2, 2), (1, 1), (1, 1, 1, 1)), y)
    nearest = operators.Resize(y.shape[2:], mode="nearest")
    y = step(b.concat([b.emit(operators.Resample(axis=2, resize=nearest), small), y], 1))
    y = step(b.reduce("mean", step(layer(y, 24, 3)), [2, 3]), 0.01)
    return step(matmul(b, b.reshape(y, (1, 24)), any_weights(random, b, (24, 10), 1)), 0.01)
