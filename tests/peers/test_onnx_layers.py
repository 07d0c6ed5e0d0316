"""Random GRU and LSTM nodes against onnxruntime."""

import numpy as np
import onnx
import onnxruntime
import pytest

import neonrpc
from arrays import assert_close
from neonrpc._cli import main
from onnx_models import make_graph, make_model, node


@pytest.mark.parametrize("kind", ["GRU", "LSTM"])
def test_random_nodes(remote, random, kind, tmp_path):
    is_lstm = kind == "LSTM"
    for _ in range(50):
        inputs, size, steps, batch = (random.between(1, most) for most in (30, 30, 6, 5))
        direction = random.pick("forward", "reverse", "bidirectional")
        sides, rows = 1 + (direction == "bidirectional"), (3 + is_lstm) * size
        stored = {
            "W": random(sides, rows, inputs, scale=0.2),
            "R": random(sides, rows, size, scale=0.1),
            "B": random(sides, 2 * rows, scale=0.2),
        }
        feeds = {
            "X": random(steps, batch, inputs),
            "lengths": np.int32([random.between(1, steps) for _ in range(batch)]),
            "h": random(sides, batch, size),
        }
        names = ["X", "W", "R", "B", "lengths", "h"]
        squashes = [random.pick("Tanh", "Relu", "Sigmoid") for _ in range(4)]
        attributes = {
            "activations": [
                name
                for side in range(sides)
                for name in ["Sigmoid", *squashes[2 * side :][: 1 + is_lstm]]
            ]
        }
        if is_lstm:
            feeds["c"], stored["P"] = random(sides, batch, size), random(sides, 3 * size, scale=0.3)
            names += ["c", "P"]
        else:
            attributes["linear_before_reset"] = random.pick(0, 1)
        cell = node(
            kind,
            names,
            ["y", "y_h", "y_c"][: 2 + is_lstm],
            hidden_size=size,
            direction=direction,
            **attributes,
        )
        onnx.save(make_model([cell], feeds, stored), tmp_path / "model.onnx")

        expected_y, *expected_state = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(
            None, feeds
        )
        model = remote.load(getattr(neonrpc, kind).from_onnx(tmp_path / "model.onnx"))
        y, state = model(
            feeds["X"], (feeds["h"], feeds["c"]) if is_lstm else feeds["h"], feeds["lengths"]
        )
        assert_close(y, expected_y.swapaxes(1, 2).reshape(steps, batch, -1))
        assert_close(np.array(state if is_lstm else [state]), expected_state)


WEIGHTS = {
    "W": np.ones((1, 4, 1), np.float32),
    "R": np.ones((1, 4, 1), np.float32),
    "h": np.ones((1, 1, 1), np.float32),
}


def lstm(name="", inputs=("X", "W", "R"), **attributes):
    return node("LSTM", inputs, [f"y{name}"], name, hidden_size=1, **attributes)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([lstm(clip=3.0)], "clip"),
        ([lstm(input_forget=1)], "input_forget"),
        ([lstm(activations=["Swish", "Tanh", "Tanh"])], "Swish"),
        ([lstm(inputs=["X", "X", "R"])], "not a weight stored in the graph"),
        (
            [node("Concat", ["X", "h"], ["s"], axis=1), lstm(inputs=["X", "W", "R", "", "", "s"])],
            "initial_h",
        ),
        ([lstm(inputs=["X", "W", "R", "", "h"])], "sequence_lens"),
        (
            [node("DynamicQuantizeLSTM", ["X"], ["y"], domain="com.microsoft")],
            "DynamicQuantizeLSTM.*float model",
        ),
        (
            [node("Loop", ["", "", "X"], ["y"], body=make_graph([node("Neg", ["X"], ["z"])]))],
            "Loop.*from_keras",
        ),
        ([lstm("first"), lstm("second")], "'first', 'second'"),
        ([node("Relu", ["X"], ["y"])], "no LSTM node"),
    ],
)
def test_refuses_by_name(nodes, message):
    with pytest.raises(neonrpc.InvalidArgument, match=message):
        neonrpc.LSTM.from_onnx(make_model(nodes, {"X": WEIGHTS["h"]}, WEIGHTS))


