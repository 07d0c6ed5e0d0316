"""Whole models. One with state takes a step with it, on a stream."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np

import neonrpc
import peers
from neonrpc._contract.tensors import Array
from neonrpc_server.engine.model import Model
from peers import Run
from workload import SetUp, Workload, normal

HERE = Path(__file__).resolve().parent
OWN_FOLDER = HERE.parent / "build/models"


def described(folder: Path | None) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Each file, with its arguments for from_onnx. A folder may have a models.json of its own."""
    for place in filter(None, (OWN_FOLDER, folder)):
        own = place / "models.json"
        for name, options in json.loads(
            (own if own.exists() else HERE / own.name).read_text()
        ).items():
            if (place / name).exists():
                yield place / name, options


def resident(model: neonrpc.Model) -> Model:
    """What local() keeps of a model whose shapes are fixed."""
    transport: Any = model._residents.only
    return cast(Model, transport.model)


def silero(batch: int = 1) -> tuple[Path, dict[str, Any]]:
    path, options = next(each for each in described(None) if each[0].stem == "silero_vad")
    return path, options | {"shapes": {"input": (batch, 576), "state": (2, batch, 128)}}


def prepared(path: Path, options: dict[str, Any]) -> Any:
    """As suits onnxruntime: shapes fixed, and constants and weights not among the inputs."""
    import onnx

    model = onnx.load(path)
    graph = model.graph
    for port in graph.input:
        tensor = port.type.tensor_type
        if port.name in options.get("constants", {}):
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            value = np.array(options["constants"][port.name], dtype)
            graph.initializer.append(onnx.numpy_helper.from_array(value, port.name))
        for axis, extent in zip(
            tensor.shape.dim, options.get("shapes", {}).get(port.name, ()), strict=False
        ):
            axis.dim_value = extent
    stored = {tensor.name for tensor in graph.initializer}
    fed = [port for port in graph.input if port.name not in stored]
    del graph.input[:], graph.value_info[:]
    graph.input.extend(fed)
    for port in graph.output:
        port.type.tensor_type.ClearField("shape")
    model.ir_version = min(max(model.ir_version, 4), 10)
    return model


def stepper(model: Any, feedback: dict[str, str], feeds: dict[str, Array]) -> Run:
    """onnxruntime, handing its state from each step to the next."""
    session = peers.session_for(model)
    results = [each.name for each in session.get_outputs() if each.name not in feedback.values()]
    names, count, run = [*results, *feedback.values()], len(results), session.run
    zeros = {each.name: np.zeros(each.shape, np.float32) for each in session.get_inputs()}
    given = zeros | feeds

    def step() -> Any:
        outputs = run(names, given)
        given.update(zip(feedback, outputs[count:]))  # noqa: B905 - it would cost the peer time
        return outputs[:count]

    return step


def feeds_for(model: Any, feedback: dict[str, str]) -> dict[str, Array]:
    return {
        port.name: normal(*(axis.dim_value for axis in port.type.tensor_type.shape.dim), scale=0.5)
        for port in model.graph.input
        if port.name not in feedback
    }


def _by_opencv(model: Any, feeds: dict[str, Array], cv2: Any) -> Run:
    net = cv2.dnn.readNetFromONNX(np.frombuffer(model.SerializeToString(), np.uint8))
    names = [each.name for each in model.graph.output]

    def run() -> Any:
        for name, x in feeds.items():
            net.setInput(x, name)
        return net.forward(names)

    return run


def whole(path: Path, options: dict[str, Any], **loading: Any) -> Workload:
    model, feedback = prepared(path, options), options.get("state", {})
    feeds = feeds_for(model, feedback)
    x: Any = feeds if len(feeds) > 1 else next(iter(feeds.values()))

    def ours(device: neonrpc.Device) -> Run:
        loaded = device.load(neonrpc.Graph.from_onnx(path, **options), **loading)
        return partial(loaded.stream().step if feedback else loaded, x)

    rivals: dict[str, SetUp] = {"onnxruntime": partial(stepper, model, feedback, feeds)}
    if not feedback:
        rivals["opencv"] = partial(peers.opencv, partial(_by_opencv, model, feeds))
    return Workload(path.stem, ours, rivals, warm_ups=20 if feedback else 0)


def silero_lanes(lanes: int) -> Workload:
    """The peer has them as a batch."""
    (path, options), batched = silero(), prepared(*silero(lanes))
    feeds = feeds_for(batched, options["state"])

    def ours(device: neonrpc.Device) -> Run:
        stream = device.load(neonrpc.Graph.from_onnx(path, **options)).stream(lanes=lanes)
        return partial(stream.step, feeds["input"][:, None])

    rival = partial(stepper, batched, options["state"], feeds)
    return Workload(f"silero_vad on {lanes} lanes", ours, {"onnxruntime": rival})


def suite(folder: Path | None, has_state: bool) -> list[Callable[[], Workload]]:
    return [
        partial(whole, path, options)
        for path, options in described(folder)
        if bool(options.get("state")) == has_state
    ]
