"""Starting, stopping, restarting, and clients that vanish."""

import json
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

import neonrpc
from neonrpc._wire.methods import SERVICE, messages
from raw import Upload, neg_header, wire
from servers import SERVING, Server, free_port, run_cli, wait_for
from slow import slow_layer


def assert_one_line(result, message):
    assert result.returncode != 0
    assert len(result.stderr.splitlines()) == 1, result.stderr
    assert message in result.stderr


@pytest.mark.parametrize(
    ("flags", "env", "message"),
    [
        (["--memory-budget", "lots"], {}, "--memory-budget is 'lots'"),
        ([], {"NEONRPC_THREADS": "-1"}, "NEONRPC_THREADS is '-1'"),
        (["--listen", "a b"], {}, "--listen is"),
        ([], {"NEONRPC_MEMORY_BUDGET": "512"}, "like 512MiB; this would be 512 bytes"),
        (["--max-tensor", "256"], {}, "like 256MiB"),
        (["--max-outage", "0"], {}, "--max-outage is '0'"),
        (["--colour"], {}, "--colour"),
        ([], {"NEONRPC_BACKEND": "sse"}, "NEONRPC_BACKEND is 'sse'"),
        (["--token-file", "absent"], {}, "absent"),
        (["--tls-dir", "absent"], {}, "server.key"),
        ([], {"NEONRPC_INSECURE": "maybe"}, "NEONRPC_INSECURE"),
    ],
)
def test_a_bad_setting_is_one_line(flags, env, message):
    assert_one_line(run_cli("serve", *flags, env=env), message)


def test_an_address_in_use_is_one_line(server, tmp_path_factory):
    assert_one_line(
        run_cli("serve", "--listen", server.address, "--metrics", "off"), "already in use"
    )
    assert_one_line(
        run_cli("serve", "--listen", "0", "--metrics", server.metrics_address),
        "(--metrics): Address already in use",
    )
    path = f"unix:{tmp_path_factory.mktemp('s')}/s"
    for _ in range(2):  # the second finds the socket that the first left behind
        with Server("--listen", path):
            assert_one_line(
                run_cli("serve", "--listen", path, "--metrics", "off"), "already in use"
            )


def test_a_flag_wins_over_its_variable():
    with (
        Server(
            "--threads", 1, env={"NEONRPC_THREADS": "2", "NEONRPC_MEMORY_BUDGET": " 0.5 gib\r"}
        ) as server,
        server.connect() as device,
    ):
        assert (device.info().threads, device.info().limits["memory_budget_bytes"]) == (
            1,
            512 << 20,
        )


def test_sigterm_drains_ends_streams_and_exits_zero(random):
    with Server() as server, server.connect() as device, server.channel() as channel:
        stream = device.load(random.gru(3, 4)).stream()
        with Upload(channel, 8) as upload:
            wait_for(lambda: server.metric("calls_in_flight") == 1)
            server.process.terminate()
            wait_for(lambda: server.health() != SERVING)
            wait_for(lambda: server.metric("streams_open") == 0)
            with pytest.raises(neonrpc.Unavailable, match="stopping"):
                device.neg(1)
            upload._outbox.put(wire(messages.TransferRequest(chunk=np.float32([1, 2]).tobytes())))
            upload._outbox.put(None)
            assert (
                messages.Reply.FromString(next(upload.call)).result.outputs[0].data
                == np.float32([-1, -2]).tobytes()
            )
        assert server.process.wait(20) == 0
        with pytest.raises(neonrpc.StateLost):
            stream.step(random(3))
        assert [json.loads(line)["message"] for line in server.log.splitlines()] == [
            "serving",
            "stopping",
        ]


def test_sigterm_does_not_wait_for_ever(random):
    layer, x = slow_layer(random)
    with (
        Server("--threads", 1) as server,
        server.connect(timeout=None) as device,
        ThreadPoolExecutor(1) as pool,
    ):
        call = pool.submit(device.load(layer), x)
        wait_for(lambda: server.metric("calls_in_flight") == 1)
        server.process.terminate()
        assert server.process.wait(20) == 0
        assert isinstance(call.exception(), neonrpc.Unavailable)


def test_after_a_restart_models_return_and_streams_do_not(random):
    port, x = free_port(), random(2, 3)
    with neonrpc.connect(f"127.0.0.1:{port}") as device:
        with Server("--listen", port):
            model = device.load(random.gru(3, 4))
            expected, stream = model(x)[0], model.stream()
        for _ in range(4):  # long enough for a default back-off to have grown past the retries
            with pytest.raises(neonrpc.Unavailable):
                model(x)
        with Server("--listen", port):
            with model.stream() as fresh:
                np.testing.assert_array_equal(fresh.feed(x), expected)
            for _ in range(2):
                with pytest.raises(neonrpc.StateLost):
                    stream.step(x[0])
        with Server("--listen", port):
            np.testing.assert_array_equal(model(x)[0], expected)


STREAMER = """
import sys, neonrpc
gru = neonrpc.GRU([[1]] * 3, [[1]] * 3, gate_order="zrn", reset_after=True)
stream = neonrpc.connect(sys.argv[1]).load(gru).stream()
print(stream.step([0]), flush=True)
input()
"""


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_a_vanished_clients_state_is_freed(fate):
    with (
        Server() as server,
        subprocess.Popen(
            [sys.executable, "-c", STREAMER, server.address],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        ) as client,
    ):
        try:
            client.stdout.readline()
            assert server.metric("streams_open") == 1
            client.send_signal(fate)
            wait_for(server.is_idle, 40)
        finally:
            client.kill()


def test_a_client_that_pings_every_second_is_kept(server):
    options = [
        ("grpc.keepalive_time_ms", 1000),
        ("grpc.http2.max_pings_without_data", 0),
        ("grpc.enable_http_proxy", 0),
    ]

    def slowly():
        yield wire(neg_header(1))
        time.sleep(6)
        yield wire(messages.TransferRequest(chunk=bytes(4)))

    with grpc.insecure_channel(server.address, options) as channel:
        assert len(list(channel.stream_stream(f"/{SERVICE}/Transfer")(slowly()))) == 1


@pytest.mark.parametrize("off", ["0", "False\r", "off"])
def test_settings_from_a_windows_file(off, tmp_path_factory):
    path = tmp_path_factory.mktemp("s") / "s"
    with Server(env={"NEONRPC_LISTEN": f"unix:{path}\r", "NEONRPC_METRICS": off}) as server:
        assert (path.is_socket(), server.metrics_address) == (True, None)


INTERRUPTED_WHILE_LOADING = """
import os, runpy, signal, sys
signal.signal(2, signal.default_int_handler)  # a background job inherits it ignored
module = sys.argv.pop(1)
def interrupt(event, details):
    if event == "import" and details[0] == module:
        os.kill(os.getpid(), 2)
sys.addaudithook(interrupt)
runpy.run_module("neonrpc", run_name="__main__")
"""


@pytest.mark.parametrize("module", ["numpy", "datetime", "grpc"])
def test_ctrl_c_during_start_up_is_quiet(module):
    command = [sys.executable, "-c", INTERRUPTED_WHILE_LOADING, module, "serve", "--listen", "0"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stderr) == (130, "")
