"""Starts the server, keeps house while it runs, and stops it."""

import logging
import os
import signal
import socket
import stat
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NoReturn

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2_grpc

from neonrpc import Error
from neonrpc._address import Address
from neonrpc._wire.methods import MAX_MESSAGE_BYTES, PING_INTERVAL_MS, PING_TIMEOUT_MS, SERVICE

from ..engine import Engine
from ..limits import Limits
from ..monitoring.history import History
from ..monitoring.http import MetricsServer
from ..monitoring.metrics import Metrics
from . import allocator, security
from .budget import Budget
from .caller import Callers
from .handlers import Handlers
from .workers import Workers

_log = logging.getLogger("neonrpc")
_GRACE_SECONDS = 8  # within the 10 that Docker allows
_SWEEP_SECONDS = 0.25
_OPTIONS = {
    "grpc.max_receive_message_length": MAX_MESSAGE_BYTES,
    "grpc.so_reuseport": 0,  # else a second server would silently take half of the connections
    "grpc.enable_channelz": 0,
    # gRPC would widen each window until a waiting call's whole upload sat in its buffers.
    "grpc.http2.bdp_probe": 0,
    "grpc.http2.lookahead_bytes": 1100 << 10,
    "grpc.http2.max_frame_size": 2 << 20,
    "grpc.keepalive_time_ms": PING_INTERVAL_MS,
    "grpc.keepalive_timeout_ms": PING_TIMEOUT_MS,
    "grpc.http2.ping_timeout_ms": PING_TIMEOUT_MS,
    "grpc.http2.max_pings_without_data": 0,
    "grpc.keepalive_permit_without_calls": 1,
    "grpc.http2.min_ping_interval_without_data_ms": 500,
    "grpc.server_handshake_timeout_ms": PING_TIMEOUT_MS,
}


@dataclass(frozen=True)
class Config:
    listen: Address | str  # a string is "unix:/path"
    metrics: Address | None = None
    threads: int | None = None
    limits: Limits = field(default_factory=Limits)
    tls_dir: str | None = None
    token: str | None = field(default=None, repr=False)
    insecure: bool = False
    sysfs: str = "/sys"


def _in_own_pool(method: Callable[..., Any], threads: int) -> Callable[..., Any]:
    wrapper: Any = partial(method)
    wrapper.experimental_thread_pool = Workers(threads)
    return wrapper  # type: ignore[no-any-return]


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


class Server:
    """Serves from construction until `stop`."""

    def __init__(self, config: Config) -> None:
        has_token = config.token is not None
        security.check_exposure(
            config.listen, config.tls_dir is not None, has_token, config.insecure
        )
        credentials = (
            None
            if config.tls_dir is None
            else security.server_credentials(config.tls_dir, has_token)
        )
        limits = config.limits
        self.engine = Engine(config.threads, limits, config.sysfs)
        self._budget = Budget(limits)
        self._callers = Callers(self.engine.threads, limits)
        metrics = Metrics(self.engine, self._budget)
        self._history = History(self.engine, self._budget, metrics)

        # Every stream and every running or waiting call holds a thread. The rest refuse calls.
        workers = limits.max_calls + limits.max_waiting + limits.max_streams + 32
        self._grpc = grpc.server(
            Workers(workers),
            [Handlers(self.engine, self._budget, metrics, self._callers).generic_handler()],
            [] if config.token is None else [security.TokenCheck(config.token)],
            list(_OPTIONS.items()),
            maximum_concurrent_rpcs=8 * workers,  # only a backstop: it refuses health checks too
        )
        self._health = self._add_standard_services()
        self.address = self._bind(config.listen, credentials)
        self.metrics = (
            None
            if config.metrics is None
            else MetricsServer(config.metrics, metrics, self._history)
        )
        self._grpc.start()
        self._stopped = threading.Event()
        threading.Thread(target=self._keep_house, daemon=True).start()

    def _add_standard_services(self) -> Any:
        checks = health.HealthServicer(experimental_thread_pool=Workers(4))
        checks.Check = _in_own_pool(checks.Check, 16)
        for service in ("", SERVICE):
            checks.set(service, health_pb2.HealthCheckResponse.SERVING)
        health_pb2_grpc.add_HealthServicer_to_server(checks, self._grpc)
        mirror = reflection.ReflectionServicer(
            [SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME]
        )
        mirror.ServerReflectionInfo = _in_own_pool(mirror.ServerReflectionInfo, 8)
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
        return listen if isinstance(listen, str) else str(listen._replace(port=port))

    def _keep_house(self) -> None:
        seen = trimmed = 0
        while not self._stopped.wait(_SWEEP_SECONDS):
            self._callers.cancel_stalled()
            if self.metrics:
                self._history.sample_if_due()
            admissions = self._budget.admissions
            if trimmed != admissions == seen and self._budget.calls == 0:
                allocator.return_freed_memory()
                trimmed = admissions
            seen = admissions

    def stop(self) -> None:
        """Refuses new work, lets running calls finish within the grace period, and ends streams."""
        self._health.enter_graceful_shutdown()
        self._budget.stopping = True
        give_up = time.monotonic() + _GRACE_SECONDS
        while self._callers.active and time.monotonic() < give_up:
            self._callers.cancel_stalled(idle_streams_too=True)
            time.sleep(0.02)
        self._grpc.stop(0.2).wait(1)
        self._stopped.set()
        if self.metrics:
            self.metrics.stop()


def serve(config: Config) -> NoReturn:
    """Runs a server as this process's one job, until SIGTERM or Ctrl-C."""
    allocator.keep_freed_memory(config.limits.memory_budget_bytes)
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda received, frame: signals.append(received))
    server = Server(config)
    info = server.engine.info()
    details = {
        "address": server.address,
        "metrics": server.metrics and server.metrics.address,
        "backend": info.backend,
        "threads": info.threads,
        "version": info.version,
    }
    _log.info("serving", extra=details)
    while not signals:
        time.sleep(0.1)
    _log.info("stopping", extra={"signal": signal.Signals(signals[0]).name})
    server.stop()
    logging.shutdown()
    os._exit(0)  # a handler that outlived the grace period must not hold up the exit
