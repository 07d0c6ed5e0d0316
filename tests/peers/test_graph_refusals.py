"""Files and arguments that are wrong, damaged or hostile."""

import ast
import shlex

import numpy as np
import onnx
import pytest
from onnx import helper

import neonrpc
from onnx_models import make_model, node

from_onnx = neonrpc.Graph.from_onnx
X = {"x": [2, 3]}
PLAIN = make_model(
    [node("Add", ["x", "w"], ["hidden"]), node("Relu", ["hidden"], ["y"])],
    X,
    {"w": np.ones(3, np.float32)},
)


@pytest.mark.parametrize("shape", [[2, 3], ["batch", 3]])
def test_one_error_has_each_cause_and_the_cut(remote, shape):
    nodes = [
        node("Relu", ["x"], ["fine"]),
        node("Det", ["fine"], ["a"], "first"),
        node("Shape", ["a"], ["s"]),
        node("Mod", ["s", "s"], ["m"], "only_on_shapes"),
        node("Reshape", ["a", "m"], ["b"]),
        node("Det", ["b"], ["c"], "second"),
        node("Odd", ["c"], ["y"], "third", domain="vendor"),
    ]
    model = make_model(nodes, {"x": shape})
    with pytest.raises(neonrpc.InvalidArgument, match="has 3 nodes that cannot run") as caught:
        from_onnx(model)
    assert str(caught.value).splitlines()[1:] == [
        "  Det 'first' and 1 more: not supported",
        "  Odd 'third': not supported, from vendor",
        "To run the part before, give",
        "  outputs=['fine']",
        "  or --output fine",
    ]
    assert remote.load(from_onnx(model, outputs=["fine"]))(-np.ones((2, 3))).max() == 0


def test_a_refusal_is_short_whatever_the_file():
    nodes = []
    for i in range(600):
        nodes.append(node("Neg", ["x"], [f"the scores/{i}"]))
        name, kind = "long\n" * 200, f"Odd{i % 50}{'d' * 500}"
        nodes.append(node(kind, [f"the scores/{i}"], [f"y{i}"], name, domain="vendor" * 99))
    model = make_model(nodes, X, outputs=[f"y{i}" for i in range(600)])
    with pytest.raises(neonrpc.InvalidArgument, match=r"(?s)600 nodes.*of 600 tensors") as caught:
        from_onnx(model)
    lines = str(caught.value).splitlines()
    assert len(lines) < 20
    assert len(str(caught.value)) < 6000
    cut = ast.literal_eval(lines[-2].removeprefix("  outputs="))
    assert shlex.split(lines[-1])[2::2] == cut
    from_onnx(model, outputs=cut)


def test_the_cut_keeps_what_runs_and_leaves_out_what_cannot_be_a_result():
    nodes = [
        node("Relu", ["x"], ["a"]),
        node("Neg", ["x"], ["kept"]),
        node("Shape", ["a"], ["shape"]),
        node("Cast", ["a"], ["wide"], to=onnx.TensorProto.DOUBLE),
        node("Odd", ["wide", "shape", "x"], ["y"], domain="vendor"),
    ]
    with pytest.raises(neonrpc.InvalidArgument, match=r"outputs=\['a', 'kept'\]"):
        from_onnx(make_model(nodes, X, outputs=["y", "kept"]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shapes": {"X": (2, 3)}}, "shapes names 'X'.* inputs are 'x'$"),
        ({"constants": {"sr": 1}}, "constants names 'sr'.* inputs are 'x'"),
        ({"state": {"h": "y"}}, "state names 'h'.* inputs are 'x'"),
        ({"state": {"x": "hn"}}, "state names 'hn'.* outputs are 'y'"),
        ({"outputs": ["hiden"]}, "'y', 'hidden'"),
        ({"outputs": []}, "no output"),
        ({"shapes": {"x": (2, 4)}}, r"'x' has shape \(2, 4\).*\(2, 3\)"),
        ({"shapes": (2, 3)}, "a dict"),
        ({"shapes": {"x": "2x3"}}, "whole number"),
        ({"constants": {"x": [1, 2]}}, r"'x' has shape \(2,\).*\(2, 3\)"),
        ({"constants": {"x": np.ones((2, 3))}}, "no input left"),
    ],
)
def test_wrong_arguments(options, message):
    with pytest.raises(neonrpc.InvalidArgument, match=message):
        from_onnx(PLAIN, **options)


