"""onnxruntime's answers for a file, and how far a board's are from them."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import numpy as np
import onnx
import onnxruntime

from .._contract.errors import Error
from .._contract.tensors import Array
from .._onnx.file import subgraphs

BOUND = 1e-4  # of an output's largest value


class Reference:
    def __init__(self, model: Any, names: Sequence[str]) -> None:
        """It gives those tensors, which may be inner ones."""
        cut = onnx.ModelProto()
        cut.CopyFrom(model)
        del cut.graph.output[:]
        cut.graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(names))
        for body in (cut.graph, *cut.functions):
            _spell_out_sigmoids(body)
        options = onnxruntime.SessionOptions()
        # Node by node: some of its fusions are wrong at the edges.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4
        with _as_our_error():
            self._session = onnxruntime.InferenceSession(
                cut.SerializeToString(), options, ["CPUExecutionProvider"]
            )
        needed = {each.name for each in self._session.get_inputs()}
        self._inputs = [each for each in model.graph.input if each.name in needed]

    def __call__(self, feeds: Mapping[str, Array]) -> dict[str, Any]:
        # It wants every input, even one that nothing reads.
        unread = {each.name: _anything(each) for each in self._inputs if each.name not in feeds}
        with _as_our_error():
            results = self._session.run(None, unread | dict(feeds))
        return {each.name: y for each, y in zip(self._session.get_outputs(), results, strict=True)}


def _spell_out_sigmoids(body: Any) -> None:
    """onnxruntime's own is good to 1e-7, which is all of a detector's score on an empty scene."""
    nodes = []
    for node in body.node:
        for inner in subgraphs(node):
            _spell_out_sigmoids(inner)
        if node.op_type != "Sigmoid" or node.domain:
            nodes.append(node)
            continue
        names = [node.input[0], *(f"{node.output[0]}#{part}" for part in "abc"), node.output[0]]
        steps = zip(("Neg", "Softplus", "Neg", "Exp"), pairwise(names), strict=True)
        nodes += [onnx.helper.make_node(operator, [x], [y]) for operator, (x, y) in steps]
    del body.node[:]
    body.node.extend(nodes)


@contextmanager
def _as_our_error() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # its errors have no common base
        raise Error(f"onnxruntime cannot run the file, so it cannot be checked: {error}") from None


def _anything(declared: Any) -> Array:
    tensor = declared.type.tensor_type
    shape = [max(axis.dim_value, 1) for axis in tensor.shape.dim]
    return np.zeros(shape, onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type))


def largest(arrays: Collection[Array]) -> float:
    return max(float(np.abs(each[np.isfinite(each)]).max(initial=0)) for each in arrays)


def error_of(got: Array, expected: Array, scale: float) -> float:
    """As a share of `scale`. Infinite if a shape, a NaN or an infinity differs."""
    finite = np.isfinite(expected)
    if got.shape != expected.shape or not np.array_equal(got[~finite], expected[~finite], True):
        return math.inf
    worst = float(np.abs(got[finite].astype(np.float64) - expected[finite]).max(initial=0))
    if math.isnan(worst):
        return math.inf
    return worst / scale if scale else math.inf if worst else 0
