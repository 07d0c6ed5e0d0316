"""The figures behind the live page and the metrics, on a stand-in clock."""

import time
from types import SimpleNamespace

import numpy as np
import pytest

from neonrpc_server.engine.budget import Budget
from neonrpc_server.engine.engine import Engine
from neonrpc_server.engine.outcome import Outcome
from neonrpc_server.engine.store import Holding
from neonrpc_server.limits import Limits
from neonrpc_server.monitoring.history import History
from neonrpc_server.monitoring.holdings import Holdings
from neonrpc_server.monitoring.ledger import Ledger
from neonrpc_server.monitoring.metrics import Metrics


class Watched:
    """Monitoring with no server behind it."""

    def __init__(self, monkeypatch, sysfs):
        self.now, self.names, self.held = 0.0, [], []
        monkeypatch.setattr(time, "monotonic", lambda: self.now)
        folder = SimpleNamespace(is_ready=True, names=lambda: self.names, problems=dict)
        engine, budget, self.ledger = (
            Engine(1, Limits(), sysfs),
            Budget(Limits()),
            Ledger(folder.names),
        )
        self.budget, budget.inventory = budget, lambda: self.held
        parts = engine, budget, self.ledger, Holdings(budget, folder)
        self.history, self.metrics = History(*parts), Metrics(*parts)

    def wait_until(self, then):
        while (tick := (self.now // 0.25 + 1) * 0.25) <= then:
            self.now = tick
            self.history.sample_if_due()
        self.now = then

    def call(self, model="m", at=None, **fields):
        self.wait_until(at or self.now)
        self.ledger.record(Outcome("model", model, **{"total": 0.001} | fields))

    def page(self, at=None):
        self.wait_until(at or self.now)
        return self.history.as_dict()

    def labels(self, metric):
        samples = [s for family in self.metrics.registry.collect() for s in family.samples]
        return {s.labels["model"]: s.value for s in samples if s.name == f"neonrpc_{metric}"}


@pytest.fixture
def watched(monkeypatch, tmp_path):
    return Watched(monkeypatch, str(tmp_path))


@pytest.mark.parametrize("start", [0.1, 77.7], ids=["with the server", "later"])
@pytest.mark.parametrize("gap", [0.02, 0.3, 1, 1.7, 5, 13, 60, 140])
def test_a_steady_caller_has_its_rate_everywhere_from_its_second_call(watched, gap, start):
    times = np.arange(start, start + max(15, 4 * gap), gap)
    for index, at in enumerate(times):
        watched.call(at=at, code="INVALID_ARGUMENT")
        if at - start < 1 or index % max(len(times) // 20, 1):
            continue
        for share in (0.1, 0.9):
            page = watched.page(at + share * gap)
            points = [point for point in page["points"] if point["time"] >= start + 2]
            rates = [page["overall"]["rate"], page["rows"][0]["rate"]]
            rates += [point[line] for point in points for line in ("rate", "errors")]
            assert rates == pytest.approx([1 / gap] * len(rates))


def test_one_call_has_no_rate_and_a_caller_that_stops_has_none_left(watched):
    watched.call(at=1)
    assert [watched.page(at)["overall"]["rate"] for at in (1, 6, 12)] == [None, None, 0]
    for at in np.arange(200, 203, 0.01):  # after a pause, which does not dilute it
        watched.call(at=at)
    assert [watched.page(at)["overall"]["rate"] for at in (203, 214)] == pytest.approx([100, 0])


def test_the_chart_of_rates_holds_every_call_and_shows_a_burst_where_it_was(watched):
    uneven = np.random.default_rng(0).uniform(0, 100, 70)
    for at in sorted([*uneven, *np.linspace(50.1, 50.5, 1000)]):
        watched.call(at=at)
    rates = {point["time"]: point["rate"] for point in watched.page(200)["points"]}
    assert 2 * sum(rates.values()) == pytest.approx(1070)
    assert rates[52] == pytest.approx(500, rel=0.01)


def test_the_status_lasts_as_long_as_any_stream_holds_a_nan(watched):
    watched.budget.streams = 3
    for stream in (1, 2):
        watched.call(stream=stream, is_finite=False)
    watched.call(stream=3)
    watched.call(stream=1, is_reset=True)
    watched.call(stream=2, code="INVALID_ARGUMENT")
    page = watched.page(at=50)
    assert (page["spoiled"], page["rows"][0]["failing"]) == (["m"], True)
    watched.call(stream=2, is_reset=True)
    page = watched.page()
    (row,) = page["rows"]
    assert (page["spoiled"], row["failing"], row["calls"], row["nonFinite"]) == ([], False, 4, 2)
    assert watched.labels("model_nonfinite_results_total") == {"m": 2}


@pytest.mark.parametrize(("others", "seconds"), [(0, 2), (1, Limits().stream_idle_seconds + 2)])
def test_a_nan_that_is_recorded_after_its_streams_end_does_not_stay(watched, others, seconds):
    watched.budget.streams = others
    watched.call(stream=1, is_reset=True)
    watched.call(stream=1, is_finite=False)
    assert [watched.page(at)["spoiled"] for at in (1, seconds)] == [["m"], []]


def test_a_calls_error_or_nan_passes_but_stays_counted(watched):
    for name in ("mended", "left"):
        watched.call(name, is_finite=False)
    watched.call("mended")
    watched.call("refused", code="INVALID_ARGUMENT")
    pages = [watched.page(at) for at in (1, 11, 61)]
    assert [(page["spoiled"], page["failing"]) for page in pages] == [
        (["left"], True),
        (["left"], False),
        ([], False),
    ]
    assert (pages[-1]["overall"]["nonFinite"], pages[-1]["overall"]["errors"]) == (2, 1)


def test_a_spike_is_kept_for_five_minutes_and_an_idle_name_gives_way(watched):
    def live(seconds):
        for _ in range(seconds):
            watched.call("steady", at=watched.now + 1)
        return watched.page()

    for index in range(31):
        watched.call(f"rare{index}", total=index / 10, received=900, sent=100)
    page = live(120)
    assert page["overall"]["worst"] == {"seconds": 3, "time": 0, "bytes": 1000, "name": "rare30"}
    assert (page["overall"]["p99"], page["overall"]["rate"]) == (pytest.approx(0.001, 0.01), 1)
    assert len(page["rows"]) == 32
    assert [row["model"] for row in live(200)["rows"]] == ["steady"]
    watched.call("new")
    labels = watched.labels("model_requests_total").keys()
    assert {"new", "steady", "rare1"} <= labels
    assert not {"rare0", "other"} & labels


def holding(name, source, nbytes):
    return Holding(name, f"{nbytes:064}", source, "float32", "float32", 0, nbytes, 0)


def test_the_folders_models_have_their_own_figures_however_many_names_clients_use(watched):
    watched.names = [f"file{index}" for index in range(40)] + ["other"]
    watched.held = [holding(f"client{index}", "client", 10 + index) for index in range(300)]
    watched.held += [holding(name, "folder", 1) for name in watched.names]
    for each in watched.held:
        watched.call(each.name, precision="float32")
    own = {*watched.names[:-1], "other.neonrpc", *(f"client{index}" for index in range(32))}
    assert watched.labels("model_requests_total") == dict.fromkeys(own, 1) | {"other": 268}
    memory, page = watched.labels("model_memory_bytes"), watched.page()
    assert memory.keys() == {row["model"] for row in page["rows"]} == own | {"other"}
    assert sum(memory.values()) == sum(each.nbytes for each in watched.held)
    listed = {each["name"] for each in page["holdings"]["held"]}
    assert listed == {*watched.names, *(f"client{index}" for index in range(100, 300))}
    assert page["holdings"]["unlisted"] == 100


def test_the_names_of_removed_files_do_not_pile_up(watched):
    for version in range(10):
        watched.names = [f"v{version}"]
        watched.call(f"v{version}", at=watched.now + 200)
        watched.ledger.settle()
    assert watched.labels("model_requests_total").keys() == {"v8", "v9"}
