import os

import pytest

from neonrpc._cli.serve import read_settings
from neonrpc_server import container


@pytest.mark.parametrize(
    ("mounted", "listen"), [(False, "127.0.0.1:50051"), (True, "0.0.0.0:50051")]
)
def test_only_a_certificate_folder_opens_the_lan(mounted, listen, tmp_path, monkeypatch):
    certs = tmp_path / "certs"
    if mounted:
        certs.mkdir()
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(container, "_CERTS", str(certs))
    monkeypatch.setattr("sys.argv", ["neonrpc"])
    monkeypatch.setattr("neonrpc._cli.main", lambda: read_settings({}))
    with pytest.raises(SystemExit) as ended:
        container.main(["serve"])
    settings = ended.value.code
    assert (str(settings["listen"]), settings["tls-dir"] is not None) == (listen, mounted)
