"""Keeps the catalogue in step with a folder of saved models. It looks, and never writes."""

import logging
import os
import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from pathlib import Path

from neonrpc._contract.contents import with_data_of
from neonrpc._contract.errors import Error, InvalidArgument, LimitExceeded, Overloaded
from neonrpc._contract.requests import MAX_NAME, Load
from neonrpc._contract.saved import SUFFIX, SavedModel, describe
from neonrpc._wire.model_file import HEADER_BYTES, ModelReader, opened

from .backend import native
from .engine.catalogue import Version
from .engine.engine import explain
from .engine.exchange import Arrival, Exchange
from .engine.listing import model_files, only_file
from .engine.service import Service
from .engine.signature import prepare
from .limits import MAX_NAMED_MODELS

_log = logging.getLogger("neonrpc")
# Polling sees what inotify misses: a network's folder, and the far end of a link.
_SCAN_SECONDS = 0.5
_RETRY_SECONDS = 10  # for a file that found the server busy, unless room comes sooner
_ABSENT_SECONDS = 0.9  # some tools delete a file before they write it again
_THE_FOLDER = "."  # among the names of files that have a problem


@dataclass
class _File:
    stamp: Hashable = None  # as it was when it was last tried
    failure: Error | None = None
    is_settled: bool = False  # it has stopped changing, so a failure is not a copy under way
    # When it failed: the budget's room, what the folder's models held, and the time.
    room: int = 0
    served_bytes: int = 0
    tried: float = 0.0
    absent_since: float | None = None


class _Loader:
    """Stands for a client, since a file is admitted and compiled as an upload is."""

    def __init__(self, threads: int, stopped: threading.Event) -> None:
        self.context, self.has_ended = native.Context(threads), stopped.is_set

    def connection(self) -> None:
        return None


