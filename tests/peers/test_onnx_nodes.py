"""Counts ONNX's own node cases whose tensors are all of our types. None may be wrong."""

import re
import warnings
from collections import defaultdict
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

import neonrpc
from neonrpc._contract.tensors import DTYPES
from onnx_models import session

LEAST_SHARE = 0.68
# The inputs that decide a shape or an axis, which a user gives in constants=.
SHAPING = {
    "AffineGrid": [1], "CenterCropPad": [1], "Col2Im": [1, 2], "ConstantOfShape": [0],
    "Cum(Sum|Prod)": [1], "DFT": [1, 2], "Dropout": [1, 2], "Expand": [1], "GRU|LSTM|RNN": [4],
    "Loop": [0, 1], "MaxUnpool": [2], "NonMaxSuppression": [2], "OneHot": [1], "Pad": [1, 3],
    "Range": [0, 1, 2], "Reduce.*": [1], "Reshape": [1], "Resize|Upsample": [1, 2, 3],
    "STFT": [1, 3], "Slice": [1, 2, 3, 4], "Split|Squeeze|Unsqueeze|Tile|TopK": [1],
    ".*Window|MelWeightMatrix": [0, 1, 2, 3, 4], "LogCumSumExp": [1],
}  # fmt: skip
# Cases whose expected values are not what their nodes give. Each is held to onnxruntime instead,
# within this much.
MISTAKEN = {
    # It counts what a last window overhangs as padding. The standard's text and PyTorch do not.
    "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": 1e-7,
    # It expects 1.9e-7, its maker's own rounding error, where the result is 0.
    "dft_inverse(_opset19)?": 1e-4,
    # The nodes take the logarithm of a sum that float32 rounds to 1.
    "logsoftmax_small_log_probability_float32.*expanded.*": 0,
}
# Every case that may be refused.
REFUSED = """
    adagrad adam (nesterov_)?momentum training_dropout bernoulli ai_onnx_ml_(binarizer|tree) bitcast
    det_ convtranspose_3d (basic_)?deform_conv image_decoder maxpool_with_argmax maxunpool optional_
    pow_types_int.*float roialign scan_sum scatter.*mean_integer tfidf unique unpack flexattention
    dequantizepacked (mish|softplus).*expanded_ver29 reduce_log_sum_exp_float16_large_sum_expanded
""".split()  # noqa: SIM905


def as_arrays(values):
    return [numpy_helper.to_array(each) if hasattr(each, "raw_data") else each for each in values]


def has_our_types(case):
    arrays = [each for values in case.data_sets[0] for each in as_arrays(values)]
    return all(hasattr(each, "dtype") and each.dtype in DTYPES for each in arrays)


def shaping_inputs(case):
    return {
        node.input[place]
        for node in case.model.graph.node
        for operators, places in SHAPING.items()
        if re.fullmatch(operators, node.op_type)
        for place in places
        if place < len(node.input)
    }


def outcome(device, case, constant, atol=None):
    model, (arrays, expected) = onnx.ModelProto(), map(as_arrays, case.data_sets[0])
    model.CopyFrom(case.model)
    feeds = {each.name: np.asarray(x) for each, x in zip(model.graph.input, arrays, strict=True)}
    constants = {name: feeds.pop(name) for name in constant & feeds.keys()}
    if not feeds:
        model.graph.input.append(onnx.helper.make_tensor_value_info("idle", 1, [1]))
        feeds["idle"] = np.float32([0])
    try:
        with device.load(neonrpc.Graph.from_onnx(model, constants=constants)) as loaded:
            got = loaded(feeds)
    except (neonrpc.InvalidArgument, neonrpc.LimitExceeded) as error:
        return "refused", str(error)
    try:
        for output, wanted in zip(model.graph.output, map(np.asarray, expected), strict=True):
            if wanted.dtype.kind != "f":
                np.testing.assert_array_equal(got[output.name], wanted, strict=True)
            else:
                np.testing.assert_allclose(
                    got[output.name], wanted, case.rtol, atol or case.atol, strict=True
                )
    except AssertionError as error:
        return "wrong", str(error)
    return "right", ""


def with_onnxruntimes_answers(case):
    inputs = case.data_sets[0][0]
    feeds = {
        each.name: np.asarray(x) for each, x in zip(case.model.graph.input, inputs, strict=True)
    }
    return replace(case, data_sets=[(inputs, session(case.model).run(None, feeds))])


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # from generating them
        return {case.name: case for case in load_model_tests(kind="node") if has_our_types(case)}


@pytest.mark.parametrize("weights", ["fed", "stored"])
def test_most_are_right_and_none_is_wrong(cases, weights):
    device, found = neonrpc.local(threads=1), defaultdict(dict)
    for name, case in cases.items():
        # An expanded case has the inputs of the one that it expands.
        constant = shaping_inputs(cases.get(name.partition("_expanded")[0], case))
        if weights == "stored":
            constant |= {each.name for each in case.model.graph.input[1:]}
        kind, detail = outcome(device, case, constant)
        for pattern, atol in MISTAKEN.items():
            if kind == "wrong" and re.fullmatch(f"test_{pattern}", name):
                kind, detail = outcome(device, with_onnxruntimes_answers(case), constant, atol)
                kind = "mistaken" if kind == "right" else kind
        found[kind][name] = detail
    print({kind: len(names) for kind, names in found.items()})
    assert not found["wrong"]
    assert len(found["right"]) >= LEAST_SHARE * len(cases) > 500
    allowed = re.compile(f"test_({'|'.join(REFUSED)})")
    assert not {name: why for name, why in found["refused"].items() if not allowed.match(name)}
