"""What moves on each of this process's TCP connections. gRPC does not tell, but Linux does."""

import os
import socket
import struct
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import IPv6Address, ip_address
from typing import NamedTuple
from urllib.parse import unquote

# From struct tcp_info: tcpi_unacked, tcpi_bytes_acked and tcpi_bytes_received.
_TCP_INFO = struct.Struct("24xI92xQQ")
_UNSENT_BYTES = 64 << 10
Peer = tuple[str, int]


class Traffic(NamedTuple):
    moved: int  # bytes, both ways
    is_acknowledged: bool  # the peer's kernel has all that was sent


def _peer(host: str, port: int) -> Peer:
    ip = ip_address(host.partition("%")[0])
    return str(ip.ipv4_mapped or ip if isinstance(ip, IPv6Address) else ip), port


def peer_named(name: str) -> Peer | None:
    """`name` is gRPC's, as in ipv6:%5B::1%5D:5000. None for a Unix socket."""
    scheme, _, address = unquote(name).partition(":")
    host, _, port = address.rpartition(":")
    return _peer(host.strip("[]"), int(port)) if scheme in ("ipv4", "ipv6") else None


def read_traffic() -> dict[Peer, Traffic]:
    """It is empty on a system that does not count."""
    found = {}
    for each in _own_sockets():
        with suppress(OSError, struct.error):  # it may have closed, or not be TCP
            info = each.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
            unacknowledged, sent, received = _TCP_INFO.unpack(info)
            if received:
                traffic = Traffic(sent + received, not unacknowledged)
                found[_peer(*each.getpeername()[:2])] = traffic
    return found


def keep_queues_short(port: int) -> None:
    """Linux would take megabytes of a reply at once, and gRPC would then call it sent.

    The connections of this port inherit the option from the sockets that listen on it.
    """
    for each in _own_sockets():
        with suppress(OSError):
            if each.getsockname()[1:2] == (port,):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _UNSENT_BYTES)


def _own_sockets() -> Iterator[socket.socket]:
    """A copy of each, which is open until the next."""
    for descriptor in os.listdir("/proc/self/fd") if os.path.isdir("/proc/self/fd") else []:
        with suppress(OSError):  # it may have closed
            if os.readlink(f"/proc/self/fd/{descriptor}").startswith("socket:"):
                with socket.fromfd(int(descriptor), socket.AF_INET6, socket.SOCK_STREAM) as copy:
                    yield copy
