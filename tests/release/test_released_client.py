"""Each earlier release's thin client, and what it saved, against this checkout."""

import json
import pickle
from functools import partial

import onnx
import pytest

import model_tour
import neonrpc
import tour
from neonrpc._cli import main
from neonrpc._report import read_report
from onnx_models import SILERO_FLAGS, detector, silero_path
from releases import RELEASES, run_released
from servers import Server

# The first release had no graphs, lanes or precision.
with_graphs = pytest.mark.parametrize("client", RELEASES[1:], indirect=True)


@pytest.fixture(params=RELEASES)
def client(request):
    """Runs Python with that release's client."""
    return partial(run_released, "client", release=request.param)


def test_its_program_gets_the_same_answers(client, server, tmp_path):
    client(tour.__file__, server.address, tmp_path / "got")
    tour.assert_same(
        pickle.loads((tmp_path / "got").read_bytes()), list(tour.tour(neonrpc.local()))
    )


@with_graphs
def test_its_graphs_streams_lanes_and_precisions(client, server, tmp_path, random):
    files = silero_path(), tmp_path / "detector.onnx"
    onnx.save(detector(random), files[1])
    client(model_tour.__file__, server.address, tmp_path / "got", *files)
    expected = list(model_tour.tour(neonrpc.local(), *files))
    tour.assert_same(pickle.loads((tmp_path / "got").read_bytes()), expected)


@with_graphs
def test_it_checks_and_profiles_a_model(client, server):
    model = server.address, silero_path(), *SILERO_FLAGS, "--json"
    assert json.loads(client("-m", "neonrpc", "check", *model))["passed"]
    saved = client("-m", "neonrpc", "profile", *model, "--seconds", "0.01")
    assert read_report(saved.encode()).measurements


def test_its_check_passes(client, server):
    assert json.loads(client("-m", "neonrpc", "check", server.address, "--json"))["passed"]


def test_reports_open_whole_in_both_directions(client, server, tmp_path, capsys):
    bench = ["bench", server.address, "dense", "--seconds", "0.01"]
    saved = client("-m", "neonrpc", *bench, "--json")
    assert json.loads(read_report(saved.encode()).to_json()) == json.loads(saved)
    assert main([*bench, "--json"]) == 0
    (tmp_path / "new.json").write_text(capsys.readouterr().out)
    compared = client("-m", "neonrpc", *bench, "--compare", tmp_path / "new.json")
    assert "speed-up" in compared
    assert "not saved" not in compared


def test_its_certificate_folder_serves_both_clients(client, tmp_path):
    certs = tmp_path / "certs"
    client("-m", "neonrpc", "certs", "board", "--dir", certs)
    with Server("--tls-dir", certs) as server, server.connect(tls=certs) as device:
        assert device.neg(1) == -1
        assert "back end" in client("-m", "neonrpc", "info", server.address, "--tls-dir", certs)
