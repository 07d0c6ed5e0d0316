"""Small ONNX models, and onnxruntime's answers."""

from importlib.metadata import distribution

import numpy as np
import onnx
from onnx import helper, numpy_helper

import neonrpc

node = helper.make_node
SILERO_FLAGS = ["--shape", "input=1x576", "--constant", "sr=16000", "--state", "state=stateN"]


def silero_path():
    return distribution("silero-vad").locate_file("silero_vad/data/silero_vad.onnx")


def port(name, given=None):
    """From an array, or from the shape of floats."""
    if isinstance(given, np.ndarray):
        kind = helper.np_dtype_to_tensor_dtype(given.dtype)
        return helper.make_tensor_value_info(name, kind, given.shape)
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, given)


def make_graph(nodes, feeds=(), stored=(), outputs=None):
    return helper.make_graph(
        nodes,
        "test",
        [port(name, given) for name, given in dict(feeds).items()],
        [port(name) for name in outputs or nodes[-1].output if name],
        [numpy_helper.from_array(np.asarray(array), name) for name, array in dict(stored).items()],
    )


def make_model(nodes, feeds, stored=(), outputs=None, opset=17, functions=()):
    domains = {each.domain for each in [*nodes, *functions]} - {""}
    return helper.make_model(
        make_graph(nodes, feeds, stored, outputs),
        opset_imports=[helper.make_opsetid(*e) for e in [("", opset), *((d, 1) for d in domains)]],
        ir_version=9,
        functions=functions,
    )


def detector(random):
    """The outline of a face detector: a stem, a separable block with a skip, and two heads."""
    kernels = {
        "stem": (16, 3, 3, 3),
        "depthwise": (16, 1, 3, 3),
        "pointwise": (16, 16, 1, 1),
        "scores": (1, 16, 1, 1),
        "boxes": (4, 16, 1, 1),
    }
    stored = {f"{name}.w": random(*shape, scale=0.2) for name, shape in kernels.items()}
    stored |= {f"{name}.b": random(shape[0]) for name, shape in kernels.items()}
    stored["scores.b"] -= 14  # nothing is in sight

    def conv(name, x, y, **options):
        return node("Conv", [x, f"{name}.w", f"{name}.b"], [y], name, **options)

    nodes = [
        conv("stem", "image", "a", strides=[2, 2], pads=[1] * 4),
        node("Relu", ["a"], ["b"]),
        conv("depthwise", "b", "c", group=16, pads=[1] * 4),
        conv("pointwise", "c", "d"),
        node("Add", ["b", "d"], ["e"]),
        node("MaxPool", ["e"], ["f"], kernel_shape=[2, 2], strides=[2, 2]),
        conv("scores", "f", "g"),
        node("Sigmoid", ["g"], ["head/scores"]),
        conv("boxes", "f", "file"),
    ]
    return make_model(nodes, {"image": [1, 3, 48, 64]}, stored, ["head/scores", "file"])


def square_finder(side=416, classes=80):
    """YOLOX's ports and head. It finds the 32-pixel cells that are red (class 0) or blue (1)."""
    weight, bias = np.zeros((5 + classes, 3, 1, 1), np.float32), np.zeros(5 + classes, np.float32)
    weight[5:7, :, 0, 0] = np.array([[-1, -1, 1], [1, -1, -1]]) / 255  # of blue, green and red
    bias[:5] = 0.5, 0.5, 0, 0, 1
    finer = np.zeros((1, (side // 8) ** 2 + (side // 16) ** 2, 5 + classes), np.float32)
    nodes = [
        node("AveragePool", ["images"], ["means"], "pool", kernel_shape=[32, 32], strides=[32, 32]),
        node("Conv", ["means", "weight", "bias"], ["cells"], "classify"),
        node("Reshape", ["cells", "shape"], ["columns"]),
        node("Transpose", ["columns"], ["rows"], perm=[0, 2, 1]),
        node("Concat", ["finer", "rows"], ["output"], axis=1),
    ]
    stored = {"weight": weight, "bias": bias, "shape": [1, 5 + classes, -1], "finer": finer}
    return make_model(nodes, {"images": [1, 3, side, side]}, stored)


def squares(height, width, red, blue):
    """An RGB picture for `square_finder`. Each square is left, top, right and bottom."""
    pixels = np.zeros((height, width, 3), np.uint8)
    for (left, top, right, bottom), colour in ((red, (250, 0, 0)), (blue, (0, 0, 200))):
        pixels[top:bottom, left:right] = colour
    return pixels


def low_pass():
    """GTCRN's ports. It keeps what is below 2 kHz."""
    caches = ("conv_cache", "tra_cache", "inter_cache")
    nodes = [node("Mul", ["mix", "mask"], ["enh"])]
    nodes += [node("Neg", [name], [f"{name}_out"]) for name in caches]
    feeds = {"mix": [1, 257, 1, 2]} | {name: [1, 4] for name in caches}
    mask = np.float32(np.arange(257) < 64).reshape(-1, 1, 1)
    return make_model(nodes, feeds, {"mask": mask}, [each.output[0] for each in nodes])


def session(model):
    """Node by node: some of its fusions are wrong at the edges."""
    import onnxruntime  # here, so that the importer's own tests need only onnx

    onnxruntime.set_default_logger_severity(4)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options)


def answers(running, feeds):
    names = [each.name for each in running.get_outputs()]
    return dict(zip(names, running.run(None, feeds), strict=True))


def assert_agree(got, expected, least=0):
    """Floats to 1e-4 of each output's largest value, and the rest exactly."""
    assert got.keys() == expected.keys()
    for name, wanted in expected.items():
        if wanted.dtype.kind != "f":
            np.testing.assert_array_equal(got[name], wanted, err_msg=name, strict=True)
            continue
        bound = 1e-4 * max(abs(wanted).max(initial=0), least)
        np.testing.assert_allclose(got[name], wanted, 0, bound, err_msg=name, strict=True)


def check(device, model, feeds, least=0, **options):
    got = device.load(neonrpc.Graph.from_onnx(model, **options))(feeds)
    assert_agree(got, answers(session(model), feeds), least)
