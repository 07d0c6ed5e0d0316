"""ONNX's own node tests of the quantised operators."""

import warnings

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

import neonrpc
from neonrpc._onnx.lower import quantised

SUPPORTED = {"float16", "float32", "int8", "uint8", "int32"}
AS_WEIGHTS = {"int2", "uint2", "int4", "uint4"}

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # from generating the cases of other operators
    CASES = {
        case.name: case
        for case in load_model_tests(kind="node")
        if len(case.model.graph.node) == 1 and case.model.graph.node[0].op_type in quantised.RULES
    }


def named(ports, values):
    arrays = (numpy_helper.to_array(each) if hasattr(each, "raw_data") else each for each in values)
    return {port.name: np.asarray(array) for port, array in zip(ports, arrays, strict=True)}


def test_every_standard_operator_has_cases():
    operators = {case.model.graph.node[0].op_type for case in CASES.values()}
    assert operators == {name for name in quantised.RULES if "." not in name}


@pytest.mark.parametrize("fed", ["one", "all"])
@pytest.mark.parametrize("name", CASES)
def test_case(remote, name, fed):
    case, graph = CASES[name], CASES[name].model.graph
    given, expected = map(named, (graph.input, graph.output), case.data_sets[0])
    feedable = [key for key, array in given.items() if array.dtype.name in SUPPORTED]
    feeds = {key: given.pop(key) for key in feedable[: 1 if fed == "one" else None]}
    lacking = {array.dtype.name for array in given.values()} - SUPPORTED - AS_WEIGHTS
    lacking |= {array.dtype.name for array in expected.values()} - SUPPORTED
    model = onnx.load_from_string(case.model.SerializeToString())
    model.graph.initializer.extend(numpy_helper.from_array(x, key) for key, x in given.items())
    if lacking:
        with pytest.raises(neonrpc.InvalidArgument, match="|".join(lacking)):
            neonrpc.Graph.from_onnx(model)
        return
    got = remote.load(neonrpc.Graph.from_onnx(model))(feeds)
    for key, array in expected.items():
        np.testing.assert_array_equal(got[key], array, strict=True)
