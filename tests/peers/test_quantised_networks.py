"""Networks as onnxruntime's quantiser writes them: how near they stay, and what they take."""

from functools import partial

import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

import neonrpc
from onnx_models import answers, make_model, node, session

U8, S8 = QuantType.QUInt8, QuantType.QInt8
LANES = 3


def weights(rng, **shapes):
    return {
        name: np.float32(rng.normal(size=shape) * (np.prod(shape[1:]) if shape[1:] else 25) ** -0.5)
        for name, shape in shapes.items()
    }


def classifier(rng):
    stored = weights(
        rng, a=(32, 3, 3, 3), b=(32,), c=(32, 1, 3, 3), d=(32, 32, 3, 3), e=(200, 64), f=(200,)
    )
    stored |= {"twice": np.float32([1, 1, 2, 2]), "pads": np.int64([0, 0, 1, 1] * 2)}
    nodes = [
        node("Conv", ["x", "a", "b"], ["stem"], strides=[2, 2], pads=[1] * 4),
        node("Sigmoid", ["stem"], ["gate"]),
        node("Mul", ["stem", "gate"], ["silu"]),
        node("Conv", ["silu", "c"], ["depthwise"], group=32, pads=[1] * 4),
        node("Relu", ["depthwise"], ["relu"]),
        node("Pad", ["relu", "pads"], ["padded"]),
        node("Conv", ["padded", "d"], ["dense"]),
        node("Add", ["dense", "silu"], ["skip"]),
        node("LeakyRelu", ["skip"], ["leaky"], alpha=0.1),
        node("MaxPool", ["leaky"], ["small"], kernel_shape=[2, 2], strides=[2, 2]),
        node("Resize", ["small", "", "twice"], ["large"]),
        node("AveragePool", ["leaky"], ["smooth"], kernel_shape=[3, 3], pads=[1] * 4),
        node("Concat", ["large", "smooth"], ["both"], axis=1),
        node("GlobalAveragePool", ["both"], ["pooled"]),
        node("Flatten", ["pooled"], ["flat"]),
        node("Gemm", ["flat", "e", "f"], ["y"], transB=1),
    ]
    return nodes, stored, lambda: np.float32(rng.normal(size=(2, 3, 16, 16)))


def encoder(rng):
    stored = weights(rng, table=(3000, 96), query=(96, 96), up=(96, 600), down=(600, 96), b=(96,))
    stored["table"] *= 10
    nodes = [
        node("Gather", ["table", "x"], ["words"]),
        node("MatMul", ["words", "query"], ["queries"]),
        node("Transpose", ["words"], ["keys"], perm=[0, 2, 1]),
        node("MatMul", ["queries", "keys"], ["scores"]),
        node("Softmax", ["scores"], ["shares"], axis=-1),
        node("MatMul", ["shares", "words"], ["mixed"]),
        node("MatMul", ["mixed", "up"], ["wide"]),
        node("Tanh", ["wide"], ["bent"]),
        node("MatMul", ["bent", "down"], ["narrow"]),
        node("Add", ["b", "narrow"], ["y"]),
    ]
    return nodes, stored, lambda: rng.integers(0, 3000, (1, 12))


def recurrent(rng):
    stored = weights(rng, w=(2, 384, 80), r=(2, 384, 96), b=(2, 768))
    stored["w"] *= 15
    stored["r"] *= 15
    lstm = node("LSTM", ["x", "w", "r", "b"], ["y"], hidden_size=96, direction="bidirectional")
    return [lstm], stored, lambda: np.float32(rng.normal(size=(9, 1, 80)))


class Samples(quantization.CalibrationDataReader):
    def __init__(self, inputs):
        self._feeds = iter([{"x": x} for x in inputs])

    def get_next(self):
        return next(self._feeds, None)


def static(source, target, inputs, **options):
    quantization.quantize_static(source, target, Samples(inputs), **options)


def dynamic(source, target, inputs, **options):
    quantization.quantize_dynamic(source, target, **options)


FORMS = {
    "qdq": static,
    "qdq by channel": partial(static, per_channel=True, activation_type=U8),
    "qdq of float weights": partial(static, extra_options={"AddQDQPairToWeight": True}),
    "qoperator": partial(
        static, quant_format=QuantFormat.QOperator, activation_type=U8, weight_type=U8
    ),
    "qoperator by channel": partial(
        static, quant_format=QuantFormat.QOperator, activation_type=S8, per_channel=True
    ),
    "dynamic": partial(dynamic, weight_type=U8),
    "dynamic by channel": partial(dynamic, per_channel=True),
}
FILES = [
    (network, form)
    for network in (classifier, encoder, recurrent)
    for form in FORMS
    if network is not recurrent or form.startswith("dynamic")
]


def distance(got, real):
    return np.linalg.norm(np.subtract(got, real))


def memory(model, lanes=0):
    """The bytes of its constants, and of its arena."""
    resident = (model._residents._recent[(), lanes] if lanes else model._residents.only).model
    arena = max(program.arena_bytes for program, _ in resident.programs.values())
    return sum(constant.nbytes for constant in resident.footprint.constants), arena


