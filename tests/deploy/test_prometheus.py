"""A real Prometheus, with the shipped configuration, scraping a server under load."""

import json
import math
import shutil
import subprocess
from pathlib import Path
from urllib.parse import urlencode

import numpy as np
import pytest

import neonrpc
from boards import fake_sysfs
from servers import Server, accepts, free_port, http_get, running, wait_for
from traffic import traffic

MONITORING = Path(__file__).parents[2] / "deploy/monitoring"
DASHBOARD = json.loads((MONITORING / "grafana/dashboard.json").read_text())
QUERIES = {
    f"{panel['title']} {target['refId']}": target["expr"]
    for panel in DASHBOARD["panels"]
    for target in panel.get("targets", ())
}


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    sysfs, models = fake_sysfs(tmp_path_factory.mktemp("sys")), tmp_path_factory.mktemp("models")
    neonrpc.Dense(np.ones((512, 512))).save(models / "saved.neonrpc", precision="int8")
    (models / "broken.neonrpc").write_text("not a model")
    with Server("--sysfs", sysfs, "--models", models, "--memory-budget", "64MiB") as server:
        with server.connect() as device:
            device.load(neonrpc.Dense(np.ones((2048, 2048))), name="evicted")
            device.add(np.ones((3600, 1)), np.ones(3600))
        with traffic(server):
            yield server


@pytest.fixture(scope="module")
def query(loaded, tmp_path_factory):
    folder = shutil.copytree(MONITORING, tmp_path_factory.mktemp("prometheus") / "monitoring")
    boards, port = folder / "boards.yaml", free_port()
    boards.write_text(boards.read_text().replace("[]", f'["{loaded.metrics_address}"]'))

    def ask(text, model=".*"):
        for variable, value in {
            "$board": ".*",
            "$kernel": ".*",
            "$model": model,
            "$__rate_interval": "20s",
        }.items():
            text = text.replace(variable, value)
        reply = http_get(f"http://127.0.0.1:{port}/api/v1/query?{urlencode({'query': text})}")
        return [float(series["value"][1]) for series in json.loads(reply)["data"]["result"]]

    log = folder / "log"
    with (
        log.open("w") as errors,
        running(
            "prometheus",
            f"--config.file={folder}/prometheus.yml",
            f"--storage.tsdb.path={folder}/data",
            f"--web.listen-address=127.0.0.1:{port}",
            stderr=errors,
        ),
    ):
        wait_for(lambda: accepts(port) and "Server is ready" in log.read_text())
        wait_for(lambda: ask("count_over_time(neonrpc_build_info[1m]) >= 3"), 90)
        yield ask


@pytest.mark.parametrize("panel", QUERIES)
def test_every_panel_has_data(query, panel):
    assert any(map(math.isfinite, query(QUERIES[panel])))


def test_the_panels_show_the_right_values(query):
    assert query(QUERIES["Temperature A"]) == [71.5]
    assert query(QUERIES["CPU frequency A"]) == [1.5e9]
    assert query(QUERIES["Calls and streams now C"]) == [1]
    assert sum(query(QUERIES["Calls A"])) > sum(query(QUERIES["Errors A"])) > 0


def test_the_tables_show_what_the_board_holds(query):
    memory, streams, evictions = (QUERIES[f"Resident and evicted models {each}"] for each in "ABC")
    assert query(memory, "saved") == [pytest.approx(512 * 512, rel=0.1)]
    assert (query(streams, "saved"), query(streams, "wake_word")) == ([0], [1])
    assert (query(memory, "evicted"), query(evictions, "evicted")) == ([], [1])
    assert query(QUERIES["Files that failed to load A"]) == [1]


def test_throttling_raises_its_alert(query):
    assert wait_for(
        lambda: query('ALERTS{alertname="NeonrpcThrottled", reason="frequency_capped"}'), 40
    )


def test_promtool_accepts_the_metrics(loaded):
    wait_for(lambda: loaded.metric("requests_total"))
    text = http_get(f"http://{loaded.metrics_address}/metrics")
    result = subprocess.run(
        ["promtool", "check", "metrics"], input=text, capture_output=True, text=True
    )
    assert (result.returncode, result.stderr.strip()) == (0, "")
