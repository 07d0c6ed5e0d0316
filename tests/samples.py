"""A small valid request of each kind, for tests and fuzzers to spoil."""

import neonrpc
from neonrpc._contract import requests
from neonrpc._contract.layers import Model, Named
from neonrpc._contract.operators import Resize
from neonrpc._verify.random_graphs import RandomGraph
from neonrpc._wire.methods import messages
from neonrpc._wire.schema import STREAM, TRANSFER
from neonrpc._wire.writer import Writer


def valid_requests(random):
    chain = neonrpc.Sequential(
        neonrpc.Interpolate(4, antialias=True),
        neonrpc.Conv2d(random(2, 1, 3, 3), random(2), padding=1),
        neonrpc.Crop(3, (0, 1)),
        neonrpc.Transpose((0, 2, 3, 1)),
        neonrpc.Expression("x*a", a=random(2)),
        neonrpc.Reshape((0, -1, 2)),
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
    recurrent = Model(
        neonrpc.Sequential(neonrpc.Dense(random(3, 3), random(3)), random.gru(3, 3), lstm)._parts
    )
    state = (random(1, 2, 3), random(1, 2, 1), random(1, 2, 2))
    graph = RandomGraph(random.generator, extents=(1, 2, 3)).write(4)
    x = random(*graph.inputs[0].shape)
    resize = Resize(
        *random.pick([(3, 9)], [None, (1.5, 0.7)]),
        mode=random.pick("nearest", "bilinear", "bicubic"),
        antialias=True,
    )
    detector = neonrpc.Sequential(
        neonrpc.Decode("nv12"),
        neonrpc.Letterbox((3, 4)),
        neonrpc.Reshape((1, -1, 6)),
        neonrpc.Detections("yolov5"),
    )
    sound = neonrpc.Sequential(
        neonrpc.STFT(6, 2), neonrpc.ISTFT(6, 2), neonrpc.LogMel(3, rate=1000), neonrpc.TopK(2)
    )
    return {
        "elementwise": requests.Elementwise("fma", (random(2, 3), random(3), random(2, 1))),
        "evaluate": requests.Evaluate("a*exp(x)", tuple(Named(random(3), name) for name in "ax")),
        "add_bias": requests.AddBias(random(2, 5), random(5), 1, 4),
        "dense": requests.Dense(random(2, 3), random(3, 4), random(4), "relu"),
        "softmax": requests.Softmax(random(2, 3), 0),
        "gru_step": requests.GruStep(
            gates=random(2, 6),
            hidden=random(2, 2),
            gate_weight=random(2, 4),
            state_weight=random(2, 2),
            bias=random(6),
        ),
        "lstm_step": requests.LstmStep(
            gates=random(2, 8),
            hidden=random(2, 2),
            cell=random(2, 2),
            weight=random(2, 8),
            peepholes=random(3, 2),
        ),
        "interpolate": requests.Interpolate(random.pick(random, random.bytes)(1, 2, 4, 5), resize),
        "winograd_weights": requests.WinogradWeights(random(3, 3, 2, 3), 4, "hwio", 4, 9),
        "load": requests.Load(random.pick(recurrent, Model(chain._parts), Model((graph,)))),
        "infer": requests.Infer(Model(chain._parts), (1, 1, 5, 6)),
        "run": random.pick(
            requests.Run(random(4, 2, 3), state, (4, 1), model=recurrent),
            requests.Run(random(1, 1, 5, 6), model=Model(chain._parts)),
            requests.Run(x, (x,), model=Model((graph,))),
            requests.Run(random.bytes(6, 8), model=Model(detector._parts)),
            requests.Run(random(20), model=Model(sound._parts)),
        ),
        "bench": requests.Bench(requests.Softmax(random(2, 3)), 0.001, 1),
        "open": requests.Open(state, model=recurrent),
    }


def as_part(request):
    """The TransferRequest or StreamRequest that a stock stub would hold."""
    if type(request) in TRANSFER.members:
        return messages.TransferRequest.FromString(Writer().write(TRANSFER, request))
    return messages.StreamRequest.FromString(Writer().write(STREAM, request))


def as_message(request):
    part = as_part(request)
    return getattr(part, part.WhichOneof("part"))


def nested(message):
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for item in value if field.is_repeated else [value]:
                yield from nested(item)
