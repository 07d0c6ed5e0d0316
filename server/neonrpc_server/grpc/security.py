"""Who may listen where, and who may call."""

import hashlib
import hmac
from collections.abc import Callable
from typing import Any

import grpc

from neonrpc._contract.errors import InvalidArgument
from neonrpc._wire.address import Address
from neonrpc._wire.credentials import SERVER, CertificateFolder

from ..engine.outcome import Listener, Outcome

_HEALTH = "/grpc.health.v1.Health/"


def check_exposure(listen: Address | str, has_tls: bool, has_token: bool, insecure: bool) -> None:
    """`listen` is a string for a Unix socket."""
    if has_tls or isinstance(listen, str) or listen.is_loopback():
        return
    if has_token:
        raise InvalidArgument(
            f"a token would cross the network to {listen} in clear text; "
            "add --tls-dir (see `neonrpc certs`)"
        )
    if not insecure:
        raise InvalidArgument(
            f"refusing to listen on {listen} without authentication: "
            "run `neonrpc certs HOST` and pass --tls-dir "
            "(with --token-file for a token in place of client certificates), "
            "or pass --insecure to let anyone who can reach it call"
        )


def server_credentials(tls_dir: str, has_token: bool) -> grpc.ServerCredentials:
    """Clients prove themselves with a certificate, unless they do with a token."""
    folder = CertificateFolder(tls_dir)
    identity = folder.identity(SERVER)
    if has_token:
        return grpc.ssl_server_credentials([identity])
    return grpc.ssl_server_credentials([identity], folder.authority(), require_client_auth=True)


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="replace")).digest()


class TokenCheck(grpc.ServerInterceptor):  # type: ignore[misc]
    """Covers every RPC but health. A refused call's messages are never read."""

    def __init__(self, token: str, listener: Listener) -> None:
        self._listener = listener
        # Digests have one length, so the comparison does not leak even the token's.
        self._expected = _digest(f"Bearer {token}")
        self._refusal = grpc.stream_stream_rpc_method_handler(self._refuse)

    def intercept_service(self, continuation: Callable[[Any], Any], details: Any) -> Any:
        offered = _digest(dict(details.invocation_metadata).get("authorization", ""))
        if hmac.compare_digest(offered, self._expected) or details.method.startswith(_HEALTH):
            return continuation(details)
        return self._refusal

    def _refuse(self, requests: Any, rpc: Any) -> Any:
        self._listener.record(Outcome("unknown", code="UNAUTHENTICATED"))
        rpc.abort(
            grpc.StatusCode.UNAUTHENTICATED,
            "the token is missing or wrong; give the one in the server's --token-file",
        )
