"""The metrics port: read-only and without authentication. It shows names, but no path or data."""

import gzip
import json
import logging
import socket
import socketserver
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from importlib.resources import files
from typing import Any

from prometheus_client.exposition import choose_encoder

from neonrpc._contract.errors import Error
from neonrpc._wire.address import Address

from .history import History
from .metrics import Metrics

_MAX_CONNECTIONS = 32
_PAGE_FILES = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    **{
        f"/{name}": (name, "text/javascript")
        for name in ("page.js", "tables.js", "charts.js", "plot.js", "dom.js", "format.js")
    },
}


class _Handler(BaseHTTPRequestHandler):
    server: "MetricsServer"
    timeout = 5

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if path == "/metrics":
            encode, content_type = choose_encoder(self.headers.get("Accept", ""))
            self._send(encode(self.server.metrics.registry), content_type)
        elif path == "/page.json":  # the page's own, and not a public format
            self._send(json.dumps(self.server.history.as_dict()).encode(), "application/json")
        elif path in _PAGE_FILES:
            name, content_type = _PAGE_FILES[path]
            self._send(
                files(__package__).joinpath(f"page/{name}").read_bytes(),
                f"{content_type}; charset=utf-8",
            )
        else:
            self.send_error(404)

    def _send(self, body: bytes, content_type: str) -> None:
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        if "gzip" in self.headers.get("Accept-Encoding", ""):  # the page polls, over any link
            body = gzip.compress(body, compresslevel=1)
            self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Content-Security-Policy", "default-src 'self'; img-src data:")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *arguments: Any) -> None:
        pass


class MetricsServer(socketserver.ThreadingTCPServer):
    daemon_threads = True
    allow_reuse_address = True
    request_queue_size = 4 * _MAX_CONNECTIONS

    def __init__(self, address: Address, metrics: Metrics, history: History) -> None:
        self.metrics, self.history = metrics, history
        self.address_family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        self._open: dict[socket.socket, None] = {}  # the oldest first
        self._lock = threading.Lock()
        try:
            super().__init__(address, _Handler)
        except OSError as error:
            raise Error(
                f"cannot serve metrics on {address} (--metrics): {error.strerror}"
            ) from None
        self.address = str(address._replace(port=self.server_address[1]))
        threading.Thread(target=self.serve_forever, args=(0.2,), daemon=True).start()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        """An honest request is over in a moment, so the oldest makes room for a new one."""
        with self._lock:
            self._open[request] = None
            if len(self._open) > _MAX_CONNECTIONS:
                del self._open[oldest := next(iter(self._open))]
                with suppress(OSError):
                    oldest.shutdown(socket.SHUT_RDWR)
        return True

    def shutdown_request(self, request: Any) -> None:
        with self._lock:
            self._open.pop(request, None)
        super().shutdown_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exc_info()[1], OSError):  # as when a browser hangs up
            logging.getLogger("neonrpc").exception("the metrics port failed to answer")

    def stop(self) -> None:
        self.shutdown()
        self.server_close()
