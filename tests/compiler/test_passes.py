"""Each pass, by the graph that it gives."""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import neonrpc
from graphs import (
    after,
    attention,
    conv,
    gelu,
    kinds,
    layer_norm,
    matmul,
    of_chain,
    running,
    target,
    written,
)
from neonrpc._contract import operators
from neonrpc._contract.operators import Activation
from neonrpc_server.compiler.graph import Value
from neonrpc_server.compiler.operators import Widen
from neonrpc_server.compiler.passes import (
    add_lanes,
    choose_algorithms,
    fold_scales_and_shifts,
    fuse_epilogues,
    fuse_formulas,
    fuse_separable,
    pack_weights,
    separate_max_pools,
    simplify,
    widen_the_rest,
)
from neonrpc_server.compiler.passes.layouts import assign_layouts

IMAGE = (1, 32, 24, 24)


def test_a_graph_is_printed(random):
    def write(b, x):
        return b.apply("relu", b.apply("add", matmul(b, x, random(4, 3)), random(2, 3)))

    assert str(after(fuse_epilogues, write, (2, 4))).splitlines() == [
        "graph(%0: float32[2, 4])",
        "  %1: float32[4, 3] panels = Pack[layout=panels](constant float32[4, 3])  # 0",
        "  %2: float32[2, 3] = Product[activation=relu](%0, %1, _, constant float32[2, 3])  # 0",
        "  return %2",
    ]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda nodes: nodes[::-1], "unmade"),
        (lambda nodes: [*nodes, nodes[0]], "made twice"),
        (lambda nodes: nodes[:1], "an output is unmade"),
        (
            lambda n: [n[0]._replace(outputs=(Value(n[0].outputs[0].type._replace(shape=(3,))),))],
            "expected",
        ),
    ],
)
def test_a_broken_graph_fails_its_verification(spoil, message):
    graph = after(simplify, lambda b, x: b.apply("exp", b.apply("neg", x)), (2,))
    with pytest.raises(AssertionError, match=message):
        replace(graph, nodes=spoil(graph.nodes)).verify()


def test_weights_are_put_last(random):
    graph = after(simplify, lambda b, x: matmul(b, random(5, 3), x), (3, 7))
    assert kinds(graph) == ["Transpose", "Product", "Transpose"]
    assert running(graph, "Product")[0].inputs[1].shape == (3, 5)


@pytest.mark.parametrize(("corner", "taps"), [(1, (1, 3)), (np.inf, (3, 3))])
def test_taps_that_stay_in_the_padding_go_if_they_are_finite(random, corner, taps):
    weight = random(4, 2, 3, 3)
    weight[0, 0, 0, 0] = corner
    (node,) = running(after(simplify, lambda b, x: conv(b, x, weight), (1, 2, 1, 9)))
    assert node.inputs[1].shape[2:] == taps


def scaled_product(weight, scale, function="mul"):
    return lambda b, x: b.apply(
        "sub", b.apply(function, matmul(b, x, weight), np.float32(scale)[...]), 0.5
    )


@pytest.mark.parametrize("function", ["mul", "div"])
def test_a_scale_and_a_shift_are_folded(random, function):
    write = scaled_product(random(128, 128), 1 + abs(random(128)), function)
    assert kinds(after(fold_scales_and_shifts, write, (2, 128))) == ["Product"]


@pytest.mark.parametrize(
    ("scale", "options"),
    [(1e-35, {}), (1e30, {}), (np.inf, {}), (np.nan, {}), (0.5, {"precision": "float16"})],
)
def test_a_scale_that_could_spoil_the_weights_is_not_folded(random, scale, options):
    write = scaled_product(random(128, 128), [scale])
    assert kinds(after(fold_scales_and_shifts, write, (2, 128), **options)) == [
        "Product",
        "Formula",
        "Formula",
    ]


def test_a_weight_with_two_uses_is_not_scaled(random):
    weight = random(8, 8)

    def write(b, x):
        return matmul(b, b.apply("mul", matmul(b, x, weight), 2.0), weight)

    assert kinds(after(fold_scales_and_shifts, write, (2, 8))) == ["Product", "Formula", "Product"]


