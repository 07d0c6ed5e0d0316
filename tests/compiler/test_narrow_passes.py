"""The passes that compute in integers and in halves, by the graphs that they give."""

from collections import Counter
from functools import partial

import numpy as np
import pytest

from graphs import after, conv, kinds, layer_norm, matmul, running
from neonrpc._contract import operators
from neonrpc._contract.tensors import FLOAT16
from neonrpc._onnx.lower.quantised_scales import quantise_to_fit
from neonrpc_server.compiler.passes import compute_in_halves, fuse_formulas
from quantised_graphs import any_weights, dequantised, quantised, quantised_network, rounded


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_a_quantised_network_has_floats_only_at_its_ends(random, dtype):
    graph = after(fuse_formulas, partial(quantised_network, random, dtype), (1, 3, 12, 16))
    first, *inner, last = kinds(graph)
    assert (first, last) == ("Quantize", "Dequantize")
    assert Counter(inner) == {
        "IntegerConv": 4,
        "IntegerAdd": 1,
        "Pooling": 2,
        "Resize": 1,
        "Table": 1,  # from the scale of the Concat's parts to its own
        "Concat": 1,
        "Reshape": 1,
        "IntegerProduct": 1,
    }
    has_table = [bool(node.inputs[7]) for node in running(graph, "IntegerConv")]
    assert has_table == [True, False, False, False]


def test_a_dynamically_quantised_product_takes_its_scale_bias_and_residual(random):
    def write(b, x):
        levels, scale, zero = quantise_to_fit(b, x)
        sums = b.emit(operators.IntegerMatMul(), levels, random.bytes(8, 8), zero, random.bytes(8))
        y = b.apply("mul", b.cast(sums, x.dtype), b.apply("mul", scale, random(8)))
        return b.apply("add", b.apply("add", y, random(8)), x)

    graph = after(fuse_formulas, write, (3, 8))
    assert kinds(graph)[-1] == "IntegerProduct"
    assert all(running(graph)[-1].inputs[:6])
    assert "Flip" not in kinds(graph)


@pytest.mark.parametrize(
    ("scale", "padding", "dtype"), [(0.1, 1, "int8"), (-0.1, 1, "float32"), (0.1, 2, "float32")]
)
def test_the_largest_is_found_among_levels_only_if_that_is_the_same(scale, padding, dtype):
    def write(b, x):
        pool = operators.Pool(False, (2, 2), (1, 1), (1, 1), (padding,) * 4)
        return b.emit(pool, rounded(b, x, scale, np.int8(3)))

    (node,) = running(after(fuse_formulas, write, (1, 2, 4, 4)), "Pooling")
    assert node.outputs[0].dtype == dtype


def test_weights_with_a_scale_for_each_input_stay_float32(random):
    def write(b, x):
        weight = dequantised(b, random.bytes(8, 8), random(8, 1), np.uint8(0))
        return matmul(b, rounded(b, x, 0.1, np.int8(0)), weight)

    assert kinds(after(fuse_formulas, write, (2, 8))) == ["Quantize", "Dequantize", "Product"]


def test_a_result_that_is_also_wanted_as_floats_is_computed_once(random):
    def write(b, x):
        y = matmul(b, rounded(b, x, 0.1, np.int8(0)), any_weights(random, b, (8, 8), 1))
        return y, quantised(b, y, 0.1, np.int8(0))

    assert kinds(after(fuse_formulas, write, (2, 8))) == ["Quantize", "IntegerProduct", "Quantize"]


def in_halves(write, shape, **options):
    """The kinds of node that compute in float16."""
    graph = after(compute_in_halves, write, shape, arithmetic="float16", **options)
    nodes = [node for node in running(graph) if node.outputs[0].dtype == FLOAT16]
    return [type(node.operator).__name__ for node in nodes]


@pytest.mark.parametrize(
    ("between", "expected"),
    [
        (lambda b, y: b.apply("mul", y, b.apply("sigmoid", y)), "Formula"),
        (lambda b, y: b.transpose(y, (1, 0)), "Transpose"),
        (partial(layer_norm, True, []), "Narrow"),
        (partial(layer_norm, False, []), "Narrow"),
        (lambda b, y: b.emit(operators.Softmax(-1), b.apply("add", y, -1000.0)), "Narrow"),
        (lambda b, y: b.apply("relu", b.apply("mul", y, y)), "Narrow"),
        (lambda b, y: b.apply("mul", y, 1e-6), "Narrow"),
    ],
)
def test_only_light_work_between_two_products_is_in_halves(random, between, expected):
    shared = random(16, 16)

    def write(b, x):
        return b.apply("relu", matmul(b, between(b, b.apply("relu", matmul(b, x, shared))), shared))

    first = ["Narrow", "Product"]
    assert in_halves(write, (16, 16)) == [
        *first,
        *["Formula"] * (expected != "Narrow"),
        expected,
        "Product",
    ]


def test_what_leads_to_an_output_stays_float32(random):
    def write(b, x):
        y = b.apply("relu", conv(b, x, random(4, 4, 3, 3)))
        return y, conv(b, y, random(4, 4, 3, 3))

    assert in_halves(write, (1, 4, 5, 5)) == ["Narrow", "Conv", "Narrow", "Conv"]


@pytest.mark.parametrize(
    ("size", "options"), [(1e-6, {}), (1e5, {}), (np.nan, {}), (1, {"precision": "int8"})]
)
def test_weights_that_halves_cannot_hold_or_that_are_bytes_keep_their_product(
    random, size, options
):
    weight = random(128, 128) * np.float32(size)
    assert in_halves(lambda b, x: matmul(b, x, weight), (2, 128), **options) == []


@pytest.mark.parametrize(("depth", "kind"), [(8, "IntegerProduct"), (2, "Product")])
def test_scales_are_repeated_over_merged_axes_if_they_stay_few(random, depth, kind):
    """A transposed convolution's weights are rearranged so."""

    def write(b, x):
        weight = dequantised(b, random.bytes(depth, 2, 5, 3), random(5, 1), random.bytes(5, 1))
        return matmul(b, rounded(b, x, 0.1, np.int8(0)), b.reshape(weight, (depth, 30)))

    assert kinds(after(fuse_formulas, write, (2, depth)))[-1] == kind