def test_weights_beside_the_model_need_its_path(tmp_path):
    model, path = make_model([lstm()], {"X": WEIGHTS["h"]}, WEIGHTS), tmp_path / "model.onnx"
    onnx.save(model, path, save_as_external_data=True, size_threshold=0)
    neonrpc.LSTM.from_onnx(path)
    with pytest.raises(neonrpc.InvalidArgument, match="give the model's path"):
        neonrpc.LSTM.from_onnx(path.read_bytes())


def test_a_node_is_chosen_by_name(remote):
    model = make_model([lstm("first", clip=1.0), lstm("second")], {"X": WEIGHTS["h"]}, WEIGHTS)
    assert remote.load(neonrpc.LSTM.from_onnx(model, "second"))([[0]])[0] == 0


def test_bench_times_each_recurrent_node_of_a_file(server, tmp_path, capsys):
    model = make_model([lstm("first"), lstm("second")], {"X": WEIGHTS["h"]}, WEIGHTS)
    onnx.save(model, tmp_path / "two.onnx")
    options = ["--steps", "3", "--seconds", "0.01"]
    assert main(["bench", server.address, str(tmp_path / "two.onnx"), *options]) == 0
    rows = [line for line in capsys.readouterr().out.splitlines() if "T=3 B=1" in line]
    assert [("first" in row, "second" in row) for row in rows] == [(True, False), (False, True)]


def full(*shape, value=0.5):
    return np.full(shape, value, np.float32)


@pytest.mark.parametrize(
    "arithmetic",
    [
        [node("Identity", ["one"], ["h"])],
        [node("Mul", ["one", "one"], ["a"]), node("Sqrt", ["a"], ["h"])],
        [
            node("Shape", ["X"], ["s"]),
            node("Expand", ["one", "s"], ["a"]),
            node("Abs", ["a"], ["h"]),
        ],
        [
            node("Shape", ["X"], ["s"]),
            node("ConstantOfShape", ["s"], ["a"]),
            node("Add", ["a", "one"], ["h"]),
        ],
    ],
)
def test_a_stored_initial_state_is_the_default(remote, arithmetic):
    cell = node("GRU", ["X", "W", "W", "", "", "h"], ["y"], hidden_size=1)
    stored, x = {"W": full(1, 3, 1), "one": full(1, 1, 1, value=1)}, full(1, 1, 1, value=0)
    file = make_model([*arithmetic, cell], {"X": x}, stored)
    model, expected = remote.load(neonrpc.GRU.from_onnx(file)), pytest.approx(0.7363, abs=1e-4)
    assert model(x)[0].item() == remote.load(neonrpc.Graph.from_onnx(file))(x).item() == expected
    assert model(np.zeros((1, 3, 1)))[0].ravel().tolist() == [expected] * 3
    assert model(x, x)[0] == 0
    with model.stream() as stream:
        assert stream.step(x[0]).item() == expected
        stream.reset()
        assert stream.step(x[0]).item() == expected


def test_each_branch_has_its_own_names(remote):
    branches = {
        f"{name}_branch": make_graph(
            [lstm(name, ["X", "w", "w"])], stored={"w": full(1, 4, 1, value=w)}
        )
        for name, w in (("then", 0.5), ("else", -0.5))
    }
    x = full(1, 1, 1, value=1)
    file = make_model([node("If", ["c"], ["y"], **branches)], {"X": x, "c": np.array(True)})
    for name, expected in (("then", 0.1743), ("else", -0.0652)):
        whole = neonrpc.Graph.from_onnx(file, constants={"c": name == "then"})
        got = remote.load(neonrpc.LSTM.from_onnx(file, name))(x)[0], remote.load(whole)(x)
        assert [y.item() for y in got] == [pytest.approx(expected, abs=1e-4)] * 2
