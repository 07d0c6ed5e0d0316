"""ONNX's conformance cases. The adapters resolve the attributes that are only bookkeeping."""

import math
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

import neonrpc

MATH = {
    name: name.lower()
    for name in [
        "Exp",
        "Log",
        "Sin",
        "Cos",
        "Tanh",
        "Sigmoid",
        "Relu",
        "Sqrt",
        "Abs",
        "Neg",
        "Add",
        "Sub",
        "Mul",
        "Div",
        "Pow",
    ]
} | {"Min": "minimum", "Max": "maximum"}


def run_math(device, node, inputs, attributes):
    function = getattr(device, MATH[node.op_type])
    if node.op_type in ("Min", "Max"):
        return [function(inputs[0], function(inputs[-1], inputs[len(inputs) // 2]))]
    return [function(*inputs)]


def run_softmax(device, node, inputs, attributes):
    return [device.softmax(inputs[0], attributes.get("axis", -1))]


def run_conv(device, node, inputs, attributes):
    x, weight, *bias = inputs
    stride, padding = attributes.get("strides", [1, 1]), attributes.get("pads", 0)
    if attributes.get("auto_pad", "").startswith("SAME"):
        totals = [
            (math.ceil(n / s) - 1) * s + k - n
            for n, s, k in zip(x.shape[2:], stride, weight.shape[2:], strict=True)
        ]
        order = 1 if attributes["auto_pad"] == "SAME_UPPER" else -1
        padding = [(total // 2, total - total // 2)[::order] for total in totals]
    return [device.load(neonrpc.Conv2d(weight, *bias, stride=stride, padding=padding))(x)]


def run_resize(device, node, inputs, attributes):
    x, _, scales, sizes = [*inputs, None, None][:4]
    axes = [axis % 4 for axis in attributes.get("axes", range(4))]
    given = (scales if sizes is None else sizes)[[axes.index(2), axes.index(3)]]
    if policy := {"not_larger": min, "not_smaller": max}.get(
        attributes.get("keep_aspect_ratio_policy")
    ):
        given = np.floor(policy(given / x.shape[2:]) * np.array(x.shape[2:]) + 0.5)
    return [
        device.interpolate(
            x,
            **{"scale" if sizes is None else "size": given},
            like="onnx",
            mode=attributes.get("mode", "nearest"),
            coordinates=attributes.get("coordinate_transformation_mode"),
            rounding=attributes.get("nearest_mode"),
            cubic_coefficient=attributes.get("cubic_coeff_a"),
            exclude_outside=attributes.get("exclude_outside"),
            antialias=attributes.get("antialias"),
        )
    ]


def run_recurrent(device, node, inputs, attributes):
    named = dict(zip(["X", "W", "R", "B", "lengths", "h", "c", "P"], inputs, strict=False))
    stored = [
        onnx.numpy_helper.from_array(value, name)
        for name, role, value in zip(node.input, named, inputs, strict=True)
        if role in "WRBP" and name
    ]
    layer = getattr(neonrpc, node.op_type).from_onnx(
        onnx.helper.make_model(onnx.helper.make_graph([node], "case", [], [], stored))
    )
    batch_first = attributes.get("layout") == 1

    def turned(array):
        return array.swapaxes(0, 1) if batch_first and array is not None else array

    state = turned(named.get("h")), turned(named.get("c"))
    is_lstm = node.op_type == "LSTM"
    y, final = device.load(layer)(
        turned(named["X"]), state if is_lstm else state[0], named.get("lengths")
    )
    y = y.reshape(*y.shape[:2], len(named["W"]), -1)
    return [
        turned(y) if batch_first else y.swapaxes(1, 2),
        *map(turned, final if is_lstm else [final]),
    ]


ADAPTERS = dict.fromkeys(MATH, run_math) | {
    "Softmax": run_softmax,
    "Conv": run_conv,
    "Resize": run_resize,
    "GRU": run_recurrent,
    "LSTM": run_recurrent,
}


def applies(case):
    (node, *others), (inputs, _) = case.model.graph.node, case.data_sets[0]
    if others or node.op_type not in ADAPTERS or "tf_crop_and_resize" in case.name:
        return False
    return node.op_type not in MATH or all(
        getattr(array, "dtype", None) == np.float32 for array in inputs
    )


with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # from generating the cases of other operators
    CASES = {case.name: case for case in load_model_tests(kind="node") if applies(case)}


def test_every_operator_has_cases():
    assert {case.model.graph.node[0].op_type for case in CASES.values()} == ADAPTERS.keys()


@pytest.mark.parametrize("name", CASES)
def test_case(remote, name):
    case = CASES[name]
    (node,), (arrays, expected) = case.model.graph.node, case.data_sets[0]
    given = iter(arrays)
    attributes = {
        item.name: item.s.decode() or onnx.helper.get_attribute_value(item)
        for item in node.attribute
    }
    outputs = ADAPTERS[node.op_type](
        remote, node, [next(given) if name else None for name in node.input], attributes
    )
    for got, wanted in zip(
        [output for output, name in zip(outputs, node.output, strict=False) if name],
        expected,
        strict=True,
    ):
        np.testing.assert_allclose(got, wanted, rtol=case.rtol, atol=case.atol, strict=True)
