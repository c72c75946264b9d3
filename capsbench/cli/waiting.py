"""Show long waits on standard error: live on a terminal, as plain lines otherwise."""

import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import rich.progress
from rich.console import Console

PLAIN_LINE_SECONDS = 10


@cache
def console() -> Console:
    return Console(stderr=True, markup=False, emoji=False, highlight=False)


def waiting(text: str) -> AbstractContextManager[object]:
    return console().status(text) if console().is_interactive else nullcontext()


def track(items: Iterable[Any], count: int, name: str) -> Iterator[Any]:
    if console().is_interactive:
        yield from rich.progress.track(items, name, count, console=console(), transient=True)
        return
    printed_at = time.monotonic()
    for done, item in enumerate(items):
        if time.monotonic() - printed_at > PLAIN_LINE_SECONDS:
            printed_at = time.monotonic()
            console().print(f"{name}: {done:,} of {count:,}")
        yield item