@pytest.mark.parametrize(("network", "form"), FILES)
def test_network(remote, tmp_path, network, form):
    nodes, stored, sample = network(np.random.default_rng(20))
    inputs, path = [sample() for _ in range(8)], tmp_path / "quantised.onnx"
    floats = make_model(nodes, {"x": inputs[0]}, stored)
    onnx.save(floats, tmp_path / "floats.onnx")
    FORMS[form](tmp_path / "floats.onnx", path, inputs)
    real, peer = (
        [answers(running, {"x": x})["y"] for x in inputs]
        for running in map(session, (floats, path))
    )
    graph = neonrpc.Graph.from_onnx(path)
    with remote.load(graph) as model:
        got = [model({"x": x})["y"] for x in inputs]
    assert distance(got, real) <= 1.5 * distance(peer, real) < 0.2 * np.linalg.norm(real)

    model = neonrpc.local(threads=1).load(graph)
    as_bytes = sum(x.size if x.size > 4096 else x.nbytes for x in stored.values())
    with model.stream(lanes=LANES) as stream:
        together = stream.step({"x": np.stack(inputs[:LANES])})["y"]
    np.testing.assert_array_equal(together, got[:LANES])
    assert max(memory(model)[0], memory(model, LANES)[0]) < 1.15 * as_bytes


def dequantised(rng, shape, axis):
    each = () if axis is None else shape[axis]
    stored = {
        "q": rng.integers(0, 256, shape, np.uint8),
        "scale": np.float32(rng.uniform(1, 2, each)),
        "zero": np.uint8(rng.integers(100, 150, each)),
    }
    return node("DequantizeLinear", list(stored), ["w"], axis=axis or 0), stored


MOVES = {
    "transpose": [node("Transpose", ["w"], ["moved"])],
    "reshape": [node("Reshape", ["w", "halves"], ["moved"])],
    "slice": [node("Slice", ["w", "starts", "ends", "", "steps"], ["moved"])],
    "rows": [node("Gather", ["w", "places"], ["moved"])],
    "columns": [node("Gather", ["w", "places"], ["moved"], axis=1)],
    "fed rows": [node("Gather", ["w", "x"], ["moved"])],
    "fed columns": [node("Gather", ["w", "x"], ["moved"], axis=1)],
    "fed rows, transposed": [
        node("Transpose", ["w"], ["turned"]),
        node("Gather", ["turned", "x"], ["moved"]),
    ],
}


@pytest.mark.parametrize("axis", [None, 0, 1])
@pytest.mark.parametrize("move", MOVES)
def test_weights_that_the_file_moves_stay_bytes(move, axis):
    first, stored = dequantised(np.random.default_rng(20), (400, 300), axis)
    numbers = {"halves": [400, 2, 150], "starts": [3, 1], "ends": [390, 299], "steps": [1, 2]}
    stored |= {name: np.int64(each) for name, each in numbers.items()}
    stored["places"], feeds = np.int64([7, 299, 2] * 30), {"x": np.int64([5, -1, 299])}
    file = make_model([first, *MOVES[move]], feeds, stored)
    model = neonrpc.local(threads=1).load(neonrpc.Graph.from_onnx(file))
    np.testing.assert_array_equal(model(feeds)["moved"], answers(session(file), feeds)["moved"])
    constants, arena = memory(model)
    assert constants < 1.1 * stored["q"].nbytes
    if move.startswith("fed"):
        assert arena < stored["q"].nbytes / 4


def test_only_one_layer_is_widened_at_a_time():
    """A walk from the output meets every weight before any product."""
    rng, nodes, stored = np.random.default_rng(20), [], {"scale": np.float32(2**-10)}
    for layer in range(12):
        stored[f"q{layer}"] = rng.integers(-127, 128, (128, 128), np.int8)
        nodes += [
            node("DequantizeLinear", [f"q{layer}", "scale"], [f"w{layer}"]),
            node("MatMul", [f"w{layer}", f"x{layer}"], [f"x{layer + 1}"]),
        ]
    file = make_model(nodes, {"x0": [128, 1]}, stored)
    constants, arena = memory(neonrpc.local(threads=1).load(neonrpc.Graph.from_onnx(file)))
    assert constants < 13 * 128 * 128
    assert arena < 4 * 128 * 128 * 4


def test_weights_that_a_quantised_file_casts_and_scales_stay_bytes():
    rng = np.random.default_rng(20)
    stored = {"q": rng.integers(-128, 128, (200, 300), np.int8), "scale": np.float32(2**-7)}
    nodes = [
        node("Cast", ["q"], ["levels"], to=onnx.TensorProto.FLOAT),
        node("Mul", ["levels", "scale"], ["w"]),
        node("QuantizeLinear", ["x", "scale"], ["bytes"]),
        node("DequantizeLinear", ["bytes", "scale"], ["rounded"]),
        node("MatMul", ["rounded", "w"], ["y"]),
    ]
    feeds = {"x": np.float32(rng.random((2, 200)))}
    file = make_model(nodes, feeds, stored)
    model = neonrpc.local(threads=1).load(neonrpc.Graph.from_onnx(file))
    np.testing.assert_array_equal(model(feeds)["y"], answers(session(file), feeds)["y"])
    assert memory(model)[0] < 1.1 * stored["q"].nbytes
