"""Where runtimes differ, older opsets, and files that are not what they seem."""

import io

import numpy as np
import onnx
import pytest

import neonrpc
from onnx_models import make_model, node

F, I, LARGEST = np.float32, np.int64, np.finfo(np.float32).max  # noqa: E741
POOL = {
    "kernel_shape": [2],
    "strides": [2],
    "dilations": [2],
    "ceil_mode": 1,
    "count_include_pad": 1,
}
SAME, RAMP = {"strides": [3], "auto_pad": "SAME_UPPER"}, F([[[1, 2, 3, 4, 5, 6]]])


@pytest.mark.parametrize("fed", [(), ("x0",)])
@pytest.mark.parametrize(
    ("operator", "opset", "inputs", "attributes", "expected"),
    [
        ("AveragePool", 19, [np.ones((1, 1, 6), F)], POOL, [[[1, 1, 1]]]),
        ("AveragePool", 19, [np.ones((1, 1, 6), F)], POOL | {"pads": [0, 0]}, [[[1, 1, 1]]]),
        ("Clip", 13, [F([np.inf, -np.inf]), F(0)], {}, [LARGEST, 0]),
        ("Clip", 9, [F([np.inf, -np.inf])], {"max": 1.0}, [1, -LARGEST]),
        ("Slice", 13, [F([1, 2, 3]), I([-1]), I([2**63 - 1]), I([0]), I([-1])], {}, []),
        ("Slice", 13, [F([1, 2, 3]), I([-1]), I([-(2**63)]), I([0]), I([-1])], {}, [3, 2, 1]),
        ("Slice", 13, [F([1, 2, 3]), I([-9]), I([-9]), I([0]), I([-1])], {}, [1]),
        ("MaxPool", 12, [RAMP], SAME | {"kernel_shape": [1]}, [[[1, 4]]]),
        ("AveragePool", 11, [RAMP], SAME | {"kernel_shape": [1]}, [[[1, 4]]]),
        ("Conv", 11, [RAMP, F([[[1]]])], SAME, [[[1, 4]]]),
        ("ConvTranspose", 11, [F([[[1, 2]]]), F([[[1]]])], SAME, [[[1, 0, 0, 2, 0, 0]]]),
        ("ConvTranspose", 11, [np.ones((1, 4, 1), F), np.ones((4, 1, 16), F)], {}, [[[4] * 16]]),
        ("Pad", 13, [F([1, 2, 3]), I([-4, 2]), F(7)], {}, [7]),
        ("Squeeze", 13, [F([[1]]), I([])], {}, [[1]]),
        ("Softmax", 11, [np.ones((1, 2, 2), F)], {}, np.full((1, 2, 2), 0.25)),
        ("Softmax", 13, [np.ones((1, 2, 2), F)], {}, np.full((1, 2, 2), 0.5)),
    ],
)
def test_the_standards_value(run, fed, operator, opset, inputs, attributes, expected):
    arrays = {f"x{place}": np.asarray(each) for place, each in enumerate(inputs)}
    got = run(node(operator, list(arrays), ["y"], **attributes), arrays, fed, opset)
    assert got.tolist() == F(expected).tolist()


@pytest.mark.parametrize("fed", [(), ("x",)])
@pytest.mark.parametrize("opset", [7, 9, 12])
def test_batch_norm_with_more_outputs_is_training(run, fed, opset):
    arrays, inputs = {"x": F([[1], [3]]), "0": F([0]), "1": F([1])}, ["x", "1", "0", "0", "1"]
    with pytest.raises(neonrpc.InvalidArgument, match="training mode"):
        run(node("BatchNormalization", inputs, list("yabcd")), arrays, fed, opset)
    plain = node("BatchNormalization", inputs, ["y"], epsilon=0.0)
    assert run(plain, arrays, fed, opset).tolist() == [[1], [3]]


def test_a_sequence_of_no_steps_keeps_its_state(here):
    ones = np.ones((1, 3, 1), F)
    cell = node("GRU", ["x", "w", "w", "", "n", "h"], ["y", "last"], hidden_size=1)
    model = make_model([cell], {"x": [2, 1, 1]}, {"w": ones, "n": np.int32([0]), "h": F([[[5]]])})
    y, last = here.load(neonrpc.Graph.from_onnx(model))(np.ones((2, 1, 1)))
    assert (y.ravel().tolist(), last.item()) == ([0, 0], 5)


def test_an_output_listed_twice_is_given_twice(here):
    nodes = [node("Neg", ["x"], ["a"]), node("Abs", ["x"], ["b"])]
    model = here.load(
        neonrpc.Graph.from_onnx(make_model(nodes, {"x": [1]}, outputs=["a", "b", "a"]))
    )
    assert [y.item() for y in model([2])] == [-2, 2, -2]
    assert list(model({"x": [2]})) == ["a", "b"]


POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9\n"


@pytest.mark.parametrize(
    ("content", "what"),
    [
        (POINTER, "Git LFS pointer"),
        (b"\n\n<!DOCTYPE html>\n<html></html>", "web page"),
        (b"\xef\xbb\xbf<html lang='en'>", "web page"),
        (b"\x1c\0\0\0TFL3" + bytes(40), r"\.tflite"),
        (b"\x14\0\0\0ORTM" + bytes(40), r"\.ort"),
        (b"PK\x03\x04" + bytes(40), "zip archive"),
    ],
)
def test_another_kind_of_file_is_named(tmp_path, content, what):
    path = tmp_path / "model.onnx"
    path.write_bytes(content)
    for read in (neonrpc.Graph.from_onnx, neonrpc.GRU.from_onnx):
        for source in (path, content, io.BytesIO(content)):
            with pytest.raises(neonrpc.InvalidArgument, match=f"not an ONNX model.*{what}"):
                read(source)


def test_a_pointer_is_not_read_as_weights(tmp_path):
    model = make_model([node("Add", ["x", "w"], ["y"])], {"x": [2]}, {"w": F([1, 2])})
    onnx.save(
        model, tmp_path / "m.onnx", save_as_external_data=True, location="w", size_threshold=0
    )
    (tmp_path / "w").write_bytes(POINTER)
    with pytest.raises(neonrpc.InvalidArgument, match="'w', is a Git LFS pointer"):
        neonrpc.Graph.from_onnx(tmp_path / "m.onnx")
