import pytest

from neonrpc._cli import main


@pytest.fixture
def run(server, tmp_path, monkeypatch, capsys):
    """Runs a command against the server, and gives its exit status and all that it printed."""
    monkeypatch.chdir(tmp_path)

    def command(name, *arguments):
        status = main([name, server.address, *arguments])
        return status, "".join(capsys.readouterr())

    return command
