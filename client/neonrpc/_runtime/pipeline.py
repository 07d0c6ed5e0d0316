"""Keeps several of a stream's steps in flight, so that each need not wait a round trip."""

import os
import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

from .._contract.errors import Error, StateLost

LATE_FRAME_SECONDS = 2
FORKED = "the stream belongs to the process that opened it; a forked child must open its own"
_END = object()

# A step that has been sent. Calling it waits for the result, and it may be called again.
Posted: TypeAlias = Callable[[], Any]


class Prepared(NamedTuple):
    form: object  # the server itself drops what follows a frame that is refused for its values
    post: Callable[[], Posted]


class _Failure(NamedTuple):
    error: BaseException
    drops_a_frame: bool


class Pipeline:
    """A thread takes the frames and sends them, so a result never waits for the next frame.

    Once it has finished, the stream has stepped through every frame that was taken, or up to a
    failure that the caller was given. If it cannot promise that, it loses the stream.
    """

    def __init__(
        self,
        frames: Iterable[Any],
        window: int,
        prepare: Callable[[Any], Prepared],
        lose_stream: Callable[[str], None],
    ) -> None:
        self._frames, self._prepare, self._lose_stream = frames, prepare, lose_stream
        self._room = threading.Semaphore(window)
        self._posted: queue.SimpleQueue[Posted | _Failure | None] = queue.SimpleQueue()
        self._sending = threading.Lock()
        self._source_is_idle = threading.Event()
        self._source_is_idle.set()
        self._feeder = threading.Thread(target=self._feed, name="neonrpc-map", daemon=True)
        self._process = os.getpid()
        self.stopped = False
        self.has_failed = False  # and has told the caller so

    def results(self) -> Iterator[Any]:
        self._check_process()
        self._feeder.start()
        try:
            while not self.stopped and (posted := self._posted.get()):
                try:
                    if isinstance(posted, _Failure):
                        raise posted.error
                    result = posted()
                except BaseException:
                    self.has_failed = True
                    raise
                self._room.release()
                yield result
                self._check_process()
        finally:
            self.close()

    def stop(self) -> None:
        """Asks the source for no more frames. It does not wait."""
        if self._process == os.getpid():
            self.stopped = True
            self._posted.put(None)
            self._room.release()

    def close(self) -> None:
        """Waits for the steps in flight. A frame that the source still owes is stepped later."""
        if self._process == os.getpid():
            self.stop()
            self._settle()

    def finish(self) -> None:
        """Waits for the frame that the source still owes too, since no request can be undone."""
        if threading.current_thread() is self._feeder:  # the source itself uses the stream
            return
        if self._feeder.is_alive() and not self.has_failed:
            if self._source_is_idle.wait(LATE_FRAME_SECONDS):
                self._feeder.join()
            else:
                self._lose_stream(
                    "a map was stopped while it waited for a frame, which has not come in "
                    f"{LATE_FRAME_SECONDS} s"
                )
        self._settle()

    def _check_process(self) -> None:
        if self._process != os.getpid():
            raise StateLost(FORKED)

    def _settle(self) -> None:
        """Goes through the outcomes that the caller will never see."""
        with self._sending, suppress(queue.Empty):
            while True:
                posted = self._posted.get_nowait()
                if isinstance(posted, _Failure):
                    if posted.drops_a_frame:
                        self._note_unstepped(posted.error)
                elif posted:
                    try:
                        posted()
                    except Error as error:
                        self._note_unstepped(error)
                    else:
                        if self.has_failed:
                            self._lose_stream(
                                "a step of a map was refused, and later ones were not"
                            )

    def _note_unstepped(self, error: BaseException) -> None:
        if not self.has_failed:
            self._lose_stream(f"a map that was stopped had taken a frame that failed [{error}]")

    def _feed(self) -> None:
        ending: _Failure | None = None
        last: tuple[object, Posted] | None = None
        frames = (frame for source in [self._frames] for frame in source)  # iter() may block too
        frame = _END
        try:
            while (frame := self._take(frames)) is not _END:
                form, post = self._prepare(frame)
                with self._sending:
                    if self.has_failed:
                        break
                    if last and last[0] != form:
                        last[1]()  # nothing follows a frame that is refused
                    last = form, post()
                    self._posted.put(last[1])
                frame = _END
        except BaseException as error:
            ending = _Failure(error, frame is not _END)
        self._posted.put(ending)
        if self.stopped:
            self._settle()

    def _take(self, frames: Iterator[Any]) -> Any:
        self._room.acquire()
        self._source_is_idle.clear()  # before `stopped` is read, so that `finish` misses no frame
        try:
            return _END if self.stopped else next(frames, _END)
        finally:
            self._source_is_idle.set()
