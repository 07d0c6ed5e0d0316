import asyncio
from dataclasses import replace

import grpc
import numpy as np
import onnx
import pytest

import neonrpc
from neonrpc._contract import abilities, graph, layers, operators
from neonrpc._contract.requests import Feed, Open, Reset, Run
from neonrpc._contract.tensors import BOOL, DTYPES, FLOAT16, FLOAT32, INT32, INT64, UINT8
from neonrpc._graph.builder import GraphBuilder
from neonrpc._runtime.made_up import made_up_inputs
from neonrpc._verify.random_graphs import WrittenGraph
from neonrpc._wire.methods import messages
from neonrpc._wire.schema import TRANSFER
from neonrpc._wire.writer import Writer
from onnx_models import make_model, node
from raw import streamed

each_type = pytest.mark.parametrize("dtype", DTYPES, ids=str)


@pytest.fixture(params=["local", "remote"])
def either(request):
    """Nothing here depends on the back end."""
    return neonrpc.local() if request.param == "local" else request.getfixturevalue("remote")


def same(got, expected):
    np.testing.assert_array_equal(got, expected, strict=True)


def refused(pattern):
    return pytest.raises(neonrpc.InvalidArgument, match=pattern)


def extremes(dtype, *shape):
    """Values that no narrower type holds, and float32 does not either where it is narrower."""
    if dtype == BOOL:
        return np.resize([True, False, False, True, True], shape)
    info = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    return np.resize(np.array([info.max, info.min, 0, info.max - 1, 1], dtype), shape)


def delay(dtype, shape=(3,), initial=None):
    """Gives the frame before."""
    builder = GraphBuilder()
    x, last = builder.new(shape, dtype), builder.new(shape, dtype)
    return WrittenGraph(builder.finish({"x": x}, {"last": (last, x, initial)}, {"y": last}))


def cast(source, result, shape=(3,)):
    builder = GraphBuilder()
    x = builder.new(shape, source)
    return WrittenGraph(builder.finish({"x": x}, {}, {"y": builder.cast(x, result)}))


def running_total():
    """Adds up 10, 20 or 30 for each token, and divides that."""
    builder = GraphBuilder()
    ids, divisor, total = (builder.new((2,), INT64) for _ in range(3))
    builder.name, table = "embed", np.array([10, 20, 30], INT64).reshape(1, 3, 1)
    rows = builder.emit(operators.Lookup(), table, builder.reshape(ids, (1, 2, 1)))
    builder.name = "sum"
    following = builder.exact("add", total, builder.reshape(rows, (2,)))
    builder.name = "share"
    outputs = {"y": builder.exact("div", following, divisor)}
    inputs, states = {"ids": ids, "by": divisor}, {"total": (total, following, None)}
    return WrittenGraph(builder.finish(inputs, states, outputs))


def tokens(*ids, by=(1, 1)):
    return {"ids": ids, "by": by}


def leading(shape, axis):
    """The first `count` of x along the axis, and all of x."""
    inputs = graph.Input("x", shape, "int32"), graph.Input("count", (), "int64")
    outputs = graph.Output("some", 0, 1, axis), graph.Output("all", 0)
    return WrittenGraph(
        graph.Graph(inputs, (graph.State("last", (), 1, None, "int64"),), outputs=outputs)
    )


@each_type
def test_calls_and_streams_keep_the_type(either, dtype):
    frames, initial = extremes(dtype, 9, 3), extremes(dtype, 4)[1:].copy()
    expected = np.concatenate([initial[None], frames])
    model = either.load(delay(dtype, initial=initial))
    y, state = model(frames[0].tolist())
    same(y, initial)
    same(model(frames[1], state)[0], frames[0])
    with model.stream() as stream:
        same(stream.state["last"], initial)
        same(np.array([stream.step(frame) for frame in frames]), expected[:-1])
        stream.reset()
        same(stream.feed(frames), expected[:-1])
        stream.reset({"last": frames[4].tolist()})
        same(np.array(list(stream.map(frames[5:]))), frames[4:-1])
        same(stream.state["last"], frames[-1])


@each_type
def test_lanes_keep_the_type(either, dtype):
    frames, initial = extremes(dtype, 2, 3, 3), np.ones(3, dtype)
    with either.load(delay(dtype, initial=initial)).stream(lanes=3) as stream:
        same(stream.feed(frames), np.stack([np.ones((3, 3), dtype), frames[0]]))
        stream.reset(lanes=[0])
        stream.reset({"last": frames[0, :1].tolist()}, lanes=[2])
        same(stream.state["last"], np.stack([initial, frames[1, 1], frames[0, 0]]))


