"""How a running task reports on itself, and hears that it must stop."""

from collections import deque
from collections.abc import Callable
from threading import Event as Flag

from capsbench.execution.events import Event


class StoppedError(Exception):
    """The task was asked to stop, and has saved what it could."""


class Progress:
    """The task's thread writes to it, and another thread passes the news on."""

    def __init__(
        self, trial_id: str = "", place: str = "", send: Callable[[Event], None] | None = None
    ) -> None:
        self.send = send or self._queue
        self.trial_id, self.place = trial_id, place
        self.events: deque[Event] = deque()
        self.has_news = Flag()
        self.is_told_to_stop = False
        self.step, self.has_started = 0, False
        self.on_step: Callable[[int], None] | None = None
        self.activity = 0
        """Rises with every piece of work. A task for which it stands still has stalled."""

    def _queue(self, event: Event) -> None:
        self.events.append(event)
        self.has_news.set()

    def note_activity(self) -> None:
        self.activity += 1

    def start(self, step: int) -> None:
        self.advance(step)
        self.send(Event("started", self.trial_id, step, self.place))

    def advance(self, step: int) -> None:
        self.step, self.has_started = step, True
        if self.on_step:
            self.on_step(step)
        self.note_activity()

    def validated(self, loss: float, dice: float) -> None:
        self.send(Event("validation", self.trial_id, self.step, loss=loss, dice=dice))

    def warn(self, text: str) -> None:
        self.send(Event("warning", text=text))

    def must_stop(self) -> bool:
        return self.is_told_to_stop
