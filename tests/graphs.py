"""Small graphs as they travel, and what the compiler makes of them."""

from types import SimpleNamespace

from neonrpc._contract import layers, operators
from neonrpc._contract.tensors import FLOAT32, TensorType
from neonrpc._graph.builder import GraphBuilder
from neonrpc._verify.random_graphs import WrittenGraph
from neonrpc_server.backend import native
from neonrpc_server.compiler import passes
from neonrpc_server.compiler.constants import ConstantCache
from neonrpc_server.compiler.emit import store_constants
from neonrpc_server.compiler.front_end.builder import FrontEnd
from neonrpc_server.compiler.front_end.chain import Chain
from neonrpc_server.compiler.front_end.graphs import read_graph
from neonrpc_server.compiler.target import Meter, Target
from neonrpc_server.limits import Limits


def written(write, *shapes):
    """write(builder, *inputs) gives the output, or a tuple of them."""
    builder = GraphBuilder()
    inputs = {f"x{index}": builder.new(shape) for index, shape in enumerate(shapes)}
    made = write(builder, *inputs.values())
    outputs = {f"y{index}": y for index, y in enumerate(made if type(made) is tuple else [made])}
    return builder.finish(inputs, {}, outputs)


def layer(write, *shapes):
    return WrittenGraph(written(write, *shapes))


def conv(builder, x, weight, *bias, stride=1, groups=1):
    padding = tuple(extent // 2 for extent in weight.shape[2:] * 2)
    return builder.emit(
        operators.Convolve((stride,) * 2, (1, 1), padding, groups), x, weight, *bias
    )


def matmul(builder, a, b):
    return builder.emit(operators.MatMul(), a, b)


def target(**options):
    payer = SimpleNamespace(context=native.Context(1), reserve=lambda size: 0, hold=lambda all: 0)
    return Target(Meter(payer, Limits()), **options)


def after(last_pass, write, *shapes, **options):
    """The typed graph, once the passes up to that one have run."""
    order, goal = passes.AT_LOAD + passes.FOR_A_SHAPE, target(**options)
    graph = read_graph(FrontEnd(goal, ConstantCache()), written(write, *shapes))
    return passes.run_passes(order[: order.index(last_pass) + 1], graph, goal)


def of_chain(chain, shape, **options):
    """A chain's graph after all the passes."""
    goal, cache = target(**options), ConstantCache()
    builder = FrontEnd(goal, cache)
    loaded = Chain(builder, layers.Model(chain._parts))
    store_constants(loaded.constants, builder.nodes, goal, cache)
    graph, _ = loaded.graph(goal, [TensorType(FLOAT32, shape)])
    return passes.run_passes(passes.FOR_A_SHAPE, graph, goal)


def running(graph, kind=None):
    """The nodes that are not constant."""
    nodes = [node for node in graph.nodes if not node.outputs[0].is_constant]
    return [node for node in nodes if kind in (None, type(node.operator).__name__)]


def kinds(graph):
    return [type(node.operator).__name__ for node in running(graph)]


def gelu(b, x):
    erf = b.emit(operators.Activation("erf"), b.apply("div", x, 2**0.5))
    return b.apply("mul", b.apply("mul", x, b.apply("add", erf, 1.0)), 0.5)


def layer_norm(centres, affine, b, x):
    if centres:
        x = b.apply("sub", x, b.reduce("mean", x, [-1]))
    variance = b.reduce("mean", b.apply("mul", x, x), [-1])
    y = b.apply("div", x, b.apply("sqrt", b.apply("add", variance, 1e-5)))
    for function, vector in zip(("mul", "add"), affine, strict=False):
        y = b.apply(function, y, vector)
    return y


def attention(b, queries, keys, values, *mask):
    rank = len(keys.shape)
    scores = matmul(b, queries, b.transpose(keys, (*range(rank - 2), rank - 1, rank - 2)))
    scores = b.apply("div", scores, keys.shape[-1] ** 0.5)
    scores = b.apply("add", scores, *mask) if mask else scores
    return matmul(b, b.emit(operators.Softmax(-1), scores), values)
