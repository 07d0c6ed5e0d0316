"""Each rewrite, on and off, with constants that are tiny, huge, zero and infinite."""

from functools import partial

import numpy as np
import pytest

import neonrpc
from graphs import conv, layer, matmul
from neonrpc._contract import operators
from neonrpc_server.compiler import passes
from neonrpc_server.compiler.passes import algorithms

SIZES = [1, 1, 1, 0.25, 300, 2**-15, 1e-20, 1e-36, 1e-42, 3e7, 1e20, 1e36, 0, np.inf]
# Each with its error, as a share of the largest result. The fusions change no bit.
REWRITES = {
    "simplify": 0,
    "fold_scales_and_shifts": 2e-5,
    "choose_algorithms": 5e-5,
    "fuse_epilogues": 0,
    "fuse_separable": 0,
    "fuse_formulas": 0,
}


def constant(random, *shape, sizes=SIZES):
    """All of one size, or but for a few."""
    with np.errstate(all="ignore"):
        array = random(*shape) * np.float32(random.pick(*sizes))
    if array.size > 1 and random.pick(True, False, False):
        array.flat[:: array.size // 2] = random.pick(*sizes)
    return np.asarray(array)


def any_graph(random, kind, b, x):
    # Terms that overflow before their sum does give any sign, in any order of summing.
    weight = partial(constant, random, sizes=[1, 1, 0.01, 1e-20, 1e-36, 0, 1e4])
    channels = (128, 1, 1)
    if kind == "matmul":
        y, channels = matmul(b, x, weight(128, 128)), (128,)
    elif kind == "separable":
        y = conv(b, conv(b, x, weight(128, 1, 3, 3), groups=128), weight(128, 128, 1, 1))
    else:
        y = conv(b, x, weight(x.shape[1], x.shape[1], 3, 3), constant(random, x.shape[1]))
        channels = (x.shape[1], 1, 1)
    for _ in range(0 if kind == "row" else random.between(1, 3)):
        function = random.pick("mul", "mul", "div", "add", "sub")
        other = constant(random, *random.pick(channels, channels, ()))
        y = b.apply(function, y, x if function == "add" and random.pick(True, False) else other)
    return b.apply(random.pick("relu", "neg"), y)


SHAPES = {
    "matmul": (3, 128),
    "separable": (1, 128, 3, 4),
    "row": (1, 128, 1, 4),
    "tiles": (1, 16, 24, 24),
}


def without(monkeypatch, name):
    if name == "choose_algorithms":
        monkeypatch.setattr(algorithms, "_quickest_tile", lambda node: 0)
        return
    for module, attribute in (("front_end.graph_layer", "AT_LOAD"), ("emit", "FOR_A_SHAPE")):
        kept = [each for each in getattr(passes, attribute) if each.__name__ != name]
        monkeypatch.setattr(f"neonrpc_server.compiler.{module}.{attribute}", kept)


def outcome(graph, precision, x):
    try:
        model = neonrpc.local(1).load(graph, precision=precision)
    except neonrpc.InvalidArgument:  # a weight beyond float16
        return None, None
    (resident,) = model._residents.only.model.programs.values()
    return model(x), (len(resident[0].origins), sorted(each.key for each in resident[0].constants))


@pytest.mark.parametrize("precision", ["float32", "float16", "int8"])
@pytest.mark.parametrize("name", REWRITES)
def test_a_rewrite_holds_for_all_values(random, monkeypatch, name, precision):
    only = {"simplify": ["row"], "choose_algorithms": ["tiles"], "fuse_separable": ["separable"]}
    rewritten, count = 0, 24 if name in only else 60
    for _ in range(count):
        kind = random.pick(*only.get(name, ["matmul", "matmul", "separable"]))
        graph, x = layer(partial(any_graph, random, kind), SHAPES[kind]), random(*SHAPES[kind])
        x *= np.float32(random.pick(1, 1, 1e-6, 1e6))
        on, program = outcome(graph, precision, x)
        with monkeypatch.context() as patch:
            without(patch, name)
            off, plain_program = outcome(graph, precision, x)
            exact, _ = outcome(graph, "float32", x)
        assert (on is None) == (off is None)
        if on is None:
            continue
        rewritten += program != plain_program
        finite, share = np.isfinite(off), REWRITES[name]
        np.testing.assert_array_equal(on[~finite], off[~finite])
        on, off, exact = (each[finite].astype(float) for each in (on, off, exact))
        bound = share * np.abs(off).max(initial=1e-37)
        if precision == "int8" and not name.startswith("fuse"):
            # Other weights may round otherwise, but must be no further from float32's result.
            bound += 2 * np.abs(off - exact).max(initial=0)
        np.testing.assert_allclose(on, off, rtol=0, atol=bound)
    assert rewritten >= count // 8


def test_widening_late_changes_no_bit(random, monkeypatch):
    def write(b, x):
        levels, zero = (
            random.bytes(96, 64),
            random.bytes(*(along := random.pick((), (96, 1), (64,)))),
        )
        y = b.emit(operators.Dequantize(), levels, constant(random, *along), zero)
        moved = b.transpose(b.reshape(b.slice(y, 0, range(0, 96, 2)), (48, 8, 8)), (1, 0, 2))
        places = b.reshape(b.cast(b.apply("abs", x), np.dtype(np.int32)), (1, 8, 1))
        rows = b.emit(operators.Lookup(), b.reshape(y, (1, 96, 64)), places)
        return b.apply("mul", random.pick(moved, b.reshape(rows, (64, 8))), x)

    rewritten = 0
    for _ in range(24):
        graph, x = layer(write, (8,)), random(8, scale=9)
        on, program = outcome(graph, "float32", x)
        with monkeypatch.context() as patch:
            without(patch, "dequantise_late")
            off, plain_program = outcome(graph, "float32", x)
        rewritten += program != plain_program
        np.testing.assert_array_equal(on, off)
    assert rewritten >= 8


@pytest.mark.parametrize("product", [conv, matmul])
def test_splitting_a_quantised_product_changes_no_bit(random, monkeypatch, product):
    weight, along = ((130, 256, 3, 3), (130, 1, 1, 1)) if product is conv else ((900, 330), (330,))
    parameters = random.bytes(*weight), random(*along), random.bytes(*along)
    x, bias = (random(1, 256, 2, 3), [random(130)]) if product is conv else (random(3, 900), [])

    def write(b, x):
        return product(b, x, b.emit(operators.Dequantize(), *parameters), *bias)

    on, program = outcome(layer(write, x.shape), "float32", x)
    without(monkeypatch, "split_quantised_products")
    off, plain_program = outcome(layer(write, x.shape), "float32", x)
    assert program != plain_program
    np.testing.assert_array_equal(on, off)
