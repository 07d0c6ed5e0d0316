"""The last release's thin client, and what it saved, against this checkout."""

import json
import pickle

import neonrpc
import tour
from neonrpc._cli import main
from neonrpc._report import read_report
from releases import run_released
from servers import Server


def test_its_program_gets_the_same_answers(server, tmp_path):
    run_released("client", tour.__file__, server.address, tmp_path / "got")
    tour.assert_same(
        pickle.loads((tmp_path / "got").read_bytes()), list(tour.tour(neonrpc.local()))
    )


def test_its_check_passes(server):
    assert json.loads(run_released("client", "-m", "neonrpc", "check", server.address, "--json"))[
        "passed"
    ]


def test_reports_open_whole_in_both_directions(server, tmp_path, capsys):
    bench = ["bench", server.address, "dense", "--seconds", "0.01"]
    saved = run_released("client", "-m", "neonrpc", *bench, "--json")
    assert json.loads(read_report(saved.encode()).to_json()) == json.loads(saved)
    assert main([*bench, "--json"]) == 0
    (tmp_path / "new.json").write_text(capsys.readouterr().out)
    compared = run_released("client", "-m", "neonrpc", *bench, "--compare", tmp_path / "new.json")
    assert "speed-up" in compared
    assert "not saved" not in compared


def test_its_certificate_folder_serves_both_clients(tmp_path):
    certs = tmp_path / "certs"
    run_released("client", "-m", "neonrpc", "certs", "board", "--dir", certs)
    with Server("--tls-dir", certs) as server, server.connect(tls=certs) as device:
        assert device.neg(1) == -1
        assert "back end" in run_released(
            "client", "-m", "neonrpc", "info", server.address, "--tls-dir", certs
        )
