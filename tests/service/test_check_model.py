"""`neonrpc check` passes right results, however noisy, and fails wrong ones, however small."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import neonrpc
from checking import Net, check, spoil_results, spoil_weight
from onnx_models import SILERO_FLAGS, answers, detector, make_model, node, session, silero_path

__all__ = ["check", "spoil_results", "spoil_weight"]  # fixtures
SILERO = str(silero_path())
INT64_MAX = np.iinfo(np.int64).max


def transformer(random, layers=24, gain=2.0):
    net, x, ones = Net(random), "x", np.ones(64, np.float32)
    for layer in range(layers):
        normal = net("LayerNormalization", x, ones)
        q, k, v = (net.dense(normal, 64, 64, g) for g in (gain, gain / 8, 1))
        weights = net("Softmax", net("MatMul", q, net("Transpose", k)))
        x = net("Add", x, net("MatMul", weights, v))
        hidden = net("Relu", net.dense(net("LayerNormalization", x, ones), 64, 256))
        x = net("Add", x, net.dense(hidden, 256, 64, name=f"layer{layer}"))
    return net.model(48, 64)


def yolo(random):
    """One tensor holds 4 coordinates of hundreds, then 20 scores of about 0.001."""
    net = Net(random)

    def silu(x):
        return net("Mul", x, net("Sigmoid", x))

    x = silu(net.conv("x", 3, 32, stride=2))
    for block in range(12):
        inner = silu(net.conv(x, 32, 32, name=f"block{block}"))
        x = net("Mul", net("Add", x, net.conv(inner, 32, 32)), np.float32(0.7))
    boxes = net("Mul", net("Sigmoid", net.conv(x, 32, 4, 1)), np.float32(640))
    scores = net("Sigmoid", net.conv(x, 32, 20, 1, bias=-7, name="scores"))
    net("Reshape", net("Concat", boxes, scores, axis=1), np.array([1, 24, -1]), name="y")
    return net.model(1, 3, 96, 96)


def test_a_deep_transformer_passes_though_it_magnifies_rounding(check, random):
    (output,) = check(transformer(random, gain=3.2))["outputs"]
    assert (output["passed"], output["mostly_rounding"]) == (True, False)
    assert output["bound"] > 1e-3


@pytest.mark.parametrize("scene", ["noise", "flat", "dark beside bright"])
def test_a_deep_detector_passes(check, random, scene):
    x = np.full((1, 3, 96, 96), 0.45, np.float32) if scene == "flat" else random(1, 3, 96, 96)
    if scene == "dark beside bright":
        x *= 30
        x[..., 21:70, 21:70] = 0
    (output,) = check(yolo(random), x=x)["outputs"]
    assert (output["passed"], output["mostly_rounding"]) == (True, False)


def test_winograd_may_err_by_a_share_of_a_tile(check, random):
    net, x = Net(random), random(1, 32, 48, 48, scale=1000)
    x[..., 11:37, 11:37] *= 1e-6
    net("Conv", "x", random(32, 32, 3, 3))
    assert check(net.model(*x.shape), x=x)["passed"]


def test_but_not_before_a_root(check, spoil_results):
    net, x = Net(None), np.full((1, 16, 24, 24), 255, np.float32)
    x[..., 8:16, 8:16] = 0
    energy = net("Conv", net("Mul", "x", "x"), np.full((16, 16, 3, 3), 1 / 144, np.float32))
    net("Sqrt", net("Add", energy, np.float32(1e-5)))

    def spoil(y):
        y[:] = answers(session(net.model(*x.shape)), {"x": x}).popitem()[1]
        y[0, 3, 9, 9] *= 2

    spoil_results(spoil)
    assert check(net.model(*x.shape), x=x)["outputs"][0]["at"] == [0, 3, 9, 9]


@pytest.mark.parametrize(
    ("where", "factor"),
    [
        (np.s_[0, 4:], 1.002),
        (np.s_[0, 9], 1.002),
        (np.s_[0, 2], 1.002),
        (np.s_[0, 23, 1000], 1.01),
        (np.s_[0, 23, 1000], 0),
        (np.s_[0, 23, 1000], np.nan),
        (np.s_[0, 0, 7], np.inf),
    ],
    ids=["scores", "one class", "one coordinate", "one score", "a zero", "a NaN", "an infinity"],
)
def test_a_small_fault_beside_large_values_fails(check, spoil_results, random, where, factor):
    def spoil(y):
        assert y[0, :4].max() > 100 * y[0, 4:].max()
        y[where] *= factor
        is_spoiled[where] = True

    is_spoiled = np.zeros((1, 24, 48 * 48), bool)
    spoil_results(spoil)
    (output,) = check(yolo(random))["outputs"]
    assert not output["passed"]
    assert is_spoiled[tuple(output["at"])]


@pytest.mark.parametrize(
    ("make", "name", "shape"),
    [
        (yolo, "block5", (32, 32, 3, 3)),
        (yolo, "scores", (20, 32, 1, 1)),
        (transformer, "layer9", (256, 64)),
    ],
)
def test_one_wrong_weight_is_traced_to_its_node(check, spoil_weight, random, make, name, shape):
    factors = np.ones(shape)
    factors.flat[77] = -1
    spoil_weight(name, factors)
    assert check(make(random))["first_wrong_node"]["node"] == name


@pytest.mark.parametrize("name", ["stem", "depthwise", "scores"])
def test_a_slightly_wrong_layer_is_named(run, spoil_weight, random, name):
    Path("m.onnx").write_bytes(detector(random).SerializeToString())
    assert run("check", "m.onnx")[1].endswith("m.onnx is right on this board.\n")
    spoil_weight(name, 1.001)
    status, output = run("check", "m.onnx")
    assert (status, f"The first node that goes wrong is Conv '{name}'" in output) == (1, True)


def test_a_fault_within_a_branch_is_named(run, spoil_weight):
    graph = neonrpc.Graph.from_onnx(
        SILERO, shapes={"input": (1, 576)}, constants={"sr": 16000}, state={"state": "stateN"}
    )
    name = next(n.name for n in graph._part.fixed.nodes if "encoder.2/reparam_conv" in n.name)
    spoil_weight(name, 1.001)
    status, output = run("check", SILERO, *SILERO_FLAGS, "--json")
    assert (status, json.loads(output)["first_wrong_node"]["node"]) == (1, name)


def test_an_output_that_is_only_rounding_has_a_floor(check, spoil_results, random):
    net, a, b = Net(random), random(64, 64), random(64, 64)
    in_turn = net("MatMul", net("MatMul", "x", a), b)
    net("Sub", in_turn, net("MatMul", "x", a @ b))
    (output,) = check(net.model(8, 64))["outputs"]
    assert (output["passed"], output["mostly_rounding"]) == (True, True)
    spoil_results(lambda y: y.fill(0.01))  # each side is about 40
    assert not check(net.model(8, 64))["passed"]


def test_one_wild_element_excuses_no_other(check, spoil_results, random):
    net, x = Net(random), random(64)
    x[9] = 1.000001
    net("Reciprocal", net("Sub", "x", np.float32(1)))
    assert check(net.model(64), x=x)["passed"]
    spoil_results(lambda y: np.multiply(y, 1.001, out=y))
    assert not check(net.model(64), x=x)["passed"]


def test_an_output_of_zeros_is_not_called_noise(check, random):
    net = Net(random)
    net("Mul", "x", np.float32(0))
    (output,) = check(net.model(9))["outputs"]
    assert (output["passed"], output["mostly_rounding"]) == (True, False)


def test_a_chaotic_model_is_neither_failed_nor_called_right(run, random):
    Path("m.onnx").write_bytes(transformer(random, gain=12).SerializeToString())
    status, output = run("check", "m.onnx")
    assert (status, "only a gross error" in output, "is right" in output) == (0, True, False)


def test_noise_reaches_no_shape(check, random):
    net = Net(random)
    side = net("Pow", net("Cast", net("Shape", "x"), to=onnx.TensorProto.FLOAT), np.float32(0.5))
    side = net("Cast", side, to=onnx.TensorProto.INT64)
    image = net("Reshape", "x", net("Concat", np.array([1, 1]), side, side, axis=0))
    scales = net("Exp", np.zeros(4, np.float32))
    net("Resize", image, "", net("Mul", scales, np.float32([1, 1, 2, 2])), mode="linear")
    assert check(net.model(64))["passed"]


def edges(random):
    line, signal = random(6), random(1, 2, 12)
    for mode in ("SAME_UPPER", "SAME_LOWER"):
        same = {"auto_pad": mode, "strides": [4]}
        yield "Conv", signal, [random(3, 2, 1)], same
        yield "Conv", signal, [random(3, 2, 2)], same | {"dilations": [2]}
        yield "ConvTranspose", signal, [random(2, 3, 2)], same
        yield "MaxPool", signal, [], same | {"kernel_shape": [2]}
        yield "AveragePool", signal, [], same | {"kernel_shape": [1]}
    yield "Clip", np.float32([-np.inf, -1, 1, np.inf]), [np.float32(0)], {}
    yield "Clip", np.float32([-np.inf, -1, 1, np.inf]), ["", np.float32(0)], {}
    yield "Slice", line, list(np.array([[4], [INT64_MAX], [0], [-1]])), {}
    yield "Slice", line, list(np.array([[4], [-INT64_MAX], [0], [-1]])), {}
    overhanging = {"kernel_shape": [3], "strides": [2], "pads": [1, 1], "ceil_mode": 1}
    yield "AveragePool", signal, [], overhanging | {"count_include_pad": 1}
    yield "MaxPool", signal, [], overhanging | {"kernel_shape": [2], "strides": [13]}
    yield "Sigmoid", line - 40, [], {}
    yield "InstanceNormalization", random(1, 8, 1, scale=100), [random(8), random(8)], {}
    flat = np.full((1, 4, 300, 300), 114.1, np.float32)  # as a photograph is padded
    yield "GlobalAveragePool", flat, [], {}
    yield "AveragePool", flat, [], {"kernel_shape": [300, 300]}
    yield "ReduceL2", flat, [], {}
    yield "InstanceNormalization", flat, [random(4), random(4)], {}
    holes = np.float32([[[np.nan, 1, 2, np.nan, -np.inf, -np.inf, 3, np.inf]]])
    yield "MaxPool", holes, [], {"kernel_shape": [2]}
    yield "ReduceMax", holes.reshape(4, 2), [], {"axes": [1]}
    yield "ReduceMin", -holes.reshape(4, 2), [], {"axes": [1]}


def test_the_board_is_not_blamed_where_onnxruntime_is_odd(check, random):
    for operator, x, inputs, attributes in edges(random):
        net = Net(random)
        y = net(operator, "x", *inputs, **attributes)
        net("Concat", net("Flatten", y, axis=0), net("Flatten", "x", axis=0), axis=1)
        assert check(net.model(*x.shape), x=x)["passed"], (operator, attributes)


@pytest.mark.parametrize(
    ("operator", "gates", "states"), [("GRU", 3, ["h"]), ("LSTM", 4, ["h", "c"])]
)
def test_a_sequence_of_no_steps(check, random, operator, gates, states):
    stored = {"w": random(1, 4 * gates, 3), "r": random(1, 4 * gates, 4), "n": np.int32([2, 0])}
    stored |= {name: random(1, 2, 4) for name in states}
    outputs = ["y", *(f"last {name}" for name in states)]
    nodes = [node(operator, ["x", "w", "r", "", "n", *states], outputs, hidden_size=4)]
    assert check(make_model(nodes, {"x": [2, 2, 3]}, stored))["passed"]


def test_an_output_listed_twice_or_taken_from_the_input(check):
    report = check(make_model([node("Exp", ["x"], ["y"])], {"x": [9]}, outputs=["y", "x", "y"]))
    assert [(each["name"], each["passed"]) for each in report["outputs"]] == [
        ("y", True),
        ("x", True),
    ]


def test_nans_are_not_blamed_on_a_cell_that_was_fed_one(run, spoil_weight, random):
    """Whether onnxruntime's gates pass a NaN on depends on the hidden size and the processor."""
    net, x = Net(random), random(3, 1, 2)
    spoil_weight(net("LSTM", "x", random(1, 16, 2), random(1, 16, 4), hidden_size=4), np.nan)
    x[2, 0, 0] = np.nan
    np.save("x.npy", x)
    Path("m.onnx").write_bytes(net.model(*x.shape).SerializeToString())
    assert run("check", "m.onnx", "--input", "x.npy")[1].endswith("check with finite data\n")
    assert "The first node that goes wrong is LSTM" in run("check", "m.onnx")[1]


