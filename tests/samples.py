"""A small valid request of each kind, for tests and fuzzers to spoil."""

import neonrpc
from neonrpc._wire.codec import Encoder


def valid_requests(random):
    chain = neonrpc.Sequential(
        neonrpc.Interpolate(4, antialias=True),
        neonrpc.Conv2d(random(2, 1, 3, 3), random(2), padding=1),
        neonrpc.Crop(3, (0, 1)),
        neonrpc.Transpose((0, 2, 3, 1)),
        neonrpc.Expression("x*a", a=random(2)),
        neonrpc.Softmax(),
    )
    lstm = neonrpc.LSTM(
        random(8, 3),
        random(8, 1),
        random(8),
        gate_order="ifgo",
        peepholes=random(3, 2),
        projection=random(1, 2),
        cell_clip=1,
    )
    recurrent = {
        "layers": neonrpc.Sequential(
            neonrpc.Dense(random(3, 3), random(3)), random.gru(3, 3), lstm
        )._parts
    }
    state = [random(1, 2, 3), random(1, 2, 1), random(1, 2, 2)]
    resize = random.pick({"size": [3, 9]}, {"scale": [1.5, 0.7]}) | {
        "mode": random.pick("nearest", "bilinear", "bicubic"),
        "antialias": True,
    }
    return {
        "elementwise": {"function": "fma", "operands": [random(2, 3), random(3), random(2, 1)]},
        "evaluate": {
            "text": "a*exp(x)",
            "variables": [{"name": name, "value": random(3)} for name in "ax"],
        },
        "add_bias": {"x": random(2, 5), "bias": random(5), "start": 1, "end": 4},
        "dense": {
            "x": random(2, 3),
            "weight": random(3, 4),
            "bias": random(4),
            "activation": "relu",
        },
        "softmax": {"x": random(2, 3), "axis": 0},
        "gru_step": {
            "gates": random(2, 6),
            "hidden": random(2, 2),
            "gate_weight": random(2, 4),
            "state_weight": random(2, 2),
            "bias": random(6),
        },
        "lstm_step": {
            "gates": random(2, 8),
            "hidden": random(2, 2),
            "cell": random(2, 2),
            "weight": random(2, 8),
            "peepholes": random(3, 2),
        },
        "interpolate": {"x": random.pick(random, random.bytes)(1, 2, 4, 5), "resize": resize},
        "winograd_weights": {
            "weight": random(3, 3, 2, 3),
            "tile": 4,
            "row_stride": 4,
            "matrix_stride": 9,
        },
        "load": {"model": random.pick(recurrent, {"layers": chain._parts})},
        "run": random.pick(
            {"model": recurrent, "x": random(4, 2, 3), "state": state, "lengths": [4, 1]},
            {"model": {"layers": chain._parts}, "x": random(1, 1, 5, 6)},
        ),
        "bench": {"call": {"softmax": {"x": random(2, 3)}}, "seconds": 0.001, "threads": 1},
        "open": {"model": recurrent, "state": state},
    }


def build(message_class, fields):
    return message_class.FromString(Encoder().encode(message_class, fields))
