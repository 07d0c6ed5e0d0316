"""If on data, Loop and Scan, against onnxruntime."""

import numpy as np
import pytest

import neonrpc
from written_onnx import agree, parse

X = np.random.default_rng(0).standard_normal((5, 3)).astype(np.float32)
YES, NO = np.array(True), np.array(False)


def branches(then, otherwise):
    return f"""<then_branch = yes () => (float[] a) {{ {then} }},
                else_branch = no () => (float[] b) {{ {otherwise} }}>"""


def refusal(model):
    with pytest.raises(neonrpc.InvalidArgument) as caught:
        neonrpc.Graph.from_onnx(model)
    return str(caught.value)


def test_the_branch_that_is_not_taken_leaks_no_nan():
    body = "y = If(c) " + branches("a = Abs(x)", "b = Log(x)")
    agree(parse("float[5, 3] x, bool c", body), [(X, YES), (X, NO)])


def test_only_the_branch_that_is_taken_may_fail():
    inner = branches("q = Div(i, j) a = Gather(x, q)", "b = Gather(x, j)")
    inner = inner.replace(" a", " a2").replace(" b", " b2")
    body = "y = If(c) " + branches(f"a = If(d) {inner}", "b = ReduceSum<keepdims = 0>(x, zero)")
    model = parse(
        "float[5, 3] x, bool c, bool d, int64 i, int64 j",
        "zero = Constant<value = int64[1] {0}>()" + body,
    )
    cases = (YES, YES, 8, 2), (YES, NO, 99, 0), (NO, YES, 99, 0), (NO, NO, 99, 99)
    agree(model, [(X, c, d, np.array(i), np.array(j)) for c, d, i, j in cases])
    loaded = neonrpc.local().load(neonrpc.Graph.from_onnx(model))
    with pytest.raises(neonrpc.InvalidArgument, match=r"'q'.*by 0"):
        loaded({"x": X, "c": True, "d": True, "i": 1, "j": 0})


def test_a_node_outside_a_branch_is_not_guarded_by_it():
    body = "row = Gather(x, i) y = If(c) " + branches("a = Neg(row)", "b = Abs(row)")
    agree(parse("float[5, 3] x, bool c, int64 i", body), [(X, c, np.array(3)) for c in (YES, NO)])


def test_branches_of_different_shapes_are_refused():
    body = "y = If(c) " + branches("a = Abs(x)", "b = Transpose(x)")
    assert "(5, 3) and (3, 5)" in refusal(parse("float[5, 3] x, bool c", body))


def loop(limit, condition, goes_on, inputs="float[5, 3] x"):
    body = f"""
        five = Constant<value = int64 {{5}}>()
        none = Constant<value = int64 {{0}}>()
        two = Constant<value = int64 {{2}}>()
        yes = Constant<value = bool {{1}}>()
        start = Gather(x, two)
        h, y = Loop({limit}, {condition}, start) <body = step (int64 i, bool c, float[3] old)
            => (bool more, float[3] new, float[3] out) {{
                row = Gather(x, i) sum = Add(row, old) new = Tanh(sum) out = Neg(new) {goes_on}
        }}>"""
    return parse(inputs, body, "h y")


@pytest.mark.parametrize(
    ("limit", "condition", "goes_on"),
    [
        ("five", '""', "more = Identity(c)"),
        ("five", "yes", "more = Less(i, two)"),
        ('""', "yes", "more = Less(i, two)"),
        ("none", "yes", "more = Identity(c)"),
    ],
)
def test_a_loop_of_a_fixed_length(limit, condition, goes_on):
    agree(loop(limit, condition, goes_on), [(X,)])


def test_a_loop_over_an_open_axis():
    model = loop("steps", "yes", "more = Identity(c)", "float[t, 3] x")
    counting = parse("", "s = Shape<end = 1>(x) steps = Squeeze(s)").graph.node
    for node in reversed(counting):
        model.graph.node.insert(0, node)
    agree(model, [(X,), (X[:3],), (np.tile(X, (3, 1)),)])


def test_a_loop_that_data_ends_is_refused():
    ends = "top = ReduceMax<keepdims = 0>(new) more = Cast<to = 9>(top)"
    assert "depends on data" in refusal(loop("five", "yes", ends))


def test_an_endless_loop_is_refused():
    body = """yes = Constant<value = bool {1}>()
        y = Loop("", yes, x) <body = step (int64 i, bool c, float[3] h)
            => (bool c, float[3] h) {}>"""
    with pytest.raises(neonrpc.LimitExceeded, match="more nodes than the limit"):
        neonrpc.Graph.from_onnx(parse("float[3] x", body))


@pytest.mark.parametrize(
    "settings",
    [
        "",
        ", scan_input_directions = [1, 0], scan_output_directions = [1]",
        ", scan_input_axes = [1, -2], scan_output_axes = [-1]",
    ],
)
def test_scan(settings):
    body = f"""h, y = Scan(start, x, x) <num_scan_inputs = 2 {settings},
        body = step (float[3] old, float[3] a, float[3] b) => (float[3] new, float[3] out) {{
            sum = Add(old, a) new = Tanh(sum) out = Mul(new, b)
        }}>"""
    agree(parse("float[3, 3] x, float[3] start", body, "h y"), [(X[:3], X[4])])


def test_a_for_loop_that_its_body_ends_is_refused():
    assert "runtimes differ" in refusal(loop("five", '""', "more = Less(i, two)"))


def test_an_empty_table_fails_only_in_a_branch_that_is_taken():
    body = "y = If(c) " + branches("a = Gather(table, i)", "b = Cast<to = 1>(i)")
    model = neonrpc.local().load(
        neonrpc.Graph.from_onnx(parse("float[0] table, bool c, int64 i", body))
    )
    assert model({"table": [], "c": False, "i": 7})["y"] == 7
    with pytest.raises(neonrpc.InvalidArgument, match="empty"):
        model({"table": [], "c": True, "i": 0})
