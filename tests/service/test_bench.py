import json
from pathlib import Path

import pytest
from PIL import Image

import neonrpc
from boards import fake_sysfs
from neonrpc._bench.cases import SWEEPS
from neonrpc._report import read_report
from servers import Server, wait_for
from slow import slow_layer

# Written by the first release. It must never change.
FIRST_FORMAT = Path(__file__).with_name("report_format_1.json")
QUICK = ("--seconds", "0.01")


def test_the_suite_has_every_case_of_a_first_format_report(run):
    status, output = run("bench", *QUICK, "--compare", str(FIRST_FORMAT), "--plot", "both.PNG")
    assert status == 0
    assert "speed-up" in output
    assert output.count("x\n") == 19
    with Image.open("both.PNG") as plot:
        assert plot.format == "PNG"


def test_the_first_format_opens_whole():
    saved = FIRST_FORMAT.read_bytes()
    assert json.loads(read_report(saved).to_json()) == json.loads(saved)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_report_that_powershell_saved_opens(encoding):
    text = FIRST_FORMAT.read_text().replace("\n", "\r\n")
    assert read_report(text.encode(encoding)) == read_report(FIRST_FORMAT.read_bytes())


@pytest.mark.parametrize(("field", "value"), [("rate", "n/a"), ("p99", None), ("name", "a\x1b[2J")])
def test_a_spoiled_value_is_named(field, value):
    document = json.loads(FIRST_FORMAT.read_text())
    document["measurements"][0][field] = value
    with pytest.raises(ValueError, match=f"its {field} is"):
        read_report(json.dumps(document).encode())


@pytest.mark.parametrize("kernel", SWEEPS)
def test_each_kernel_can_be_named(run, kernel):
    status, output = run("bench", kernel.upper(), "--sizes", "19", *QUICK, "--json")
    assert status == 0
    (row,) = read_report(output.encode()).measurements
    assert "19" in row.name
    assert 0 < row.p50 <= row.p99
    assert min(row.rate, row.peak, row.round_trip) > 0


def test_sizes_and_threads_are_swept(run, remote):
    most = remote.info().threads
    output = run("bench", "dense", "--sizes", "8,16", "--threads", f"1,{most}", *QUICK, "--json")[1]
    rows = read_report(output.encode()).measurements
    assert [row.threads for row in rows] == [1, most] * 2
    assert [row.rate * 1e9 * row.p50 for row in rows[::2]] == pytest.approx([2 * 8**2, 2 * 16**2])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["gelu"], "KERNEL is 'gelu'"),
        (["--sizes", "4"], "need a KERNEL"),
        (["exp", "--sizes", "0"], "positive whole numbers"),
        (["dense", "--sizes", "1000000"], "--max-tensor"),
        (["exp", "--threads", "999"], "the server has"),
        (["exp", "--seconds", "11"], "the limit is 10"),
        (["--plot", "absent/a.png"], "does not exist"),
        (["--compare", "later.json"], "upgrade neonrpc"),
        (["--compare", "junk.json"], "junk.json as a benchmark report"),
    ],
)
def test_a_failure_is_one_line(run, arguments, message):
    Path("later.json").write_text('{"format_version": 2}')
    Path("junk.json").write_text("[]")
    status, output = run("bench", *arguments)
    assert status != 0
    assert output.count("\n") == 1
    assert message in output


def test_a_chain_is_timed_layer_by_layer(device, random):
    chain = neonrpc.Sequential(neonrpc.Dense(random(9, 20)), random.gru(20, 8), neonrpc.Softmax())
    report = device.load(chain).bench(random(5, 9), seconds=0.02)
    dense, gru, softmax, total = report.measurements
    assert [row.name for row in report.measurements] == ["0 dense", "1 gru", "2 softmax", "total"]
    assert [row.unit for row in (dense, gru, softmax)] == ["GFLOP/s", "GFLOP/s", "GB/s"]
    assert gru.rate * 1e9 * gru.p50 == pytest.approx(2 * 5 * 3 * 8 * (20 + 8))
    assert total.p50 > max(dense.p50, gru.p50, softmax.p50)
    assert (dense.round_trip, total.round_trip > 0) == (None, True)


def test_it_reports_the_sensors_and_is_bounded_like_any_call(tmp_path, random):
    with (
        Server("--sysfs", fake_sysfs(tmp_path), "--memory-budget", "128MiB") as server,
        server.connect() as device,
    ):
        wide = device.load(neonrpc.Dense(random(1, 4096)))
        report = wide.bench(random(1), seconds=0.01)
        assert str(report).count("71.5 C, 1500 MHz, throttling: frequency_capped") == 2
        with pytest.raises(neonrpc.LimitExceeded, match="--memory-budget"):
            wide.bench(random(10_000, 1))
        layer, x = slow_layer(random)
        with pytest.raises(neonrpc.DeadlineExceeded):
            device.with_options(timeout=3).load(layer).bench(x)
        wait_for(server.is_idle)
