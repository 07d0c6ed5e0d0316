"""A stand-in for a network: a loopback relay that counts, throttles and delays."""

import queue
import socket
import threading
import time
from contextlib import suppress


class Relay:
    """`rate` is in bytes a second towards the server. `delay` is added to each round trip."""

    def __init__(self, port, rate=None, delay=0.0):
        self._port, self._rate, self._delay = int(port), rate, delay
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = [self._listener]
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.uploaded = 0
        _start(self._accept)

    def _accept(self):
        while True:
            client, _ = self._listener.accept()
            server = socket.create_connection(("127.0.0.1", self._port))
            self._sockets += client, server
            for source, target in ((client, server), (server, client)):
                source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                line = queue.SimpleQueue()
                _start(self._read, source, line, source is client)
                _start(self._write, line, target)

    def _read(self, source, line, is_upload):
        try:
            while data := source.recv(16 << 10):
                if is_upload:
                    self.uploaded += len(data)
                    time.sleep(len(data) / self._rate if self._rate else 0)
                line.put((time.monotonic() + self._delay / 2, data))
        finally:
            line.put(None)

    def _write(self, line, target):
        for due, data in iter(line.get, None):
            time.sleep(max(due - time.monotonic(), 0))
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()


def _start(work, *arguments):
    def run():
        with suppress(OSError):
            work(*arguments)

    threading.Thread(target=run, daemon=True).start()
