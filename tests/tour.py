"""tour.py TARGET FILE: a program written against the first release. It saves what it got."""

import pickle
import sys

import numpy as np

import neonrpc
from arrays import Random


def refusal(call):
    try:
        call()
    except neonrpc.Error as error:
        return type(error).__name__


def tour(device):
    random = Random(0)
    x, large, image = random(4, 6), random(700_000), random.bytes(30, 40, 3)
    yield device.exp(x), device.sincos(x), device.fma(x, 2, x[0]), device.neg(large)
    yield device.add(random(2000, 1), random(1000)), device.evaluate("a*exp(-b)", a=x, b=1)
    yield (
        device.add_bias(x, x[0], 1, 4),
        device.dense(x, x.T, activation="relu"),
        device.softmax(x, 0),
    )
    yield device.gru_step(x, random(4, 2), random(2, 4), random(2, 2), return_gates=True)
    yield device.lstm_step(random(4, 8), None, random(4, 2), random(2, 8), cell_clip=0.5)
    yield device.interpolate(image, (7, 9), layout="HWC", like="pillow", align_corners=False)
    yield device.winograd_weights(random(3, 3, 2, 5), tile=4, row_stride=6)
    vision = neonrpc.Sequential(
        neonrpc.Interpolate(scale=0.5, layout="HWC"),
        neonrpc.Crop(8, (0, 1), layout="HWC"),
        neonrpc.Transpose((2, 0, 1)),
        neonrpc.Expression("x/255 - mean", mean=random(1, 3, 1, 1)),
        neonrpc.Conv2d(random(4, 3, 3, 3), random(4), padding=1, stride=(1, 2)),
        neonrpc.Softmax(1),
    )
    yield device.load(vision)(image), device.load(neonrpc.Dense(random(6, 60_000)))(x)
    model = device.load(neonrpc.Sequential(random.gru(6, 5), random.lstm(5, 3)))
    y, state = model(random(3, 2, 6), lengths=[3, 1])
    yield y, state
    with model.stream(state) as stream:
        yield stream.step(x[:2]), stream.feed(random(3, 2, 6)), stream.state
        yield refusal(lambda: stream.step(x))
        stream.reset()
        yield stream.step(x[0])
    yield [row.name for row in model.bench(x, seconds=0.01).measurements]
    yield refusal(lambda: device.add(x, x.T)), refusal(lambda: device.add(large[:, None], large))
    yield device.info().limits["max_rank"], device.last_timing.compute > 0


def assert_same(got, expected):
    if isinstance(expected, np.ndarray):
        np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-5, strict=True)
    elif isinstance(expected, list | tuple):
        assert type(got) is type(expected)
        for pair in zip(got, expected, strict=True):
            assert_same(*pair)
    else:
        assert got == expected


if __name__ == "__main__":
    with neonrpc.connect(sys.argv[1]) as remote, open(sys.argv[2], "wb") as file:
        pickle.dump(list(tour(remote)), file)
