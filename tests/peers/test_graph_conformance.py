"""ONNX's own node cases, folded as constants in every type; and the documented operators."""

import re
import warnings

import numpy as np
import pytest
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

from neonrpc._graph.builder import GraphBuilder
from neonrpc._graph.values import folded
from neonrpc._onnx import bounded, control
from neonrpc._onnx.file import OnnxFile, computed_as, subgraphs
from neonrpc._onnx.fold import FOLDS
from neonrpc._onnx.lower import LEFT_TO_THE_BOARD, RULES
from neonrpc._onnx.scope import Scope
from neonrpc._onnx.walk import Walk
from pages import ROOT


def as_arrays(values):
    return [numpy_helper.to_array(each) if hasattr(each, "raw_data") else each for each in values]


with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # from generating the cases of other operators
    EVERY_CASE = {case.name: case for case in load_model_tests(kind="node")}


def documented(heading):
    section = (ROOT / "docs/onnx.md").read_text().partition(f"# {heading}\n")[2].partition("\n#")[0]
    rows = [line.split("|")[1:3] for line in section.splitlines() if line.startswith("| ")][1:]
    domains = {"com.microsoft": "com.microsoft.", "ai.onnx.ml": "ml."}
    return {domains.get(kind.strip(" `"), "") + n for kind, names in rows for n in names.split()}


def test_the_tables_of_operators_are_the_codes():
    on_data = {*RULES, *control.RULES, *bounded.SOURCES}
    assert documented("Operators") == on_data
    assert documented("Constants") == FOLDS.keys() - on_data


def as_known(value):
    if isinstance(value, list):
        return list(map(as_known, value))
    return value if value is None else np.asarray(as_arrays([value])[0])


def widened(x):
    if isinstance(x, list):
        return list(map(widened, x))
    return x if x is None else x.astype(computed_as(x.dtype))


def assert_same(got, expected, rtol, atol):
    if isinstance(expected, list):
        for pair in zip(got, expected, strict=True):
            assert_same(*pair, rtol, atol)
    elif expected is None or expected.dtype.kind in "biuO":
        np.testing.assert_array_equal(got, expected, strict=True)
    else:
        assert (got.dtype, got.shape) == (computed_as(expected.dtype), expected.shape)
        got = got.astype(expected.dtype)
        np.testing.assert_allclose(got.astype(float), expected.astype(float), rtol, atol)


# Cases that are refused though their operators are folded.
NOT_FOLDED = re.compile(r"training_dropout|to_FLOAT8E8M0|mean_integer|elements_mean")
# Cases that expect one sequence of roundings, with the error that any other may have.
LEEWAY = {
    r"dft_inverse": 1e-6,
    r"small_log_probability.*expanded": 1e-4,
    r"attention.*fp16": 2**-10,
    r"attention.*bf16": 2**-7,
}
BY_DEFINITION = {
    "AffineGrid", "Attention", "BlackmanWindow", "Celu", "CenterCropPad",
    "HammingWindow", "HannWindow", "MeanVarianceNormalization", "RotaryEmbedding", "Selu", "Shrink",
    "Softsign", "Swish", "ThresholdedRelu",
}  # fmt: skip
FOLDED = (FOLDS.keys() - LEFT_TO_THE_BOARD) | BY_DEFINITION | {"If"}


def operators_in(graph):
    inner = (operators_in(body) for node in graph.node for body in subgraphs(node))
    return {node.op_type for node in graph.node}.union(*inner)


@pytest.mark.parametrize(
    "name",
    [name for name, case in EVERY_CASE.items() if operators_in(case.model.graph) <= FOLDED],
)
def test_folding_in_every_type(name):
    case, file = EVERY_CASE[name], OnnxFile(EVERY_CASE[name].model)
    graph, (inputs, expected) = file.model.graph, map(as_known, map(list, case.data_sets[0]))
    top, given = (
        Scope(file, graph),
        {each.name: x for each, x in zip(graph.input, inputs, strict=True)},
    )
    walk = Walk(top, GraphBuilder(), {name: widened(x) for name, x in given.items()})
    got = [folded(walk.value(top, each.name)) for each in graph.output]
    if walk.refusals:
        assert NOT_FOLDED.search(name), walk.refusals.error(name)
    else:
        leeway = [error for pattern, error in LEEWAY.items() if re.search(pattern, name)]
        assert_same(got, expected, case.rtol, max([case.atol, *leeway]))
