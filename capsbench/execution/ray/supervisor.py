"""Tune's callback. It passes the trials' news on, and keeps the promises that Tune does not.

Tune counts all retries alike, repeats a trial that exhausted its node's memory, waits for ever
for a worker that hangs, and stops trials without letting them save.
"""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import ray
from ray import tune

from capsbench.errors import InputError
from capsbench.execution.cluster.preflight import Nodes
from capsbench.execution.events import Event
from capsbench.execution.failures import own_files, when
from capsbench.planning.trials import Task
from capsbench.store.logs import Log
from capsbench.store.trials import TrialStore
from capsbench.store.work import Failure

MOST_LOSSES, MOST_STALLS = 10, 3
"""In a row, with no new checkpoint between them."""
MOST_FAILED_STARTS = 30
REST_SECONDS = 3
WATCH_SECONDS = 0.25


class Unsaved:
    """Tune pickles its parts with its state. These hold live objects, and are never restored."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


@dataclass
class TaskState:
    task: Task
    is_live: bool = False
    """Whether Tune has it as a trial."""
    not_before: float = 0
    has_begun: bool = False
    activity: int = 0
    active_at: float = 0
    is_stalled: bool = False
    furthest_start: int = 0
    losses: int = 0
    stalls: int = 0


class Supervisor(Unsaved, tune.Callback):
    def __init__(
        self,
        tasks: Sequence[Task],
        nodes: Nodes,
        store: TrialStore,
        emit: Callable[[Event], None],
        stopping: threading.Event,
    ) -> None:
        self.open = {t.trial.id: TaskState(t) for t in sorted(tasks, key=lambda task: -task.work)}
        """The tasks that have neither finished nor failed, longest first."""
        self.live = 0
        self._nodes, self._store, self._emit, self._stopping = nodes, store, emit, stopping
        self._with_worker: dict[str, Any] = {}
        self._slots, self._failed_starts, self._watched = -1, 0, 0.0

    def hand_over(self, state: TaskState) -> None:
        state.is_live = True
        self.live += 1

    def is_over(self) -> bool:
        self._watch()
        return not (self._with_worker if self._stopping.is_set() else self.open)

    def on_trial_start(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        if state := self.open.get(key := trial.config["id"]):
            self._with_worker[key], state.active_at = trial, time.monotonic()
        if not state or self._stopping.is_set():
            trial.temporary_state.ray_actor.request_stop.remote()

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **info: Any
    ) -> None:
        if not (state := self.open.get(trial.config["id"])):
            return
        if not state.has_begun or result["activity"] != state.activity:
            state.activity, state.active_at = result["activity"], time.monotonic()
        self._failed_starts = 0
        for event in result["events"]:
            state.has_begun = event.kind != "paused"
            if event.kind == "started" and event.number > state.furthest_start:
                state.furthest_start, state.losses, state.stalls = event.number, 0, 0
            self._report(event)
            for key in self.open.keys() - self._with_worker.keys() if event.is_disk_full else ():
                self._report(event._replace(trial=key))

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        """Free the trial's slot. If another run holds its task, offer the task again later."""
        self._with_worker.pop(key := trial.config["id"], None)
        self.live -= 1
        if state := self.open.get(key):
            state.is_live, state.not_before = False, time.monotonic() + REST_SECONDS

    on_trial_error = on_trial_complete

    def on_trial_recover(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._with_worker.pop(key := trial.config["id"], None)
        if trial.config.get("avoided_nodes", []) != sorted(self._nodes.unfit):
            # A trial's placement is fixed, so let this one end. The next avoids the unfit nodes.
            trial.max_failures = 0
        state, error = self.open.get(key), trial.get_error()
        if state and state.has_begun:
            self._lose(state, "OutOfMemoryError" in str(error) or "low on memory" in str(error))
            return
        self._failed_starts += 1
        if self._failed_starts > MOST_FAILED_STARTS + 2 * self.live:
            last_line = str(error).strip().rpartition("\n")[2]
            raise RuntimeError(f"workers keep failing to start: {last_line}")

    def _lose(self, state: TaskState, out_of_memory: bool) -> None:
        trial, cause = state.task.trial, "its worker was lost"
        state.losses, state.stalls = state.losses + 1, state.stalls + state.is_stalled
        if state.is_stalled:
            cause = f"it made no progress for {trial.train.stall_seconds:g} s"
        state.has_begun = state.is_stalled = False
        log = Log.read(self._store.log(trial.id))
        if crash := log.crash(own_files(trial)):
            failure = Failure("error", f"{crash}, {when(log.step, trial)}")
        elif out_of_memory:
            failure = Failure(
                "memory",
                "its node ran out of memory; lower train.size or train.batch, or raise --cpus so "
                "that fewer trials run at once, and run again with --retry-failed",
            )
        elif state.stalls >= MOST_STALLS:
            remedy = "if it is only slow, raise train.stall_seconds"
            failure = Failure("error", f"{cause}, {MOST_STALLS} times in a row; {remedy}")
        elif state.losses >= MOST_LOSSES:
            often = f"{MOST_LOSSES} times with no new checkpoint"
            failure = Failure(
                "error",
                f"{cause}, {often}; check whether memory runs out, or whether your own code ends "
                "the process",
            )
        else:
            return self._report(Event("paused", trial.id, text=f"{cause}; it starts again"))
        with suppress(InputError):
            self._store.work.fail(trial.id, failure)
        self._report(Event("failed", trial.id, text=failure.cause))

    def _report(self, event: Event) -> None:
        if event.kind in ("finished", "failed"):
            del self.open[event.trial]
        self._emit(event)

    def _watch(self) -> None:
        """Follow the nodes, end the workers that hang, and pass on a request to stop."""
        if (now := time.monotonic()) - self._watched < WATCH_SECONDS:
            return
        self._watched = now
        self._nodes.update(lambda text: self._emit(Event("warning", text=text)))
        if self._nodes.slots != self._slots:
            self._slots = self._nodes.slots
            self._emit(Event("slots", number=self._slots, text=str(self._nodes.allocation)))
        for key, trial in self._with_worker.items():
            state, actor = self.open.get(key), trial.temporary_state.ray_actor
            if not (state and actor) or state.is_stalled:
                continue
            if now - state.active_at > state.task.trial.train.stall_seconds:
                state.is_stalled = state.has_begun = True
                ray.kill(actor)
            elif self._stopping.is_set():
                actor.request_stop.remote()
