"""The workloads, each with every peer that can run it, called from Python on NumPy arrays."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import neonrpc
import peers
import xnnpack
from neonrpc._contract.tensors import Array
from neonrpc._verify.reference import winograd_matrix
from peers import Node, Run
from workload import SetUp, Workload, normal


def recurrent(kind: str, steps: int, batch: int, size: int) -> Workload:
    is_lstm = kind == "LSTM"
    x, rows = normal(steps, batch, size), (3 + is_lstm) * size
    weights, biases = normal(2, rows, size, scale=size**-0.5), normal(2, rows, scale=0.1)
    names = ("weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0")
    state_dict = dict(zip(names, [*weights, *biases], strict=True))

    def ours(device: neonrpc.Device) -> Run:
        model = device.load(getattr(neonrpc, kind).from_torch(state_dict))
        return lambda: model(x)[0]

    def by_torch(torch: Any, x: Any) -> Run:
        module = getattr(torch.nn, kind)(size, size)
        module.load_state_dict(
            {name: torch.from_numpy(array) for name, array in state_dict.items()}
        )
        return lambda: module(x)[0]

    order = np.arange(rows).reshape(-1, size)[[0, 3, 1, 2] if is_lstm else [1, 0, 2]].ravel()
    node: Node = (
        kind,
        ["x", "W", "R", "B"],
        ["y"],
        {"hidden_size": size} | ({} if is_lstm else {"linear_before_reset": 1}),
    )
    stored = {
        "W": weights[:1, order],
        "R": weights[1:, order],
        "B": biases[:, order].reshape(1, -1),
    }
    rivals: dict[str, SetUp] = {
        "onnxruntime": partial(peers.onnxruntime, [node], {"x": x}, **stored),
        "torch": partial(peers.torch, by_torch, x),
    }
    return Workload(
        f"{kind} T={steps} B={batch} H={size}",
        ours,
        rivals,
        2 * x.nbytes + weights.nbytes,
        2.0 * steps * batch * weights.size,
    )


def function(name: str, count: int) -> Workload:
    x = normal(count, scale=3)
    operands = {"log": [np.abs(x) + 0.01], "pow": [np.abs(x) + 0.01, x[::-1] / 2]}.get(name, [x])
    feeds = dict(zip("ab", operands, strict=False))
    spelled_out: dict[str, Any] = {"pow": np.power, "sigmoid": lambda x: 1 / (1 + np.exp(-x))}
    by_numpy = spelled_out.get(name) or getattr(np, name)
    rivals: dict[str, SetUp] = {
        "onnxruntime": partial(peers.onnxruntime, [(name.title(), list(feeds), ["y"], {})], feeds),
        "torch": partial(
            peers.torch, lambda torch, *tensors: partial(getattr(torch, name), *tensors), *operands
        ),
        "numpy": lambda: partial(by_numpy, *operands),
        "numexpr": partial(
            peers.numexpr,
            {"pow": "a**b", "sigmoid": "1/(1+exp(-a))"}.get(name, f"{name}(a)"),
            feeds,
        ),
    }
    if name in ("exp", "log"):
        rivals["opencv"] = partial(peers.opencv, lambda cv2: partial(getattr(cv2, name), *operands))
    if name != "pow":
        unary_codes = {"exp": 7, "log": 8, "sin": 9, "tanh": 16}
        layer = ("UnaryOp", f"0={unary_codes[name]}") if name in unary_codes else ("Sigmoid", "")
        rivals["ncnn"] = partial(peers.ncnn, *layer, operands[0])
        operator = xnnpack.Operator("LOGISTIC" if name == "sigmoid" else name.upper(), [0], x.shape)
        rivals["xnnpack"] = partial(xnnpack.run, operands[0], operator)
    return Workload(
        f"{name} {count}",
        lambda device: partial(getattr(device, name), *operands),
        rivals,
        x.nbytes * (len(operands) + 1),
    )


def expression(count: int) -> Workload:
    text = "a*exp(-b*b) + tanh(c)"
    arrays = dict(zip("abc", normal(3, count), strict=True))

    def formula(library: Any, a: Any, b: Any, c: Any) -> Run:
        return lambda: a * library.exp(-b * b) + library.tanh(c)

    steps = [
        ("Neg", "b", "n"),
        ("Mul", "nb", "s"),
        ("Exp", "s", "e"),
        ("Mul", "ae", "p"),
        ("Tanh", "c", "t"),
        ("Add", "pt", "y"),
    ]
    rivals: dict[str, SetUp] = {
        "onnxruntime": partial(
            peers.onnxruntime,
            [(operator, list(inputs), [output], {}) for operator, inputs, output in steps],
            arrays,
        ),
        "torch": partial(peers.torch, formula, *arrays.values()),
        "numpy": partial(formula, np, *arrays.values()),
        "numexpr": partial(peers.numexpr, text, arrays),
    }
    return Workload(
        f"{text} {count}",
        lambda device: partial(device.evaluate, text, **arrays),
        rivals,
        16 * count,
    )


def onnx_resize(mode: str) -> Node:
    rules = (
        {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        if mode == "nearest"
        else {"mode": "linear"}
    )
    return ("Resize", ["x", "", "", "sizes"], ["y"], rules)


def resize_planes(mode: str, shape: tuple[int, int, int], size: tuple[int, int]) -> Workload:
    x, out = normal(1, *shape), np.empty((shape[0], *size), np.float32)

    def by_opencv(cv2: Any) -> Run:
        flag, planes = (
            cv2.INTER_NEAREST if mode == "nearest" else cv2.INTER_LINEAR,
            list(zip(x[0], out, strict=True)),
        )

        def run() -> Array:
            for source, target in planes:
                cv2.resize(source, size[::-1], target, interpolation=flag)
            return out

        return run

    rivals: dict[str, SetUp] = {
        "onnxruntime": partial(
            peers.onnxruntime, [onnx_resize(mode)], {"x": x}, sizes=np.array([1, *out.shape])
        ),
        "torch": partial(
            peers.torch,
            lambda torch, x: partial(torch.nn.functional.interpolate, x, size, mode=mode),
            x,
        ),
        "opencv": partial(peers.opencv, by_opencv),
        "ncnn": partial(
            peers.ncnn, "Interp", f"0={1 + (mode != 'nearest')} 3={size[0]} 4={size[1]}", x[0]
        ),
    }
    if mode == "bilinear":
        options = "ResizeBilinearOptions", {"halfPixelCenters": True}
        operator = xnnpack.Operator(
            "RESIZE_BILINEAR", [0, np.array(size, np.int32)], (1, *size, shape[0]), options
        )
        rivals["xnnpack"] = partial(xnnpack.on_images, x, operator)
    name = f"{mode} {'x'.join(map(str, shape))} to {size[0]}x{size[1]}"
    return Workload(
        name,
        lambda device: partial(device.interpolate, x, size, mode=mode),
        rivals,
        x.nbytes + out.nbytes,
        tolerance=1e-3,
    )


def resize_frame(shape: tuple[int, int], size: tuple[int, int]) -> Workload:
    x = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)

    def by_torch(torch: Any, frame: Any) -> Run:
        planes = frame[None].permute(0, 3, 1, 2)
        return lambda: torch.nn.functional.interpolate(planes, size, mode="bilinear").permute(
            0, 2, 3, 1
        )

    rivals: dict[str, SetUp] = {
        "onnxruntime": partial(
            peers.onnxruntime,
            [onnx_resize("bilinear")],
            {"x": x[None]},
            sizes=np.array([1, *size, 3]),
        ),
        "torch": partial(peers.torch, by_torch, x),
        "opencv": partial(peers.opencv, lambda cv2: partial(cv2.resize, x, size[::-1])),
    }
    name = f"bilinear uint8 {shape[0]}x{shape[1]}x3 to {size[0]}x{size[1]}"
    moved = min(x.nbytes, 2 * size[0] * x[0].nbytes) + 3 * size[0] * size[1]
    return Workload(
        name,
        lambda device: partial(device.interpolate, x, size, layout="HWC"),
        rivals,
        moved,
        tolerance=0.01,
    )


def dense(rows: int, depth: int, columns: int) -> Workload:
    x, weight = normal(rows, depth), normal(depth, columns)
    settings = f"0={columns} 1=0 2={weight.size}"
    rivals: dict[str, SetUp] = {
        "onnxruntime": partial(
            peers.onnxruntime, [("MatMul", ["x", "w"], ["y"], {})], {"x": x}, w=weight
        ),
        "torch": partial(
            peers.torch,
            lambda torch, x, w: partial(torch.nn.functional.linear, x, w),
            x,
            weight.T.copy(),
        ),
        "numpy": lambda: partial(np.matmul, x, weight),
        "xnnpack": partial(xnnpack.run, x, xnnpack.dense(0, weight.T, rows)),
        "ncnn": partial(peers.ncnn, "InnerProduct", settings, x if rows > 1 else x[0], weight.T),
    }
    moved = x.nbytes + weight.nbytes + 4 * rows * columns
    return Workload(
        f"dense {rows}x{depth} by {depth}x{columns}",
        lambda device: partial(device.load(neonrpc.Dense(weight)), x),
        rivals,
        moved,
        2.0 * rows * weight.size,
    )


def winograd(inputs: int, outputs: int) -> Workload:
    weight = normal(3, 3, inputs, outputs)
    matrix, taps = (
        np.kron(winograd_matrix(2), winograd_matrix(2)).astype(np.float32),
        weight.reshape(9, -1),
    )
    rivals: dict[str, SetUp] = {
        "numpy": lambda: partial(np.matmul, matrix, taps),
        "torch": partial(
            peers.torch, lambda torch, a, b: partial(torch.matmul, a, b), matrix, taps
        ),
    }
    return Workload(
        f"Winograd weights 3x3x{inputs}x{outputs}",
        lambda device: partial(device.winograd_weights, weight),
        rivals,
        100 * inputs * outputs,
    )


def convolution(
    channels: int,
    height: int,
    width: int,
    outputs: int | None = None,
    *,
    kernel: int = 3,
    stride: int = 1,
    groups: int = 1,
) -> Workload:
    x, pad = normal(1, channels, height, width), kernel // 2
    weight = normal(outputs or channels, channels // groups, kernel, kernel)
    bias, geometry = normal(len(weight)), {"stride": stride, "padding": pad, "groups": groups}
    rules = {"pads": [pad] * 4, "strides": [stride] * 2, "group": groups}
    settings = f"0={len(weight)} 1={kernel} 3={stride} 4={pad} 5=1 6={weight.size} 7={groups}"
    rivals: dict[str, SetUp] = {
        "onnxruntime": partial(
            peers.onnxruntime, [("Conv", ["x", "w", "b"], ["y"], rules)], {"x": x}, w=weight, b=bias
        ),
        "xnnpack": partial(xnnpack.convolution, x, weight, bias, stride, groups),
        "torch": partial(
            peers.torch,
            lambda torch, *tensors: partial(torch.nn.functional.conv2d, *tensors, **geometry),
            x,
            weight,
            bias,
        ),
        "ncnn": partial(
            peers.ncnn, "Convolution" + "DepthWise" * (groups > 1), settings, x[0], weight, bias
        ),
    }
    layer = neonrpc.Conv2d(weight, bias, stride=stride, padding=pad, groups=groups)
    kind = f"{'depthwise' if groups > 1 else 'conv'} {kernel}x{kernel}{' stride 2' * (stride == 2)}"
    pixels = ((height - 1) // stride + 1) * ((width - 1) // stride + 1)
    return Workload(
        f"{kind}, {channels}{f' to {outputs}' if outputs else ''} channels, {height}x{width}",
        lambda device: partial(device.load(layer), x),
        rivals,
        x.nbytes + weight.nbytes + pixels * bias.nbytes,
        2.0 * weight.size * pixels,
    )


def small_sum(count: int) -> Workload:
    a, b = normal(2, count)
    rival = partial(peers.onnxruntime, [("Add", ["a", "b"], ["y"], {})], {"a": a, "b": b})
    return Workload(
        f"add {count}",
        lambda device: partial(device.add, a, b),
        {"onnxruntime": rival},
        3 * a.nbytes,
    )


def tiny_layers(count: int, size: int) -> Workload:
    """Nearly all of its time is what a runtime spends between kernels."""
    x, weights, biases = (
        normal(1, size),
        normal(count, size, size, scale=size**-0.5),
        normal(count, size),
    )
    nodes: list[Node] = []
    stored: dict[str, Array] = {}
    for i in range(count):
        nodes += [
            ("Gemm", [f"x{i}", f"w{i}", f"b{i}"], [f"s{i}"], {}),
            ("Tanh", [f"s{i}"], [f"x{i + 1}"], {}),
        ]
        stored |= {f"w{i}": weights[i], f"b{i}": biases[i]}
    layers = [neonrpc.Dense(*pair, activation="tanh") for pair in zip(weights, biases, strict=True)]
    return Workload(
        f"a step of {count} dense layers of {size}",
        lambda device: partial(device.load(neonrpc.Sequential(*layers)).stream().step, x),
        {"onnxruntime": partial(peers.onnxruntime, nodes, {"x0": x}, **stored)},
        weights.nbytes,
    )


def suite(shift: int = 0) -> list[Callable[[], Workload]]:
    """The 21 workloads. A shift moves every size off its round number."""
    d = shift
    return [
        *(
            partial(recurrent, "GRU", steps, batch, size + d)
            for steps, batch, size in [
                (1, 1, 96),
                (1, 1, 256),
                (100 + d, 1, 256),
                (50, 16 + d, 256),
            ]
        ),
        partial(recurrent, "LSTM", 100 + d, 1, 128 + d),
        *(
            partial(function, name, 65536 + d)
            for name in ("exp", "log", "sin", "tanh", "sigmoid", "pow")
        ),
        partial(expression, 2**21 + d),
        partial(resize_planes, "bilinear", (3, 720 + d, 1280 + d), (416 + d, 416 - d)),
        partial(resize_planes, "bilinear", (64 + d, 56 + d, 56 + d), (112 + d, 112 - d)),
        partial(resize_planes, "nearest", (128 + d, 40 + d, 40 + d), (80 + 2 * d, 80 + 2 * d)),
        partial(resize_frame, (1080 + d, 1920 + d), (396 + d, 704 + d)),
        partial(dense, 1, 1024 + d, 1024 - d),
        partial(dense, 256 + d, 512 + d, 512 - d),
        partial(winograd, 128 + d, 128 - d),
        partial(convolution, 64 + d, 56 + d, 56 - d),
        partial(convolution, 256 + d, 14 + d, 14 - d),
    ]
