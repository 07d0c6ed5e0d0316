"""These tests need onnx but not onnxruntime, so they can run with any release of onnx."""

import numpy as np
import pytest

import neonrpc
from onnx_models import make_model, node


@pytest.fixture(scope="session")
def here():
    return neonrpc.local(threads=1)


@pytest.fixture(scope="session")
def run(here):
    """The last node's first output, as floats. The arrays are stored in the file, unless `fed`."""

    def run(nodes, arrays, fed=(), opset=17):
        nodes = nodes if isinstance(nodes, list) else [nodes]
        feeds = {name: arrays[name] for name in fed} | {"idle": np.float32([0])}
        stored = {name: array for name, array in arrays.items() if name not in fed}
        casts = [node("Cast", [name], [f"{name}.f"], to=1) for name in nodes[-1].output[:1]]
        model = make_model([*nodes, *casts], feeds, stored, opset=opset)
        return here.load(neonrpc.Graph.from_onnx(model))(feeds)[casts[0].output[0]]

    return run