@pytest.mark.parametrize("dtype", [FLOAT16, INT64, BOOL], ids=str)
def test_large_tensors_keep_the_type(remote, dtype):
    x = extremes(dtype, (5 << 20) // dtype.itemsize + 1)
    model = remote.load(delay(dtype, x.shape))
    y, state = model(x[::-1], {"last": x})
    assert (y.dtype, y.tobytes(), state["last"].tobytes()) == (
        dtype,
        x.tobytes(),
        x[::-1].tobytes(),
    )
    with model.stream({"last": x}) as stream:
        assert stream.step(x[::-1]).tobytes() == x.tobytes()


@pytest.mark.parametrize("shape", [(), (0,), (2, 0)], ids=str)
@pytest.mark.parametrize("dtype", [FLOAT32, INT64, BOOL], ids=str)
def test_scalars_and_empty_tensors(either, dtype, shape):
    x, model = np.ones(shape, dtype), either.load(delay(dtype, shape))
    y, state = model(x.tolist())
    same(y, np.zeros(shape, dtype))
    same(model(x, state)[0], x)
    for lanes in (None, 2):
        frame = np.stack([x, x]) if lanes else x
        with model.stream(lanes=lanes) as stream:
            for _ in range(4):
                stream.step(frame)
            stream.reset(stream.state)
            same(stream.feed([frame]), frame[None])
            same(stream.state["last"], frame)


def test_asyncio_keeps_the_type(server):
    x = extremes(INT64, 3)

    async def main():
        async with neonrpc.aio.connect(server.address) as device:
            model = await device.load(delay(INT64))
            async with model.stream({"last": x.tolist()}) as stream:
                return [y async for y in stream.map([[1, 2, 3.0], x])]

    same(np.array(asyncio.run(main())), np.array([x, [1, 2, 3]]))


@pytest.mark.parametrize(
    ("dtype", "given", "expected"),
    [
        ("int64", [2**53 + 1, 3.0, True], [2**53 + 1, 3, 1]),
        ("int64", np.array([-(2.0**63), 0, 2.0**62]), [-(2**63), 0, 2**62]),
        ("int32", np.array([1, 2, 3], ">u8"), [1, 2, 3]),
        ("int8", np.array([-128, 0, 127], np.float16), [-128, 0, 127]),
        ("bool", [1.0, 0, 1], [1, 0, 1]),
        ("bool", np.array([255, 0, 1], UINT8).view(BOOL), [1, 0, 1]),
        ("float16", [0.1, -np.inf, np.nan], [0.1, -np.inf, np.nan]),
        ("float32", np.array([0, 7, 255], UINT8), [0, 7, 255]),
    ],
)
def test_what_loses_nothing_is_converted(either, dtype, given, expected):
    y = either.load(cast(np.dtype(dtype), np.dtype(dtype)))(given)
    assert (y.dtype, y.tobytes()) == (dtype, np.array(expected, dtype).tobytes())


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        *[("int64", x) for x in (3.5, np.nan, np.inf, 2.0**63, np.uint64(2**63), 2**70, "3")],
        *[("int32", x) for x in (2**31, np.float32(2**31), np.uint32(2**31))],
        *[("uint8", x) for x in (300, -1, np.int8(-1))],
        *[("bool", x) for x in (2, 0.5, np.nan)],
        *[("float16", x) for x in (65520.0, -(10**5))],
        ("int8", np.uint8(128)),
    ],
)
def test_what_would_be_lost_is_refused_by_name(dtype, value):
    ones, wrong = np.ones(3, dtype), np.array([value] * 3)
    with neonrpc.local().load(delay(np.dtype(dtype))).stream({"last": ones}) as stream:
        with refused("input 'x'"):
            stream.step(wrong)
        with refused("state 'last'"):
            stream.reset({"last": wrong})
        same(stream.state["last"], ones)