@pytest.mark.parametrize("precision", ["float32", "float16", "int8"])
def test_weights_get_their_type_and_layout(random, precision):
    def write(b, x):
        y = conv(b, conv(b, x, random(64, 1, 3, 3), groups=64), random(64, 64, 3, 3))
        y = b.reshape(conv(b, y, random(64, 64, 3, 3), stride=2), (1, 1024))
        return matmul(b, matmul(b, y, random(1024, 32)), random(32, 10))

    nodes = running(after(pack_weights, write, (1, 64, 8, 8), precision=precision))
    weights = [node.inputs[1].type for node in nodes if node.inputs[1:]]
    assert [(each.layout, each.dtype) for each in weights] == [
        ("depthwise", "float32"),
        ("filter", "float32"),
        ("filter", precision),
        ("panels", precision),
        ("panels", "float32"),
    ]


def test_lanes_merge_into_the_batch_and_share_the_weights(random):
    def write(b, x):
        return b.emit(operators.Softmax(1), b.apply("relu", conv(b, x, random(4, 2, 3, 3))))

    graph = after(add_lanes, write, (2, 2, 5, 5), lanes=3)
    (convolution,), (softmax,) = running(graph, "Conv"), running(graph, "Softmax")
    assert (graph.inputs[0].shape, graph.outputs[0].shape) == ((3, 2, 2, 5, 5), (3, 2, 4, 5, 5))
    assert [each.shape for each in convolution.inputs[:2]] == [(6, 2, 5, 5), (4, 2, 3, 3)]
    assert softmax.operator.axis == 2


def pooled(b, x):
    return b.emit(operators.Pool(True, (3, 3), (1, 1), (1, 1), (1, 1, 1, 1)), x)


@pytest.mark.parametrize(
    ("follow", "has_tile"),
    [
        (lambda b, x, y: b.apply("relu", b.apply("add", x, y)), True),
        (lambda b, x, y: b.apply("div", y, 3.0), True),
        (lambda b, x, y: b.apply("mul", y, b.apply("sigmoid", y)), True),
        (lambda b, x, y: (y, b.apply("sqrt", x)), True),
        (lambda b, x, y: b.apply("sqrt", b.apply("add", y, 1e-5)), False),
        (lambda b, x, y: b.apply("log", pooled(b, b.apply("relu", y))), False),
        (lambda b, x, y: b.apply("pow", y, 0.75), False),
        (lambda b, x, y: b.apply("div", x, y), False),
        (lambda b, x, y: b.apply("div", y, pooled(b, x)), False),
        (lambda b, x, y: b.apply("mul", y, b.apply("div", 1.0, pooled(b, x))), False),
        (lambda b, x, y: b.apply("sqrt", matmul(b, y, np.ones((24, 2), np.float32))), False),
        (lambda b, x, y: b.apply("tanh", b.apply("neg", y)), False),
        (lambda b, x, y: b.emit(operators.Softmax(1), y), False),
        (
            lambda b, x, y: b.apply("mul", y, b.apply("tanh", b.emit(Activation("softplus"), y))),
            True,
        ),
        (lambda b, x, y: b.apply("mul", b.apply("tanh", y), b.apply("sigmoid", y)), False),
        (lambda b, x, y: (b.apply("mul", y, gate := b.apply("sigmoid", y)), gate), False),
        (lambda b, x, y: (b.apply("mul", y, x), b.exact("less", y, 0)), False),
        (lambda b, x, y: b.emit(Activation("clip", 0, 1), y), False),
        (lambda b, x, y: b.apply("exp", matmul(b, y, np.ones((24, 2), np.float32))), False),
        (
            lambda b, x, y: b.apply(
                "exp", b.apply("add", matmul(b, y, np.ones((24, 2), np.float32)), 1.0)
            ),
            True,
        ),
    ],
)
def test_winograd_is_chosen_unless_its_error_could_be_magnified(random, follow, has_tile):
    graph = after(
        choose_algorithms, lambda b, x: follow(b, x, conv(b, x, random(32, 32, 3, 3))), IMAGE
    )
    (node,) = running(graph, "Conv")
    assert bool(node.operator.tile) == bool(node.inputs[4]) == has_tile


