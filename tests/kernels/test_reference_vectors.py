"""Outputs of Paddle-Lite, the Arm Compute Library, PaddlePaddle, TensorFlow and Keras."""

import json
from operator import attrgetter
from pathlib import Path

import numpy as np
import pytest

import neonrpc
from arrays import assert_close

with np.load(Path(__file__).with_name("reference.npz")) as file:
    CASES = json.loads(
        str(file["index"]),
        object_hook=lambda item: file[item["array"]] if "array" in item else item,
    )


@pytest.mark.parametrize(
    "case", CASES, ids=[f"{i}-{case['source']}-{case['call']}" for i, case in enumerate(CASES)]
)
def test_case(device, case):
    if "input" in case:
        results = device.load(attrgetter(case["call"])(neonrpc)(**case["args"]))(case["input"])[0]
    else:
        results = getattr(device, case["call"])(**case["args"])
    for got, expected in zip(
        results if isinstance(results, tuple) else [results], case["expected"], strict=True
    ):
        assert_close(got, expected)
