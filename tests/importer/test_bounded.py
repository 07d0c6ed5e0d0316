"""Results whose length depends on data, against onnxruntime."""

import numpy as np
import pytest

import neonrpc
from written_onnx import agree, parse

PRELUDE = """
    zero = Constant<value = int64 {0}>()
    one = Constant<value = int64 {1}>()
    a0 = Constant<value = int64[1] {0}>()
    a1 = Constant<value = int64[1] {1}>()
    a2 = Constant<value = int64[1] {2}>()
    last = Constant<value = int64[1] {-1}>()
    far = Constant<value = int64[1] {9223372036854775807}>()
    half = Constant<value = float {0.5}>()
    kept = Compress<axis = 0>(x, mask)
    shape = Shape(kept)
    n = Gather(shape, a0)
    places = NonZero(mask)
    rows = Squeeze(places, a0)
"""
CASES = {
    "compress": "y = Identity(kept)",
    "compress flat": "y = Compress(kept, mask)",
    "compress columns": "t = Transpose(x) y = Compress<axis = -1>(t, mask)",
    "non-zero": "big = Greater(x, half) y = NonZero(big)",
    "non-zero of kept": "t = Transpose(kept) big = Greater(t, half) y = NonZero(big)",
    "two selections": "other = Gather(x, rows) y = Mul(kept, other)",
    "broadcast": "first = Gather(x, zero) y = Sub(first, kept)",
    "integer division": """
        whole = Cast<to = 7>(mask) own = Gather(whole, rows) y = Div(rows, own)""",
    "shape": "y = Identity(shape)",
    "scalar": "count = Gather(shape, zero) end = Unsqueeze(count, a0) y = Slice(x, a0, end)",
    "functions": "bent = Atan(kept) y = CastLike(bent, mask)",
    "vast step": "y = Slice(kept, a0, far, a0, far)",
    "less the first": "first = Slice(kept, a0, a1) y = Sub(kept, first)",
    "fewer indices": """
        at = ArgMin<axis = 1>(kept) two = Slice(at, a0, a2)
        y = GatherElements<axis = 1>(kept, two)""",
    "size": "size = Size(kept) y = Cast<to = 1>(size)",
    "flatten": "y = Reshape(kept, last)",
    "flatten the columns": "t = Transpose(kept) y = Reshape(t, last)",
    "regroup": """
        t = Transpose(kept) to = Concat<axis = 0>(a2, n, a2) y = Reshape<allowzero = 1>(t, to)""",
    "rows of two": "to = Concat<axis = 0>(last, a2) y = Reshape(kept, to)",
    "unsqueeze": "axes = Concat<axis = 0>(a0, last) y = Unsqueeze(kept, axes)",
    "head": "y = Slice(kept, a0, a2)",
    "tail": "y = Slice(kept, last, far)",
    "middle": "y = Slice(kept, a1, last, a0, a2)",
    "columns": "y = Slice(kept, a1, far, a1)",
    "as many as": "y = Slice(x, a0, n)",
    "the rest": "y = Slice(x, n, far)",
    "split": "y, z = Split<axis = 1, num_outputs = 2>(kept)",
    "join rows": "y = Concat<axis = 0>(kept, x, kept)",
    "join columns": "other = Gather(x, rows) y = Concat<axis = 1>(kept, other)",
    "fill": "y = ConstantOfShape<value = int32[1] {7}>(shape)",
    "expand": "first = Gather(x, zero) y = Expand(first, shape)",
    "tile": "times = Concat<axis = 0>(n, a1) y = Tile(x, times)",
    "range": "count = Squeeze(n, a0) y = Range(one, count, one)",
    "sum": "y = ReduceSum(kept, a0)",
    "product": "y = ReduceProd<keepdims = 0>(kept)",
    "largest": "y = ReduceMax(kept, a0)",
    "each row's least": "y = ReduceMin<keepdims = 0>(kept, a1)",
    "each row's best": "y = ArgMax<axis = 1>(kept)",
    "softmax": "y = Softmax<axis = 0>(kept)",
    "matmul": "t = Transpose(x) y = MatMul(kept, t)",
    "sort": "z, y = TopK<axis = 0, largest = 0>(kept, n)",
    "best two": "k = Min(n, a2) y, z = TopK<axis = 0>(kept, k)",
    "gather slices": "at = Transpose(places) y = GatherND(x, at)",
    "gather elements": "at = ArgMin<axis = 1>(kept) y = GatherElements<axis = 1>(kept, at)",
    "from the end": "back = Sub(last, rows) y = Gather(x, back)",
    "scatter": "at = Transpose(places) new = Neg(kept) y = ScatterND(x, at, new)",
    "if any": """
        none = Equal(n, a0)
        y = If(none) <
            then_branch = empty () => (float[] a) { a = Slice(x, a0, a1) },
            else_branch = some () => (float[] b) { b = Slice(kept, a1, far) }>""",
    "last if any": """
        any = Greater(n, a0)
        y = If(any) <
            then_branch = some () => (float[] a) { a = Gather(kept, last) },
            else_branch = none () => (float[] b) { b = Gather(x, a0) }>""",
}
X = np.random.default_rng(0).random((6, 4), np.float32)
MASKS = [[0] * 6, [0, 0, 0, 0, 1, 0], [1, 0, 1, 0, 0, 1], [0, 1, 1, 1, 1, 0], [1] * 6]


