"""Addresses, as typed for `connect` and for the server's flags."""

import ipaddress
import re
import socket
from typing import Any, NamedTuple

from .._contract.errors import refuse

DEFAULT_LISTEN = "127.0.0.1:50051"
_FORM = re.compile(r"(?:\[(?P<v6>[^\]]+)\]|(?P<host>[\w.][\w.-]*))(?::(?P<port>[0-9]{1,5}))?")


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def resolve(self) -> list[str]:
        """Its IP addresses. A link-local one keeps its scope, as in fe80::1%2."""
        found: list[Any] = socket.getaddrinfo(self.host, self.port, type=socket.SOCK_STREAM)
        scoped = (f"{at[0]}%{at[3]}" if at[3:] and at[3] else at[0] for *_, at in found)
        return list(dict.fromkeys(scoped))

    def is_loopback(self) -> bool:
        """By its spelling alone: what another name resolves to can change."""
        ip = _as_ip(self.host)
        return ip.is_loopback if ip else self.host.lower() == "localhost"


def _as_ip(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(text)
    except ValueError:
        return None


def parse_address(
    name: str, text: str, default_port: int, expected: str = "HOST or HOST:PORT"
) -> Address:
    text = text.strip()
    if _as_ip(text):
        return Address(text, default_port)
    match = _FORM.fullmatch(text)
    if not match or int(match["port"] or 0) > 65535 or (match["v6"] and not _as_ip(match["v6"])):
        raise refuse(name, text, expected)
    return Address(match["v6"] or match["host"], int(match["port"] or default_port))


def read_bound_address(name: str, text: str, default_port: int) -> Address:
    """A bare port means loopback."""
    text = text.strip()
    return parse_address(
        name,
        f"127.0.0.1:{text}" if text.isdigit() else text,
        default_port,
        "HOST:PORT, like 127.0.0.1:50051 or 0.0.0.0:50051",
    )


def read_listen(name: str, text: str) -> Address | str:
    text = text.strip()
    return (
        text.replace("unix://", "unix:", 1)
        if text.startswith("unix:")
        else read_bound_address(name, text, 50051)
    )
