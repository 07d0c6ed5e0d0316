"""ONNX's own node tests, as whole models. Inputs that give indices or shapes are made constant."""

import re
import warnings

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

import neonrpc
from neonrpc._graph.builder import GraphBuilder
from neonrpc._graph.values import folded
from neonrpc._onnx.file import OnnxFile
from neonrpc._onnx.fold import FOLDS
from neonrpc._onnx.lower import LEFT_TO_THE_BOARD, RULES
from neonrpc._onnx.scope import Scope
from neonrpc._onnx.walk import Walk
from onnx_models import answers, port, session
from pages import ROOT

FIRST_CONSTANT = {"Resize": 1, "Upsample": 1, "Dropout": 1}
AT_IMPORT_ONLY = {"Cast", "CastLike", "Shape", "Size", *(n for n in RULES if "Sequence" in n)}
REFUSED = {
    "test_training_dropout": "training mode",
    "test_training_dropout_default": "training mode",
}
REFUSED |= {f"{name}_mask": why for name, why in REFUSED.items()}
REFUSED["test_convtranspose_3d"] = "only 1-D and 2-D"
# Its expected values count what a last window overhangs as padding. The standard's text, its other
# cases, onnxruntime and PyTorch do not.
DISAGREES = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


def as_arrays(values):
    return [numpy_helper.to_array(each) if hasattr(each, "raw_data") else each for each in values]


def applies(case):
    nodes, (inputs, outputs) = case.model.graph.node, map(as_arrays, case.data_sets[0])
    data = inputs[1:] if nodes and nodes[0].op_type == "Where" else inputs
    kinds = [getattr(each, "dtype", None) for each in (*data[:1], outputs[0])]
    return (
        len(nodes) == 1
        and nodes[0].op_type in RULES.keys() - AT_IMPORT_ONLY
        and kinds == [np.float32] * 2
    )


with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # from generating the cases of other operators
    EVERY_CASE = {case.name: case for case in load_model_tests(kind="node")}
CASES = {name: case for name, case in EVERY_CASE.items() if applies(case)}


def test_every_operator_has_cases_and_is_documented():
    operators = {case.model.graph.node[0].op_type for case in CASES.values()}
    assert operators == RULES.keys() - AT_IMPORT_ONLY
    assert FOLDS.keys() <= set(re.findall(r"\w+", (ROOT / "docs/onnx.md").read_text()))


@pytest.mark.parametrize("weights", ["stored", "fed", "all stored"])
@pytest.mark.parametrize("name", CASES)
def test_case(remote, name, weights):
    case = CASES[name]
    graph, (arrays, expected) = case.model.graph, map(as_arrays, case.data_sets[0])
    given = {each.name: np.asarray(array) for each, array in zip(graph.input, arrays, strict=True)}
    floats = [key for key, array in given.items() if array.dtype == np.float32]
    fed = floats[: 1 if weights == "stored" else FIRST_CONSTANT.get(graph.node[0].op_type)]
    model = onnx.load_from_string(case.model.SerializeToString())
    if weights == "all stored":
        model.graph.input.append(port("idle", [1]))
        model.graph.output.append(port("idle", [1]))
        graph, fed, given["idle"] = model.graph, ["idle"], np.float32([0])
        expected.append(given["idle"])
    feeds = {key: given.pop(key) for key in fed}
    wanted = {
        each.name: array
        for each, array in zip(graph.output, expected, strict=True)
        if array.dtype == np.float32
    }
    if name in REFUSED:
        with pytest.raises(neonrpc.InvalidArgument, match=REFUSED[name]):
            neonrpc.Graph.from_onnx(model, constants=given, outputs=wanted)
        return
    got = remote.load(neonrpc.Graph.from_onnx(model, constants=given, outputs=wanted))(feeds)
    if name == DISAGREES:
        wanted, other = answers(session(case.model), {"x": arrays[0]}), wanted
        assert not np.allclose(wanted["y"], other["y"], case.rtol, case.atol)
    for key, array in wanted.items():
        np.testing.assert_allclose(got[key], array, case.rtol, case.atol, strict=True)


def as_known(value):
    if isinstance(value, list):
        return list(map(as_known, value))
    return value if value is None else np.asarray(as_arrays([value])[0])


def assert_same(got, expected, rtol, atol):
    if isinstance(expected, list):
        for pair in zip(got, expected, strict=True):
            assert_same(*pair, rtol, atol)
    elif expected is None or expected.dtype.kind in "biuO":
        np.testing.assert_array_equal(got, expected, strict=True)
    else:
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
        np.testing.assert_allclose(got.astype(float), expected.astype(float), rtol, atol)


# Cases that are refused though their operators are folded.
NOT_FOLDED = re.compile(
    r"training_dropout|to_FLOAT8E8M0|mean_integer|elements_mean|linear_attention|logcumsumexp"
)
# Cases that expect one sequence of roundings, with the error that any other may have.
LEEWAY = {
    r"dft_inverse": 1e-6,
    r"small_log_probability.*expanded": 1e-4,
    r"attention.*fp16": 2**-10,
    r"attention.*bf16": 2**-7,
}
BY_DEFINITION = {
    "AffineGrid", "Attention", "BlackmanWindow", "Celu", "CenterCropPad", "DynamicQuantizeLinear",
    "HammingWindow", "HannWindow", "MeanVarianceNormalization", "RotaryEmbedding", "Selu", "Shrink",
    "Softsign", "Swish", "ThresholdedRelu",
}  # fmt: skip
FOLDED = (FOLDS.keys() - LEFT_TO_THE_BOARD) | BY_DEFINITION | {"If"}


@pytest.mark.parametrize(
    "name",
    [
        name
        for name, case in EVERY_CASE.items()
        if {n.op_type for n in case.model.graph.node} <= FOLDED
    ],
)
def test_folding_in_every_type(name):
    case, file = EVERY_CASE[name], OnnxFile(EVERY_CASE[name].model)
    graph, (inputs, expected) = file.model.graph, map(as_known, map(list, case.data_sets[0]))
    top, given = (
        Scope(file, graph),
        {each.name: x for each, x in zip(graph.input, inputs, strict=True)},
    )
    walk = Walk(top, GraphBuilder(), given)
    got = [folded(walk.value(top, each.name)) for each in graph.output]
    if walk.refusals:
        assert NOT_FOLDED.search(name), walk.refusals.error(name)
    else:
        leeway = [error for pattern, error in LEEWAY.items() if re.search(pattern, name)]
        assert_same(got, expected, case.rtol, max([case.atol, *leeway]))
