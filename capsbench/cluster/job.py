"""What a worker needs for a round, and how it trains a trial and reports on it."""

import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ray

from capsbench.cluster.client import Brief
from capsbench.cluster.events import Event
from capsbench.cluster.private import restore_home
from capsbench.cluster.resources import Share
from capsbench.cluster.shipping import Shipment
from capsbench.data.frames import Frame
from capsbench.errors import InputError
from capsbench.store.work import RENEWAL_SECONDS, Claim
from capsbench.study.trials import Trial

if TYPE_CHECKING:
    from capsbench.trial.run import Workplace

PROGRESS_SECONDS = 0.5

terminated = threading.Event()
"""Set once this process has had a SIGTERM."""


def hear_sigterm() -> Any:
    """Returns the handler that was in place. Only a main thread may call this."""
    return signal.signal(signal.SIGTERM, lambda *_: terminated.set())


def place_name() -> str:
    node, gpus = ray.get_runtime_context().get_node_id()[:6], ",".join(map(str, ray.get_gpu_ids()))
    return f"{socket.gethostname()} ({node})" + f", GPU {gpus}" * bool(gpus)


@dataclass(frozen=True)
class Job:
    brief: Brief
    share: Share
    trials: dict[str, Trial]
    shipment: Shipment | None
    dispatcher: Any
    check_node: Callable[[], str | None]
    scratch: Path

    def workplace(self) -> "Workplace":
        restore_home()
        import torch

        from capsbench.trial.run import Workplace

        torch.set_num_threads(self.share.cores)
        torch.set_flush_denormal(True)
        device = torch.device("cuda" if self.share.gpus and torch.cuda.is_available() else "cpu")
        return Workplace(
            device, self.shipment.load if self.shipment else Frame.load, name=place_name()
        )

    def train(self, trial: Trial, ticket: str, place: "Workplace") -> None:
        from capsbench.trial.run import run_trial

        with _Reporter(self, trial, ticket, place).running() as reporter:
            if self.share.gpus and place.device.type == "cpu":
                reporter.warn(f"torch finds no GPU on {place.name}, so trials there use the CPU")
            hooks: dict[str, Any] = {
                "on_step": reporter.on_step,
                "on_warning": reporter.warn,
                "must_stop": reporter.must_stop,
            }
            run_trial(trial, self.brief.store, replace(place, **hooks))


class _Reporter:
    """Beside the training, sends progress, renews the claim, and hears when to stop."""

    def __init__(self, job: Job, trial: Trial, ticket: str, place: "Workplace") -> None:
        self._job, self._trial_id, self._leads = job, trial.id, place.team.rank == 0
        self._claim = Claim.of_this_process(job.brief.run, ticket, place.name)
        self._events: list[Event] = []
        self._step: int | None = None
        self._told_to_stop, self._ended = False, threading.Event()

    def warn(self, text: str) -> None:
        self._events.append(Event("warning", text=text))

    def on_step(self, step: int) -> None:
        if self._step is None and self._leads:
            self._events.append(Event("started", self._trial_id, step, self._claim.place))
        self._step = step

    def must_stop(self) -> bool:
        return self._told_to_stop or terminated.is_set()

    @contextmanager
    def running(self) -> Iterator["_Reporter"]:
        thread = threading.Thread(target=self._report, daemon=True)
        thread.start()
        try:
            yield self
        finally:
            self._ended.set()
            thread.join()

    def _report(self) -> None:
        renewed, ended = time.monotonic() - RENEWAL_SECONDS + 1, False
        while not ended:
            ended, step = self._ended.wait(PROGRESS_SECONDS), self._step
            events = [self._events.pop(0) for _ in range(len(self._events))]
            if self._leads and not ended:
                events += [Event("step", self._trial_id, step or 0)]
                if time.monotonic() - renewed > RENEWAL_SECONDS:
                    renewed = time.monotonic()
                    self._renew(step or 0)
            try:
                post = self._job.dispatcher.post.remote
                self._told_to_stop |= ray.get(post(self._claim.ticket, events, self.must_stop()))
            except ray.exceptions.RayError:
                self._told_to_stop = True

    def _renew(self, step: int) -> None:
        # Training outlasts a store that is full or away for a while.
        with suppress(InputError, OSError):
            if self._job.brief.store.work.claim(self._trial_id, self._claim._replace(step=step)):
                self._told_to_stop = True
