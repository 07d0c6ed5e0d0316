"""From what `connect` was given to a gRPC channel."""

import os
import socket
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import grpc

from .._arguments import options
from .._contract.errors import InvalidArgument, Unavailable, refuse
from .._wire.address import Address, parse_address
from .._wire.credentials import CLIENT, CertificateFolder, clean_token
from .._wire.methods import DEFAULT_PORT, MAX_MESSAGE_BYTES, SMALL_BYTES, SMALL_KEY
from .._wire.outage import DEFAULT_OUTAGE, keepalive_options, read_outage
from .ssh import FORWARDING_FAILED, ssh_command

_EXPECTED = "host, host:port, [::1]:port, unix:/path, ssh://user@host or a list of hosts"
_OPTIONS = {
    "grpc.max_receive_message_length": MAX_MESSAGE_BYTES,
    "grpc.enable_http_proxy": 0,  # a proxy set for the web would capture boards on the LAN
    "grpc.enable_retries": 0,  # they would buffer every upload; the connection retries by itself
    "grpc.enable_channelz": 0,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 700,
    "grpc.use_local_subchannel_pool": 1,  # so that a new device does not inherit a back-off
}
_SIGNS_OF_SILENCE = ("timeout", "timed out", "no route", "unreachable")
_NEVER_MS = 2**31 - 1
# Somebody may be typing a password, now or whenever the channel would connect again.
_SSH_OPTIONS = {
    "grpc.min_reconnect_backoff_ms": 3_600_000,
    "grpc.client_idle_timeout_ms": _NEVER_MS,
}


class Endpoint:
    """Checks its arguments at once, and touches the network only later."""

    def __init__(self, target: Any, tls: Any, token: Any) -> None:
        names = [name.strip() for name in options.several("target", target, options.text)]
        if not names:
            raise refuse("target", target, _EXPECTED)
        self.name = ", ".join(names)
        self.ssh = ssh_command(self.name) if self.name.lower().startswith("ssh://") else None
        self.addresses: list[Address] = []
        if len(names) > 1 or not (self.ssh or self.name.startswith("unix:")):
            self.addresses = [
                parse_address("target", name, DEFAULT_PORT, _EXPECTED) for name in names
            ]
        outage = os.environ.get("NEONRPC_MAX_OUTAGE", "").strip()
        self.max_outage = read_outage("NEONRPC_MAX_OUTAGE", outage) if outage else DEFAULT_OUTAGE

        self._credentials = _credentials(tls)
        is_folder = isinstance(tls, str | os.PathLike)
        self._anonymous = token is None and is_folder and not CertificateFolder(tls).has(CLIENT)
        self._metadata: tuple[tuple[str, str], ...] = ()
        if token is not None:
            if tls is None and not all(address.is_loopback() for address in self.addresses):
                raise InvalidArgument(
                    f"a token would reach {self.name} in clear text; give tls= as well, "
                    "or use ssh://"
                )
            self._metadata = (("authorization", f"Bearer {clean_token('token', token)}"),)

    def metadata_for(self, first_message: bytes) -> tuple[tuple[str, str], ...]:
        if len(first_message) > SMALL_BYTES:
            return self._metadata
        return (*self._metadata, (SMALL_KEY, "1"))

    def open(self, route: str) -> grpc.Channel:
        settings: dict[str, int | str] = {**_OPTIONS, **keepalive_options(self.max_outage)}
        settings |= _SSH_OPTIONS if self.ssh else {}
        # The name that the server's certificate must carry.
        settings["grpc.default_authority"] = "localhost"
        if self.addresses:
            host, port = self.addresses[0]
            settings["grpc.default_authority"] = str(Address(host.partition("%")[0], port))
        if self._credentials is None:
            return grpc.insecure_channel(route, list(settings.items()))
        return grpc.secure_channel(route, self._credentials, list(settings.items()))

    def _accepts(self) -> bool:
        """gRPC reports only its last failure, which may be ::1's when 127.0.0.1 did answer."""
        if [host.lower() for host, _ in self.addresses] != ["localhost"]:
            return False
        with suppress(OSError), socket.create_connection(self.addresses[0], 0.1):
            return True
        return False

    def unavailable(self, details: str, ssh_says: str = "") -> Unavailable:
        """Names the likely cause of a failure to connect."""
        lowered = details.lower()
        if ssh_says:
            hint = ". Is `neonrpc serve` running there?" * (FORWARDING_FAILED in ssh_says)
            cause = f"ssh says: {ssh_says}{hint}"
        elif "no such file" in lowered or ("refused" in lowered and not self._accepts()):
            cause = (
                "nothing is listening there. Is `neonrpc serve` running, "
                "with a --listen that you can reach?"
            )
        elif any(sign in lowered for sign in _SIGNS_OF_SILENCE):
            cause = "it does not answer. Is it switched on, and on this network?"
        elif "stopping" in lowered:
            cause = "the server is stopping"
        elif "wrong_version_number" in lowered:
            cause = "the server there does not use TLS"
        elif self._credentials is None:
            cause = (
                "the connection failed or was closed. Is it the gRPC port? "
                "If the server uses TLS, give tls= (--tls-dir)"
            )
        elif self._anonymous and "verif" not in lowered:
            cause = "the server may want a token or a client.crt, and there is neither"
        else:
            cause = (
                "the connection or its TLS handshake failed. "
                "Both ends need the same certificates, made for this host name"
            )
        return Unavailable(f"cannot reach {self.name}: {cause} [{' '.join(details.split()):.300}]")


def routes_to(address: Address) -> list[str]:
    """A gRPC target for each server that has this name now.

    The system's resolver is asked, since gRPC's knows nothing of mDNS.
    """
    try:
        found = address.resolve()
    except (OSError, UnicodeError):
        return []
    version4 = [ip for ip in found if ":" not in ip]
    # One machine often has several IPv6 addresses, but seldom several of IPv4.
    replicas = version4 or found
    servers = [[ip] for ip in replicas] if len(replicas) > 1 else [sorted(found)]
    return [_route(ips, address.port) for ips in servers]


def _route(ips: list[str], port: int) -> str:
    if len(ips) == 1 and ":" not in ips[0]:
        return f"ipv4:{Address(ips[0], port)}"
    mapped = (Address(quote(ip, ":") if ":" in ip else f"::ffff:{ip}", port) for ip in ips)
    return "ipv6:" + ",".join(map(str, mapped))


def _credentials(tls: Any) -> grpc.ChannelCredentials | None:
    if tls is None or isinstance(tls, grpc.ChannelCredentials):
        return tls
    if not isinstance(tls, str | os.PathLike):
        raise refuse("tls", tls, "a folder that `neonrpc certs` wrote, or grpc.ChannelCredentials")
    folder = CertificateFolder(tls)
    authority = folder.authority()
    return grpc.ssl_channel_credentials(
        authority, *(folder.identity(CLIENT) if folder.has(CLIENT) else ())
    )
