"""Reaches a board's loopback through the user's own ssh, with its config, keys and agent.

A tunnel is one `ssh -W`, and serves one connection from gRPC. So nothing logs in unless a call
asks, and ssh ends when this process does, since its input closes.
"""

import math
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any
from urllib.parse import quote

from .._contract.errors import Unavailable, refuse
from .._wire.address import parse_address
from .._wire.methods import DEFAULT_PORT

_EXPECTED = "ssh://[USER@]HOST[:SSH_PORT][/SERVER_PORT]"
FORWARDING_FAILED = "forwarding failed"  # what ssh says when only the server is missing
_PIECE_BYTES = 256 << 10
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
        # With a full path and without close_fds, Python uses posix_spawn. Forking a process that
        # has gRPC's threads is unsafe, above all on macOS.
        program = shutil.which(command[0])
        if program is None:
            raise Unavailable("ssh:// needs the ssh command, which is not on the PATH")
        try:
            self._relay = _Relay([os.path.abspath(program), *command[1:]])
        except OSError as error:
            raise Unavailable(
                f"ssh:// needs a socket in {tempfile.gettempdir()}: {error}"
            ) from None
        self.route = self._relay.route
        self.close = weakref.finalize(self, self._relay.stop)

    @property
    def complaint(self) -> str:
        """The last thing that ssh said."""
        return self._relay.complaint

    @property
    def last_moved(self) -> float:
        """When bytes last moved. It is infinite until the server has been heard."""
        return self._relay.last_moved

    @property
    def is_connected(self) -> bool:
        return self._relay.last_moved < math.inf

    @property
    def was_refused(self) -> bool:
        """The login itself failed, so another would only ask for the password again."""
        return not self.is_connected and FORWARDING_FAILED not in self.complaint

    @property
    def has_ended(self) -> bool:
        return self._relay.has_ended


class _Relay:
    """Copies between a socket and ssh's pipes. On Windows a socket cannot be a child's input."""

    def __init__(self, command: list[str]) -> None:
        self.complaint, self.last_moved, self.has_ended = "", math.inf, False
        self._command, self._owner = command, os.getpid()
        self._ssh: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()
        self._folder = None
        if hasattr(socket, "AF_UNIX"):
            self._folder = tempfile.mkdtemp(prefix="neonrpc-")
            self._listener = socket.socket(socket.AF_UNIX)
            self._listener.bind(f"{self._folder}/s")
            self._listener.listen()
            self.route = f"unix:{quote(self._folder)}/s"
        else:
            self._listener = socket.create_server(("127.0.0.1", 0))
            self.route = f"ipv4:127.0.0.1:{self._listener.getsockname()[1]}"
        self._listener.settimeout(0.2)  # closing a socket does not wake its `accept` everywhere
        _start(self._serve)

    def _accept(self) -> socket.socket | None:
        with self._listener:
            while not self.has_ended:
                with suppress(TimeoutError):
                    return self._listener.accept()[0]
        return None

    def _serve(self) -> None:
        connection = self._accept()
        self._remove_folder()
        if connection is None:
            return
        with connection:
            try:
                self._log_in(connection)
            except OSError as error:
                self.complaint = str(error)
            finally:
                self.has_ended = True  # before gRPC sees the end
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)

    def _log_in(self, connection: socket.socket) -> None:
        if not self._folder:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with self._lock:
            if self.has_ended:
                return
            self._ssh = ssh = _spawn(self._command)
        assert ssh.stdin
        assert ssh.stdout
        with ssh:
            complaints = _start(self._listen_to, ssh.stderr)
            _start(self._send, connection, ssh.stdin)
            with suppress(OSError):
                while data := ssh.stdout.read(_PIECE_BYTES):
                    self.last_moved = time.perf_counter()
                    connection.sendall(data)
            complaints.join(0.5)
            ssh.terminate()

    def _send(self, connection: socket.socket, pipe: IO[bytes]) -> None:
        with suppress(OSError, ValueError):  # either end may close at any time
            while data := memoryview(connection.recv(_PIECE_BYTES)):
                while data:
                    data = data[pipe.write(data) :]
                if self.last_moved < math.inf:
                    self.last_moved = time.perf_counter()
            self.stop()

    def _listen_to(self, pipe: IO[bytes]) -> None:
        said: list[str] = []
        with suppress(ValueError):
            for line in pipe:
                said = [*said[-1:], line.decode(errors="replace").strip()]
                self.complaint = "; ".join(said)

    def _remove_folder(self) -> None:
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)

    def stop(self) -> None:
        if os.getpid() != self._owner:
            return  # a forked child is ending
        with self._lock:
            self.has_ended = True
        if self._ssh:
            self._ssh.terminate()
            self._ssh.wait()
        self._remove_folder()


def _spawn(command: list[str]) -> subprocess.Popen[bytes]:
    """ssh keeps the terminal, to ask for a password, but is deaf to the terminal's Ctrl-C."""
    flags = 0
    if sys.platform == "win32":
        flags = subprocess.CREATE_NEW_PROCESS_GROUP
    else:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])  # a child has its thread's mask
    pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(command, bufsize=0, close_fds=False, creationflags=flags, **pipes)


def _start(work: Callable[..., None], *arguments: Any) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread
