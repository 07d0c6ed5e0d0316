"""Each library at its best on a whole network, on one thread, from the file in its own format.

A run gives a way to fetch its outputs, so that nobody is charged for arranging them. Imports are
local: under QEMU each takes seconds.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Feeds = dict[str, Any]
Run = Callable[[], Callable[[], list[Any]]]


def neonrpc(path: Path, feeds: Feeds, arithmetic: str, device: Any = None) -> Run:
    import neonrpc

    graph = neonrpc.Graph.from_onnx(path, shapes={name: x.shape for name, x in feeds.items()})
    loading: Any = {"arithmetic": "float16"} if arithmetic == "float16" else {}
    model = (device or neonrpc.local(threads=1)).load(graph, **loading)
    given = feeds if len(feeds) > 1 else next(iter(feeds.values()))

    def run() -> Callable[[], list[Any]]:
        result = model(given)
        return lambda: list(result) if isinstance(result, tuple) else [result]

    return run


def onnxruntime(path: Path, feeds: Feeds, arithmetic: str) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options)
    return lambda: session.run(None, feeds).copy


def xnnpack(path: Path, feeds: Feeds, arithmetic: str) -> Run:
    """Its input is in place beforehand, with the channels last."""
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(path), num_threads=1)
    interpreter.allocate_tensors()
    (port,), (image,) = interpreter.get_input_details(), feeds.values()
    outputs = [each["index"] for each in interpreter.get_output_details()]
    last = interpreter._get_ops_details()[-1]
    is_whole = port["index"] in last["inputs"] and set(last["outputs"]) == set(outputs)
    if last["op_name"] != "DELEGATE" or not is_whole:
        raise SystemExit(f"LiteRT did not hand all of {path} to XNNPACK")
    interpreter.set_tensor(port["index"], np.ascontiguousarray(image.transpose(0, 2, 3, 1)))

    def fetch() -> list[Any]:
        return [np.moveaxis(interpreter.get_tensor(index), -1, 1) for index in outputs]

    return lambda: interpreter.invoke() or fetch


def ncnn(path: Path, feeds: Feeds, arithmetic: str) -> Run:
    import ncnn

    net = ncnn.Net()
    net.opt.num_threads = 1
    net.opt.use_bf16_storage = net.opt.use_vulkan_compute = False
    for option in ("packed", "storage", "arithmetic"):
        setattr(net.opt, f"use_fp16_{option}", arithmetic == "float16")
    net.load_param(str(path.with_suffix(".param")))
    net.load_model(str(path))
    (image,), names = feeds.values(), sorted(net.output_names())

    def run() -> Callable[[], list[Any]]:
        extractor = net.create_extractor()
        extractor.input("in0", ncnn.Mat(image[0]))
        results = [extractor.extract(name)[1] for name in names]
        return lambda: [np.array(result) for result in results]

    return run


def mnn(path: Path, feeds: Feeds, arithmetic: str) -> Run:
    import MNN

    def on_host(array: Any) -> Any:
        return MNN.Tensor(array.shape, MNN.Halide_Type_Float, array, MNN.Tensor_DimensionType_Caffe)

    interpreter = MNN.Interpreter(str(path))
    precision = "low" if arithmetic == "float16" else "high"
    session = interpreter.createSession({"numThread": 1, "precision": precision})
    port, (image,) = interpreter.getSessionInput(session), map(on_host, feeds.values())
    # MNN forgets the outputs' order. In the benchmarks' networks, the largest is first.
    outputs = sorted(interpreter.getSessionOutputAll(session).values(), key=lambda y: y.getShape())
    copies = [(y, on_host(np.zeros(y.getShape(), np.float32))) for y in reversed(outputs)]

    def run() -> Callable[[], list[Any]]:
        port.copyFrom(image)
        interpreter.runSession(session)
        for output, copy in copies:
            output.copyToHostTensor(copy)
        return lambda: [np.array(copy.getNumpyData()) for _, copy in copies]

    return run
