"""Shapes that the file leaves open: nothing is guessed, and each shape shares the weights."""

import pickle
import sys

import numpy as np
import pytest

import neonrpc
from onnx_models import make_model, node

CUT = {"one": np.int64([1]), "end": np.int64([2**62])}


def window(name):
    """A cache that drops its oldest column."""
    return [
        node("Concat", [name, "x"], [f"{name}.joined"], axis=1),
        node("Slice", [f"{name}.joined", "one", "end", "one"], [f"{name}.next"]),
    ]


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("declared", [["batch", "window"], [None, None], ["batch", None], "fixed"])
def test_a_window_is_not_taken_for_the_batch(here, batch, declared):
    declared = [batch, "window"] if declared == "fixed" else declared
    nodes = [*window("k"), *window("v"), node("Mul", ["k.next", "v.next"], ["y"])]
    file = make_model(nodes, {"x": ["batch", 1], "k": declared, "v": declared}, CUT)
    state, x = {"k": "k.next", "v": "v.next"}, np.ones((batch, 1))
    with pytest.raises(neonrpc.InvalidArgument, match=r"state 'k'.*shapes="):
        here.load(neonrpc.Graph.from_onnx(file, state=state))(x)
    given = neonrpc.Graph.from_onnx(file, state=state, shapes=dict.fromkeys("kv", (batch, 4)))
    assert here.load(given)(x)[0].tolist() == [[0, 0, 0, 1]] * batch


@pytest.mark.parametrize("batch", [1, 2, 5])
def test_the_nodes_may_show_that_an_axis_is_the_batch(here, batch):
    cell = node("GRU", ["x", "w", "w", "", "", "h"], ["y", "next"], hidden_size=1)
    feeds, stored = {"x": [None, None, 1], "h": [1, None, 1]}, {"w": np.ones((1, 3, 1), np.float32)}
    graph = neonrpc.Graph.from_onnx(make_model([cell], feeds, stored), state={"h": "next"})
    assert here.load(graph)(np.ones((4, batch, 1)))[1]["h"].shape == (1, batch, 1)

    nodes = [node("Add", ["x", "sum"], ["next"]), node("Neg", ["next"], ["y"])]
    file = make_model(nodes, {"x": [None, 3], "sum": [None, 3]})
    graph = neonrpc.Graph.from_onnx(file, state={"sum": "next"})
    assert here.load(graph)(np.ones((batch, 3)))[1]["sum"].shape == (batch, 3)


def test_each_shape_gives_the_same_arrays_for_the_weights(random):
    stored = {
        "levels": random.bytes(20, 20, 3), "scale": np.float32(0.1), "up": random(20, 20, 3),
        "vector": abs(random(20)), "gates": random(1, 60, 20), "dense": random(20, 20),
        "rows": np.int64([-1, 20]),
    }  # fmt: skip
    nodes = [
        node("DequantizeLinear", ["levels", "scale"], ["kernel"]),
        node("Conv", ["x", "kernel"], ["a"]),
        node("ConvTranspose", ["a", "up", "vector"], ["b"], strides=[2]),
        node("BatchNormalization", ["b", *["vector"] * 4], ["c"]),
        node("Transpose", ["c"], ["d"], perm=[2, 0, 1]),
        node("GRU", ["d", "gates", "gates"], ["e"], hidden_size=20),
        node("Reshape", ["e", "rows"], ["f"]),
        node("Gemm", ["f", "dense", "vector"], ["y"], transB=1, beta=2.0),
    ]
    part = neonrpc.Graph.from_onnx(make_model(nodes, {"x": [1, 20, None]}, stored))._part
    first = part.describe([(1, 20, 9)])
    with pytest.raises(neonrpc.InvalidArgument):
        part.describe([(1, 20, 1)])
    for length in (10, 50, 9):
        later = part.describe([(1, 20, length)])
        assert list(map(id, later.constants)) == list(map(id, first.constants))
    copied = pickle.loads(pickle.dumps(part)).describe([(1, 20, 9)])
    assert all(map(np.array_equal, copied.constants, first.constants))


@pytest.mark.parametrize("turned", [0, 1])
def test_equal_weights_are_one_constant(random, turned):
    weight, other = random(40, 40), random(40, 40)
    other.flat[:] = weight.flat
    other[0, 1] += 1
    stored = {f"w{i}": weight if i % 2 else other for i in range(8)}
    nodes = [node("Gemm", [f"t{i}", f"w{i % 8}"], [f"t{i + 1}"], transB=turned) for i in range(50)]
    graph = neonrpc.Graph.from_onnx(make_model(nodes, {"t0": [1, 40]}, stored))._part.fixed
    assert [each.T.tolist() if turned else each.tolist() for each in graph.constants] == [
        other.tolist(),
        weight.tolist(),
    ]


@pytest.mark.parametrize("source", ["x", "stored"])
def test_work_grows_as_the_nodes_do(source):
    def calls(count):
        nodes, made = [node("SplitToSequence", [source], ["parts"])], []
        for i in range(count):
            nodes += [
                node("Constant", [], [f"i{i}"], value_int=i),
                node("SequenceAt", ["parts", f"i{i}"], [f"p{i}"]),
                node("Add", [f"p{i}", f"t{i - 1}" if i else "x"], [f"t{i}"]),
            ]
        model = make_model(nodes, {"x": [count]}, {"stored": np.ones(count, np.float32)})
        sys.setprofile(lambda *_: made.append(None))
        try:
            neonrpc.Graph.from_onnx(model)
        finally:
            sys.setprofile(None)
        return len(made)

    assert calls(500) < 11 * calls(50)
