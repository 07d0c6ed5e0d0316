"""Reaches a board's loopback through the user's own ssh, with its config, keys and agent.

gRPC connects to a private Unix socket, and each connection becomes the standard input and output
of one `ssh -W`. So a reconnection starts a new ssh, and ssh ends when this process does.
"""

import re
import shutil
import socket
import subprocess
import tempfile
import threading
import weakref
from contextlib import suppress
from pathlib import Path

from .._contract.errors import Unavailable, refuse
from .._wire.address import parse_address
from .._wire.methods import DEFAULT_PORT

_EXPECTED = "ssh://[USER@]HOST[:SSH_PORT][/SERVER_PORT]"
_FORM = re.compile(
    r"ssh://(?:(?P<user>\w[\w.@-]*)@)?(?P<host>[^/@]+)(?:/(?P<port>[0-9]{1,5})?)?", re.IGNORECASE
)


def ssh_command(target: str) -> list[str]:
    match = _FORM.fullmatch(target)
    if not match:
        raise refuse("target", target, _EXPECTED)
    host, ssh_port = parse_address("the ssh host", match["host"], 0, _EXPECTED)
    return [
        "ssh",
        *("-W", f"127.0.0.1:{match['port'] or DEFAULT_PORT}"),
        *(("-l", match["user"]) if match["user"] else ()),
        *(("-p", str(ssh_port)) if ssh_port else ()),
        *("--", host),
    ]


class Tunnel:
    def __init__(self, command: list[str]) -> None:
        if shutil.which(command[0]) is None:
            raise Unavailable("ssh:// needs the ssh command, which is not on the PATH")
        folder = Path(tempfile.mkdtemp(prefix="neonrpc-"))
        self.path = folder / "s"
        self._relay = _Relay(command, self.path)
        self.close = weakref.finalize(self, self._relay.stop, folder)

    @property
    def complaint(self) -> str:
        """The last thing that ssh said."""
        return self._relay.complaint

    def allow_login(self) -> None:
        """gRPC reconnects for ever. Unless a call asks, that must not become a stream of logins."""
        self._relay.wanted.set()


class _Relay:
    def __init__(self, command: list[str], path: Path) -> None:
        self.complaint = ""
        self.wanted = threading.Event()
        self._command, self._path = command, path
        self._stopped = False
        self._processes: set[subprocess.Popen[bytes]] = set()
        self._lock = threading.Lock()
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(str(path))
        listener.listen()
        threading.Thread(target=self._accept, args=(listener,), daemon=True).start()

    def _accept(self, listener: socket.socket) -> None:
        with listener:
            while not self._stopped:
                connection, _ = listener.accept()
                with connection, self._lock:
                    if self.wanted.is_set() and not self._stopped:
                        self.wanted.clear()
                        process = subprocess.Popen(
                            self._command,
                            stdin=connection.fileno(),
                            stdout=connection.fileno(),
                            stderr=subprocess.PIPE,
                        )
                        self._processes.add(process)
                        threading.Thread(
                            target=self._listen_to, args=(process,), daemon=True
                        ).start()

    def _listen_to(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stderr
        said: list[str] = []
        with process:
            for line in process.stderr:
                said = [*said[-1:], line.decode(errors="replace").strip()]
                self.complaint = "; ".join(said)
        self._processes.discard(process)

    def stop(self, folder: Path) -> None:
        with self._lock:
            self._stopped = True
        with suppress(OSError), socket.socket(socket.AF_UNIX) as waker:
            waker.connect(str(self._path))
        for process in list(self._processes):
            process.terminate()
            process.wait()
        shutil.rmtree(folder, ignore_errors=True)