def test_a_residual_and_an_activation_join_the_later_product(random):
    def write(b, x):
        return b.apply(
            "relu", b.apply("add", matmul(b, x, random(4, 4)), matmul(b, x, random(4, 4)))
        )

    first, second = running(after(fuse_epilogues, write, (2, 4)))
    assert (first.operator.activation.kind, second.operator.activation.kind) == ("identity", "relu")
    assert second.inputs[3] is first.outputs[0]


def test_a_value_that_is_read_twice_is_not_fused_away(random):
    def write(b, x):
        return (y := matmul(b, x, random(4, 4))), b.apply("relu", y)

    assert kinds(after(fuse_formulas, write, (2, 4))) == ["Product", "Formula"]


@pytest.mark.parametrize(("outputs", "expected"), [(8, ["Separable"]), (16, ["Conv", "Conv"])])
def test_a_depthwise_convolution_joins_the_pointwise_one(random, outputs, expected):
    def write(b, x):
        y = b.apply("relu", conv(b, x, random(outputs, 1, 3, 3), groups=8))
        return conv(b, y, random(5, outputs, 1, 1))

    assert kinds(after(fuse_separable, write, (1, 8, 6, 6))) == expected


def test_elementwise_nodes_become_one_formula():
    def write(b, x, y):
        return b.apply("sub", b.apply("exp", x), b.apply("mul", y, x))

    graph = after(fuse_formulas, write, (3, 4), (3, 4))
    (node,), (x, y) = running(graph), graph.inputs
    exp, mul, sub = map(Activation, ("exp", "mul", "sub"))
    assert (node.operator.terms, node.inputs) == ((None, exp, None, None, mul, sub), (x, y, x))


@pytest.mark.parametrize(
    ("function", "name"),
    [(gelu, "gelu"), (lambda b, y: b.apply("mul", b.apply("sigmoid", y), y), "silu")],
)
def test_a_written_out_activation_becomes_an_epilogue(random, function, name):
    (node,) = running(
        after(fuse_formulas, lambda b, x: function(b, matmul(b, x, random(4, 4))), (2, 4))
    )
    assert node.operator.activation.kind == name


def test_a_near_miss_is_not_taken_for_gelu():
    def write(b, x):
        erf = b.emit(operators.Activation("erf"), b.apply("div", x, -(2**0.5)))
        return b.apply("mul", b.apply("mul", x, b.apply("add", erf, 1.0)), 0.5)

    assert "gelu" not in str(after(fuse_formulas, write, (4,)))


@pytest.mark.parametrize("centres", [True, False])
def test_a_layer_norm_is_one_node(random, centres):
    write = partial(layer_norm, centres, [random(16), random(16)])
    (node,) = running(after(fuse_formulas, write, (3, 16)))
    assert node.operator.centres == centres
    assert all(node.inputs)


@pytest.mark.parametrize(("queries", "last"), [(8, "Attention"), (1, "Product")])
def test_attention_is_one_node_for_several_queries(queries, last):
    graph = after(fuse_formulas, attention, (2, queries, 4), (2, 9, 4), (2, 9, 5), (9,))
    assert kinds(graph)[-1] == last
    assert ("Softmax" in kinds(graph)) == (last == "Product")


def test_fusion_crosses_the_layers_of_a_chain(random):
    chain = neonrpc.Sequential(
        neonrpc.Conv2d(random(8, 1, 3, 3), groups=8),
        neonrpc.Expression("relu(x + b)", b=random(8, 1, 1)),
        neonrpc.Conv2d(random(4, 8, 1, 1)),
        neonrpc.Expression("tanh(x)"),
        neonrpc.Expression("2 * x"),
        neonrpc.Expression("x - 1"),
    )
    assert kinds(of_chain(chain, (1, 8, 9, 9))) == ["Separable", "Formula"]


def test_a_later_layer_can_rule_winograd_out(random):
    first = neonrpc.Conv2d(random(32, 32, 3, 3), padding=1)
    for text, has_tile in (("relu(x)", True), ("sqrt(x + 1)", False)):
        (node,) = running(
            of_chain(neonrpc.Sequential(first, neonrpc.Expression(text)), IMAGE), "Conv"
        )
        assert bool(node.operator.tile) == has_tile


