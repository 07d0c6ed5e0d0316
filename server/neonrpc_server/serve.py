"""The entry point of a server. It alone joins the engine, the gRPC door and monitoring."""

import gc
import logging
import os
import signal
import sys
import threading
import time
from dataclasses import dataclass, field
from typing import NoReturn

from neonrpc._wire.address import Address

from . import allocator
from .engine.budget import Budget
from .engine.catalogue import Catalogue
from .engine.engine import Engine
from .engine.service import Service
from .folder import Folder
from .grpc.door import Door
from .limits import Limits
from .monitoring import logs
from .monitoring.history import History
from .monitoring.holdings import Holdings
from .monitoring.http import MetricsServer
from .monitoring.ledger import Ledger
from .monitoring.metrics import Metrics

_log = logging.getLogger("neonrpc")
_SWEEP_SECONDS = 0.25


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
    models: str | None = None  # a folder


class Server:
    """Serves from construction until `stop`."""

    def __init__(self, config: Config) -> None:
        self.engine = Engine(config.threads, config.limits, config.sysfs)
        self._budget = Budget(config.limits, self.engine.shared.arenas)
        catalogue = Catalogue(self._budget, has_folder=config.models is not None)
        self._ledger = ledger = Ledger(catalogue.names)
        service = Service(self.engine, self._budget, ledger, catalogue)
        self.folder = Folder(config.models, service)
        holdings = Holdings(self._budget, self.folder)
        metrics = Metrics(self.engine, self._budget, ledger, holdings)
        self._history = History(self.engine, self._budget, ledger, holdings)
        self._door = Door(service, config.listen, config.tls_dir, config.token, config.insecure)
        self.address = self._door.address
        self._history.about |= {
            "address": self.address,
            "tls": config.tls_dir is not None,
            "token": config.token is not None,
        }
        self.metrics = config.metrics and MetricsServer(config.metrics, metrics, self._history)
        self.folder.start(on_ready=self._door.declare_ready)
        self._door.open()
        self._stopped = threading.Event()
        self._seen = self._trimmed = 0  # counts of admissions
        threading.Thread(target=self._keep_house, daemon=True).start()

    def _keep_house(self) -> None:
        chores = [self._door.stalls.sweep, self._door.sequences.end_idle]
        chores += [self._door.callers.check_replies, self._ledger.settle, self._trim_when_quiet]
        chores += [self._history.sample_if_due] * bool(self.metrics)
        failing: set[object] = set()
        while not self._stopped.wait(_SWEEP_SECONDS):
            for chore in chores:
                try:
                    chore()
                    failing.discard(chore)
                except Exception:  # one must not end the others, nor flood the log
                    if chore not in failing:
                        _log.exception("a chore failed", extra={"chore": chore.__name__})
                    failing.add(chore)

    def _trim_when_quiet(self) -> None:
        admissions = self._budget.admissions
        if self._trimmed != admissions == self._seen and self._budget.calls == 0:
            allocator.return_freed_memory()
            self._trimmed = admissions
        self._seen = admissions

    def stop(self) -> None:
        self.folder.stop()
        self._door.close()
        self._stopped.set()
        if self.metrics:
            self.metrics.stop()


def serve(config: Config, log_level: str) -> NoReturn:
    """Runs a server as this process's one job, until SIGTERM or Ctrl-C."""
    logs.configure(log_level)
    allocator.keep_freed_memory(config.limits.memory_budget_bytes)
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda received, frame: signals.append(received))
    gc.freeze()  # a full collection need not look at what the imports made
    server = Server(config)
    sys.setswitchinterval(
        0.001
    )  # a step needs the GIL several times, while a model may be compiling
    info = server.engine.info()
    details = {
        "address": server.address,
        "metrics": server.metrics and server.metrics.address,
        "backend": info.backend,
        "threads": info.threads,
        "version": info.version,
    }
    if config.models is not None:
        _log.info("loading the folder's models", extra=details)
    while not (server.folder.is_ready or signals):
        time.sleep(0.005)
    if not signals:
        _log.info("serving", extra=details)
    while not signals:
        time.sleep(0.1)
    _log.info("stopping", extra={"signal": signal.Signals(signals[0]).name})
    server.stop()
    logging.shutdown()
    os._exit(0)  # a handler that outlived the grace period must not hold up the exit
