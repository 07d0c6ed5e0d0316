"""The image's entry point: the `neonrpc` command with a container's defaults, or `health`."""

import os
import sys

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from neonrpc import Error, _cli
from neonrpc._address import Address
from neonrpc._cli.serve import read_settings
from neonrpc._credentials import SERVER, CertificateFolder

# The image has no such folder, so it exists only when somebody mounts one.
_CERTS = "/certs"
_OWN_ADDRESSES = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def _channel() -> grpc.Channel:
    """To the server that this environment's variables describe."""
    settings = read_settings({})
    listen = settings["listen"]
    if isinstance(listen, Address):
        listen = listen._replace(host=_OWN_ADDRESSES.get(listen.host, listen.host))
    options = [("grpc.enable_http_proxy", 0), ("grpc.default_authority", "localhost")]
    if settings["tls-dir"] is None:
        return grpc.insecure_channel(str(listen), options)
    folder = CertificateFolder(settings["tls-dir"])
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
    return _cli.main(arguments if has_command else ["serve", *arguments])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