def model_of(body):
    return parse("float[6, 4] x, bool[6] mask", PRELUDE + body)


@pytest.mark.parametrize("case", CASES)
def test_what_follows_a_selection(case):
    agree(model_of(CASES[case]), [(X, np.array(mask, bool)) for mask in MASKS])


@pytest.mark.parametrize(
    "body", ["y = ReduceMean(kept, a0)", "y = ArgMin<axis = 0>(kept)", "y = Gather(kept, last)"]
)
def test_what_needs_a_row(body):
    agree(model_of(body), [(X, np.array(mask, bool)) for mask in MASKS[1:]])


@pytest.mark.parametrize(
    ("body", "fault"),
    [
        ("y = Gather(kept, a2)", "an index is out of range"),
        ("y = Add(kept, x)", "lengths differ"),
        ("y = Squeeze(rows, a0)", "a length of 1"),
        ("three = Add(a1, a2) y, z = TopK<axis = 0>(kept, three)", "k is more"),
        ("three = Add(a1, a2) to = Concat<axis = 0>(last, three) y = Reshape(kept, to)", "suit"),
    ],
)
def test_padding_never_stands_in_for_rows(body, fault):
    model = neonrpc.local().load(neonrpc.Graph.from_onnx(model_of(body)))
    with pytest.raises(neonrpc.InvalidArgument, match=f"node '[yz]'.*{fault}"):
        model({"x": X, "mask": [0, 1, 0, 1, 0, 0]})


@pytest.mark.parametrize(
    "body", ["t = Transpose(kept) y = MatMul(kept, t)", "y = Squeeze(kept)", "y = Trilu(kept)"]
)
def test_other_operators_are_refused(body):
    with pytest.raises(neonrpc.InvalidArgument, match=r"depends? on data"):
        neonrpc.Graph.from_onnx(model_of(body))


@pytest.mark.parametrize("centres", [0, 1])
@pytest.mark.parametrize(
    "rest",
    ["most, overlap, floor", "most, overlap", "many, overlap", "most", "fed, overlap, floor"],
)
def test_suppression(centres, rest):
    model = parse(
        "float[2, 150, 4] boxes, float[2, 3, 150] scores, int64[1] fed",
        f"""
        most = Constant<value = int64[1] {{20}}>()
        many = Constant<value = int64[1] {{9223372036854775807}}>()
        overlap = Constant<value = float[1] {{0.3}}>()
        floor = Constant<value = float[1] {{0.7}}>()
        y = NonMaxSuppression<center_point_box = {centres}>(boxes, scores, {rest})
        """,
    )
    random = np.random.default_rng(1)
    boxes, scores = random.random((2, 150, 4), np.float32), random.random((2, 3, 150), np.float32)
    agree(model, [(boxes, each, np.array([9])) for each in (scores, scores.round(1), scores / 2)])
