"""What runs on a worker: Tune's trainable, which claims a task, does it and reports on it."""

import os
import signal
import sys
import threading
import time
from contextlib import suppress
from typing import Any

from ray import tune

from capsbench.errors import InputError
from capsbench.execution.attempt import attempt
from capsbench.execution.events import Event
from capsbench.execution.progress import Progress
from capsbench.execution.ray.round import Round, place_name
from capsbench.planning.trials import Task
from capsbench.store.work import RENEWAL_SECONDS, Claim

REPORT_SECONDS = 0.5
# A worker whose finished tasks have left it this much larger makes way for a new one.
MOST_LEFTOVER_MB = 1000


class TaskTrainable(tune.Trainable):
    """Reports each validation to Tune, and twice a second in between.

    It is a class, since Tune runs those on the main thread, where signals arrive. The task has a
    thread of its own, so that training never waits for Tune.
    """

    def setup(self, config: dict[str, Any], round: Any = None) -> None:
        self._round: Round = round
        # With several workers, this process holds no card and may be on a node without any.
        on_gpu = bool(round.allocation.gpus) and round.allocation.workers == 1
        if (round.run.resources.address or on_gpu) and (fault := round.check_node(on_gpu)):
            raise InputError(f"the node {place_name()} {fault}")
        self._must_exit = False
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._progress = Progress(new_config["id"], place_name())
        self._claim = Claim.of_this_process(self._round.run.id, os.urandom(8).hex(), place_name())
        self._thread: threading.Thread | None = None
        self._error: BaseException | None = None
        self._renewed, self._is_terminated = time.monotonic(), False
        self._told = False, False
        """Whether the stored claim shows a first step, and a first validation."""
        return True

    def request_stop(self) -> None:
        self._progress.stop.set()

    def relay(self, events: list[Event], step: int, activity: int, terminated: bool) -> bool:
        """Take the news of a Ray Train worker. Returns whether its group must stop."""
        if terminated:
            self._terminate()
        if activity:
            self._progress.step, self._progress.activity = step, activity
        for event in events:
            self._progress.send(event)
        return self._progress.must_stop()

    def _terminate(self, *_: object) -> None:
        self._is_terminated = True
        self.request_stop()

    def step(self) -> dict[str, Any]:
        progress = self._progress
        if self._must_exit:
            # Tune gives the trial a new worker.
            os._exit(1)
        if self._thread is None:
            if progress.must_stop():
                return {"done": True, "events": [], "activity": 0}
            self._usual_handler = signal.signal(signal.SIGTERM, self._terminate)
            self._thread = threading.Thread(target=self._work, daemon=True)
            self._thread.start()
            return {"events": [Event("step", progress.trial_id)], "activity": 0}
        if not progress.events:
            progress.has_news.wait(REPORT_SECONDS)
        progress.has_news.clear()
        if self._error:
            raise self._error
        self._renew_claim()
        return self._result()

    def _result(self) -> dict[str, Any]:
        """The news up to the next validation, or to the task's end."""
        progress, events = self._progress, list[Event]()
        result: dict[str, Any] = {"events": events, "activity": progress.activity}
        while progress.events:
            events.append(event := progress.events.popleft())
            if event.kind == "validation":
                self._claim = self._claim._replace(loss=event.loss, dice=event.dice)
                scores = {"loss": event.loss, "validation_dice": event.dice}
                return result | scores | {"timesteps_total": event.number}
            if event.kind in ("paused", "finished", "failed"):
                signal.signal(signal.SIGTERM, self._usual_handler)
                with suppress(OSError):
                    self._round.run.store.work.release(progress.trial_id, self._claim)
                self._must_exit = self._is_terminated or _needs_new_process()
                goes_on = self._is_terminated and event.kind == "paused"
                return result | {"done": not goes_on, "has_failed": event.kind == "failed"}
        events.append(Event("step", progress.trial_id, progress.step))
        return result

    def _renew_claim(self) -> None:
        is_news = (bool(self._progress.step), self._claim.dice is not None) != self._told
        if not is_news and time.monotonic() - self._renewed < RENEWAL_SECONDS:
            return
        self._renewed = time.monotonic()
        self._told = bool(self._progress.step), self._claim.dice is not None
        self._claim = self._claim._replace(step=self._progress.step)
        # Training outlasts a store that is full or away for a while.
        with suppress(InputError, OSError):
            if self._round.run.store.work.claim(self._progress.trial_id, self._claim):
                self.request_stop()

    def _work(self) -> None:
        try:
            task = self._round.tasks[self._progress.trial_id]
            self._progress.send(attempt(task, self._round.run.store, self._claim, self._run))
        except BaseException as error:
            # A lost worker of the group, or a lost piece of data, is Tune's to retry.
            self._error = error
            self._progress.has_news.set()

    def _run(self, task: Task) -> None:
        if self._round.allocation.workers > 1:
            from capsbench.execution.ray.train import run_on_group

            return run_on_group(self._round, task, self._claim.attempt)
        self._round.do(task, self._progress, self._round.worker())


def _needs_new_process() -> bool:
    """Whether the task has leaked much memory, or left the GPU unusable for this process."""
    memory, devices = (
        sys.modules.get(f"capsbench.{name}") for name in ("training.memory", "kernels.devices")
    )
    has_leaked = memory and memory.leftover_mb() > MOST_LEFTOVER_MB
    return bool(has_leaked or (devices and devices.is_gpu_broken()))
