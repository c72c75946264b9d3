"""Work through many files on several threads."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from capsbench.errors import InputError

T = TypeVar("T")


def attempt_each(action: Callable[[Any], T], items: Sequence[Any]) -> Iterator[T | InputError]:
    """Run an action on several threads. Yields each result or `InputError`, in order."""

    def attempt(chunk: Sequence[Any]) -> list[T | InputError]:
        outcomes: list[T | InputError] = []
        for item in chunk:
            try:
                outcomes.append(action(item))
            except InputError as error:
                # Its traceback and context would hold the scan's pixels in memory.
                error.__context__ = None
                outcomes.append(error.with_traceback(None))
        return outcomes

    pool = ThreadPoolExecutor(min(8, os.cpu_count() or 1))
    # Handing items over in chunks costs less, but a few large ones should still be shared out.
    size = min(16, 1 + len(items) // 32)
    try:
        for outcomes in pool.map(
            attempt, (items[i : i + size] for i in range(0, len(items), size))
        ):
            yield from outcomes
    finally:
        pool.shutdown(cancel_futures=True)
