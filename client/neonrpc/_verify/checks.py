"""Every kernel's trial for `neonrpc check`: seeded inputs, and the errors of a device's answers."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from .._contract.operators import Activation
from .._contract.tensors import Array
from .._device import Device
from .._graph.builder import GraphBuilder
from .._layers.feedforward import Conv2d, Crop, Dense, Expression, Transpose
from .._layers.layer import Sequential
from .._layers.recurrent import GRU, LSTM
from . import reference
from .graph_reference import CURVES, run_graph
from .random_graphs import RandomGraph, WrittenGraph
from .random_typed_graphs import RandomTypedGraph, any_values, is_same
from .reference import ACTIVATIONS, FUNCTIONS, relative_error, ulp_error, wide

Errors = Iterator[float]
_EDGES = (1, 3, 4, 5, 8, 15, 16, 17, 33, 65)  # around a vector, a panel and a group of vectors
_THREADED = 150_000  # elements
_ARITY = dict.fromkeys(("add", "sub", "mul", "div", "pow", "minimum", "maximum"), 2) | {"fma": 3}
_POSITIVE = [0, 1e-45, 1.1754942e-38, 1e-20, 0.5, 1, 2, 3, 88.7, 89, 104, 1e10, 3.4e38, np.inf]
_SPECIAL = np.array([np.nan, *_POSITIVE, *np.negative(_POSITIVE)], np.float32)


class Check(NamedTuple):
    name: str
    bound: float
    unit: str  # "ULP", "levels", wrong "results", or "relative" to the largest exact value
    errors: Callable[["Trial"], Errors]


class Trial:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._load = partial(device.load, name="neonrpc check")  # the metrics keep few names
        self._random = np.random.default_rng(0)

    def _normal(self, *shape: int, scale: float = 1) -> Array:
        return np.asarray(scale * self._random.standard_normal(shape), np.float32)

    def _operands(self, arity: int) -> Iterator[list[Array]]:
        yield [axis.ravel() for axis in np.meshgrid(*[_SPECIAL] * arity)]
        yield list(self._random.integers(0, 2**32, (arity, 20_000), np.uint32).view(np.float32))
        for count in (0, *_EDGES, _THREADED):
            yield list(self._normal(arity, count, scale=4))
        yield [self._normal(*shape) for shape in [(5, 1, 17), (3, 1), ()][:arity]]

    def function(self, name: str) -> Errors:
        for operands in self._operands(_ARITY.get(name, 1)):
            yield _function_error(name, getattr(self._device, name)(*operands), operands)

    def sincos(self) -> Errors:
        for operands in self._operands(1):
            for name, got in zip(("sin", "cos"), self._device.sincos(*operands), strict=True):
                yield _function_error(name, got, operands)

    def evaluate(self) -> Errors:
        for count in (*_EDGES, _THREADED):
            x = self._normal(3, count)
            got = self._device.evaluate("a*exp(-b*b) + tanh(c)", a=x[0], b=x[1], c=x[2])
            a, b, c = wide(*x)
            yield relative_error(got, a * np.exp(-b * b) + np.tanh(c))

    def add_bias(self) -> Errors:
        for width in _EDGES:
            x, bias, start = self._normal(3, width), self._normal(width), width // 3
            exact = x + bias.astype(float) * (np.arange(width) >= start)
            yield _worst_ulp(self._device.add_bias(x, bias, start), exact, True)

    def dense(self) -> Errors:
        shapes = [(rows, size, 70 - size) for rows, size in product((1, 2, 7), _EDGES)]
        for rows, depth, columns in [*shapes, (0, 3, 3), (130, 260, 250)]:
            x, weight = self._normal(rows, depth), self._normal(depth, columns)
            bias = self._normal(columns)
            exact = x.astype(float) @ weight + bias
            yield relative_error(self._device.dense(x, weight, bias), exact)
            yield relative_error(self._load(Dense(weight, bias))(x), exact)

    def narrow_dense(self, precision: str) -> Errors:
        for depth, columns in [(128, 128), (33, 500), (515, 33), (257, 65), (4200, 40)]:
            weight, bias = self._normal(depth, columns), self._normal(columns)
            with self._load(Dense(weight, bias), precision=precision) as model:
                for rows in (1, 2, 3, 5, 7, 38):
                    x = self._normal(rows, depth) + np.float32(rows % 3)
                    exact = reference.narrow_product(x, weight, precision) + bias
                    yield relative_error(model(x), exact)

    def softmax(self) -> Errors:
        for size, axis in product(_EDGES, (0, -1)):
            x = self._normal(size, size + 2, scale=5) + 1000
            x[0, 0] = -np.inf if size > 1 else 0
            yield relative_error(self._device.softmax(x, axis), reference.softmax(x, axis))

    def gru_step(self) -> Errors:
        for index, (gate, squash, origin) in enumerate(product(ACTIVATIONS, ACTIVATIONS, (0, 1))):
            batch, size = 1 + index % 3, _EDGES[index % len(_EDGES)]
            arrays = [self._normal(batch, 3 * size), self._normal(batch, size)]
            arrays += [self._normal(size, count * size, scale=size**-0.5) for count in (2, 1)]
            arrays.append(self._normal(3 * size))
            rules: Any = {"origin_mode": origin, "gate_activation": gate, "activation": squash}
            got = self._device.gru_step(*arrays, **rules, return_gates=True)
            yield from map(relative_error, got, reference.gru_step(*arrays, **rules))

    def lstm_step(self) -> Errors:
        for size, batch in product(_EDGES, (1, 3)):
            arrays = [self._normal(batch, 4 * size), *self._normal(2, batch, size)]
            arrays += [self._normal(size, 4 * size, scale=size**-0.5), self._normal(4 * size)]
            rules: Any = {"peepholes": self._normal(3, size), "cell_clip": 0.8} if batch > 1 else {}
            got = self._device.lstm_step(*arrays, **rules)
            yield from map(relative_error, got, reference.lstm_step(*arrays, **rules))

    def recurrent(self, kind: type[GRU | LSTM], **rules: Any) -> Errors:
        order, formula = (
            ("zrn", reference.gru_cell) if kind is GRU else ("gifo", reference.lstm_cell)
        )
        for size, batch in [*zip(_EDGES, (1, 2, 7) * 4, strict=False), (128, 8)]:
            rows, x = len(order) * size, self._normal(6, batch, size + 1)
            weights = [self._normal(rows, n, scale=n**-0.5) for n in (size + 1, size)]
            weights += list(self._normal(2, rows, scale=0.3))
            exact = np.zeros((len(x), batch, size))
            for sequence in range(batch):
                state = [np.zeros(size)] * (1 if kind is GRU else 2)
                for step, frame in enumerate(wide(*x[:, sequence])):
                    state = formula(frame, state, *weights, **rules)
                    exact[step, sequence] = state[0]
            model = self._load(kind(*weights, gate_order=order, **rules))
            yield relative_error(model(x)[0], exact)
            with model.stream() as stream:
                yield relative_error(np.stack([stream.step(x[0]), *stream.feed(x[1:])]), exact)

    def interpolate(self, mode: str, as_bytes: bool = False) -> Errors:
        sizes = [((1, 1), (2, 2)), ((4, 4), (60, 60)), ((5, 7), (1, 1)), ((33, 65), (17, 16))]
        sizes += [((15, 17), (16, 33)), ((200, 310), (150, 333))]
        variants: list[Any] = [{}, {"align_corners": True}, {"antialias": mode != "nearest"}]
        for (image, size), layout, rules in product(sizes, ("CHW", "HWC"), variants):
            shape = (3, *image) if layout == "CHW" else (*image, 3)
            x = self._random.integers(0, 256, shape, np.uint8) if as_bytes else self._normal(*shape)
            got = self._device.interpolate(x, size, mode=mode, layout=layout, **rules)
            exact = reference.interpolate(x, size, layout, mode=mode, **rules)
            yield reference.level_error(got, exact) if as_bytes else relative_error(got, exact)

    def winograd_weights(self) -> Errors:
        for tile, outputs in product((2, 4, 6), _EDGES):
            weight = self._normal(3, 3, 5, outputs)
            got = self._device.winograd_weights(weight, tile=tile)
            yield relative_error(got, reference.winograd_weights(weight, tile))

    def conv2d(self, algorithm: str) -> Errors:
        shapes = [(1, 1, 1), (3, 5, 7), (17, 15, 13), (16, 33, 6), (32, 32, 30)]
        kernels = [(3, 1), (1, 1), (5, 2)] if algorithm == "direct" else [(3, 1)]
        for (inputs, outputs, side), (kernel, stride) in product(shapes, kernels):
            x, bias = self._normal(2, inputs, side, side + 3), self._normal(outputs)
            weight, padding = self._normal(outputs, inputs, kernel, kernel), kernel // 2
            layer = Conv2d(weight, bias, stride=stride, padding=padding, algorithm=algorithm)
            exact = reference.conv2d(x, weight, bias, (stride, stride), padding)
            yield relative_error(self._load(layer)(x), exact)

    def rearrange(self) -> Errors:
        for width in _EDGES:
            x = self._random.integers(0, 256, (6, width + 2, 3), np.uint8)
            crop, halve = Crop((4, width), (1, 2), layout="HWC"), Expression("x/2")
            chain = Sequential(crop, Transpose((2, 0, 1)), halve, Transpose((0, 2, 1)))
            yield _worst_ulp(self._load(chain)(x), x[1:5, 2:].transpose(2, 1, 0) / 2, True)

    def curves(self) -> Errors:
        for (kind, formula), count in product(CURVES.items(), (3, 17, 1000)):
            writer, x = GraphBuilder(), self._normal(count, scale=3)
            given = writer.new(x.shape)
            y = writer.emit(Activation(kind, 0.25, 0.5), given)
            model = self._load(WrittenGraph(writer.finish({"x": given}, {}, {"y": y})))
            yield relative_error(model(x), formula(x.astype(float), 0.25, 0.5))

    def graphs(self, count: int = 40) -> Errors:
        for _ in range(count):
            graph = RandomGraph(self._random).write(12)
            x, state = self._normal(2, *graph.inputs[0].shape)
            with self._load(WrittenGraph(graph)) as model:
                outputs, final = model(x, {"state": state})
            for got, exact in zip(
                [*outputs, final["state"]], run_graph(graph, [x, state]), strict=True
            ):
                yield relative_error(got, exact, least=1)

    def typed_graphs(self, count: int = 60) -> Errors:
        for _ in range(count):
            graph = RandomTypedGraph(self._random).write(8)
            x, state = (any_values(self._random, t.dtype, t.shape) for t in graph.fed_types())
            with self._load(WrittenGraph(graph)) as model:
                outputs, final = model(x, {"state": state})
            pairs = zip([*outputs, final["state"]], run_graph(graph, [x, state]), strict=True)
            yield sum(not is_same(got, exact) for got, exact in pairs)


def _worst_ulp(got: Array, exact: Array, correctly_rounded: bool) -> float:
    if got.shape != exact.shape:
        return np.inf
    return float(ulp_error(got, exact, correctly_rounded).max(initial=0))


def _function_error(name: str, got: Array, operands: list[Array]) -> float:
    formula, bound = FUNCTIONS[name]
    with np.errstate(all="ignore"):
        exact = np.asarray(formula(*wide(*operands)))
    error = _worst_ulp(got, exact, bound == 0)
    # NumPy leaves the sign of minimum(0, -0) to the processor.
    if error == np.inf or name in ("minimum", "maximum"):
        return error
    return np.inf if (np.signbit(got) != np.signbit(exact))[exact == 0].any() else error


def _relative(name: str, errors: Callable[..., Errors], bound: float = 1e-5, **rules: Any) -> Check:
    return Check(name, bound, "relative", partial(errors, **rules))


CHECKS = [
    *(
        Check(name, bound, "ULP", partial(Trial.function, name=name))
        for name, (_, bound) in FUNCTIONS.items()
    ),
    Check("sincos", FUNCTIONS["sin"][1], "ULP", Trial.sincos),
    Check("add_bias", 0, "ULP", Trial.add_bias),
    *(
        _relative(name, getattr(Trial, name))
        for name in ("evaluate", "dense", "softmax", "gru_step", "lstm_step", "winograd_weights")
    ),
    *(
        check
        for mode in ("nearest", "bilinear", "bicubic")
        for check in (
            _relative(f"interpolate {mode}", Trial.interpolate, mode=mode),
            Check(
                f"interpolate {mode} uint8",
                0 if mode == "nearest" else 1,
                "levels",
                partial(Trial.interpolate, mode=mode, as_bytes=True),
            ),
        )
    ),
    _relative("GRU reset after", Trial.recurrent, kind=GRU, reset_after=True),
    _relative("GRU reset before", Trial.recurrent, kind=GRU, reset_after=False),
    _relative("LSTM", Trial.recurrent, kind=LSTM),
    *(
        _relative(f"Conv2d {algorithm}", Trial.conv2d, bound, algorithm=algorithm)
        for algorithm, bound in (
            ("direct", 1e-5),
            ("winograd2", 1e-5),
            ("winograd4", 2e-5),
            ("winograd6", 5e-5),
        )
    ),
    Check("Crop and Transpose", 0, "ULP", Trial.rearrange),
    *(
        _relative(f"Dense {name}", Trial.narrow_dense, precision=name)
        for name in ("float16", "int8")
    ),
    _relative("activations of graphs", Trial.curves, 1e-6),
    _relative("random graphs", Trial.graphs, 1e-4),
    Check("integers, masks and indices", 0, "results", Trial.typed_graphs),
]