@pytest.mark.parametrize(
    ("nodes", "stored", "message"),
    [
        ([node("Add", ["x", "y"], ["a"]), node("Neg", ["a"], ["y"])], {}, "cycle"),
        ([node("Add", ["x", "lost"], ["y"])], {}, "dangling input: 'lost'"),
        ([node("Neg", ["x"], ["y"]), node("Abs", ["x"], ["y"])], {}, "two nodes"),
        ([node("Gather", ["x", "i"], ["y"])], {"i": [2]}, "index 2 is out of range"),
        (
            [node("Gather", ["w", "i"], ["g"]), node("Add", ["x", "g"], ["y"])],
            {"w": np.float32([1]), "i": [5]},
            "Gather 'g'",
        ),
        (
            [node("ScatterND", ["x", "i", "u"], ["y"])],
            {"i": [[0, -4]], "u": np.float32([1])},
            "out of range",
        ),
        ([node("Add", ["x", "w"], ["y"])], {"w": np.ones(4, np.float32)}, r"\(2, 3\).*\(4,\)"),
        ([node("Add", ["x"], ["y"])], {}, "input size 1"),
        ([node("Transpose", ["x"], ["y"], perm=[0, 0])], {}, "Transpose"),
        ([node("Cast", ["x"], ["y"], to=onnx.TensorProto.UINT64)], {}, "to uint64"),
        ([node("Cast", ["x"], ["y"], to=onnx.TensorProto.DOUBLE)], {}, "'y' is float64"),
        (
            [node("RandomNormal", [], ["r"], shape=[3]), node("Add", ["x", "r"], ["y"])],
            {},
            "random",
        ),
    ],
)
def test_wrong_graphs(nodes, stored, message):
    with pytest.raises(neonrpc.InvalidArgument, match=message):
        from_onnx(make_model(nodes, X, stored))


def test_an_integer_input_points_to_constants():
    model = make_model([node("Reshape", ["x", "shape"], ["y"])], X | {"shape": np.int64([6])})
    with pytest.raises(neonrpc.InvalidArgument, match=r"shape must be constant.*constants="):
        from_onnx(model)
    with pytest.raises(neonrpc.InvalidArgument, match="values that int64 holds"):
        from_onnx(model, constants={"shape": [6.5]})


ONE, HUGE = np.ones((1, 1), np.float32), np.int64([10**5, 10**5])
DOUBLING = [node("Concat", [f"c{i}"] * 2, [f"c{i + 1}"], axis=0) for i in range(40)]


@pytest.mark.parametrize(
    ("nodes", "stored"),
    [
        ([node("ConstantOfShape", ["s"], ["c"])], {"s": HUGE}),
        ([node("Expand", ["one", "s"], ["c"])], {"one": ONE, "s": HUGE}),
        ([node("Tile", ["one", "s"], ["c"])], {"one": ONE, "s": HUGE}),
        ([node("Pad", ["one", "s"], ["c"])], {"one": ONE, "s": np.tile(HUGE, 2)}),
        ([node("Range", ["a", "b", "a"], ["c"])], {"a": np.float32(1), "b": np.float32(1e10)}),
        (
            [node("Transpose", ["v"], ["t"]), node("MatMul", ["v", "t"], ["c"])],
            {"v": np.ones((10**5, 1), np.float32)},
        ),
        ([node("Resize", ["one", "", "", "s"], ["c"])], {"one": ONE, "s": HUGE}),
        ([*DOUBLING, node("Neg", ["c40"], ["c"])], {"c0": ONE}),
    ],
)
def test_a_constant_that_would_fold_to_gigabytes(nodes, stored):
    with pytest.raises(neonrpc.LimitExceeded, match="constant"):
        from_onnx(make_model([*nodes, node("Add", ["x", "c"], ["y"])], {"x": [1]}, stored))