def test_the_server_holds_other_clients_to_the_types(remote):
    ones, twos = np.ones(3, BOOL), np.full(3, 2, UINT8).view(BOOL)
    model = remote.load(delay(BOOL))
    resident, settings = model._residents.only, model._settings
    with model.stream({"last": ones}) as stream:
        for wrong in (twos, np.ones(3, FLOAT32), np.ones(3, INT64)):
            with refused("input 'x' is"):
                resident.run(settings, Run(wrong))
            with refused("state 'last' is"):
                resident.run(settings, Run(ones, (wrong,)))
            with refused("state 'last' is"):
                resident.open_stream(settings, Open((wrong,)))
            for request in (Feed(wrong[None]), Reset((wrong,))):
                with refused("(input 'x'|state 'last') is"):
                    stream._transport.send(settings, request)
        same(stream.state["last"], ones)
    with refused("input 'x' is float32; expected float16"):
        remote.load(delay(FLOAT16))._residents.only.run(settings, Run(np.full(3, 1e9, FLOAT32)))


def test_other_layers_take_only_what_float32_holds(server, remote, random):
    layer = neonrpc.Expression("x + 1")
    resident, settings = remote.load(layer)._residents.only, remote._settings
    same(resident.run(settings, Run(np.array([-128], np.int8)))[0], np.array([-127], FLOAT32))
    request = Run(np.ones(1, INT32), model=layers.Model(layer._parts))
    with server.channel() as channel, pytest.raises(grpc.RpcError) as failure:
        streamed(channel, "Transfer", [Writer().write(TRANSFER, request)])
    assert failure.value.details() == "x is int32; expected float32"
    with refused("state is int32; expected float32"):
        gru = remote.load(random.gru(3, 4))._residents.only
        gru.run(settings, Run(random(1, 3), (np.ones(4, INT32),)))


def test_a_chain_is_exact_or_refuses(either):
    def chain(*parts):
        return either.load(neonrpc.Sequential(*parts))

    x, ids, add = extremes(INT64, 3), cast(INT64, INT64), neonrpc.Expression("x + 1")
    same(chain(neonrpc.Reshape((3,)), ids, ids, neonrpc.Reshape((3, 1)))([x.tolist()]), x[:, None])
    same(chain(cast(INT32, INT32), ids)([2**31 - 1] * 3), np.full(3, 2**31 - 1))
    same(chain(cast(BOOL, BOOL), add)([1, 0, 1]), np.array([2, 1, 2], FLOAT32))
    same(chain(add, cast(FLOAT16, FLOAT16))([0, 1, 2]), np.array([1, 2, 3], FLOAT16))
    with refused(r"layer 1 \(expression\): x is int64; expected float32"):
        chain(ids, add)(x)
    with refused(r"layer 1 \(graph\): input 'x' is float32; expected int64"):
        chain(add, ids)(x)
    with refused("input 'x' is int64; expected int32"):
        chain(ids, cast(INT32, INT32))(x)


def test_a_fault_in_the_data_names_its_node_and_spares_the_stream(either):
    model = either.load(running_total())
    faults = {
        "node 'embed': index 3 is out of range": tokens(0, 3),
        "node 'share': it divides an integer by 0": tokens(0, 1, by=(1, 0)),
    }
    with model.stream() as stream:
        for count, (message, frame) in enumerate(faults.items(), 1):
            assert stream.step(tokens(0, 2))["y"].tolist() == [10 * count, 30 * count]
            frames = {name: [(1, 1), (1, 1), frame[name]] for name in frame}
            for action, given in [(stream.step, frame), (stream.feed, frames)] + [
                (call, frame) for call in (model, model, model.bench)
            ]:
                with refused(message):
                    action(given)
        assert stream.state["total"].tolist() == [20, 60]


def test_a_map_stops_at_a_fault_in_the_data(either):
    with either.load(running_total()).stream() as stream:
        for count in (1, 2):
            results = stream.map([tokens(0, 1), tokens(0, 9), *[tokens(2, 2)] * 20])
            assert next(results)["y"].tolist() == [10 * count, 20 * count]
            with refused("index 9"):
                next(results)
            assert stream.state["total"].tolist() == [10 * count, 20 * count]


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_a_result_is_cut_to_its_length(either, axis):
    x, model = extremes(INT32, 4, 4), either.load(leading((4, 4), axis))
    frames = [{"x": x, "count": count} for count in (2, 2, 2, 0, 0, 0, 4, 1)]
    with model.stream() as stream:
        calls = [model(frame)[0] for frame in frames]
        for results in (calls, map(stream.step, frames), stream.map(frames)):
            for frame, result in zip(frames, results, strict=True):
                same(result["some"], x.take(range(frame["count"]), axis))
                same(result["all"], x)
        for count in (-1, 5):
            with refused(f"the length of output 'some' is {count}; expected 0 to 4"):
                stream.step({"x": x, "count": count})
        with refused("2 frames' results cannot be stacked"):
            stream.feed({"x": [x, x], "count": [2, 2]})
        assert stream.state == {"last": 1}
        assert stream.feed({"x": x[None][:0], "count": []})["some"].size == 0


