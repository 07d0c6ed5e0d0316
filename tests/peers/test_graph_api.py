"""What a user does with a graph."""

import asyncio
import warnings

import numpy as np
import onnx
import pytest
import torch
from onnx import helper

import neonrpc
from arrays import assert_close
from onnx_models import check, make_graph, make_model, node
from servers import Server, free_port

from_onnx = neonrpc.Graph.from_onnx
# A running total, with open shapes.
TOTAL = make_model(
    [node("Add", ["x", "sum"], ["next"]), node("Neg", ["next"], ["y"])],
    {"x": ["batch", 3], "sum": ["batch", 3]},
    outputs=["next", "y"],
)
TWO = make_model(
    [node("Sub", ["a", "b"], ["inner"]), node("Relu", ["inner"], ["p"]), node("Neg", ["a"], ["q"])],
    {"a": [2], "b": [2]},
    outputs=["q", "p"],
)


def total(**options):
    return from_onnx(TOTAL, state={"sum": "next"}, **options)


def test_arrays_tuples_and_dicts(device):
    named = device.load(from_onnx(TWO))({"b": [1, 1], "a": np.float64([3, 9, 0])[::2]})
    assert {name: y.tolist() for name, y in named.items()} == {"q": [-3, 0], "p": [2, 0]}
    q, p = device.load(from_onnx(TWO, constants={"b": [1, 1]}))([3, 0])
    assert (q.tolist(), p.tolist()) == ([-3, 0], [2, 0])
    assert device.load(from_onnx(TWO, outputs=["q"]))([3, 0]).tolist() == [-3, 0]
    assert list(device.load(from_onnx(TWO, outputs="inner"))({"a": q, "b": q})) == ["inner"]
    with pytest.raises(neonrpc.InvalidArgument, match="dict of 'a', 'b'"):
        device.load(from_onnx(TWO))([1, 2])


@pytest.mark.parametrize("shapes", [None, {"x": (2, 3)}])
def test_state(device, random, shapes):
    model, frames = device.load(total(shapes=shapes)), random(5, 2, 3)
    y, state = model(frames[0])
    y, state = model(frames[1], state)
    assert_close(y, -frames[:2].sum(0))
    with model.stream(state) as stream:
        assert_close(stream.step({"x": frames[2]})["y"], -frames[:3].sum(0))
        assert_close(stream.feed(frames[3:]), -frames.cumsum(0)[3:])
        with pytest.raises(neonrpc.InvalidArgument, match=r"'x' has shape \(2, 4\).*, 3\)"):
            stream.step(random(2, 4))
        assert_close(stream.state["sum"], frames.sum(0))
        stream.reset()
        assert_close(stream.step(frames[0]), -frames[0])


def test_open_shapes_follow_each_call(device, random):
    model = device.load(total())
    for batch in [*range(12), 1]:
        x = random(batch, 3)
        assert_close(model(x)[0], -x)


def test_a_state_starts_from_its_stored_default(device):
    file = make_model(
        TOTAL.graph.node, {"x": [1], "sum": [1]}, {"sum": np.float32([5])}, ["next", "y"]
    )
    assert device.load(from_onnx(file, state={"sum": "next"}))([1])[0] == -6


def test_in_a_chain(device, random):
    weight, x = random(4, 3), random.bytes(6, 2, 4)
    chain = neonrpc.Sequential(neonrpc.Dense(weight), total(), neonrpc.Expression("2*x"))
    with device.load(chain).stream() as stream:
        assert_close(stream.feed(x), -2 * (x @ weight).cumsum(0), 1e-3)
        assert list(stream.state[0]) == ["sum"]
    ends = from_onnx(TWO, constants={"b": [0, 0]})
    assert len(device.load(neonrpc.Sequential(neonrpc.Softmax(), ends))([1, 2])) == 2
    with pytest.raises(neonrpc.InvalidArgument, match="put it last"):
        neonrpc.Sequential(ends, neonrpc.Softmax())


def test_uint8_may_move_before_its_cast(remote, random):
    nodes = [node("Transpose", ["x"], ["t"]), node("Cast", ["t"], ["y"], to=onnx.TensorProto.FLOAT)]
    feeds = {"x": random.bytes(3, 5)}
    check(remote, make_model(nodes, feeds), feeds)
    with pytest.raises(neonrpc.InvalidArgument, match=r"uint8, which cannot hold 0\.5"):
        remote.load(from_onnx(make_model(nodes, feeds)))(np.full((3, 5), 0.5))


