"""Sets each peer up for a workload, on one thread and with its weights loaded beforehand.

Imports are local, since not every peer exists wherever the benchmarks run.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from neonrpc._contract.tensors import Array

Run = Callable[[], Any]
Node = tuple[str, list[str], list[str], dict[str, Any]]  # operator, inputs, outputs, attributes


def onnx_model(
    nodes: list[Node], feeds: dict[str, Array], stored: dict[str, Array], outputs: list[str]
) -> Any:
    from onnx import helper, numpy_helper

    graph = helper.make_graph(
        [
            helper.make_node(operator, inputs, results, **attributes)
            for operator, inputs, results, attributes in nodes
        ],
        "workload",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(array, name) for name, array in stored.items()],
    )
    opsets = [helper.make_opsetid("", 18)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=9)


def session_for(model: Any) -> Any:
    import onnxruntime as runtime

    options = runtime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 3
    return runtime.InferenceSession(model.SerializeToString(), options)


def onnxruntime(nodes: list[Node], feeds: dict[str, Array], **stored: Array) -> Run:
    outputs = nodes[-1][2]
    run = session_for(onnx_model(nodes, feeds, stored, outputs)).run
    return lambda: run(outputs, feeds)[0]


def torch(prepare: Callable[..., Run], *arrays: Array) -> Run:
    """`prepare` gets the module and then the arrays as tensors."""
    import torch

    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    return prepare(torch, *map(torch.from_numpy, arrays))


def opencv(prepare: Callable[[Any], Run]) -> Run:
    import cv2

    cv2.setNumThreads(1)
    return prepare(cv2)


def numexpr(text: str, variables: dict[str, Array]) -> Run:
    import numexpr

    numexpr.set_num_threads(1)
    return lambda: numexpr.evaluate(text, variables)


def ncnn(
    layer: str, settings: str, x: Array, weight: Array | None = None, bias: Array | None = None
) -> Run:
    """One layer in float32. `settings` is in the syntax of a .param file."""
    import ncnn

    net = ncnn.Net()
    net.opt.num_threads = 1
    net.opt.lightmode = layer not in ("UnaryOp", "Sigmoid", "Softmax")  # or they would overwrite x
    for option in (
        "fp16_packed",
        "fp16_storage",
        "fp16_arithmetic",
        "bf16_storage",
        "vulkan_compute",
    ):
        setattr(net.opt, f"use_{option}", False)
    with tempfile.TemporaryDirectory() as folder:
        param, model = Path(folder, "net.param"), Path(folder, "net.bin")
        param.write_text(f"7767517\n2 2\nInput input 0 1 x\n{layer} layer 1 1 x y {settings}\n")
        # Four zero bytes mark the weights as plain float32.
        model.write_bytes(
            bytes(4)
            + b"".join(
                np.ascontiguousarray(part).tobytes() for part in (weight, bias) if part is not None
            )
        )
        net.load_param(str(param))
        net.load_model(str(model))

    def run() -> Any:
        extractor = net.create_extractor()
        extractor.input("x", ncnn.Mat(x))
        return extractor.extract("y")[1]

    return run
