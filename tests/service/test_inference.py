"""The Open Inference Protocol, through NVIDIA's client and its own generated messages."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from tritonclient import grpc as triton
from tritonclient.grpc import service_pb2, service_pb2_grpc

import neonrpc
from arrays import Random
from inference import infer
from layer_kinds import arrays_in, every_kind, jpeg, square_detector
from neonrpc._wire.writer import field_head
from onnx_models import make_model, node, port
from servers import Server, wait_for

KINDS = every_kind(Random(0))
TYPES = {"BOOL": bool, "UINT8": "u1", "INT8": "i1", "INT32": "i4", "INT64": "i8", "FP32": "f4"}
LISTS = {"BOOL": "bool", "UINT8": "uint", "INT64": "int64", "FP32": "fp32"}
CHAINS = {
    "classifier": neonrpc.Sequential(
        neonrpc.Conv2d(np.ones((2, 3, 3, 3))),
        neonrpc.Reshape((0, -1)),
        neonrpc.Dense(np.ones((72, 5))),
        neonrpc.TopK(2),
    ),
    "prepare": neonrpc.Sequential(
        neonrpc.Interpolate(9, layout="NHWC"),
        neonrpc.Crop(8, layout="NHWC"),
        neonrpc.Transpose((0, 3, 1, 2)),
        neonrpc.Expression("x - mean", mean=np.ones((3, 1, 1))),
    ),
}
ONE = np.ones(1, np.float32)


def summer(step=1):
    nodes = [node("Mul", ["x", "step"], ["add"]), node("Add", ["total", "add"], ["next"])]
    nodes += [node("Identity", ["next"], ["sum"]), node("Neg", ["x"], ["minus"])]
    ports, outputs = {"x": [1], "total": [1]}, ["sum", "minus", "next"]
    model = make_model(nodes, ports, {"step": np.float32([step])}, outputs)
    return neonrpc.Graph.from_onnx(model, state={"total": "next"})


def mirror():
    """Gives back an input of each type."""
    inputs = {name: np.zeros(2, dtype) for name, dtype in (TYPES | {"FP16": "f2"}).items()}
    nodes = [node("Identity", [name], [f"{name}_out"]) for name in inputs]
    model = make_model(nodes, inputs)
    del model.graph.output[:]
    model.graph.output.extend(port(f"{name}_out", x) for name, x in inputs.items())
    return neonrpc.Graph.from_onnx(model)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    layers = {name: layer for name, (layer, _) in KINDS.items()}
    for name, layer in (
        layers | CHAINS | {"sum": summer(), "mirror": mirror(), "boxes": square_detector()}
    ).items():
        layer.save(folder / f"{name}.neonrpc")
    return folder


@pytest.fixture(scope="module")
def board(folder):
    with Server("--models", folder, "--max-streams", 4, "--max-tensor", "8MiB") as server:
        yield server


@pytest.fixture
def client(board):
    with triton.InferenceServerClient(board.address) as connected:
        yield connected
    wait_for(board.is_idle)


@pytest.fixture
def stub(board):
    with board.channel() as channel:
        yield service_pb2_grpc.GRPCInferenceServiceStub(channel)


def refused(code, match):
    return pytest.raises(triton.InferenceServerException, match=rf"StatusCode.{code}\] .*{match}")


def ports(listed):
    return [(each.name, each.datatype, list(each.shape)) for each in listed]


def test_liveness_readiness_and_the_servers_metadata(client):
    assert client.is_server_live()
    assert client.is_server_ready()
    about = client.get_server_metadata()
    assert (about.name, about.version) == ("neonrpc", neonrpc.__version__)
    asked = [("sum", ""), ("sum", "1"), ("sum", "2"), ("absent", ""), ("./sum", "")]
    assert [client.is_model_ready(*each) for each in asked] == [True, True, False, False, False]
    for name, version in asked[2:]:
        with refused("NOT_FOUND", name):
            client.get_model_metadata(name, version)
        with refused("NOT_FOUND", name):
            infer(client, name, {"x": ONE}, model_version=version)


@pytest.mark.parametrize(
    ("name", "inputs", "outputs"),
    [
        ("sum", [("x", "FP32", [1])], [("sum", "FP32", [1]), ("minus", "FP32", [1])]),
        ("boxes", [("x", "BYTES", [1])], [("y", "FP32", [-1, 6])]),
        ("gru", [("x", "FP32", [-1, -1, 3])], [("y", "FP32", [-1, -1, 4])]),
        ("prepare", [("x", "FP32", [-1, -1, -1, 3])], [("y", "FP32", [-1, 3, 8, 8])]),
        ("detections", [("x", "FP32", [1, -1, -1])], [("y", "FP32", [-1, 6])]),
        (
            "classifier",
            [("x", "FP32", [-1, 3, -1, -1])],
            [("values", "FP32", [-1, 2]), ("indices", "INT64", [-1, 2])],
        ),
        ("stft", [("x", "FP32", [-1])], [("y", "FP32", [-1, 5, 2])]),
        ("letterbox", [("x", "UINT8", [1, -1, -1, 3])], [("y", "UINT8", [1, 8, 8, 3])]),
        (
            "top_k",
            [("x", "FP32", [-1, -1])],
            [("values", "FP32", [-1, 2]), ("indices", "INT64", [-1, 2])],
        ),
    ],
)
def test_a_models_metadata(client, name, inputs, outputs):
    metadata = client.get_model_metadata(name)
    assert (metadata.name, ports(metadata.inputs), ports(metadata.outputs)) == (
        name,
        inputs,
        outputs,
    )


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_layer_answers_as_its_metadata_says(kind, client):
    (layer, x), metadata = KINDS[kind], client.get_model_metadata(kind)
    got = infer(client, kind, {metadata.inputs[0].name: x})
    assert list(got) == [each.name for each in metadata.outputs]
    expected = arrays_in(neonrpc.local(1).load(layer)(x))
    for listed, y, answer in zip(metadata.outputs, got.values(), expected, strict=False):
        np.testing.assert_array_equal(y, answer, strict=True)
        assert listed.datatype == triton.np_to_triton_dtype(y.dtype)
        last_axes = zip(reversed(listed.shape), reversed(y.shape), strict=False)
        assert all(said in (-1, real) for said, real in last_axes)


def test_a_jpeg_of_any_size_is_bytes_or_uint8(client, stub, random):
    model = neonrpc.local(1).load(square_detector())
    for file in (jpeg(random, 48, 64), jpeg(random, 90, 31)):
        for x in (file, np.frombuffer(file, np.uint8)):
            np.testing.assert_array_equal(infer(client, "boxes", {"x": x})["y"], model(file))
    request = service_pb2.ModelInferRequest(model_name="boxes", id="frame 7")
    request.inputs.add(name="x", datatype="BYTES", shape=[1]).contents.bytes_contents.append(file)
    response = stub.ModelInfer(request)
    assert (response.id, response.model_name, response.model_version) == ("frame 7", "boxes", "1")
    assert response.raw_output_contents == [model(file).tobytes()]
    with refused("INVALID_ARGUMENT", "cut short"):
        infer(client, "boxes", {"x": file[:-99]})


def test_every_type_in_any_order(client):
    inputs = {name: np.array([0, 101], dtype) for name, dtype in (TYPES | {"FP16": "f2"}).items()}
    got = infer(client, "mirror", dict(reversed(inputs.items())))
    for name, x in inputs.items():
        np.testing.assert_array_equal(got[f"{name}_out"], x, strict=True)


def typed_request(model_name, inputs):
    request = service_pb2.ModelInferRequest(model_name=model_name)
    for name, (datatype, values) in inputs.items():
        contents = request.inputs.add(name=name, datatype=datatype, shape=[len(values)]).contents
        getattr(contents, f"{LISTS.get(datatype, 'int')}_contents").extend(values)
    return request


def test_typed_contents(stub):
    values = {"BOOL": [True, False], "UINT8": [0, 255], "INT8": [-128, 127], "FP32": [0.5, -3e38]}
    values |= {"INT32": [-(2**31), 7], "INT64": [2**63 - 1, -1]}
    inputs = {name: (name, pair) for name, pair in values.items()} | {"FP16": ("UINT8", [1, 2])}
    response = stub.ModelInfer(typed_request("mirror", inputs))
    got = dict(zip((y.name for y in response.outputs), response.raw_output_contents, strict=True))
    for name, pair in values.items():
        assert got[f"{name}_out"] == np.array(pair, TYPES[name]).tobytes()
    samples = np.arange(-32768, 32768, dtype=np.int16)  # more than one slice of them
    response = stub.ModelInfer(typed_request("frames", {"x": ("INT16", samples.tolist())}))
    expected, _ = neonrpc.local(1).load(KINDS["frames"][0])(samples)
    assert response.raw_output_contents == [expected.tobytes()]


def test_requested_outputs(client):
    for names in (["minus"], ["minus", "sum"]):
        wanted = [triton.InferRequestedOutput(name) for name in names]
        got = infer(client, "sum", {"x": 2 * ONE}, outputs=wanted)
        assert [*got.items()] == [(name, {"sum": 2, "minus": -2}[name]) for name in names]
    with refused("INVALID_ARGUMENT", "no output 'next'; it has 'sum', 'minus'"):
        infer(client, "sum", {"x": ONE}, outputs=[triton.InferRequestedOutput("next")])
    with refused("INVALID_ARGUMENT", "classification"):
        infer(
            client, "sum", {"x": ONE}, outputs=[triton.InferRequestedOutput("sum", class_count=1)]
        )


def tensor(datatype="FP32", shape=(1,), name="x", **contents):
    return {"name": name, "datatype": datatype, "shape": shape, "contents": contents or None}


@pytest.mark.parametrize(
    ("model", "inputs", "raw", "cause"),
    [
        ("sum", [], [], "takes the inputs 'x'; the request has none"),
        ("sum", [tensor(name="z")], [bytes(4)], "the request has 'z'"),
        ("sum", [tensor()] * 2, [bytes(4)] * 2, "given twice"),
        ("sum", [tensor()], [bytes(4)] * 2, "2 entries, for 1 inputs"),
        ("sum", [tensor()], [bytes(3)], "3 bytes of data"),
        ("sum", [tensor(fp32_contents=[1])], [bytes(4)], "give one"),
        ("sum", [tensor(int_contents=[1])], [], "0 entries in fp32_contents"),
        ("sum", [tensor(shape=[2])], [bytes(8)], "expected (1,)"),
        ("sum", [tensor(shape=[-1, -1])], [bytes(4)], "input 'x'"),
        ("sum", [tensor("FP64")], [bytes(8)], "'FP64'; expected FP32"),
        ("sum", [tensor("INT64")], [bytes(8)], "'INT64'; expected FP32"),
        ("sum", [tensor("INT16")], [bytes(2)], "'INT16'; expected FP32"),
        ("sum", [tensor("BYTES")], [b"\1\0\0\0a"], "'BYTES'; expected FP32"),
        ("sum", [tensor("FP16")], [], "must come in raw"),
        ("sum", [tensor("UINT8", uint_contents=[256])], [], "cannot hold 256"),
        ("boxes", [tensor("BYTES")], [b"\xff\xd8\xff\xe0 no length"], "a length of 4 bytes"),
        ("boxes", [tensor("BYTES", [2], bytes_contents=[b"", b""])], [], "expected (1,)"),
        ("boxes", [tensor()], [bytes(4)], "expected BYTES"),
    ],
)
def test_a_bad_request_is_refused_by_its_cause(stub, model, inputs, raw, cause):
    request = service_pb2.ModelInferRequest(model_name=model, inputs=inputs, raw_input_contents=raw)
    with pytest.raises(grpc.RpcError) as caught:
        stub.ModelInfer(request)
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert cause in caught.value.details()


def nested(*numbers, inner):
    for number in reversed(numbers):
        inner = field_head(number, len(inner)) + inner
    return inner


def test_what_would_swell_in_memory_is_refused_unparsed(board):
    peak = board.status("VmHWM")
    with board.channel() as channel:
        for message, cause in (
            (b"\x2a\x00" * 2_000_000, "too many parts"),
            (nested(5, 5, inner=b"\x42\x00" * 2_000_000), "too many parts"),
            (nested(5, 5, 3, inner=bytes(5_000_000)), "send raw_input_contents"),
            (nested(5, 3, inner=bytes(4_000_000)), "axes"),
            (b"\xff" * 9, "not a valid ModelInferRequest"),
            (b"\xff" * 99_999, "not a valid ModelInferRequest"),
        ):
            with pytest.raises(grpc.RpcError, match=cause):
                channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")(message)
    assert board.status("VmHWM") - peak < 48 << 10


def test_the_limits_and_the_metrics_apply(client, board):
    def counted(code):
        return board.metric("model_requests_total", model="softmax", code=code) or 0

    before = counted("OK"), counted("INVALID_ARGUMENT")
    infer(client, "softmax", {"x": np.ones((1, 1), np.float32)})
    with refused("INVALID_ARGUMENT", "axis"):
        infer(client, "softmax", {"x": ONE})
    with refused("RESOURCE_EXHAUSTED", "--max-tensor"):
        infer(client, "softmax", {"x": np.zeros((1, 9 << 20), np.uint8)})
    assert (counted("OK"), counted("INVALID_ARGUMENT")) == (before[0] + 1, before[1] + 1)


def step(client, sequence_id, value=1, **flags):
    flags = {f"sequence_{flag}": True for flag in flags}
    return infer(client, "sum", {"x": value * ONE}, sequence_id=sequence_id, **flags)["sum"].item()


def test_sequences_keep_their_own_state(client, board):
    ids = 7, "7", 2**63 - 1
    assert [step(client, each, i + 1, start=True) for i, each in enumerate(ids)] == [1, 2, 3]
    assert board.metric("streams_open") == 3
    assert step(client, 0, 5) == step(client, "", 5) == 5
    with refused("INVALID_ARGUMENT", "shape"):
        infer(client, "sum", {"x": np.ones(2, np.float32)}, sequence_id=7, sequence_end=True)
    with refused("INVALID_ARGUMENT", "takes the inputs"):
        infer(client, "sum", {"z": ONE}, sequence_id=7, sequence_start=True)
    assert step(client, "7", 10, start=True) == 10
    with triton.InferenceServerClient(board.address) as another:
        assert [step(another, each, end=True) for each in ids] == [2, 11, 4]
    with refused("INVALID_ARGUMENT", "sequence 7 of 'sum' is not open"):
        step(client, 7)
    assert step(client, 7, start=True, end=True) == 1


def test_a_sequence_is_a_stream_with_its_limits(client, board):
    with refused("INVALID_ARGUMENT", "shape"):  # a first request that is refused opens nothing
        infer(client, "sum", {"x": np.ones(2, np.float32)}, sequence_id=9, sequence_start=True)
    with board.connect() as device, device.model("sum").stream():
        for each in (1, 2, 3):
            step(client, each, start=True)
        with refused("RESOURCE_EXHAUSTED", "--max-streams"):
            step(client, 4, start=True)
        assert step(client, 3, start=True) == 1
    with ThreadPoolExecutor(4) as threads:
        assert sorted(threads.map(lambda _: step(client, 1), range(40))) == [*range(2, 42)]
    for each in (1, 2, 3):
        step(client, each, end=True)


@pytest.mark.parametrize(("kind", "cut"), [("gru", 2), ("stft", 12)])
def test_a_sequence_in_pieces_gives_the_whole_ones_bits(client, kind, cut):
    x = KINDS[kind][1]
    first = infer(client, kind, {"x": x[:cut]}, sequence_id="a", sequence_start=True)
    rest = infer(client, kind, {"x": x[cut:]}, sequence_id="a", sequence_end=True)
    whole = infer(client, kind, {"x": x})
    np.testing.assert_array_equal(np.concatenate([first["y"], rest["y"]]), whole["y"], strict=True)


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"sequence_start": {"bool_param": True}}, "need a sequence_id"),
        ({"sequence_id": {"double_param": 1}}, "a number or a string"),
        ({"sequence_id": {"string_param": "n" * 257}}, "at most 256"),
        (
            {"sequence_id": {"uint64_param": 1}, "sequence_end": {"string_param": "no"}},
            "bool_param",
        ),
    ],
)
def test_bad_parameters_of_a_sequence(stub, parameters, cause):
    inputs = [tensor(fp32_contents=[1])]
    request = service_pb2.ModelInferRequest(model_name="sum", inputs=inputs, parameters=parameters)
    with pytest.raises(grpc.RpcError, match=cause):
        stub.ModelInfer(request)


def test_a_token_a_new_version_a_deadline_and_idleness(tmp_path, random):
    (tmp_path / "token").write_text("correct-horse-battery")
    token = {"headers": {"authorization": "Bearer correct-horse-battery"}}
    summer().save(tmp_path / "sum.neonrpc")
    convolutions = [neonrpc.Conv2d(random(64, 64, 9, 9), padding=4)] * 40
    neonrpc.Sequential(*convolutions).save(tmp_path / "slow.neonrpc")
    flags = "--models", tmp_path, "--token-file", tmp_path / "token", "--stream-idle", 2
    with Server(*flags) as server, triton.InferenceServerClient(server.address) as client:
        for call in (
            client.is_server_live,
            client.get_server_metadata,
            lambda: client.get_model_metadata("sum"),
            lambda: infer(client, "sum", {"x": ONE}),
        ):
            with refused("UNAUTHENTICATED", "token"):
                call()

        def add(x, **options):
            return infer(client, "sum", {"x": x * ONE}, **token, **options)["sum"]

        add(1, sequence_id=1, sequence_start=True)
        summer(100).save(tmp_path / "sum.neonrpc")
        wait_for(lambda: add(0, sequence_id=1) and add(1) == 100)
        assert add(1, sequence_id=1) == 2

        picture, sequence = {"x": random(1, 64, 128, 128)}, {"sequence_id": 2, **token}
        with refused("DEADLINE_EXCEEDED", ""):
            infer(client, "slow", picture, sequence_start=True, client_timeout=0.4, **sequence)
        wait_for(lambda: server.metric("requests_total", code="DEADLINE_EXCEEDED"))
        with refused("INVALID_ARGUMENT", "not open"):
            infer(client, "slow", picture, **sequence)
        wait_for(server.is_idle)
        with refused("INVALID_ARGUMENT", "2 s without one"):
            add(1, sequence_id=1)
