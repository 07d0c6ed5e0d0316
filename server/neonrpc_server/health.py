"""Asks a server for its health, over just enough HTTP/2.

A container asks every half minute, beside streams that have deadlines. Loading gRPC for it would
cost more than half a second of a core.
"""

import io
import socket
import ssl
from pathlib import Path

from neonrpc._wire.address import Address
from neonrpc._wire.credentials import AUTHORITY, SERVER

_SECONDS = 8
_OWN_ADDRESSES = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_DATA, _HEADERS, _RESET, _SETTINGS = 0, 1, 3, 4  # kinds of frame
_END_STREAM, _END_HEADERS = 1, 4
_REQUEST = {
    b":method": b"POST",
    b":scheme": b"http",
    b":path": b"/grpc.health.v1.Health/Check",
    b":authority": b"localhost",
    b"content-type": b"application/grpc",
    b"te": b"trailers",
}
_EMPTY_MESSAGE, _SERVING = bytes(5), b"\0\0\0\0\2\x08\1"


def is_serving(listen: Address | str, tls_dir: str | None) -> bool:
    """Raises OSError if there is no answer. `listen` is a string for a Unix socket."""
    fields = (b"\0%c%s%c%s" % (len(k), k, len(v), v) for k, v in _REQUEST.items())
    with _connect(listen, tls_dir) as connection, connection.makefile("rb") as replies:
        connection.sendall(
            _PREFACE
            + _frame(_SETTINGS, 0, 0, b"")
            + _frame(_HEADERS, _END_HEADERS, 1, b"".join(fields))
            + _frame(_DATA, _END_STREAM, 1, _EMPTY_MESSAGE)
        )
        return _message(replies) == _SERVING


def _connect(listen: Address | str, tls_dir: str | None) -> socket.socket:
    if isinstance(listen, str):
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(_SECONDS)
        connection.connect(listen.removeprefix("unix:"))
    else:
        host = _OWN_ADDRESSES.get(listen.host, listen.host)
        connection = socket.create_connection((host, listen.port), _SECONDS)
    if not tls_dir:
        return connection
    folder, context = Path(tls_dir).expanduser(), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(folder / f"{AUTHORITY}.crt")
    context.load_cert_chain(folder / f"{SERVER}.crt", folder / f"{SERVER}.key")
    context.set_alpn_protocols(["h2"])
    return context.wrap_socket(connection, server_hostname="localhost")


def _frame(kind: int, flags: int, stream: int, body: bytes) -> bytes:
    return len(body).to_bytes(3, "big") + bytes([kind, flags]) + stream.to_bytes(4, "big") + body


def _message(replies: io.BufferedIOBase) -> bytes:
    message = b""
    while len(head := replies.read(9)) == 9:
        kind, flags, body = head[3], head[4], replies.read(int.from_bytes(head[:3], "big"))
        message += body if kind == _DATA else b""
        if kind == _RESET or (kind in (_DATA, _HEADERS) and flags & _END_STREAM):
            return message
    raise ConnectionError("the server closed the connection")
