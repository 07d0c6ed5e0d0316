"""Keeps several of a stream's steps in flight, so that each need not wait a round trip."""

import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from ._contract.errors import Error

_PULL_SECONDS = 0.05  # an iterable that takes longer than this over a frame is blocked


class Posted(NamedTuple):
    """A step that has been sent. `result` waits for it, and may be called again."""

    result: Callable[[], Any]
    lose_stream: Callable[[str], None]


class Prepared(NamedTuple):
    form: object  # frames of one form are all refused, or none is
    post: Callable[[], Posted]


class Pipeline:
    """A thread takes the frames and sends them, so a result never waits for the next frame.

    When it ends, the stream has stepped through every frame that was taken, up to the first that
    failed. If it cannot promise that, it loses the stream.
    """

    def __init__(
        self, frames: Iterable[Any], window: int, prepare: Callable[[Any], Prepared]
    ) -> None:
        self._frames, self._prepare = frames, prepare
        self._room = threading.Semaphore(window)
        self._posted: queue.SimpleQueue[Posted | BaseException | None] = queue.SimpleQueue()
        self._sending = threading.Lock()
        self._feeder = threading.Thread(target=self._feed, name="neonrpc-map", daemon=True)
        self.stopped = self._sealed = self._has_failed = False

    def results(self) -> Iterator[Any]:
        self._feeder.start()
        try:
            while not self.stopped and (posted := self._posted.get()):
                if isinstance(posted, BaseException):
                    raise posted
                self._has_failed = True
                result = posted.result()
                self._has_failed = False
                self._room.release()
                yield result
        finally:
            self.close()

    def stop(self) -> None:
        """Takes no more frames. It does not wait."""
        self.stopped = True
        self._posted.put(None)
        self._room.release()

    def close(self) -> None:
        """Waits for the steps that are in flight."""
        self.stop()
        if self._feeder.is_alive() and not self._sealed:
            self._feeder.join(_PULL_SECONDS)
        with self._sending, suppress(queue.Empty):
            self._sealed = True
            while True:
                if isinstance(posted := self._posted.get_nowait(), Posted):
                    self._settle(posted)

    def _settle(self, posted: Posted) -> None:
        try:
            posted.result()
        except Error:
            self._has_failed = True
        else:
            if self._has_failed:
                posted.lose_stream("a step of a map was refused, and later ones were not")

    def _feed(self) -> None:
        ending: BaseException | None = None
        last: tuple[object, Posted] | None = None
        try:
            frames = iter(self._frames)
            while self._room.acquire() and not self.stopped:
                form, post = self._prepare(next(frames))
                with self._sending:
                    if self._sealed:
                        break
                    if last and last[0] != form:
                        last[1].result()  # nothing follows a frame that is refused
                    last = form, post()
                    self._posted.put(last[1])
        except StopIteration:
            pass
        except BaseException as failure:
            ending = failure
        self._posted.put(ending)
