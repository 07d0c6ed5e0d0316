"""`neonrpc check` on integers, decisions, control flow, float16 and quantised files."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import neonrpc
from checking import Net, check, spoil_results, spoil_weight
from neonrpc._verify.model_check import ModelCheck
from onnx_models import make_graph, make_model, node

__all__ = ["check", "spoil_results", "spoil_weight"]  # fixtures


def typed(nodes, feeds, stored=(), outputs=None):
    """With its outputs' types inferred."""
    model = make_model(nodes, feeds, stored, outputs, opset=18)
    untype(model.graph)
    return onnx.shape_inference.infer_shapes(model)


def untype(graph):
    for output in graph.output:
        output.ClearField("type")
    return graph


def of(net, feeds, outputs=None):
    return typed(net.nodes, feeds, net.stored, outputs)


def is_right(report):
    doubts = [each["doubt"] or each["mostly_rounding"] for each in report["outputs"]]
    return report["passed"] and report["finite"] and not any(doubts)


def verdicts(report):
    return {each["name"]: each["passed"] for each in report["outputs"]}


def embedding(random):
    net = Net(random)
    words = net("Gather", random(50, 16), "ids")
    places = net("Gather", random(12, 16), net("Add", "offset", np.arange(8)))
    x = net.dense(net("Add", words, places), 16, 16, name="dense")
    hidden = net("Sub", np.float32(1), net("Cast", "attention_mask", to=TensorProto.FLOAT))
    scores = net("MatMul", x, net("Transpose", x, perm=[0, 2, 1]))
    net("Softmax", net("Add", scores, net("Mul", hidden, np.finfo(np.float32).min)))
    ids = np.zeros((1, 8), np.int64)
    return of(net, {"ids": ids, "offset": ids[:, :1], "attention_mask": ids})


def test_made_up_integers_are_valid_and_varied(check, spoil_weight, random):
    model = embedding(random)
    (frame,) = ModelCheck(model, neonrpc.Graph.from_onnx(model), {}).frames
    assert len(np.unique(frame["ids"])) > 4
    assert frame["attention_mask"].tolist() == [[1] * 6 + [0] * 2]
    assert 1 <= frame["offset"].item() <= 4
    assert is_right(check(model))
    spoil_weight("dense", 1.001)
    assert check(model)["first_wrong_node"]["node"] == "dense"


def test_a_counter_runs_until_it_leaves_its_table(check, random):
    net = Net(random)
    net("Add", "step", np.int64(1), name="next")
    net("Add", "x", net("Gather", random(5, 4), "step"), name="y")
    model = of(net, {"x": [4], "step": np.zeros((), np.int64)}, ["y", "next"])
    report = check(model, "--state=step=next")
    assert (is_right(report), report["frames"]) == (True, 5)


def test_integers_must_be_equal_to_their_last_bit(check, spoil_results):
    net = Net(None)
    net("Add", net("Div", np.int64([90, -90, 7]), "x"), np.int64(2**62))
    model = of(net, {"x": np.zeros(3, np.int64)})
    assert is_right(check(model))
    spoil_results(lambda y: np.bitwise_xor(y, [0, 0, 1], out=y))
    (output,) = check(model)["outputs"]
    assert (output["passed"], output["at"], output["error"], output["bound"]) == (False, [2], 1, 0)


def near_ties(random):
    """Each score has a twin that is summed in another order, so rounding decides between them."""
    net, weight, order = Net(random), random(64, 20), random.generator.permutation(64)
    twins = net("MatMul", net("Gather", "x", order, axis=1), weight[order])
    scores = net("MatMul", "x", weight, name="scores")
    both = net("Concat", scores, twins, axis=1)
    net("ArgMax", both, axis=1, name="best")
    net("Greater", scores, twins, name="mask")
    net("Floor", net("Mul", scores, np.float32(1000)), name="floor")
    net.stored["k"] = np.array([6])
    net.nodes.append(node("TopK", [both, "k"], ["values", "indices"]))
    return of(net, {"x": [200, 64]}, ["best", "mask", "floor", "values", "indices"])


def test_either_side_of_a_tie_is_right(check, random):
    assert is_right(check(near_ties(random)))


def test_a_wrong_decision_fails_even_among_ties(check, spoil_results, random):
    def spoil(best, mask, floor, values, indices):
        best[7] = (best[7] + 1) % 20
        floor[3] += 1
        indices[5] = indices[5, ::-1].copy()

    spoil_results(spoil)
    failed = [name for name, passed in verdicts(check(near_ties(random))).items() if not passed]
    assert failed == ["best", "floor", "indices"]


