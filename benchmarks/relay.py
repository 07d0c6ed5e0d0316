"""A stand-in for a network: a loopback relay that counts, throttles, delays and freezes."""

import queue
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_Line = queue.SimpleQueue[tuple[float, bytes] | None]


class Relay:
    """`rate` is in bytes a second towards the server. `delay` is added to each round trip."""

    def __init__(
        self,
        port: int | str,
        rate: float | None = None,
        delay: float = 0.0,
        download_rate: float | None = None,
    ) -> None:
        self._download_rate = download_rate
        self._port, self._rate, self._delay = int(port), rate, delay
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = [self._listener]
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.uploaded = 0
        self.flowing = threading.Event()  # clear it for an outage
        self.flowing.set()
        _start(self._accept)

    def _accept(self) -> None:
        while True:
            client, _ = self._listener.accept()
            server = socket.create_connection(("127.0.0.1", self._port))
            self._sockets += client, server
            for source, target in ((client, server), (server, client)):
                source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                line = _Line()
                _start(self._read, source, line, source is client)
                _start(self._write, line, target)

    def _read(self, source: socket.socket, line: _Line, is_upload: bool) -> None:
        try:
            while data := source.recv(16 << 10):
                self.uploaded += len(data) * is_upload
                if rate := self._rate if is_upload else self._download_rate:
                    time.sleep(len(data) / rate)
                line.put((time.monotonic() + self._delay / 2, data))
        finally:
            line.put(None)

    def _write(self, line: _Line, target: socket.socket) -> None:
        while entry := line.get():
            time.sleep(max(entry[0] - time.monotonic(), 0))
            self.flowing.wait()
            target.sendall(entry[1])
        self.flowing.wait()
        target.shutdown(socket.SHUT_WR)

    def cut(self) -> None:
        """Breaks the connections that there are."""
        for each in self._sockets[1:]:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def __enter__(self) -> "Relay":
        return self

    def __exit__(self, *exception: object) -> None:
        self.flowing.set()
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()


def _start(work: Callable[..., None], *arguments: Any) -> None:
    def run() -> None:
        with suppress(OSError):
            work(*arguments)

    threading.Thread(target=run, daemon=True).start()
