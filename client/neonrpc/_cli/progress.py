"""A progress bar on standard error, when that is a terminal."""

import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")
_BAR, _LINE = 24, 72


def with_progress(items: Sequence[T], label: Callable[[T], str]) -> Iterator[T]:
    def draw(text: str) -> None:
        if sys.stderr.isatty():
            print(f"{text:{_LINE}.{_LINE}}", end="\r", file=sys.stderr, flush=True)

    try:
        for done, item in enumerate(items):
            draw(
                f"[{'#' * (_BAR * done // len(items)):.<{_BAR}}] {done}/{len(items)} {label(item)}"
            )
            yield item
    finally:
        draw("")
