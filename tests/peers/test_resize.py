"""Resizing against the libraries that `like` names."""

import itertools

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from PIL import Image

from arrays import assert_close


def by_torch(x, size, mode, **rules):
    planes = torch.from_numpy(x.astype(np.float32)).permute(2, 0, 1)[None].contiguous()
    return (
        torch.nn.functional.interpolate(planes, size, mode=mode, **rules)[0]
        .permute(1, 2, 0)
        .numpy()
    )


def by_opencv(x, size, mode):
    flag = {"nearest": cv2.INTER_NEAREST, "bilinear": cv2.INTER_LINEAR, "bicubic": cv2.INTER_CUBIC}[
        mode
    ]
    return np.atleast_3d(cv2.resize(x, size[::-1], interpolation=flag))


def by_pillow(x, size, mode):
    return np.dstack(
        [
            Image.fromarray(plane).resize(size[::-1], Image.Resampling[mode.upper()])
            for plane in x.transpose(2, 0, 1)
        ]
    )


def onnx_resizer(mode, **attributes):
    helper = onnx.helper
    node = helper.make_node(
        "Resize", ["x", "", "", "sizes"], ["y"], mode=mode.removeprefix("bi"), **attributes
    )
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in "xy")
    graph = helper.make_graph(
        [node],
        "resize",
        [x, helper.make_tensor_value_info("sizes", onnx.TensorProto.INT64, [4])],
        [y],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
    session = onnxruntime.InferenceSession(model.SerializeToString())

    def resize(x, size):
        planes = np.ascontiguousarray(x.transpose(2, 0, 1)[None])
        return session.run(None, {"x": planes, "sizes": np.array([1, x.shape[2], *size])})[0][
            0
        ].transpose(1, 2, 0)

    return resize


NEAREST = {
    "torch": ({"like": "torch"}, lambda x, size: by_torch(x, size, "nearest")),
    "torch-exact": (
        {"like": "torch", "coordinates": "half_pixel", "rounding": "round_prefer_ceil"},
        lambda x, size: by_torch(x, size, "nearest-exact"),
    ),
    "opencv": ({"like": "opencv"}, lambda x, size: by_opencv(x, size, "nearest")),
    "pillow": ({"like": "pillow"}, lambda x, size: by_pillow(x, size, "nearest")),
    "onnx": ({"like": "onnx"}, onnx_resizer("nearest")),
}


@pytest.mark.parametrize("library", NEAREST)
def test_nearest_index_for_index_on_all_size_pairs(remote, library):
    rules, theirs = NEAREST[library]
    wrong = []
    for length, size in np.ndindex(64, 64):
        x = np.arange((length + 1) ** 2, dtype=np.float32).reshape(length + 1, length + 1, 1)
        if not np.array_equal(
            remote.interpolate(x, size + 1, mode="nearest", layout="HWC", **rules),
            theirs(x, (size + 1,) * 2),
        ):
            wrong.append((length + 1, size + 1))
    assert wrong == []


def sizes(random, count, most=90):
    return [
        [(random.between(1, most), random.between(1, most)) for _ in range(2)] for _ in range(count)
    ]


each_filter = pytest.mark.parametrize("mode", ["bilinear", "bicubic"])


@each_filter
@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("align_corners", [False, True])
def test_torch(remote, random, mode, antialias, align_corners):
    rules = {"mode": mode, "antialias": antialias, "align_corners": align_corners}
    for shape, size in sizes(random, 60):
        if antialias and size[1] == 1:
            continue  # torch 2.13 then repeats its first row
        x, levels = random(*shape, 3), random.bytes(*shape, 3)
        assert_close(
            remote.interpolate(x, size, layout="HWC", like="torch", **rules),
            by_torch(x, size, **rules),
            5e-5,
        )
        got = remote.interpolate(levels, size, layout="HWC", like="torch", **rules)
        assert abs(got - by_torch(levels, size, **rules).clip(0, 255).round()).max() <= 1


@each_filter
@pytest.mark.parametrize(("like", "theirs"), [("opencv", by_opencv), ("pillow", by_pillow)])
def test_image_libraries(remote, random, mode, like, theirs):
    slivers = [[(900, 3), (40, 7)], [(900, 3), (950, 2)], [(3, 900), (7, 40)], [(700, 20), (3, 50)]]
    for shape, size in [*sizes(random, 120), *slivers, [(480, 640), (235, 313)]]:
        x = random(*shape, random.pick(1, 3))
        # Some of OpenCV's paths round positions to float32, and others do not.
        tolerance = 5e-5 * max(1, max(shape) / 90) if like == "opencv" else 5e-6
        assert_close(
            remote.interpolate(x, size, mode=mode, layout="HWC", like=like),
            theirs(x, size, mode),
            tolerance,
        )
        for levels in (random.bytes(*x.shape), (x > 0) * np.uint8(255)):
            got = remote.interpolate(levels, size, mode=mode, layout="HWC", like=like)
            assert abs(got.astype(int) - theirs(levels, size, mode)).max() <= (like == "opencv"), (
                shape,
                size,
            )


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize(
    "coordinates",
    ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"],
)
def test_onnxruntime(remote, random, mode, coordinates):
    for rounding in ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"):
        exclude = mode == "bicubic" and random.pick(False, True)
        theirs = onnx_resizer(
            mode,
            coordinate_transformation_mode=coordinates,
            nearest_mode=rounding,
            exclude_outside=int(exclude),
        )
        for shape, size in sizes(random, 25, most=40):
            x = random(*shape, 2)
            got = remote.interpolate(
                x,
                size,
                mode=mode,
                layout="HWC",
                like="onnx",
                coordinates=coordinates,
                rounding=rounding,
                exclude_outside=exclude,
            )
            assert_close(got, theirs(x, size), 5e-5)


def scaled_by_torch(x, scale, mode, **rules):
    return by_torch(x, None, mode, scale_factor=scale, **rules)


def scaled_by_opencv(x, scale, mode):
    flag = getattr(cv2, f"INTER_{mode.removeprefix('bi').upper()}")
    return np.atleast_3d(cv2.resize(x, None, fx=scale[1], fy=scale[0], interpolation=flag))


def scaled_by_onnx(x, scale, mode):
    helper = onnx.helper
    node = helper.make_node("Resize", ["x", "", "scales"], ["y"], mode=mode.removeprefix("bi"))
    ports = [[helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)] for name in "xy"]
    scales = onnx.numpy_helper.from_array(np.float32([1, 1, *scale]), "scales")
    graph = helper.make_graph([node], "resize", *ports, [scales])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return session.run(None, {"x": x.transpose(2, 0, 1)[None].copy()})[0][0].transpose(1, 2, 0)


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize(
    ("like", "theirs", "rules"),
    [
        ("torch", scaled_by_torch, {}),
        ("torch", scaled_by_torch, {"antialias": True}),
        ("opencv", scaled_by_opencv, {}),
        ("onnx", scaled_by_onnx, {}),
    ],
    ids=["torch", "torch-antialias", "opencv", "onnx"],
)
def test_scales_around_the_special_sizes(remote, random, mode, like, theirs, rules):
    rules, wrong = ({} if mode == "nearest" else rules), []
    factors = (0.55, 0.9, 1.0, 1.05, 1.1, 1.45, 2.0, 2.05, 3.02)
    for shape in ((2, 4), (4, 4), (7, 5), (13, 9)):
        x = random(*shape, 3)
        for scale in itertools.product(factors, repeat=2):
            ours = remote.interpolate(x, scale=scale, mode=mode, layout="HWC", like=like, **rules)
            if not np.allclose(ours, theirs(x, scale, mode, **rules), 0, 1e-4):
                wrong.append((shape, scale))
    assert wrong == []