class Folder:
    def __init__(self, path: str | None, service: Service) -> None:
        self._service, self._catalogue = service, service.catalogue
        self._path = None if path is None else Path(os.path.expanduser(path)).absolute()
        self._files: dict[str, _File] = {}
        self._stopped = threading.Event()
        self.names = self._catalogue.names
        if self._path:
            try:
                model_files(self._path)
            except OSError as error:
                raise InvalidArgument(
                    f"cannot read the folder {path} (--models): {error.strerror}"
                ) from None

    @property
    def is_ready(self) -> bool:
        return self._catalogue.is_ready

    def problems(self) -> dict[str, str]:
        """Why each file is not served. An older version of it may be."""
        problems = self._catalogue.problems.items()
        return {name if name == _THE_FOLDER else name + SUFFIX: why for name, why in problems}

    def start(self, on_ready: Callable[[], None]) -> None:
        if self._path:
            threading.Thread(target=self._watch, args=(on_ready,), daemon=True).start()
        else:
            on_ready()

    def stop(self) -> None:
        self._stopped.set()

    def _watch(self, on_ready: Callable[[], None]) -> None:
        self.scan()
        on_ready()
        self._catalogue.is_ready = True
        while not self._stopped.wait(_SCAN_SECONDS):
            self.scan()

    def scan(self) -> None:
        assert self._path
        problems = {}
        paths: dict[str, list[Path]] | None
        try:
            paths = model_files(self._path)
        except OSError as error:
            problems[_THE_FOLDER] = f"cannot read the folder: {error.strerror}"
            # A disk's fault is no reason to stop serving what is in memory.
            paths = {} if isinstance(error, FileNotFoundError) else None
        if paths is not None:
            self._follow(paths, problems)
        if self._stopped.is_set():  # which is no file's fault
            return
        for name, file in self._files.items():
            if file.failure and file.is_settled:
                problems[name] = str(file.failure)
        for name, why in problems.items():
            if self._catalogue.problems.get(name) != why:
                _log.error("a model's file is not served", extra={"model": name, "details": why})
        self._catalogue.problems = problems

    def _follow(self, paths: dict[str, list[Path]], problems: dict[str, str]) -> None:
        for name, file in list(self._files.items()):
            if name in paths and not _is_dangling(paths[name][0]):
                file.absent_since = None
            elif file.absent_since is None:
                file.absent_since = time.monotonic()
            elif time.monotonic() - file.absent_since >= _ABSENT_SECONDS:
                self._remove(name)
                if name not in paths:
                    del self._files[name]
        for name in paths:
            if len(self._files) < MAX_NAMED_MODELS:
                self._files.setdefault(name, _File())
            elif name not in self._files:
                problems[_THE_FOLDER] = f"only {MAX_NAMED_MODELS} of the folder's files are read"
        stamps = {name: _stamp(paths[name]) for name in self._files if name in paths}
        # The smallest go first, so that a large one cannot crowd out all the others.
        for name in sorted(stamps, key=lambda name: stamps[name][0]):
            if not self._stopped.is_set():
                self._update(name, paths[name], stamps[name])

    def _remove(self, name: str) -> None:
        if self._catalogue.peek(name):
            self._catalogue.remove(name)
            _log.info("removed a model", extra={"model": name})

    def _update(self, name: str, paths: list[Path], stamp: Hashable) -> None:
        file = self._files[name]
        is_unchanged = stamp == file.stamp
        if is_unchanged and file.is_settled and not self._may_fit_now(file):
            return
        file.stamp = stamp
        try:
            self._load(name, only_file(paths))
        except Exception as failure:
            error = explain(failure)
            file.failure = type(error)(str(error))  # its traceback would keep the weights alive
            budget, file.tried = self._service.budget, time.monotonic()
            file.room, file.served_bytes = budget.room_for_calls(), budget.store.served_bytes
            file.is_settled = is_unchanged or not self.is_ready or name in self._catalogue.problems
            return
        file.failure, file.is_settled = None, True
        _log.info("loaded a model", extra={"model": name})

    def _may_fit_now(self, file: _File) -> bool:
        if isinstance(file.failure, LimitExceeded):
            return self._service.budget.store.served_bytes < file.served_bytes
        return isinstance(file.failure, Overloaded) and (
            self._service.budget.room_for_calls() > file.room
            or time.monotonic() > file.tried + _RETRY_SECONDS
        )

    def _load(self, name: str, path: Path) -> None:
        service, limits = self._service, self._service.engine.limits
        if len(name) > MAX_NAME:
            raise InvalidArgument(f"its name has {len(name)} characters; the limit is {MAX_NAME}")
        exchange = Exchange(service, _Loader(service.engine.threads, self._stopped))
        exchange.reserved.waits_for_streams = False  # the other files would wait with it
        try:
            with opened(path, name + SUFFIX) as file:
                reader = ModelReader(file, name + SUFFIX, limits.check_tensor)
                saved: SavedModel = reader.saved

                def receive() -> Load:
                    nonlocal saved
                    whole = reader.read_whole()
                    saved = replace(whole, model=with_data_of(whole.model, set()))
                    return Load(whole.model, name=name)

                arrival = Arrival(Load(saved.model, name=name), reader.held_bytes, receive)
                resident = service.budget.store.peek(exchange.serve(arrival).model_id)
            assert resident
            signature = prepare(resident.model, saved.model.layers, exchange.reserved, limits)
            exchange.reserved.end_computing()
            self._catalogue.put(Version(name, resident, saved.model, describe(saved), signature))
        finally:
            exchange.release()


def _is_dangling(path: Path) -> bool:
    try:
        path.stat()
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False


def _stamp(paths: list[Path]) -> tuple[int, Hashable]:
    """Its size, and what else changes with it. The header has the checksums: clocks are coarse."""
    try:
        with opened(only_file(paths), "") as file:
            status = os.fstat(file.fileno())
            times = status.st_mtime_ns, status.st_ctime_ns
            return status.st_size, (status.st_ino, times, file.read(HEADER_BYTES))
    except InvalidArgument as error:
        return 0, str(error)
