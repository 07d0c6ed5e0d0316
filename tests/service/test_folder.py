"""A server's folder of models, and `device.model`."""

import asyncio
import os
import threading
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
import numpy as np
import pytest

import graphs
import neonrpc
from arrays import Random
from layer_kinds import every_kind
from neonrpc._wire.methods import messages
from neonrpc_server import folder as folder_module
from neonrpc_server.limits import Limits
from neonrpc_server.serve import Config
from neonrpc_server.serve import Server as Embedded
from onnx_models import make_model, node
from raw import tensor, unary
from servers import SERVING, Server, run_cli, wait_for

KINDS = every_kind(Random(0))


def counter(step):
    """Each call adds `step` to its state, and gives the sum."""
    nodes = [node("Add", ["total", "step"], ["next"]), node("Add", ["next", "x"], ["y"])]
    model = make_model(nodes, {"x": [1], "total": [1]}, {"step": np.float32([step])}, ["y", "next"])
    return neonrpc.Graph.from_onnx(model, state={"total": "next"})


def scaler(factor):
    return neonrpc.Dense(np.float32([[factor]]))


def megabytes(count, random):
    return neonrpc.Dense(random(count * 256, 1024))


@pytest.fixture(scope="module")
def kinds(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name, (layer, _) in KINDS.items():
        layer.save(folder / f"{name}.neonrpc")
    with Server(env={"NEONRPC_MODELS": str(folder)}) as server, server.connect() as device:
        yield SimpleNamespace(folder=folder, server=server, device=device)


@pytest.fixture
def board(tmp_path, monkeypatch):
    """A server in this process, whose folder is looked at only by `scan`."""
    monkeypatch.setattr(folder_module, "_SCAN_SECONDS", 1e6)
    monkeypatch.setattr(folder_module, "_ABSENT_SECONDS", 0)
    limits = Limits(memory_budget_bytes=16 << 20)
    server = Embedded(Config(f"unix:{tmp_path}/socket", limits=limits, models=str(tmp_path)))
    wait_for(lambda: server.folder.is_ready)

    def scan(times=1):
        for _ in range(times):
            server.folder.scan()
        return server.folder.problems()

    def put(name, layer, **options):
        layer.save(tmp_path / f"{name}.neonrpc", **options)
        return scan(2)

    with neonrpc.connect(server.address) as device:
        yield SimpleNamespace(device=device, scan=scan, put=put, budget=server._budget)
    server.stop()


@pytest.mark.parametrize("kind", KINDS)
def test_a_named_model_is_called_as_its_layer_is(kind, kinds):
    layer, x = KINDS[kind]
    np.testing.assert_equal(kinds.device.model(kind)(x), neonrpc.local(1).load(layer)(x))


def test_info_health_bench_and_aio(kinds):
    assert kinds.device.info().models == tuple(sorted(KINDS))
    assert kinds.server.health() == SERVING
    layer, x = KINDS["dense"]
    assert kinds.device.model("dense").bench(x, seconds=0.01).measurements[0].p50 > 0

    async def awaited():
        async with neonrpc.aio.connect(kinds.server.address) as device:
            return await (await device.model("dense"))(x)

    np.testing.assert_array_equal(asyncio.run(awaited()), neonrpc.local(1).load(layer)(x))


def test_local_has_the_folder_of_its_variable(kinds, monkeypatch):
    with pytest.raises(neonrpc.InvalidArgument, match="NEONRPC_MODELS"):
        neonrpc.local(1).model("gru")
    monkeypatch.setenv("NEONRPC_MODELS", str(kinds.folder))
    device, x = neonrpc.local(1), KINDS["gru"][1]
    assert device.info().models == tuple(sorted(KINDS))
    np.testing.assert_equal(device.model("gru")(x), kinds.device.model("gru")(x))


def test_a_name_is_never_a_path(kinds, tmp_path, monkeypatch):
    scaler(1).save(outside := tmp_path / "outside.neonrpc")
    monkeypatch.setenv("NEONRPC_MODELS", str(kinds.folder))
    relative = os.path.relpath(outside, kinds.folder).removesuffix(".neonrpc")
    for device in (kinds.device, neonrpc.local(1)):
        for name in (relative[-64:], "./dense", "dense.neonrpc", "dense\0", "Dense", "."):
            with pytest.raises(neonrpc.InvalidArgument, match=r"no model named .* it has 'chain'"):
                device.model(name)


def test_a_stock_stub_needs_only_the_name(kinds):
    layer, x = KINDS["dense"]
    with kinds.server.channel() as channel:
        reply = unary(channel, "Run", messages.RunRequest(model_name="dense", x=tensor(x)))
        assert reply.outputs[0].data == neonrpc.local(1).load(layer)(x).tobytes()
        for fields, code in (
            ({"model_name": "absent"}, "NOT_FOUND"),
            ({"model_name": "dense", "outline_id": "old"}, "FAILED_PRECONDITION"),
            ({"model_name": "dense", "model_id": "also"}, "INVALID_ARGUMENT"),
        ):
            with pytest.raises(grpc.RpcError) as caught:
                unary(channel, "Run", messages.RunRequest(x=tensor(x), **fields))
            assert caught.value.code().name == code
    assert not [each for each in kinds.server.samples() if "absent" in each.labels.values()]


def test_a_missing_folder_is_a_bad_setting(tmp_path):
    result = run_cli("serve", "--listen", "127.0.0.1:0", "--models", tmp_path / "absent")
    assert result.returncode == 2
    assert "absent (--models): No such file" in result.stderr


def test_a_running_server_follows_its_folder(kinds):
    path, device = kinds.folder / "late.neonrpc", kinds.device
    scaler(1).save(path)
    wait_for(lambda: "late" in device.info().models)
    model = device.model("late")
    scaler(2).save(path)
    wait_for(lambda: model([1]) == 2)
    path.unlink()
    wait_for(lambda: "late" not in device.info().models)
    with pytest.raises(neonrpc.InvalidArgument, match="no model named 'late'"):
        model([1])


def test_until_it_is_ready_health_says_so_and_calls_wait(tmp_path, monkeypatch):
    scaler(3).save(tmp_path / "slow.neonrpc")
    may_load, load = threading.Event(), folder_module.Folder._load
    monkeypatch.setattr(
        folder_module.Folder, "_load", lambda *given: may_load.wait(20) and load(*given)
    )
    server = Embedded(Config(f"unix:{tmp_path}/socket", models=str(tmp_path)))
    with (
        neonrpc.connect(server.address) as device,
        grpc.insecure_channel(server.address) as channel,
    ):

        def answers():
            methods = ["grpc.health.v1.Health/Check"]
            methods += [f"inference.GRPCInferenceService/Server{x}" for x in ("Live", "Ready")]
            return [channel.unary_unary(f"/{name}")(b"", 10) == b"\x08\x01" for name in methods]

        assert answers() == [False, True, False]
        with pytest.raises(neonrpc.DeadlineExceeded):
            device.with_options(timeout=0.1).model("slow")
        threading.Timer(0.05, may_load.set).start()
        assert device.model("slow")([1]) == 3
        assert device.info().models == ("slow",)
        assert answers() == [True, True, True]
    server.stop()


def test_no_call_fails_or_goes_back_while_it_is_replaced(board):
    board.put("m", scaler(0))
    done = threading.Event()

    def call():
        model, seen = board.device.model("m"), []
        while not done.is_set():
            seen.append(model([1]).item())
        return [*seen, model([1]).item()]

    with ThreadPoolExecutor() as threads:
        callers = [threads.submit(call) for _ in range(3)]
        try:
            for version in range(1, 21):
                layer = scaler(version)
                # Every third has another outline, which the clients must ask for.
                board.put("m", layer if version % 3 else neonrpc.Sequential(layer))
                assert board.device.model("m")([1]) == version
        finally:
            done.set()
        for caller in callers:
            assert caller.result() == sorted(caller.result())
            assert caller.result()[-1] == 20
    wait_for(lambda: len(board.budget.store) == 1)


def test_a_handle_follows_a_model_with_other_inputs(board):
    board.put("m", scaler(2))
    model = board.device.model("m")
    two_inputs = make_model([node("Sub", ["a", "b"], ["y"])], {"a": [1], "b": [1]})
    board.put("m", neonrpc.Graph.from_onnx(two_inputs))
    assert model({"b": [1], "a": [5]}) == {"y": 4}
    board.put("m", counter(7))
    with model.stream() as stream:
        assert stream.step([0]) == 7
    model.close()
    with pytest.raises(neonrpc.InvalidArgument, match="closed"):
        model([0])


@pytest.mark.parametrize("lanes", [None, 2])
def test_a_stream_finishes_on_the_version_that_it_began_with(board, tmp_path, lanes):
    def sources():
        return sorted((row.source, row.streams) for row in board.budget.inventory())

    board.put("m", counter(1))
    model, x = board.device.model("m"), np.zeros((2, 1) if lanes else 1)
    with model.stream(lanes=lanes) as old:
        assert (old.step(x) == 1).all()
        assert sources() == ([("folder", 0), ("folder", 1)] if lanes else [("folder", 1)])
        board.put("m", counter(10))
        assert sources() == [("folder", 0), ("replaced", 1)]
        with model.stream(lanes=lanes) as new:
            (tmp_path / "m.neonrpc").unlink()
            board.scan(2)
            assert board.device.info().models == ()
            assert (old.step(x) == 2).all()
            assert (new.step(x) == 10).all()
    wait_for(lambda: board.budget.used == 0)


def test_lanes_need_neither_the_file_nor_an_upload(board, tmp_path, random):
    chain = neonrpc.Sequential(neonrpc.Dense(random(200, 100)), random.gru(100, 80))
    board.put("m", chain, precision="int8")
    (tmp_path / "m.neonrpc").write_bytes(b"")
    x, expected = random(3, 200), neonrpc.local(1).load(chain, precision="int8").stream(lanes=3)
    with board.device.model("m").stream(lanes=3) as stream:
        np.testing.assert_array_equal(stream.step(x), expected.step(x))


def test_the_old_version_serves_while_a_file_is_copied(board, tmp_path):
    board.put("m", scaler(1))
    scaler(2).save(tmp_path / "new")
    data, model = (tmp_path / "new").read_bytes(), board.device.model("m")
    (tmp_path / "m.neonrpc").unlink()
    assert board.scan() == {}
    with open(tmp_path / "m.neonrpc", "wb", buffering=0) as file:
        for at in range(0, len(data), 9):
            assert board.scan() == {}  # it is still growing
            assert model([1]) == 1
            file.write(data[at : at + 9])
    assert board.scan() == {}
    assert model([1]) == 2


def test_a_broken_file_is_reported_and_the_others_serve(board, tmp_path):
    board.put("old", scaler(1))
    data = (tmp_path / "old.neonrpc").read_bytes()
    (tmp_path / "old.neonrpc").write_bytes(data[:-1])
    (tmp_path / "damaged.neonrpc").write_bytes(data[:-1] + b"!")
    (tmp_path / "folder.neonrpc").mkdir()
    os.mkfifo(tmp_path / "pipe.neonrpc")
    (tmp_path / "link.neonrpc").symlink_to("nowhere")
    (tmp_path / f"{'n' * 65}.neonrpc").write_bytes(data)
    for name in ("._old.neonrpc", ".old.neonrpc.aB3dE", "old.onnx", "old.neonrpc~"):
        (tmp_path / name).write_bytes(b"passed over")
    (tmp_path / unicodedata.normalize("NFD", "café.NEONRPC")).write_bytes(data)
    for name in ("twice.neonrpc", "twice.NEONRPC"):
        (tmp_path / name).write_bytes(data)
    unfit = neonrpc.Sequential(neonrpc.Decode("jpeg"), neonrpc.Letterbox((8, 8)), counter(1))
    problems = board.put("unfit", unfit)
    causes = {"old": "cut short", "damaged": "damaged", "folder": "directory", "pipe": "not a file"}
    causes |= {"link": "No such file", "n" * 65: "limit is 64", "unfit": "has shape (1, 8, 8, 3)"}
    causes |= {"twice": "keep one"}
    assert problems.keys() == {f"{name}.neonrpc" for name in causes}
    for name, cause in causes.items():
        assert cause in problems[f"{name}.neonrpc"]
        assert str(tmp_path) not in problems[f"{name}.neonrpc"]
    assert board.device.info().models == ("café", "old")
    assert board.device.model("old")([1]) == 1
    with pytest.raises(neonrpc.InvalidArgument, match=r"'damaged' is not served: .* checksum"):
        board.device.model("damaged")
    assert "damaged.neonrpc" not in board.put("damaged", scaler(4))
    assert board.budget.granted == 0


def test_they_are_never_evicted_and_one_that_does_not_fit_waits_for_room(board, tmp_path, random):
    for name, size in (("a", 4), ("b", 4), ("vast", 9)):
        problems = board.put(name, megabytes(size, random))
    assert list(problems) == ["vast.neonrpc"]
    assert "--memory-budget" in board.put("c", megabytes(5, random))["c.neonrpc"]
    uploaded = [board.device.load(megabytes(2, random), name="guest") for _ in range(5)]
    assert board.budget.evictions()["guest", "float32"] >= 2
    with pytest.raises(neonrpc.LimitExceeded, match="the folder's models hold 8"):
        board.device.exp(np.zeros(5 << 18, np.float32))
    for model in uploaded:
        model.close()
    assert board.device.model("a")(random(1024)).shape == (1024,)
    (tmp_path / "a.neonrpc").unlink()
    assert list(board.scan(4)) == ["vast.neonrpc"]
    assert board.device.info().models == ("b", "c")


def test_a_version_that_streams_leave_no_room_for_loads_once_they_close(board, random):
    latest = megabytes(4, random)
    board.put("m", megabytes(4, random))
    with board.device.model("m").stream():
        assert board.put("m", megabytes(4, random)) == {}
        assert "open streams" in board.put("m", latest)["m.neonrpc"]
    wait_for(lambda: board.scan() == {})
    x = random(1024)
    np.testing.assert_array_equal(board.device.model("m")(x), neonrpc.local(1).load(latest)(x))


def test_a_new_version_waits_if_calls_would_not_fit_beside_both(board, random):
    def wide():
        """2 MiB of weights, and 12 that a call needs."""
        weight = random(512, 1024)
        return graphs.layer(
            lambda b, x: graphs.matmul(b, b.expand(x, (3000, 512)), weight), (1, 512)
        )

    assert board.put("m", wide()) == {}
    with board.device.model("m").stream() as stream:
        assert "open streams" in board.put("m", wide())["m.neonrpc"]
        assert stream.step(np.ones((1, 512))).shape == (3000, 1024)
    wait_for(lambda: board.scan() == {})


def test_chains_that_suit_only_some_pictures_are_served(board, random):
    network = graphs.layer(lambda b, x: b.apply("neg", x), (1, 5, 5, 3))
    crop, mask = neonrpc.Crop(5, layout="NHWC"), neonrpc.Expression("x*m", m=random(6, 8, 1))
    for front in ([crop], [mask, crop]):
        assert board.put("m", neonrpc.Sequential(neonrpc.Decode("nv12"), *front, network)) == {}
        assert board.device.model("m")(random.bytes(9, 8)).shape == (1, 5, 5, 3)


def test_a_link_is_followed_until_its_target_goes(board, tmp_path):
    (tmp_path / "m.neonrpc").symlink_to("target")
    for factor in (2, 3):
        scaler(factor).save(tmp_path / "target")
        assert board.scan() == {}
        assert board.device.model("m")([1]) == factor
    (tmp_path / "target").unlink()
    assert list(board.scan(3)) == ["m.neonrpc"]
    assert board.device.info().models == ()


def test_a_client_cannot_unload_the_folders_model(board, tmp_path):
    board.put("m", scaler(2))
    board.device.load(tmp_path / "m.neonrpc").close()
    assert board.device.model("m")([1]) == 2
    assert [(row.name, row.source) for row in board.budget.inventory()] == [("m", "folder")]