def test_a_wrong_score_fails_though_it_changes_no_decision(check, spoil_weight, random):
    net = Net(random)
    net("ArgMax", net.dense("x", 16, 8, name="scores"), axis=1)
    spoil_weight("scores", 1.001)
    assert check(of(net, {"x": [4, 16]}))["first_wrong_node"]["node"] == "scores"


def test_a_tie_that_cannot_be_followed_is_not_called_right(check, spoil_results, random):
    spoil_results(lambda best, mask, *_: np.logical_not(mask, out=mask))
    mask = check(near_ties(random))["outputs"][1]
    assert (mask["passed"], mask["doubt"]) == (True, "tie")


def suppression(random, least):
    net = Net(random)
    scores = net("Sigmoid", net.dense("x", 8, 40, name="scores"))
    boxes = random.generator.integers(0, 9, (1, 40, 4)).astype(np.float32)
    limits = np.array([10]), np.float32([0.5]), np.float32([least])
    kept = net("NonMaxSuppression", boxes, scores, *limits, name="kept")
    net("GatherND", scores, kept, name="best")
    net("Add", "seen", net("Slice", net("Shape", kept), np.array([0]), np.array([1])), name="next")
    return of(net, {"x": [1, 2, 8], "seen": np.zeros(1, np.int64)}, ["kept", "best", "next"])


@pytest.mark.parametrize("least", [0.7, 1])
def test_lengths_may_differ_between_frames_or_be_zero(check, random, least):
    assert is_right(check(suppression(random, least), "--state=seen=next"))


def test_a_missing_row_fails(check, monkeypatch, random):
    def step(stream, frame, right=neonrpc.Stream.step):
        outputs = right(stream, frame)
        return outputs | {"kept": outputs["kept"][:-1]}

    monkeypatch.setattr(neonrpc.Stream, "step", step)
    assert verdicts(check(suppression(random, 0.7))) == {"kept": False, "best": True, "next": True}


def controlled(random, operator):
    inner, outer = Net(random), Net(random)
    summed = inner("Add", inner.dense("h", 8, 8, name="inner"), "row")
    inner("Tanh", summed, name="new")
    inner("ArgMax", "new", axis=1, name="token")
    start = np.zeros((1, 8), np.float32)
    if operator == "Scan":
        body = make_graph(inner.nodes, {"h": [1, 8], "row": [8]}, inner.stored, ["new", "token"])
        options = {"num_scan_inputs": 1, "scan_input_directions": [1], "scan_output_axes": [1]}
        last = node("Scan", ["start", "x"], ["y", "z"], "control", body=untype(body), **options)
    elif operator == "Loop":
        nodes = [node("Gather", ["x", "i"], ["row"]), node("Identity", ["go"], ["on"])]
        feeds = {"i": np.array(0), "go": np.array(True), "h": [1, 8]}
        body = make_graph(nodes + inner.nodes, feeds, inner.stored, ["on", "new", "token"])
        last = node("Loop", ["trips", "yes", "start"], ["y", "z"], "control", body=untype(body))
    else:
        outer("Identity", "x", name="h"), outer("Neg", "x", name="row")
        taken = outer("Greater", outer("ReduceMax", "x", keepdims=0), np.float32(0))
        other = [node("Abs", ["x"], ["a"]), node("ArgMin", ["x"], ["b"], axis=1)]
        branches = {
            "then_branch": untype(make_graph(inner.nodes, {}, inner.stored, ["new", "token"])),
            "else_branch": untype(make_graph(other, outputs=["a", "b"])),
        }
        last = node("If", [taken], ["y", "z"], "control", **branches)
    stored = {"start": start, "trips": np.array(6), "yes": np.array(True)}
    return typed([*outer.nodes, last], {"x": [6, 8]}, outer.stored | stored)


@pytest.mark.parametrize("operator", ["If", "Loop", "Scan"])
def test_control_flow(check, spoil_weight, random, operator):
    model = controlled(random, operator)
    assert is_right(check(model))
    spoil_weight("inner", 1.001)
    assert check(model)["first_wrong_node"]["node"] == "control"


def test_float16_is_held_to_its_last_rounding(check, spoil_results, random):
    net, half = Net(random), np.zeros((4, 32), np.float16)
    x = net("Add", net("MatMul", "x", random(32, 32).astype(np.float16)), "h")
    net("Mul", net("Tanh", x, name="next"), np.float16(3), name="y")
    net("ArgMax", x, name="best")
    model = of(net, {"x": half, "h": half}, ["y", "next", "best"])
    assert is_right(check(model, "--state=h=next"))

    def spoil(y, best):
        y.view(np.uint16)[0, 0] += 2

    spoil_results(spoil)
    assert verdicts(check(model, "--state=h=next")) == {"y": False, "next": True, "best": True}


