"""The client's own behaviour: its surface, targets, timings, timeouts and large tensors."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from unittest import mock

import numpy as np
import pytest

import forking
import neonrpc
from neonrpc._arguments import options
from neonrpc._wire.methods import messages
from onnx_models import make_model, node
from servers import Server, free_port
from slow import slow_layer


def test_the_public_surface():
    public = {name for name in dir(neonrpc) if not name.startswith("_")} - {"aio", "v1"}
    assert public == set(neonrpc.__all__) - {"__version__"}
    assert neonrpc.__version__ == version("neonrpc")


@pytest.mark.parametrize(
    ("choices", "enum"),
    [
        (options.ACTIVATIONS, messages.Activation),
        (options.IMAGE_LAYOUTS, messages.ImageLayout),
        (options.MODES, messages.Resize.Mode),
        (options.LIBRARIES, messages.Resize.Like),
        (options.COORDINATES, messages.Resize.Coordinates),
        (options.ROUNDINGS, messages.Resize.Rounding),
    ],
)
def test_choices_are_those_of_the_proto(choices, enum):
    unspecified, *names = enum.keys()
    assert [unspecified.replace("UNSPECIFIED", choice.upper()) for choice in choices] == names


def test_local_needs_no_socket_and_no_protobuf():
    script = (
        "import sys, neonrpc; neonrpc.local().exp(1); "
        "print({'grpc', 'google.protobuf'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_info(device):
    info = device.info()
    assert (info.version, info.threads, info.limits["max_tensor_bytes"]) == (
        neonrpc.__version__,
        3,
        256 << 20,
    )


def test_timing_is_nested_and_belongs_to_the_thread(device):
    device.with_options(timeout=20).exp(np.ones(1000))
    timing = device.last_timing
    assert 0 <= timing.queue < timing.queue + timing.compute <= timing.server <= timing.round_trip
    with ThreadPoolExecutor(1) as other:
        assert other.submit(lambda: device.last_timing).result() is None


def test_a_deadline_is_an_error_and_the_device_carries_on(device):
    with pytest.raises(neonrpc.DeadlineExceeded):
        device.with_options(timeout=1e-4).dense(np.ones((2000, 500)), np.ones((500, 2000)))
    assert device.neg(1) == -1


def test_threads_may_share_a_device(remote, random):
    model, inputs = remote.load(random.gru(4, 4)), random(64, 5, 4)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda x: model(x)[0], inputs))
    np.testing.assert_array_equal(results, [model(x)[0] for x in inputs])


@pytest.mark.parametrize("count", [(1 << 18) - 1, 1 << 18, (1 << 18) + 1, 3 * 640 * 640])
def test_sizes_around_the_switch_to_chunks(remote, random, count):
    a, b = random(2, count)
    np.testing.assert_array_equal(remote.neg(a), -a)
    np.testing.assert_array_equal(remote.fma(a, 1, b), a + b)


def test_a_small_request_with_a_large_reply(remote, random):
    column, row = random(3000, 1), random(3000)
    np.testing.assert_array_equal(remote.add(column, row), column + row)


def test_the_largest_tensor_works_both_ways_and_one_more_value_is_refused(remote):
    x = np.arange((64 << 20) + 1, dtype=np.float32)
    assert (remote.neg(x[1:]) == -x[1:]).all()
    with pytest.raises(neonrpc.LimitExceeded, match="--max-tensor"):
        remote.neg(x)


def test_forms_of_target(server, monkeypatch, tmp_path_factory):
    for variable in ("http_proxy", "https_proxy", "grpc_proxy"):
        monkeypatch.setenv(variable, f"http://127.0.0.1:{free_port()}")
    with Server("--listen", f"unix:{tmp_path_factory.mktemp('s')}/s") as by_file:
        for target in (
            f" localhost:{server.port}\n",
            [f"127.0.0.1:{free_port()}", server.address],
            [f"[::1]:{free_port()}", server.address],
            f"{by_file.address}\r\n",
            by_file.address,
        ):
            with neonrpc.connect(target) as device:
                assert device.neg(1) == -1


@pytest.mark.parametrize(
    "target", ["", [], 7, "pi@board", "http://board", "board:port", "board:99999", "[board]:1"]
)
def test_other_targets_are_refused(target):
    with pytest.raises(neonrpc.InvalidArgument, match="target is"):
        neonrpc.connect(target)


def test_no_server_names_the_target_and_the_cause():
    target = f"127.0.0.1:{free_port()}"
    with (
        neonrpc.connect(target) as device,
        pytest.raises(ConnectionError, match=f"{target}: nothing is listening"),
    ):
        device.exp(1)


def test_a_closed_device_says_so(server):
    for device in (server.connect(), neonrpc.local()):
        device.exp(1)
        device.close()
        with pytest.raises(neonrpc.Unavailable, match="closed"):
            device.exp(1)


@pytest.mark.parametrize("extent", [2, "open"])
def test_a_closed_model_says_so_and_its_streams_carry_on(device, extent):
    graph = neonrpc.Graph.from_onnx(make_model([node("Neg", ["x"], ["y"])], {"x": [extent]}))
    with device.load(graph) as model:
        stream = model.stream()
    for use in (lambda: model([1, 2]), lambda: model.bench([1, 2]), model.stream):
        with pytest.raises(neonrpc.InvalidArgument, match="the model is closed"):
            use()
    with stream:
        assert stream.step([1, 2]).tolist() == [-1, -2]


@pytest.mark.parametrize("where", ["local", "remote"])
def test_a_step_that_times_out_ends_its_stream(where, remote, random):
    layer, x = slow_layer(random)
    device = neonrpc.local() if where == "local" else remote
    with device.with_options(timeout=2).load(layer).stream() as stream:
        with pytest.raises(neonrpc.DeadlineExceeded):
            stream.feed(x)
        with pytest.raises(neonrpc.StateLost):
            stream.step(x[0])


def test_a_forked_child_makes_calls_and_leaves_its_parents_streams_alone(server):
    command = [sys.executable, forking.__file__, server.address]
    assert subprocess.check_output(command, text=True, timeout=200) == "the parent went on\n"


def test_the_package_can_be_mocked():
    with mock.patch("neonrpc.connect") as fake, mock.patch("neonrpc.aio.connect") as awaited:
        assert not hasattr(neonrpc, "absent")
        assert neonrpc.connect is fake
        assert isinstance(awaited, mock.AsyncMock)


@pytest.mark.parametrize("variable", ["NEONRPC_MEMORY_BUDGET", "NEONRPC_MAX_TENSOR"])
def test_local_too_wants_a_unit_on_a_small_size(variable, monkeypatch):
    monkeypatch.setenv(variable, "512")
    with pytest.raises(neonrpc.InvalidArgument, match="like 512MiB; this would be 512 bytes"):
        neonrpc.local()
