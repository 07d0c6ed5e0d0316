import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import neonrpc
from onnx_models import make_model, node
from relay import Relay
from servers import Server, http_get, run_cli, wait_for
from slow import slow_layer


def by_model(server, name="model_requests_total"):
    samples = [s for s in server.samples() if s.name == f"neonrpc_{name}"]
    return {(s.labels["model"], s.labels.get("code")): s.value for s in samples}


def faults(server):
    listed = json.loads(http_get(f"http://{server.metrics_address}/page.json"))["faults"]
    return {(f["model"], f["kernel"], f["reason"] or f["code"]): f["count"] for f in listed}


def test_calls_count_under_the_name_the_file_or_the_kind(random, tmp_path):
    awkward, layer = 'a"b\\c\n{é}', random.gru(3, 4)
    path = tmp_path / "gate.v2.onnx"
    path.write_bytes(make_model([node("Relu", ["x"], ["y"])], {"x": [3]}).SerializeToString())
    with Server() as server, server.connect() as device:
        named, plain = device.load(layer, name=awkward), device.load(layer)
        graph = device.load(neonrpc.Graph.from_onnx(path))
        named.bench(random(2, 3), seconds=0.01)
        before = by_model(server)
        assert list(before) == [(awkward, "OK")]  # the round trips of the benchmark
        plain(random(2, 3))
        graph(random(3))
        with named.stream() as stream:
            for _ in range(5):
                stream.step(random(3))
            with pytest.raises(neonrpc.InvalidArgument):
                stream.step(random(4))
        counts = by_model(server)
        (default,) = [name for name, _ in counts if name.startswith("gru-")]
        assert counts == {
            (awkward, "OK"): before[awkward, "OK"] + 5,
            (awkward, "INVALID_ARGUMENT"): 1,
            (default, "OK"): 1,
            ("gate.v2", "OK"): 1,
        }
        timed = server.metric("model_duration_seconds_count", model=awkward, phase="total")
        assert timed == counts[awkward, "OK"]


def test_names_beyond_32_count_as_other(random):
    with Server() as server, server.connect() as device:
        for index in range(40):
            device.load(neonrpc.Softmax(), name=f"m{index}")(random(3))
        assert by_model(server) == {(f"m{i}", "OK"): 1 for i in range(32)} | {("other", "OK"): 8}


def test_every_kind_of_failure_is_counted(random, tmp_path):
    (tmp_path / "token").write_text("right")
    flags = "--token-file", tmp_path / "token", "--stream-idle", 1
    with Server(*flags) as server, server.connect(token="right") as device:
        with server.connect(token="wrong") as stranger, pytest.raises(neonrpc.Unauthenticated):
            stranger.exp(1)
        with pytest.raises(neonrpc.InvalidArgument):
            device.load(neonrpc.Dense(np.full((128, 128), 1e9)), name="big", precision="float16")
        layer, x = slow_layer(random)
        device.load(layer)
        with pytest.raises(neonrpc.DeadlineExceeded):
            device.with_options(timeout=2).load(layer, name="slow")(x)
        with device.load(random.gru(3, 4), name="forgotten").stream():
            wait_for(lambda: len(faults(server)) == 4)
        assert faults(server) == {
            ("", "unknown", "UNAUTHENTICATED"): 1,
            ("big", "load", "INVALID_ARGUMENT"): 1,
            ("slow", "model", "DEADLINE_EXCEEDED"): 1,
            ("forgotten", "stream", "idle"): 1,
        }
        assert server.metric("model_duration_seconds_sum", model="slow", phase="compute") > 0
        assert server.metric("model_requests_total", model="big") is None


def test_an_upload_is_not_latency(random):
    with (
        Server() as server,
        Relay(server.port, rate=2e6) as relay,
        neonrpc.connect(relay.address) as device,
    ):
        device.load(neonrpc.Softmax(), name="m")(random(1000, 600))
        total = server.metric("model_duration_seconds_sum", phase="total")
        assert device.last_timing.compute <= total < device.last_timing.server - 0.5


def test_a_spoiled_state_is_counted_until_it_is_reset(random):
    with Server() as server, server.connect() as device:
        model = device.load(random.gru(3, 4), name="m")
        with model.stream() as stream:
            for frame in [*random(4, 3), [0, np.nan, 0], *random(2, 3)]:
                stream.step(frame)
            stream.reset()
            assert np.isfinite(stream.step(random(3))).all()
        model(np.full((1, 3), np.nan))
        assert server.metric("model_nonfinite_results_total", model="m") == 4
        assert faults(server) == {("m", "stream", "OK"): 3, ("m", "model", "OK"): 1}


def test_threads_lose_no_count(random):
    with Server() as server, server.connect() as device, ThreadPoolExecutor(8) as threads:
        list(threads.map(device.load(neonrpc.Softmax(), name="m"), random(200, 5)))
        assert by_model(server) == {("m", "OK"): 200}


def test_checking_a_board_leaves_room_for_names():
    with Server() as server:
        assert run_cli("check", server.address).returncode == 0
        assert {s.labels["model"] for s in server.samples() if "model" in s.labels} == {
            "neonrpc check"
        }
