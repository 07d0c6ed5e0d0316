"""The gRPC server: its options, its standard services, and how it starts and stops."""

import os
import socket
import stat
import time
from typing import Any

import grpc
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2, reflection_pb2_grpc

from neonrpc._contract.errors import Error
from neonrpc._wire.address import Address
from neonrpc._wire.methods import MAX_MESSAGE_BYTES, SERVICE, messages
from neonrpc._wire.outage import keepalive_options

from ..engine.sequences import Sequences
from ..engine.service import Service
from . import inference, inference_pb2, security
from .caller import Callers
from .handlers import Handlers
from .stalls import Stalls
from .traffic import keep_queues_short
from .workers import Workers, in_own_pool

_GRACE_SECONDS = 8  # within the 10 that Docker allows
_CHECKED = ("", SERVICE, inference.SERVICE)  # the names that health answers for
_OPTIONS = {
    "grpc.max_receive_message_length": MAX_MESSAGE_BYTES,
    "grpc.so_reuseport": 0,  # else a second server would silently take half of the connections
    "grpc.enable_channelz": 0,
    # gRPC would widen each window until a waiting call's whole upload sat in its buffers.
    "grpc.http2.bdp_probe": 0,
    "grpc.http2.lookahead_bytes": 1100 << 10,
    "grpc.http2.max_frame_size": 2 << 20,
    "grpc.keepalive_permit_without_calls": 1,
    "grpc.http2.min_ping_interval_without_data_ms": 500,
    "grpc.server_handshake_timeout_ms": 10_000,
}


def _check_free(listen: Address | str) -> None:
    """Raises the OSError that gRPC would only log. gRPC would also take over a live Unix socket."""
    if isinstance(listen, str):
        path = listen.removeprefix("unix:")
        with socket.socket(socket.AF_UNIX) as probe:
            if (
                os.path.exists(path)
                and stat.S_ISSOCK(os.stat(path).st_mode)
                and probe.connect_ex(path) != 0
            ):
                return  # left by a server that has gone
            probe.bind(path)
            os.unlink(path)
    else:
        host = "127.0.0.1" if listen.host.lower() == "localhost" else listen.host
        with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((host, listen.port))


class Door:
    def __init__(
        self,
        service: Service,
        listen: Address | str,
        tls_dir: str | None,
        token: str | None,
        insecure: bool,
    ) -> None:
        security.check_exposure(listen, tls_dir is not None, token is not None, insecure)
        credentials = (
            None if tls_dir is None else security.server_credentials(tls_dir, token is not None)
        )
        self._budget, limits = service.budget, service.engine.limits
        self.callers = Callers(service.engine.threads, limits, service.listener)
        self.stalls = Stalls(self.callers, limits)
        self.sequences = Sequences(service)
        keepalive = keepalive_options(limits.max_outage_seconds, isinstance(listen, Address))
        # Every stream, transfer, and running or waiting call holds a thread. The rest refuse calls.
        workers = (
            limits.max_calls + limits.max_transfers + limits.max_waiting + limits.max_streams + 32
        )
        self._grpc = grpc.server(
            Workers(workers),
            [
                Handlers(service, self.callers).generic_handler(),
                inference.InferenceHandlers(
                    service, self.callers, self.sequences
                ).generic_handler(),
            ],
            [] if token is None else [security.TokenCheck(token, service.listener)],
            list((_OPTIONS | keepalive).items()),
            maximum_concurrent_rpcs=8 * workers,  # only a backstop: it refuses health checks too
        )
        self._health = self._add_standard_services()
        self.address = self._bind(listen, credentials)

    def _add_standard_services(self) -> Any:
        checks = health.HealthServicer(experimental_thread_pool=Workers(4))
        checks.Check = in_own_pool(checks.Check, 16)
        for service in _CHECKED:
            checks.set(service, health_pb2.HealthCheckResponse.NOT_SERVING)
        health_pb2_grpc.add_HealthServicer_to_server(checks, self._grpc)
        pool = DescriptorPool()
        for module in (messages, inference_pb2, health_pb2, reflection_pb2):
            pool.AddSerializedFile(module.DESCRIPTOR.serialized_pb)
        mirror = reflection.ReflectionServicer(
            [SERVICE, inference.SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME], pool
        )
        mirror.ServerReflectionInfo = in_own_pool(mirror.ServerReflectionInfo, 8)
        reflection_pb2_grpc.add_ServerReflectionServicer_to_server(mirror, self._grpc)
        return checks

    def _bind(self, listen: Address | str, credentials: grpc.ServerCredentials | None) -> str:
        try:
            _check_free(listen)
            if credentials is None:
                port = self._grpc.add_insecure_port(str(listen))
            else:
                port = self._grpc.add_secure_port(str(listen), credentials)
        except (OSError, RuntimeError, UnicodeError, TypeError) as error:
            raise Error(
                f"cannot listen on {listen} (--listen): {getattr(error, 'strerror', error)}"
            ) from None
        if isinstance(listen, str):
            return listen
        keep_queues_short(port)
        return str(listen._replace(port=port))

    def open(self) -> None:
        self._grpc.start()

    def declare_ready(self) -> None:
        for service in _CHECKED:
            self._health.set(service, health_pb2.HealthCheckResponse.SERVING)

    def close(self) -> None:
        """Refuses new work, lets running calls finish within the grace period, and ends streams."""
        self._health.enter_graceful_shutdown()
        self._budget.stopping = True
        give_up = time.monotonic() + _GRACE_SECONDS
        while self.callers.active and time.monotonic() < give_up:
            self.callers.end_idle_streams()
            time.sleep(0.02)
        self._grpc.stop(0.2).wait(1)