def test_limits_on_nodes_and_depth():
    def calls(level, count):
        return [node(f"F{level}", [f"t{i}"], [f"t{i + 1}"], domain="own") for i in range(count)]

    def nested(depth, count):
        opsets = [helper.make_opsetid("own", 1)]
        functions = [
            helper.make_function(
                "own", f"F{i}", ["t0"], [f"t{count}"], calls((i + 1) % 99, count), opsets
            )
            for i in range(depth)
        ]
        return make_model(calls(0, 1), {"t0": [1]}, functions=functions)

    with pytest.raises(neonrpc.LimitExceeded, match="limit on depth, 32"):
        from_onnx(nested(99, 1))
    with pytest.raises(neonrpc.LimitExceeded, match="more nodes than the limit"):
        from_onnx(nested(20, 10))
    with pytest.raises(neonrpc.LimitExceeded, match="16384"):
        from_onnx(
            make_model([node("Neg", [f"t{i}"], [f"t{i + 1}"]) for i in range(17000)], {"t0": [1]})
        )


def test_every_truncation_and_other_sources(tmp_path):
    data, path = PLAIN.SerializeToString(), tmp_path / "cut.onnx"
    for content in (data[:size] for size in range(len(data))):
        path.write_bytes(content)
        with pytest.raises(neonrpc.InvalidArgument, match=r"cut\.onnx.*cut short"):
            from_onnx(path)
    for source, message in (
        (tmp_path / "none.onnx", "No such file"),
        (tmp_path, "directory"),
        (3, "path"),
    ):
        with pytest.raises(neonrpc.InvalidArgument, match=message) as caught:
            from_onnx(source)
        assert "path_or_model" not in str(caught.value)


def test_damaged_bytes_give_only_our_errors(random):
    nodes = [
        node("Conv", ["x", "w"], ["a"], pads=[1, 1], strides=[2]),
        node("Slice", ["a", "i", "j"], ["b"]),
        node("Softmax", ["b"], ["y"], axis=1),
    ]
    data = make_model(
        nodes, {"x": [1, 1, 5]}, {"w": random(1, 1, 2), "i": [0], "j": [1]}
    ).SerializeToString()
    device, refused = neonrpc.local(1), 0
    for _ in range(3000):
        spoiled = bytearray(data)
        spoiled[random.between(0, len(data) - 1)] = random.pick(
            0, 1, 2, 7, 127, random.between(0, 255)
        )
        try:
            device.load(from_onnx(spoiled))(np.ones((1, 1, 5)))
        except neonrpc.Error as error:
            assert "has a fault" not in str(error)  # noqa: PT017
            refused += 1
    assert 1000 < refused < 3000


def test_external_data(tmp_path, remote):
    folder = tmp_path / "model"
    folder.mkdir()
    path, data = folder / "m.onnx", folder / "m.data"
    model = onnx.load_from_string(PLAIN.SerializeToString())
    onnx.save(model, path, save_as_external_data=True, location=data.name, size_threshold=0)
    assert remote.load(from_onnx(str(path)))(np.ones((2, 3))).min() == 2
    secret = data.rename(tmp_path / "secret")
    with pytest.raises(neonrpc.InvalidArgument, match=r"'m\.data', is missing"):
        from_onnx(path)
    data.write_bytes(b"1234")
    with pytest.raises(neonrpc.InvalidArgument, match="cut short"):
        from_onnx(path)
    (folder / "link").symlink_to(secret)
    for location in ("../secret", str(secret), "link"):
        model.graph.initializer[0].external_data[0].value = location
        path.write_bytes(model.SerializeToString())
        with pytest.raises(neonrpc.InvalidArgument, match="outside the model's folder"):
            from_onnx(path)