def test_it_finds_data_that_a_logarithm_can_take(check):
    assert check(make_model([node("Log", ["x"], ["y"])], {"x": [9]}))["finite"]


def test_it_shows_what_a_precision_costs(run):
    status, output = run("check", SILERO, *SILERO_FLAGS, "--precision", "INT8", "--json")
    report = json.loads(output)
    assert (status, report["frames"], len(report["outputs"])) == (0, 32, 2)
    assert all(e["error"] < e["bound"] < e["error_at_precision"] for e in report["outputs"])


def test_a_precision_that_changes_no_weight_costs_nothing(check, random):
    outputs = check(detector(random), "--precision=int8")["outputs"]
    assert [each["error_at_precision"] for each in outputs] == [0, 0]


def test_coordinates_do_not_hide_what_a_precision_costs_the_scores(check, random):
    net = Net(random)
    scores = net("Sigmoid", net.dense("x", 256, 64, gain=4))
    alone = check(net.model(32, 256), "--precision=int8")["outputs"][0]["error_at_precision"]
    net("Concat", np.full((32, 4), 640, np.float32), scores, axis=1)
    beside = check(net.model(32, 256), "--precision=int8")["outputs"][0]["error_at_precision"]
    assert beside == pytest.approx(alone, rel=0.05)


def test_a_precision_that_makes_a_nan_fails(check, spoil_results, random):
    net, factors = Net(random), iter([1, np.nan])
    net.dense("x", 256, 64)
    spoil_results(lambda y: np.multiply(y, next(factors), out=y))
    report = check(net.model(1, 256), "--precision=float16")
    assert (report["passed"], "first_wrong_frame" in report) == (False, False)
