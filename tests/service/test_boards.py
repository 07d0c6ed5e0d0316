"""What real boards' kernels show, and what goes wrong around the metrics port."""

import os
import socket
from contextlib import ExitStack

import pytest

from boards import fake_sysfs, write_files
from neonrpc._wire.address import Address
from neonrpc_server import machine, serve
from neonrpc_server.sensors import Sensors
from servers import Server, http_get, wait_for

ZONE, POLICY = "class/thermal/thermal_zone0", "devices/system/cpu/cpufreq/policy0"
NEW_PI = {
    f"{ZONE}/type": "cpu-thermal",
    f"{ZONE}/trip_point_0_type": "critical",
    f"{ZONE}/trip_point_0_temp": 110000,
    f"{ZONE}/trip_point_1_type": "active",
    f"{ZONE}/trip_point_1_temp": 50000,
    "class/hwmon/hwmon1/name": "rpi_volt",
    "class/hwmon/hwmon1/in0_lcrit_alarm": 0,
}
JETSON = {
    f"{ZONE}/type": "cpu-thermal",
    f"{ZONE}/trip_point_0_type": "passive",
    f"{ZONE}/trip_point_0_temp": 99000,
    f"{POLICY}/cpuinfo_max_freq": 2201600,
}
PI_3_PLUS = NEW_PI | {f"{POLICY}/cpuinfo_max_freq": 1400000}
LOW_VOLTAGE = {"class/hwmon/hwmon1/in0_lcrit_alarm": 1}


def zone_with(*trips):
    """Each trip point is its type, its degrees and the types of its cooling devices."""
    files, count = {f"{ZONE}/type": "cpu-thermal"}, 0
    for trip, (kind, celsius, *devices) in enumerate(trips):
        files[f"{ZONE}/trip_point_{trip}_type"] = kind
        files[f"{ZONE}/trip_point_{trip}_temp"] = 1000 * celsius
        for device in devices:
            files |= {f"{ZONE}/cdev{count}/type": device, f"{ZONE}/cdev{count}_trip_point": trip}
            count += 1
    return files


ORIN = zone_with(
    ("passive", 99, "cpufreq-cpu0", "cpu-throttle-alert", "devfreq-17000000.gpu"),
    ("critical", 104),
    ("passive", 70, "hot-surface-alert"),
)
ODD_TRIPS = zone_with(("passive", 60, "pwm-fan"), ("passive", 70), ("active", 90, "cpu-balanced"))


@pytest.mark.parametrize(
    ("files", "celsius", "throttling"),
    [
        (NEW_PI, 86, "too_hot"),
        (NEW_PI, 60, "none"),
        (NEW_PI | LOW_VOLTAGE, 60, "under_voltage"),
        (PI_3_PLUS, 59, "none"),
        (PI_3_PLUS, 65, "soft_temperature_limit"),
        (ORIN, 75, "none"),
        (ORIN, 99, "too_hot"),
        (ODD_TRIPS, 85, "none"),
        (ODD_TRIPS, 90, "too_hot"),
        (JETSON, 86, "none"),
        (JETSON, 100, "too_hot"),
        (JETSON | {f"{POLICY}/scaling_max_freq": 1497600}, 50, "frequency_capped"),
        ({f"{POLICY}/scaling_max_freq": 9, f"{POLICY}/cpuinfo_max_freq": 9}, 86, None),
    ],
)
def test_throttling_is_only_what_is_known(files, celsius, throttling, tmp_path):
    write_files(tmp_path, files | {f"{ZONE}/temp": 1000 * celsius})
    assert Sensors(tmp_path).conditions().throttling == throttling


@pytest.mark.parametrize(
    ("files", "celsius", "hertz"),
    [
        (NEW_PI, 70, 1.4e9),
        (NEW_PI, 82, None),
        (NEW_PI | LOW_VOLTAGE, 50, None),
        (PI_3_PLUS, 70, None),
        (ORIN, 100, 1.4e9),
    ],
)
def test_a_frequency_that_the_firmware_overrides_is_not_reported(files, celsius, hertz, tmp_path):
    readings = {f"{ZONE}/temp": 1000 * celsius, f"{POLICY}/scaling_cur_freq": 1400000}
    write_files(tmp_path, files | readings)
    assert Sensors(tmp_path).conditions().hertz == hertz


def test_get_throttled_is_never_read(tmp_path):
    firmware = fake_sysfs(tmp_path) / "devices/platform/soc/soc:firmware"
    firmware.mkdir(parents=True)
    os.mkfifo(firmware / "get_throttled")
    with open(firmware / "get_throttled", "r+b", buffering=0) as flags:
        flags.write(b"50005")
        assert Sensors(tmp_path).conditions().throttling == "frequency_capped"
        flags.write(b"\n")
        assert flags.read(64) == b"50005\n"


def test_a_powered_down_zone_breaks_nothing(tmp_path, random):
    zone = fake_sysfs(tmp_path) / "class/thermal/thermal_zone1"
    write_files(zone, {"type": "gpu-thermal", "../thermal_zone2/temp": "9" * 400})
    os.mkfifo(zone / "temp")  # with a writer and no data, reading it gives EAGAIN
    with (
        open(zone / "temp", "r+b", buffering=0),
        Server("--sysfs", tmp_path) as server,
        server.connect() as device,
    ):
        assert server.metric("temperature_celsius") == 71.5
        wait_for(lambda: "71.5" in http_get(f"http://{server.metrics_address}/page.json"))
        assert "71.5 C" in str(device.load(random.gru(3, 4)).bench(random(2, 3), seconds=0.01))


def test_a_container_is_told_its_boards_name(tmp_path, monkeypatch):
    write_files(tmp_path, {"proc/cpuinfo": "CPU part\t: 0xd42"})
    monkeypatch.setenv("NEONRPC_BOARD", "NVIDIA Jetson Orin Nano")
    assert machine.cpu_name(tmp_path) == "Cortex-A78AE (NVIDIA Jetson Orin Nano)"


def test_a_chore_that_fails_is_logged_once_and_stops_no_other(monkeypatch, caplog):
    sweeps = []
    monkeypatch.setattr("neonrpc_server.grpc.stalls.Stalls.sweep", lambda self: 1 / 0)
    monkeypatch.setattr(serve.Server, "_trim_when_quiet", lambda self: sweeps.append(self))
    server = serve.Server(serve.Config(Address("127.0.0.1", 0)))
    try:
        wait_for(lambda: len(sweeps) > 2)
    finally:
        server.stop()
    assert [record.message for record in caplog.records] == ["a chore failed"]


def test_trickling_connections_do_not_block_the_metrics(server):
    host, _, port = server.metrics_address.partition(":")
    with ExitStack() as stack:
        for _ in range(100):
            stack.enter_context(socket.create_connection((host, port))).send(b"G")
        assert server.metric("streams_open") is not None
