"""Models for `neonrpc check`, and faults to plant for it."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import neonrpc
from onnx_models import make_model, node


class Net:
    def __init__(self, random):
        self.random, self.nodes, self.stored = random, [], {}

    def __call__(self, operator, *inputs, name=None, **attributes):
        """Adds a node, whose inputs are names or arrays."""
        name = name or f"{operator}{len(self.nodes)}"
        names = [x if isinstance(x, str) else f"{name}.{i}" for i, x in enumerate(inputs)]
        self.stored |= {n: x for n, x in zip(names, inputs, strict=True) if n is not x}
        self.nodes.append(node(operator, names, [name], name, **attributes))
        return name

    def dense(self, x, inputs, outputs, gain=1.0, name=None):
        return self("MatMul", x, self.random(inputs, outputs, scale=gain / inputs**0.5), name=name)

    def conv(self, x, inputs, outputs, side=3, stride=1, bias=0, name=None):
        weight = self.random(outputs, inputs, side, side, scale=1.6 / side / inputs**0.5)
        biases = self.random(outputs, scale=0.1) + np.float32(bias)
        geometry = {"pads": [side // 2] * 4, "strides": [stride] * 2}
        return self("Conv", x, weight, biases, name=name, **geometry)

    def model(self, *shape):
        return make_model(self.nodes, {"x": shape}, self.stored)


@pytest.fixture
def check(run):
    def report(model, *flags, x=None):
        Path("m.onnx").write_bytes(model.SerializeToString())
        if x is not None:
            np.save("x.npy", x)
        status, output = run(
            "check", "m.onnx", "--json", *flags, *(["--input=x.npy"] * (x is not None))
        )
        found = json.loads(output)
        assert status == (0 if found["passed"] else 1)
        return found

    return report


@pytest.fixture
def spoil_results(monkeypatch):
    """As a fault of the board would."""

    def plant(spoil):
        step = neonrpc.Stream.step

        def spoiled(stream, frame):
            outputs = {name: y.copy() for name, y in step(stream, frame).items()}
            spoil(*outputs.values())
            return outputs

        monkeypatch.setattr(neonrpc.Stream, "step", spoiled)

    return plant


@pytest.fixture
def spoil_weight(monkeypatch):
    """As a fault of the importer would: the board runs what it is sent, and runs it rightly."""

    def plant(name, factor):
        def spoil(graph):
            for index, each in enumerate(list(graph.node)):
                for attribute in each.attribute:
                    spoil(attribute.g)
                if each.name == name:
                    value = numpy_helper.from_array(np.asarray(factor, np.float32))
                    graph.node.insert(index, node("Mul", [each.input[1], "factor"], ["spoiled"]))
                    graph.node.insert(index, node("Constant", [], ["factor"], value=value))
                    each.input[1] = "spoiled"

        def from_onnx(source, right=neonrpc.Graph.from_onnx, **options):
            saved = (
                Path(source).read_bytes() if isinstance(source, str) else source.SerializeToString()
            )
            spoil((model := onnx.load_from_string(saved)).graph)
            return right(model, **options)

        monkeypatch.setattr(neonrpc.Graph, "from_onnx", from_onnx)

    return plant
