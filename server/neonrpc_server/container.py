"""The image's entry point: the `neonrpc` command with a container's defaults, or `health`."""

import os
import runpy
import sys

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from neonrpc._contract.errors import Error
from neonrpc._wire.address import DEFAULT_LISTEN, Address, read_listen
from neonrpc._wire.credentials import SERVER, CertificateFolder

# The image has no such folder, so it exists only when somebody mounts one.
_CERTS = "/certs"
_OWN_ADDRESSES = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def _channel() -> grpc.Channel:
    """To the server that this environment's variables describe."""
    listen = read_listen("NEONRPC_LISTEN", os.environ.get("NEONRPC_LISTEN") or DEFAULT_LISTEN)
    tls_dir = os.environ.get("NEONRPC_TLS_DIR")
    if isinstance(listen, Address):
        listen = listen._replace(host=_OWN_ADDRESSES.get(listen.host, listen.host))
    options = [("grpc.enable_http_proxy", 0), ("grpc.default_authority", "localhost")]
    if not tls_dir:
        return grpc.insecure_channel(str(listen), options)
    folder = CertificateFolder(tls_dir)
    credentials = grpc.ssl_channel_credentials(folder.authority(), *folder.identity(SERVER))
    return grpc.secure_channel(str(listen), credentials, options)


def _complaint() -> str | None:
    try:
        with _channel() as channel:
            reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), 8)
    except grpc.RpcError as failure:
        return f"not healthy: {failure.details()}"
    except Error as error:
        return f"not healthy: {error}"
    return None if reply.status == reply.SERVING else "not healthy: the server is stopping"


def main(arguments: list[str]) -> int | str | None:
    if os.path.exists(_CERTS):
        for name, value in (("NEONRPC_TLS_DIR", _CERTS), ("NEONRPC_LISTEN", "0.0.0.0:50051")):
            os.environ[name] = os.environ.get(name) or value
    if arguments == ["health"]:
        return _complaint()
    has_command = arguments and not arguments[0].startswith("-")
    sys.argv[1:] = arguments if has_command else ["serve", *arguments]
    runpy.run_module("neonrpc", run_name="__main__")  # the command, which exits by itself
    return None


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