def test_local_functions_take_their_callers_attributes(remote, random):
    leaky = node("LeakyRelu", ["v"], ["w"])
    leaky.attribute.append(
        helper.make_attribute_ref("alpha", onnx.AttributeProto.FLOAT, ref_attr_name="slope")
    )
    function = helper.make_function(
        "own", "F", ["v"], ["w"], [leaky], [helper.make_opsetid("", 17)], ["slope"]
    )
    nodes = [
        node("F", ["x"], ["v"], domain="own", slope=0.5),
        node("F", ["v"], ["y"], domain="own"),
    ]
    feeds = {"x": random(9)}
    check(remote, make_model(nodes, feeds, functions=[function]), feeds)


def test_a_branch_that_is_not_taken_may_hold_anything(remote):
    branches = {
        "then_branch": make_graph([node("Neg", ["x"], ["a"])]),
        "else_branch": make_graph([node("Det", ["x"], ["b"])]),
    }
    nodes = [
        node("Size", ["x"], ["n"]),
        node("Less", ["n", "three"], ["c"]),
        node("If", ["c"], ["y"], **branches),
    ]
    model = remote.load(from_onnx(make_model(nodes, {"x": [None]}, {"three": np.int64(3)})))
    assert model([1, 2]).tolist() == [-1, -2]
    with pytest.raises(neonrpc.InvalidArgument, match="Det 'b'"):
        model([1, 2, 3])


def test_a_long_chain_needs_no_deep_stack(remote):
    nodes = [node("Neg", [f"t{i}"], [f"t{i + 1}"]) for i in range(5001)]
    assert remote.load(from_onnx(make_model(nodes, {"t0": [1]})))([2]) == -2


def test_printing():
    assert str(total(shapes={"x": (2, 3)})).splitlines() == [
        "Graph",
        "  input    x (2, 3)",
        "  output   y (2, 3)",
        "  state    sum (2, 3) from next",
        "  nodes    2: Add 1, Neg 1",
        "  weights  0 bytes",
    ]
    assert "x (batch, 3)" in str(total())


def test_asyncio(server):
    async def use():
        async with (
            await neonrpc.aio.connect(server.address) as device,
            await device.load(total()) as model,
            model.stream() as stream,
        ):
            return await asyncio.gather(*(stream.step([[1, 2, 3]]) for _ in range(3)))

    assert [y[0, 0] for y in asyncio.run(use())] == [-1, -2, -3]


def test_eviction_restart_and_close(random):
    def large():
        stored = {"w": random(1024, 1536)}
        return from_onnx(make_model([node("MatMul", ["x", "w"], ["y"])], {"x": [1, 1024]}, stored))

    address, x = f"127.0.0.1:{free_port()}", random(1, 1024)
    flags = "--listen", address, "--memory-budget", "16MiB"
    with neonrpc.connect(address) as device:
        with Server(*flags) as server:
            first = device.load(large())
            expected = first(x)
            device.load(large()), device.load(large())
            assert server.metric("model_evictions_total") > 0
            assert_close(first(x), expected, 0)
        with Server(*flags) as server:
            with first:
                assert_close(first(x), expected, 0)
            assert server.metric("models_resident_bytes") == 0
            wide = make_model(
                [
                    node("Expand", ["x", "s"], ["t"]),
                    node("Softmax", ["t"], ["u"]),
                    node("ReduceMax", ["u"], ["y"]),
                ],
                {"x": [1]},
                {"s": np.int64([4096, 4096])},
            )
            with pytest.raises(neonrpc.LimitExceeded, match="memory-budget"):
                device.load(from_onnx(wide))([1])


@pytest.mark.parametrize("dynamo", [False, True])
def test_masks_and_picks_as_pytorch_writes_them(remote, random, dynamo, tmp_path):
    class Picks(torch.nn.Module):
        def forward(self, x):
            future = torch.ones(5, 5, dtype=torch.bool).triu(1)
            weights = (x @ x.transpose(1, 2)).masked_fill(future, -torch.inf).softmax(-1)
            y = torch.nn.functional.interpolate(weights @ x, 9, mode="linear")
            return torch.nn.functional.mish(y[:, [3, 1, 1]])

    x = random(2, 5, 4)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the exporters' own
        torch.onnx.export(
            Picks().eval(), (torch.from_numpy(x),), tmp_path / "m.onnx", dynamo=dynamo
        )
    y = remote.load(neonrpc.Graph.from_onnx(tmp_path / "m.onnx"))(x)
    np.testing.assert_allclose(y, Picks()(torch.from_numpy(x)), atol=1e-5)
