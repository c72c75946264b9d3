"""The queue of a round's trials. It runs as a Ray actor beside the driver.

Tune places tickets, and a ticket takes its trial only once it has a worker. So the longest trial
always goes next, whatever order Tune starts them in.
"""

import time
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from capsbench.cluster.events import Event

MOST_FRUITLESS_LOSSES = 10
REST_SECONDS = 3


class Outlook(NamedTuple):
    events: list[Event]
    tickets: int
    """How many should exist."""
    is_over: bool


class Dispatcher:
    def __init__(self) -> None:
        self.begin([])

    def begin(self, longest_first: Sequence[str]) -> None:
        self._waiting = deque(longest_first)
        self._resting: deque[tuple[float, str]] = deque()
        self._held: dict[str, str] = {}
        self._halted: set[str] = set()
        self._parked: set[str] = set()
        self._events: list[Event] = []
        self._losses: Counter[str] = Counter()
        self._furthest_start: dict[str, int] = {}
        self._stopping = False

    def take(self, ticket: str) -> str | None:
        if self._stopping or not self._waiting:
            return None
        self._held[ticket] = self._waiting.popleft()
        return self._held[ticket]

    def park(self, ticket: str, warning: str) -> None:
        """The ticket's node is unfit. It stays there, so that no other ticket does."""
        self._parked.add(ticket)
        self._events.append(Event("warning", text=warning))

    def post(self, ticket: str, events: Iterable[Event], halt: bool) -> bool:
        """Pass on a running trial's news. Returns whether it must stop."""
        if ticket not in self._held:
            return True
        for event in events:
            self._events.append(event)
            if event.kind == "started" and event.number > self._furthest_start.get(event.trial, 0):
                self._furthest_start[event.trial], self._losses[event.trial] = event.number, 0
        if halt:
            self._halted.add(ticket)
        return self._stopping or ticket in self._halted

    def end(self, ticket: str, event: Event, rest: bool = False) -> None:
        """A paused trial goes next, or after a `rest`."""
        if self._held.pop(ticket, None) is None:
            return
        self._events.append(event)
        if rest:
            self._resting.append((time.monotonic() + REST_SECONDS, event.trial))
        elif event.kind == "paused":
            self._waiting.appendleft(event.trial)

    def abandon(self, cause: str) -> None:
        """Fail the waiting trials, whose results could not be stored either."""
        self._events += [Event("failed", trial, text=cause) for trial in self._waiting]
        self._waiting.clear()

    def lose(self, ticket: str, cause: str, for_good: bool) -> Event | None:
        """The ticket's worker is gone. Returns what became of its trial, if it had one."""
        self._parked.discard(ticket)
        if (trial := self._held.get(ticket)) is None:
            return None
        self._losses[trial] += 1
        if self._losses[trial] >= MOST_FRUITLESS_LOSSES:
            cause += f", {MOST_FRUITLESS_LOSSES} times with no new checkpoint; is memory short?"
            for_good = True
        self.end(ticket, event := Event("failed" if for_good else "paused", trial, text=cause))
        return event

    def outlook(self, stopping: bool) -> Outlook:
        self._stopping = stopping
        while self._resting and self._resting[0][0] < time.monotonic():
            self._waiting.append(self._resting.popleft()[1])
        events, self._events = self._events, []
        waiting = 0 if stopping else len(self._waiting)
        is_over = not (self._held or waiting or (self._resting and not stopping))
        return Outlook(events, waiting + len(self._held) + len(self._parked), is_over)