@pytest.mark.parametrize("between", [[], ["Identity"], ["Tanh"]], ids=str)
def test_casts_to_float16_and_back(check, spoil_weight, random, between):
    net = Net(random)
    half = net("Cast", net.dense("x", 64, 64, name="dense"), to=TensorProto.FLOAT16)
    for operator in between:
        half = net(operator, half)
    net("Cast", half, to=TensorProto.FLOAT)
    assert is_right(check(of(net, {"x": [200, 64]})))
    spoil_weight("dense", 1.0002)
    assert check(of(net, {"x": [200, 64]}))["first_wrong_node"]["node"] == "dense"


def quantised(random, form, layers=8):
    net, x = Net(random), "x"
    scale, zero, fine = np.float32(0.03), np.uint8(128), np.float32(0.0017)
    if form == "QOperator":
        x = net("QuantizeLinear", x, scale, zero)
    for layer in range(layers):
        weight, name = random.generator.integers(-127, 128, (64, 64), np.int8), f"layer{layer}"
        if form == "QOperator":
            parameters = scale, zero, weight, fine, np.int8(0), scale, zero
            x = net("QLinearMatMul", x, *parameters, name=name)
        elif form == "QDQ":
            x = net("DequantizeLinear", net("QuantizeLinear", x, scale, zero), scale, zero)
            x = net("MatMul", x, net("DequantizeLinear", weight, fine), name=name)
        else:
            levels, step, middle = made = [f"{part}{layer}" for part in "qsz"]
            net.nodes.append(node("DynamicQuantizeLinear", [x], made))
            sums = net("Cast", net("MatMulInteger", levels, weight, middle), to=TensorProto.FLOAT)
            x = net("Mul", sums, net("Mul", step, fine), name=name)
    if form == "QOperator":
        net("DequantizeLinear", x, scale, zero)
    return of(net, {"x": [200, 64]})


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_a_quantised_file_is_followed_step_by_step(check, spoil_weight, random, form):
    model = quantised(random, form)
    report = check(model)
    assert (is_right(report), report["followed"] >= 8) == (True, True)
    spoil_weight("layer5", 1.05 if form == "QOperator" else 1.001)
    assert check(model)["first_wrong_node"]["node"] == "layer5"


@pytest.mark.parametrize(("factor", "passed"), [(1.01, True), (1.3, False)])
def test_steps_that_cannot_be_followed_are_judged_by_distance(
    check, spoil_results, random, factor, passed
):
    spoil_results(lambda y: np.multiply(y, factor, out=y))
    (output,) = check(quantised(random, "QDQ"))["outputs"]
    assert (output["passed"], output["doubt"]) == (passed, "steps")


def test_what_onnxruntime_fuses_into_dynamic_operators(check, random):
    def levels(*shape):
        return random.generator.integers(-127, 128, shape, np.int8)

    net, scale, zero = Net(random), np.float32([0.004]), np.int8([3])
    x = net("DynamicQuantizeMatMul", "x", levels(8, 8), scale, zero, domain="com.microsoft")
    weights = levels(1, 8, 16), levels(1, 4, 16), *[""] * 5, scale, zero, scale, zero
    net("DynamicQuantizeLSTM", x, *weights, hidden_size=4, domain="com.microsoft")
    assert is_right(check(net.model(5, 2, 8)))


def test_nodes_may_be_out_of_order(check):
    nodes = [node("Exp", ["inner"], ["y"]), node("Neg", ["x"], ["inner"])]
    assert is_right(check(make_model(nodes, {"x": [9]}, outputs=["y"])))


def test_a_bias_at_the_limit_of_int32_does_not_overflow(check, random):
    """onnxruntime's quantiser gives one to a channel whose weights are all but zero."""
    net, one, zero = Net(random), np.float32(1), np.uint8(0)
    weight = np.full((2, 8, 1, 1), -127, np.int8), np.float32(2e-8), np.int8(0)
    bias = np.int32([-(2**31) + 5, 2**31 - 5])
    net("QLinearConv", "x", one, zero, *weight, one, np.uint8(100), bias)
    assert is_right(check(of(net, {"x": np.zeros((1, 8, 3, 3), np.uint8)})))
