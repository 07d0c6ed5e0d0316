import json

import numpy as np
import pytest

from onnx_models import make_model, node

TABLE = np.arange(10, dtype=np.float32).reshape(5, 2)
IDS, MASK = np.array([4, 0, 2]), np.array([[True], [False], [True]])


@pytest.fixture
def embedder(tmp_path):
    nodes = [
        node("Gather", ["table", "ids"], ["rows"], name="embed"),
        node("Where", ["mask", "rows", "zero"], ["y"]),
        node("Add", ["ids", "large"], ["shifted"]),
    ]
    stored = {"table": TABLE, "zero": np.float32(0), "large": np.int64(2**60)}
    model = make_model(nodes, {"ids": IDS, "mask": MASK}, stored, ["y", "shifted"])
    model.graph.output[1].type.tensor_type.elem_type = model.graph.input[
        0
    ].type.tensor_type.elem_type
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    np.savez(tmp_path / "both.npz", mask=MASK, ids=IDS, other=TABLE)
    np.savez(tmp_path / "mask.npz", MASK.astype(int))
    np.save(tmp_path / "ids.npy", IDS.astype(float))
    np.save(tmp_path / "half.npy", IDS + 0.5)
    np.save(tmp_path / "beyond.npy", IDS + 1)
    return "m.onnx"


@pytest.mark.parametrize(
    "files", [["both.npz"], ["ids.npy", "mask=mask.npz"], ["ids=both.npz", "mask=both.npz"]]
)
def test_run_reads_and_writes_each_type(run, embedder, files):
    assert run("run", embedder, *files, "--output", "y.npz")[0] == 0
    with np.load("y.npz") as results:
        np.testing.assert_array_equal(results["y"], TABLE[IDS] * MASK, strict=True)
        np.testing.assert_array_equal(results["shifted"], IDS + 2**60, strict=True)


def test_output_keeps_only_those_tensors(run, embedder):
    status, output = run("run", embedder, "ids.npy", "--output", "shifted", "--output", "rows")
    assert (status, output) == (0, f"shifted:\n{IDS + 2**60}\nrows:\n{TABLE[IDS]}\n")
    assert run("run", "neg", "ids.npy", "--output", "y.npy")[0] == 0
    assert np.load("y.npy").tolist() == (-IDS).tolist()


def test_profile_makes_up_valid_inputs(run, embedder):
    status, output = run("profile", embedder, "--seconds", "0.02", "--lanes", "2", "--json")
    assert status == 0, output
    assert json.loads(output)["measurements"][0]["shapes"] == "2x3, 2x3x1 -> 2x3x2, 2x3"


def test_run_saves_ragged_results_frame_by_frame(run, tmp_path):
    model = make_model([node("NonZero", ["x"], ["y"])], {"x": [3]})
    model.graph.output[0].type.tensor_type.elem_type = 7
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    np.save("x.npy", [[1, 0, 1], [0, 0, 0], [0, 1, 0]])
    status, output = run("run", "m.onnx", "x.npy", "-o", "y.npz")
    assert status == 0, output
    with np.load("y.npz") as results:
        saved = {name: array.tolist() for name, array in results.items()}
    assert saved == {"y[0]": [[0, 2]], "y[1]": [[]], "y[2]": [[1]]}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "half.npy", "mask=both.npz"], "input 'ids' is int64, which cannot hold 4.5"),
        (["run", "beyond.npy", "mask=both.npz"], "node 'embed': index 5 is out of range"),
        (["profile", "--input", "beyond.npy"], "node 'embed': index 5 is out of range"),
        (["run", "mask.npz"], "mask.npz names no input"),
        (["run", "both.npz", "ids=ids.npy"], "'ids' is given twice"),
        (["run", "both.npz", "--output", "z"], "--output names 'z'"),
    ],
)
def test_a_mistake_is_named(run, embedder, arguments, message):
    status, output = run(arguments[0], embedder, *arguments[1:])
    assert (status, message in output) == (2, True), output
