"""Work that takes minutes and little memory, so that a test can only pass by cutting it short."""

import neonrpc


def slow_layer(random):
    """A layer and its input: 200,000 steps, each through 8 MB of weights."""
    size, outputs = 8192, 48
    layer = neonrpc.LSTM(
        random(4 * size, 1),
        random(4 * size, outputs),
        gate_order="ifgo",
        projection=random(outputs, size),
    )
    return layer, random(200_000, 1)
