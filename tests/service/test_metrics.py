import grpc
import numpy as np
import pytest

import neonrpc
from boards import fake_sysfs, write_files
from neonrpc._wire.methods import messages
from neonrpc_server import machine
from neonrpc_server.sensors import Sensors
from raw import unary
from servers import Server


def test_calls_are_counted_under_fixed_labels(random):
    with Server() as server, server.connect() as device, server.channel() as channel:
        device.info()
        server.health()
        device.exp(np.ones(1000))
        compute = device.last_timing.compute
        device.add(np.ones((2000, 1)), np.ones(1000))  # redirected to chunks, and counted once
        with pytest.raises(neonrpc.InvalidArgument):
            device.evaluate('secret"}')
        with pytest.raises(grpc.RpcError):
            unary(channel, "Elementwise", messages.ElementwiseRequest(function=99))
        model = device.load(random.gru(3, 4))
        model(random(2, 3))
        with model.stream() as stream:
            stream.step(random(3))
            stream.feed(random(5, 3))
            assert server.metric("streams_open") == 1

        counts = {
            (s.labels["kernel"], s.labels["code"]): s.value
            for s in server.samples()
            if s.name == "neonrpc_requests_total"
        }
        assert counts == {
            ("exp", "OK"): 1,
            ("add", "OK"): 1,
            ("evaluate", "INVALID_ARGUMENT"): 1,
            ("unknown", "INVALID_ARGUMENT"): 1,
            ("load", "OK"): 1,
            ("model", "OK"): 1,
            ("stream", "OK"): 2,
        }
        assert (
            server.metric("request_duration_seconds_sum", kernel="exp", phase="compute") == compute
        )
        buckets = {
            float(s.labels["le"]): s.value
            for s in server.samples()
            if s.name == "neonrpc_request_duration_seconds_bucket"
            and (s.labels["kernel"], s.labels["phase"]) == ("exp", "compute")
        }
        assert buckets == {bound: compute <= bound for bound in buckets}
        assert (min(buckets), sorted(buckets)[-2]) == (1e-5, 30)
        assert server.metric("request_duration_seconds_count", kernel="stream") == 2 * 3
        assert (
            server.metric("transferred_bytes_total", direction="sent")
            > 8e6
            > server.metric("transferred_bytes_total", direction="received")
            > 16e3
        )
        assert server.metric("model_hits_total") == 2
        assert server.metric("build_info", backend=device.info().backend) == 1


def test_sensors_are_read_and_missing_ones_left_out(tmp_path):
    names = ("temperature_celsius", "cpu_frequency_hertz", "throttled")
    with Server("--sysfs", tmp_path) as server:
        assert [server.metric(name) for name in names] == [None] * 3
        fake_sysfs(tmp_path)
        assert [server.metric(name) for name in names] == [71.5, 1.5e9, 1]
        assert server.metric("throttled", reason="frequency_capped") == 1
        assert server.metric("throttled", reason="under_voltage") == 0


def test_awkward_sensors(tmp_path):
    zones = [
        ("cpu", "40000"),
        ("cpu", "41000"),
        ("gpu", ""),
        ("PMIC-Die", "100000"),
        ("off", "-256000"),
        ("cold", "-5000"),
    ]
    for index, (name, reading) in enumerate(zones):
        write_files(
            tmp_path / f"class/thermal/thermal_zone{index}", {"type": name, "temp": reading}
        )
    write_files(
        tmp_path,
        {
            "devices/system/cpu/cpufreq/policy0/scaling_cur_freq": "<unknown>",
            "class/hwmon/hwmon1/name": "rpi_volt",
            "class/hwmon/hwmon1/in0_lcrit_alarm": "1",
        },
    )
    sensors = Sensors(tmp_path)
    assert sensors.temperatures() == {"cpu": 40, "cpu/thermal_zone1": 41, "cold": -5}
    assert (sensors.frequencies(), sensors.throttling()) == ({}, {"under_voltage": 1})


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/a/b",
            {
                "a/cpu.max": "50000 100000",
                "a/memory.max": "1048576",
                "a/b/cpu.max": "max 100000",
                "a/b/memory.max": "max",
            },
        ),
        (
            "4:cpu,cpuacct:/x\n3:memory:/x",
            {
                "cpu,cpuacct/cpu.cfs_quota_us": "100000",
                "cpu,cpuacct/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": "1048576",
            },
        ),
    ],
    ids=["version 2", "version 1"],
)
def test_cgroup_limits(tmp_path, membership, files):
    write_files(
        tmp_path,
        {
            "proc/self/cgroup": membership,
            "proc/cpuinfo": "CPU part\t: 0xd08\nModel\t\t: Raspberry Pi 4",
        },
    )
    write_files(tmp_path / "sys/fs/cgroup", files)
    assert (machine.usable_threads(tmp_path), machine.usable_memory(tmp_path)) == (1, 1 << 20)
    assert machine.cpu_name(tmp_path) == "Cortex-A72 (Raspberry Pi 4)"
