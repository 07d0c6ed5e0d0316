"""A thread pool that shrinks again. The standard one keeps every thread that it ever started."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

_IDLE_SECONDS = 2.0
_Task = tuple[Future[Any], Callable[..., Any], tuple[Any, ...]]


# gRPC insists that a method's own pool is a ThreadPoolExecutor, though it calls only `submit`.
class Workers(ThreadPoolExecutor):
    def __init__(self, most: int) -> None:
        super().__init__(most)
        self._spare = most
        self._lock = threading.Lock()
        self._idle: list[SimpleQueue[_Task]] = []  # the warmest last
        self._backlog: deque[_Task] = deque()

    def submit(self, function: Callable[..., Any], /, *arguments: Any) -> Future[Any]:  # type: ignore[override]
        task: _Task = (Future(), function, arguments)
        with self._lock:
            if self._idle:
                self._idle.pop().put(task)
            elif self._spare:
                inbox: SimpleQueue[_Task] = SimpleQueue()
                inbox.put(task)
                threading.Thread(target=self._work, args=(inbox,), daemon=True).start()
                self._spare -= 1
            else:
                self._backlog.append(task)
        return task[0]

    def _work(self, inbox: SimpleQueue[_Task]) -> None:
        while True:
            try:
                _run(*inbox.get(timeout=_IDLE_SECONDS))
            except Empty:
                with self._lock:
                    if inbox in self._idle:
                        self._idle.remove(inbox)
                        self._spare += 1
                        return
                continue
            with self._lock:
                if self._backlog:
                    inbox.put(self._backlog.popleft())
                else:
                    self._idle.append(inbox)


def in_own_pool(method: Callable[..., Any], threads: int) -> Callable[..., Any]:
    """So that it is answered however busy the other methods are."""
    wrapper: Any = partial(method)
    wrapper.experimental_thread_pool = Workers(threads)
    return wrapper  # type: ignore[no-any-return]


def _run(future: Future[Any], function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
    try:
        future.set_result(function(*arguments))
    except Exception as error:
        future.set_exception(error)