@pytest.mark.parametrize("head", ["yolov8", "yolov5", "yolox"])
def test_decoding_boxes_leaves_a_network_its_winograd(random, head):
    def write(b, x):
        features = b.apply("relu", conv(b, x, random(32, 32, 3, 3), random(32)))
        # As many rows as YOLOX's grids make of this image.
        return b.reshape(conv(b, features, random(21, 32, 1, 1), random(21)), (1, 21, 32 * 32))

    shape = 1, 32, 32, 32
    chain = SimpleNamespace(_parts=(written(write, shape), *neonrpc.Detections(head)._parts))
    assert running(of_chain(chain, shape), "Conv")[0].operator.tile


def test_layouts_make_movement_free_and_have_steps_write_into_a_concat(random):
    chain = neonrpc.Sequential(
        neonrpc.Transpose((0, 3, 1, 2)),
        neonrpc.Crop(4),
        neonrpc.Conv2d(random(8, 8, 3, 3)),
        neonrpc.Transpose((0, 2, 3, 1)),
    )
    schedule = assign_layouts(of_chain(chain, (1, 6, 6, 8)), target())
    assert [step.kernel.make.__name__ for step in schedule.steps] == ["direct_conv_step"]
    assert str(schedule).startswith("b1+0: float32[1, 8, 2, 2]/[0, 1, 16, 8] = direct_conv[")

    graph = after(
        fuse_formulas,
        lambda b, x: b.concat([b.apply("exp", x), x, b.apply("neg", x), x], 0),
        (2, 3),
    )
    steps = assign_layouts(graph, target()).steps
    assert [step.kernel.make.__name__ for step in steps] == ["formula_step"] * 2 + ["copy_step"]


def quantised_convolution(b, x):
    levels = np.random.default_rng(0).integers(-127, 128, (200, 256, 3, 3), np.int8)
    scales = np.linspace(0.01, 0.02, 200, dtype=np.float32).reshape(200, 1, 1, 1)
    weight = b.emit(operators.Dequantize(), levels, scales, np.zeros((), np.int8))
    return conv(b, x, weight, scales.ravel())


def test_large_quantised_weights_are_widened_a_part_at_a_time():
    graph = after(widen_the_rest, quantised_convolution, (1, 256, 4, 4))
    order = [type(node.operator).__name__ for node in graph.nodes]
    assert [kind for kind in order if kind in ("Widen", "Conv")] == ["Widen", "Conv"] * 3
    widened = [node.outputs[0].shape[0] for node in graph.nodes if node.operator == Widen()]
    assert widened == [96, 96, 8]


def test_the_parts_of_a_convolution_share_one_copy_of_its_image():
    graph = after(fuse_formulas, quantised_convolution, (1, 256, 4, 4))
    steps = assign_layouts(graph, target()).steps
    images = [step.inputs[0] for step in steps if step.kernel.make.__name__ == "direct_conv_step"]
    assert len(images) == 3
    assert len(set(images)) == 1


def test_arithmetic_on_widened_weights_is_one_formula(random):
    def write(b, x):
        coding = np.array(0.01, np.float32), np.zeros((), np.uint8)
        weight = b.emit(operators.Dequantize(), random.bytes(100, 100), *coding)
        return matmul(b, x, b.apply("add", weight, -1.0))

    nodes = after(fuse_formulas, write, (2, 100)).nodes
    widened = [type(node.operator).__name__ for node in nodes if node.outputs[0].is_widened]
    assert widened == ["Widen", "Formula"]


@pytest.mark.parametrize(
    ("averages", "side", "stride", "kernels"),
    [
        (False, 5, 1, [(1, 5), (5, 1)]),
        (False, 3, 1, [(3, 3)]),
        (False, 6, 6, [(6, 6)]),
        (True, 5, 1, [(5, 5)]),
    ],
)
def test_wide_max_pools_that_overlap_are_separated(averages, side, stride, kernels):
    rule = operators.Pool(averages, (side,) * 2, (stride,) * 2, (1, 1), (side // 2,) * 4)
    graph = after(separate_max_pools, lambda b, x: b.emit(rule, x), IMAGE)
    assert [node.operator.rule.kernel for node in running(graph)] == kernels
