"""ONNX's own node tests, as whole models. Inputs that give indices or shapes are made constant."""

import re
import warnings

import numpy as np
import pytest
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

import neonrpc
from neonrpc._onnx.lower import RULES
from pages import ROOT

FIRST_CONSTANT = {"Resize": 1, "Upsample": 1, "Dropout": 1}
AT_IMPORT_ONLY = {"Cast", "CastLike", "Shape", "Size", *(n for n in RULES if "Sequence" in n)}
REFUSED = {
    "test_training_dropout": "training mode",
    "test_training_dropout_default": "training mode",
}
REFUSED |= {f"{name}_mask": why for name, why in REFUSED.items()}
REFUSED["test_convtranspose_3d"] = "only 1-D and 2-D"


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
    CASES = {case.name: case for case in load_model_tests(kind="node") if applies(case)}


def test_every_operator_has_cases_and_is_documented():
    operators = {case.model.graph.node[0].op_type for case in CASES.values()}
    assert operators == RULES.keys() - AT_IMPORT_ONLY
    assert RULES.keys() <= set(re.findall(r"\w+", (ROOT / "docs/onnx.md").read_text()))


@pytest.mark.parametrize("weights", ["stored", "fed"])
@pytest.mark.parametrize("name", CASES)
def test_case(remote, name, weights):
    case = CASES[name]
    graph, (arrays, expected) = case.model.graph, map(as_arrays, case.data_sets[0])
    given = {port.name: np.asarray(array) for port, array in zip(graph.input, arrays, strict=True)}
    floats = [key for key, array in given.items() if array.dtype == np.float32]
    fed = floats[: 1 if weights == "stored" else FIRST_CONSTANT.get(graph.node[0].op_type)]
    feeds = {key: given.pop(key) for key in fed}
    wanted = {
        port.name: array
        for port, array in zip(graph.output, expected, strict=True)
        if array.dtype == np.float32
    }
    if name in REFUSED:
        with pytest.raises(neonrpc.InvalidArgument, match=REFUSED[name]):
            neonrpc.Graph.from_onnx(case.model, constants=given, outputs=wanted)
        return
    got = remote.load(neonrpc.Graph.from_onnx(case.model, constants=given, outputs=wanted))(feeds)
    for key, array in wanted.items():
        np.testing.assert_allclose(got[key], array, case.rtol, case.atol, strict=True)
