"""What `local()` takes, a server takes, and both refuse the rest in the same words."""

import re
from pathlib import Path

import numpy as np
import pytest

import neonrpc
from neonrpc._contract import graph, operators, parts
from neonrpc._contract.layers import Model
from neonrpc._contract.requests import MAX_LENGTHS, Run
from neonrpc._wire.methods import MAX_MESSAGE_BYTES
from neonrpc._wire.reader import Reader
from neonrpc._wire.schema import TRANSFER
from neonrpc._wire.writer import Writer
from onnx_models import make_model, node

MANY = 5000
ONE = np.ones(1, np.float32)
NEG = operators.Apply("neg")


@pytest.fixture(params=["local", "remote"])
def either(request, remote):
    return neonrpc.local() if request.param == "local" else remote


def test_every_limit_is_in_the_docs(remote):
    text = (Path(__file__).parents[2] / "docs/limits.md").read_text()
    assert remote.info().limits == neonrpc.local().info().limits
    assert set(re.findall(r"^\| `([a-z_]+)` \|", text, re.M)) == set(remote.info().limits)


def test_a_concat_of_many_inputs(either):
    feeds = {f"x{i}": np.float32([i]) for i in range(MANY)}
    joined = make_model([node("Concat", list(feeds), ["y"], axis=0)], feeds)
    assert either.load(neonrpc.Graph.from_onnx(joined))(feeds)["y"].tolist() == [*range(MANY)]


def test_many_outputs_and_states(either):
    nodes = [node("Add", ["x", f"s{i}"], [f"t{i}"]) for i in range(MANY)]
    nodes += [node("Neg", [f"t{i}"], [f"y{i}"]) for i in range(MANY)]
    state = {f"s{i}": np.float32([i]) for i in range(MANY)}
    file = make_model(nodes, {"x": ONE} | state, outputs=[each.output[0] for each in nodes])
    layer = neonrpc.Graph.from_onnx(file, state={f"s{i}": f"t{i}" for i in range(MANY)})
    with either.load(layer) as model, model.stream(state) as stream:
        for outputs, after in (model(ONE, state), (stream.step(ONE), stream.state)):
            assert np.concatenate(outputs).tolist() == [-1 - i for i in range(MANY)]
            assert [after[name][0] for name in state] == [1 + i for i in range(MANY)]


def test_many_lanes_to_reset(either, random):
    with either.load(random.gru(2, 3)).stream(lanes=2) as stream:
        stream.step(random(2, 2))
        stream.reset(lanes=[1] * MANY)
        assert stream.state[0].any(1).tolist() == [True, False]


def outcome(use, device):
    try:
        return np.asarray(use(device)).tolist()
    except neonrpc.Error as error:
        return type(error), str(error)


def variables(count):
    return {f"v{i}": ONE for i in range(count)}


def described(nodes, outputs=1):
    return graph.Graph((graph.Input("x", (1,)),), (), (), nodes, (graph.Output("y", 1),) * outputs)


def loading(*graphs):
    layer = neonrpc.Layer()
    layer._parts = graphs
    return lambda device: device.load(layer)(ONE)


def resetting(count):
    gru = neonrpc.GRU([[1]] * 3, [[1]] * 3, gate_order="zrn", reset_after=True)
    return lambda device: device.load(gru).stream(lanes=2).reset(lanes=[0] * count)


def negations(count, name=""):
    return (graph.Node(name=name, inputs=(0,), operator=NEG),) * count


def joining(count):
    return (graph.Node(inputs=(0,) * count, operator=operators.Concat(0)),)


@pytest.mark.parametrize(
    "use",
    [
        lambda device: device.evaluate("v1", **variables(MANY)),
        lambda device: device.load(neonrpc.Expression("x*v1", **variables(MANY)))(ONE),
        lambda device: device.load(neonrpc.Transpose(range(MANY)))(ONE),
        lambda device: device.load(neonrpc.Reshape([1] * MANY))(ONE),
        lambda device: device.load(neonrpc.Sequential(*[neonrpc.Softmax()] * MANY)),
        lambda device: device.evaluate("x" * 20_000, x=ONE),
        lambda device: device.load(neonrpc.Expression("x" * 20_000)),
        loading(described(negations(1, "n" * parts.MAX_TEXT_BYTES))),
    ],
)
def test_long_lists_and_texts_fare_alike(remote, use):
    assert outcome(use, remote) == outcome(use, neonrpc.local())


@pytest.mark.parametrize(
    ("use", "limit"),
    [
        (lambda device: device.evaluate("v1", **variables(40_000)), parts.MAX_PARTS),
        (lambda device: device.evaluate("x", **{"x" * 20_000: ONE}), parts.MAX_TEXT_BYTES),
        (resetting(parts.MAX_NUMBERS + 1), parts.MAX_NUMBERS),
        (loading(described(joining(parts.MAX_NUMBERS))), parts.MAX_NUMBERS),
        (loading(*[described(negations(16_000))] * 3), parts.MAX_PARTS),
        (loading(described(negations(1), parts.MAX_PORTS)), parts.MAX_PORTS),
        (loading(described(negations(1, "é" * 9000))), parts.MAX_TEXT_BYTES),
        (loading(described(negations(1000, "n" * 9000))), parts.MAX_TOTAL_TEXT_BYTES),
    ],
)
def test_both_refuse_what_is_past_a_limit(either, use, limit):
    with pytest.raises(neonrpc.LimitExceeded, match=f"limit.* is {limit}$"):
        use(either)


def largest_model():
    count = (parts.MAX_PARTS - 7) // 4
    pool = operators.Pool(True, (2, 2), (2, 2), (2, 2), (-1,) * 4, True, True)
    name = "n" * (parts.MAX_TOTAL_TEXT_BYTES // (4 * count))
    inputs = (-1,) * (parts.MAX_NUMBERS // (2 * count) - 10)
    nodes = (graph.Node(name=name, inputs=inputs, operator=pool, weights=name),) * count
    return Run(ONE, model=Model((described(nodes),) * 2))


def largest_call():
    deepest = np.ones((1,) * 16, np.float32)
    return Run(deepest, (deepest,) * parts.MAX_PORTS, (1,) * MAX_LENGTHS)


@pytest.mark.parametrize("largest", [largest_model, largest_call])
def test_the_wire_carries_all_that_the_limits_allow(largest):
    request = largest()
    if request.model:
        parts.check_model(request.model)
    data = Writer().write(TRANSFER, request)
    assert len(data) < MAX_MESSAGE_BYTES
    assert Writer().write(TRANSFER, Reader(defers=True).read(TRANSFER, data)) == data
