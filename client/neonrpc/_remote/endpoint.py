"""From what `connect` was given to a gRPC channel."""

import os
import socket
from contextlib import suppress
from typing import Any

import grpc

from .. import _options as options
from .._contract.errors import InvalidArgument, Unavailable, refuse
from .._wire.address import Address, parse_address
from .._wire.credentials import CLIENT, CertificateFolder, clean_token
from .._wire.methods import (
    DEFAULT_PORT,
    MAX_MESSAGE_BYTES,
    PING_INTERVAL_MS,
    PING_TIMEOUT_MS,
    USER_AGENT,
)
from .ssh import Tunnel, ssh_command

_EXPECTED = "host, host:port, [::1]:port, unix:/path, ssh://user@host or a list of hosts"
_OPTIONS = {
    "grpc.max_receive_message_length": MAX_MESSAGE_BYTES,
    "grpc.lb_policy_name": "round_robin",
    "grpc.enable_http_proxy": 0,  # a proxy set for the web would capture boards on the LAN
    "grpc.enable_retries": 0,  # they would buffer every upload; the connection retries by itself
    "grpc.enable_channelz": 0,
    "grpc.primary_user_agent": USER_AGENT,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 700,
    "grpc.dns_min_time_between_resolutions_ms": 1000,
    "grpc.use_local_subchannel_pool": 1,  # so that a new device does not inherit a back-off
    "grpc.keepalive_time_ms": PING_INTERVAL_MS,
    "grpc.keepalive_timeout_ms": PING_TIMEOUT_MS,
    "grpc.http2.ping_timeout_ms": PING_TIMEOUT_MS,
    "grpc.http2.max_pings_without_data": 0,
}


class Endpoint:
    """Checks its arguments at once, and touches the network only in `open`."""

    def __init__(self, target: Any, tls: Any, token: Any) -> None:
        names = [name.strip() for name in options.several("target", target, options.text)]
        if not names:
            raise refuse("target", target, _EXPECTED)
        self.name = ", ".join(names)
        self.tunnel: Tunnel | None = None
        self._ssh = ssh_command(self.name) if self.name.lower().startswith("ssh://") else None
        self._addresses: list[Address] = []
        if len(names) > 1 or not (self._ssh or self.name.startswith("unix:")):
            self._addresses = [
                parse_address("target", name, DEFAULT_PORT, _EXPECTED) for name in names
            ]
        # gRPC's resolver takes one name, and knows nothing of mDNS.
        self.resolves_once = len(names) > 1 or any(
            host.lower().endswith(".local") for host, _ in self._addresses
        )

        self._credentials = _credentials(tls)
        is_folder = isinstance(tls, str | os.PathLike)
        self._anonymous = token is None and is_folder and not CertificateFolder(tls).has(CLIENT)
        self.metadata = None
        if token is not None:
            if tls is None and not all(address.is_loopback() for address in self._addresses):
                raise InvalidArgument(
                    f"a token would reach {self.name} in clear text; give tls= as well, "
                    "or use ssh://"
                )
            self.metadata = (("authorization", f"Bearer {clean_token('token', token)}"),)

    def open(self) -> grpc.Channel:
        settings = dict(_OPTIONS)
        if self._ssh:
            self.tunnel = self.tunnel or Tunnel(self._ssh)
            target = f"unix:{self.tunnel.path}"
        elif self.resolves_once:
            target = self._resolved()
        else:
            target = f"dns:///{self._addresses[0]}" if self._addresses else self.name
        # The name that the server's certificate must carry.
        settings["grpc.default_authority"] = (
            str(self._addresses[0]) if self._addresses else "localhost"
        )
        if self._credentials is None:
            return grpc.insecure_channel(target, list(settings.items()))
        return grpc.secure_channel(target, self._credentials, list(settings.items()))

    def _resolved(self) -> str:
        found = []
        for address in self._addresses:
            with suppress(OSError, UnicodeError):  # one board that is off must not hide the rest
                found += [Address(ip, address.port) for ip in address.resolve()]
        if not found:
            raise Unavailable(f"cannot reach {self.name}: the name is not known on this network")
        version4 = [str(address) for address in found if ":" not in address.host]
        if len(version4) == len(found):
            return "ipv4:" + ",".join(version4)
        mapped = (Address(ip if ":" in ip else f"::ffff:{ip}", port) for ip, port in found)
        return "ipv6:" + ",".join(map(str, mapped))

    def _accepts(self) -> bool:
        """gRPC reports only its last failure, which may be ::1's when 127.0.0.1 did answer."""
        if [host.lower() for host, _ in self._addresses] != ["localhost"]:
            return False
        with suppress(OSError), socket.create_connection(self._addresses[0], 0.1):
            return True
        return False

    def unavailable(self, details: str) -> Unavailable:
        """Names the likely cause of a failure to connect."""
        lowered = details.lower()
        if self.tunnel and self.tunnel.complaint:
            cause = f"ssh says: {self.tunnel.complaint}"
        elif "no such file" in lowered or ("refused" in lowered and not self._accepts()):
            cause = (
                "nothing is listening there. Is `neonrpc serve` running, "
                "with a --listen that you can reach?"
            )
        elif "resol" in lowered or "dns" in lowered:
            cause = "the name is not known on this network"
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