def test_a_large_result_is_cut(remote):
    x = extremes(INT32, 2, 1 << 20)
    model = remote.load(leading(x.shape, 1))
    for count in (0, 3, 900_000):
        assert np.array_equal(model({"x": x, "count": count})[0]["some"], x[:, :count])


def test_nothing_takes_a_result_of_unknown_length(either):
    with refused("lanes cannot share it"):
        either.load(leading((4,), 0)).stream(lanes=2)
    outputs = (graph.Output("y", 0, 1),)
    one = graph.Graph((graph.Input("x", (4,)),), (), (np.array(2, INT64),), (), outputs)
    same(either.load(WrittenGraph(one))([1, 2, 3, 4]), np.array([1, 2], FLOAT32))
    with refused("output 'y' depends on the data, so no layer can follow it"):
        either.load(neonrpc.Sequential(WrittenGraph(one), neonrpc.Softmax()))


@pytest.mark.parametrize(("dtype", "value", "count"), [(INT32, -1, 0), (FLOAT16, np.inf, 2)])
def test_only_floats_count_as_not_finite(server, remote, dtype, value, count):
    def counted():
        samples = [each for each in server.samples() if "finite_" in each.name]
        return sum(each.value for each in samples if each.name.endswith("_total"))

    model, before = remote.load(delay(dtype)), counted()
    model([value] * 3)
    with model.stream() as stream:
        stream.step([value] * 3)
    assert counted() - before == count


def test_info_lists_the_protocols_operators_and_types(remote, run):
    info, (oneof,) = remote.info(), messages.Node.DESCRIPTOR.oneofs
    assert set(info.operators) == {field.name for field in oneof.fields}
    assert {f"DATA_TYPE_{name.upper()}" for name in (*info.dtypes, "int16")} == set(
        messages.DataType.keys()[1:]
    )
    assert ", ".join(abilities.OPERATORS) in run("info")[1]


def test_a_server_that_is_too_old_is_sent_nothing(remote, monkeypatch):
    info, transport = remote.info(), remote._transport
    older = replace(info, operators=("reshape", "exact"), dtypes=("float32",))
    with monkeypatch.context() as patch:
        patch.setattr(transport, "info", lambda settings: older)
        patch.setattr(transport._calls, "send", None)
        with pytest.raises(neonrpc.Error, match=r"too old .* operator lookup, the type int64;"):
            remote.load(running_total())
    assert remote.load(running_total())(tokens(0, 1))[0]["y"].tolist() == [10, 20]


def test_made_up_inputs_are_valid_and_vary():
    layer, random = running_total(), np.random.default_rng(0)
    frames = [made_up_inputs(layer.fixed, random) for _ in range(20)]
    assert {int(token) for frame in frames for token in frame["ids"]} == {0, 1, 2}
    assert all(frame["by"].all() for frame in frames)
    for dtype in DTYPES:
        x = made_up_inputs(delay(dtype, ()).fixed, random)["x"]
        assert (x.dtype, x.shape) == (dtype, ())


def test_a_chain_of_graphs_with_open_shapes_keeps_the_type(either):
    file = make_model([node("Identity", ["x"], ["y"])], {"x": ["n"]})
    for port in (*file.graph.input, *file.graph.output):
        port.type.tensor_type.elem_type = onnx.TensorProto.INT64
    layer = neonrpc.Graph.from_onnx(file)
    model = either.load(neonrpc.Sequential(neonrpc.Reshape((-1,)), layer, layer))
    with model.stream() as stream:
        for x in (extremes(INT64, 2, 3), extremes(INT64, 1, 4)):
            same(model(x.tolist()), x.ravel())
            same(stream.step(x.tolist()), x.ravel())


@pytest.mark.parametrize("count", [0, 1])
def test_a_result_is_cut_after_a_recurrent_layer(either, random, count):
    inputs, outputs = (graph.Input("x", (1, 4)),), (graph.Output("y", 0, 1),)
    cut = WrittenGraph(graph.Graph(inputs, (), (np.array(count, INT64),), (), outputs))
    model, x = either.load(neonrpc.Sequential(random.gru(3, 4), cut)), random(1, 3)
    with model.stream() as stream:
        same(y := stream.step(x[0]), model(x)[0])
    assert y.shape == (count, 4)
