"""What runs on a worker: a ticket takes the next trial, claims it, and says how it ended."""

import os
import re
import signal
import time
from contextlib import suppress
from typing import Any

import ray
from ray import tune

from capsbench.cluster.events import Event
from capsbench.cluster.job import Job, hear_sigterm, place_name, terminated
from capsbench.errors import DiskFullError, InputError
from capsbench.store.work import Claim, Failure
from capsbench.study.forecast import Cost
from capsbench.study.trials import Trial

RECHECK_SECONDS = 30


class Ticket(tune.Trainable):
    """A class, since Tune runs those on the main thread, where signals arrive."""

    def setup(self, config: dict[str, Any], job: Any = None) -> None:
        self._job: Job = job
        self._fault = job.check_node() if job.brief.resources.address else None

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    def step(self) -> dict[str, Any]:
        job, ticket = self._job, self.config["ticket"]
        if self._fault:
            warning = f"the node {place_name()} is left idle: it {self._fault}"
            ray.get(job.dispatcher.park.remote(ticket, warning))
            time.sleep(RECHECK_SECONDS)
            # A new process sees what has been mended since.
            os._exit(1)
        if trial_id := ray.get(job.dispatcher.take.remote(ticket)):
            usual = hear_sigterm()
            ray.get(job.dispatcher.end.remote(ticket, *_attempt(job, job.trials[trial_id], ticket)))
            signal.signal(signal.SIGTERM, usual)
            if terminated.is_set():
                os._exit(1)
        return {"done": True}


def _attempt(job: Job, trial: Trial, ticket: str) -> tuple[Event, bool]:
    """How the trial ended, and whether it should rest before it is tried again."""
    store, claim = job.brief.store, Claim.of_this_process(job.brief.run, ticket, place_name())
    try:
        # Another run that shares the store may have reached it since it was planned.
        if other := store.work.claim(trial.id, claim):
            return Event(
                "paused", trial.id, text=f"another run is training it on {other.place}"
            ), True
        if store[trial.id].finished:
            return Event("finished", trial.id, text="found in the store"), False
        if (failure := store.work.failure(trial.id)) and failure.lasts:
            return Event("failed", trial.id, text=failure.cause), False
        store.work.forgive(trial.id)
        if job.share.workers == 1:
            job.train(trial, ticket, job.workplace())
        else:
            from capsbench.cluster.teams import train_as_team

            train_as_team(job, trial, ticket)
        return Event("finished", trial.id), False
    except ray.exceptions.RayError:
        # A lost worker or piece of data is the scheduler's to retry.
        raise
    except Exception as error:
        if (failure := _failure(error)) is None:
            return Event("paused", trial.id, text="it was told to stop, and saved its state"), False
        if isinstance(error, DiskFullError):
            ray.get(job.dispatcher.abandon.remote(failure.cause))
        with suppress(InputError, OSError):
            store.work.fail(trial.id, failure)
        return Event("failed", trial.id, text=failure.cause), False
    finally:
        with suppress(OSError):
            store.work.release(trial.id, claim)


def _failure(error: Exception) -> Failure | None:
    import torch

    from capsbench.training.loop import DivergedError
    from capsbench.trial.run import StoppedError

    words = str(error).strip().partition("\n")[0]
    if isinstance(error, StoppedError):
        return None
    if isinstance(error, DivergedError):
        return Failure("diverged", words)
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in words:
        size = re.search(r"allocate ([\d.]+ \w+)", words)
        asked = f" when it asked for {size[1]}" if size else ""
        mend = "lower train.size or train.batch, or give it more and use --retry-failed"
        return Failure("memory", f"out of memory{asked}; {mend}")
    return Failure(
        "error", words if isinstance(error, InputError) else f"{type(error).__name__}: {words}"
    )


def probe_trials(job: Job) -> dict[str, Cost]:
    place = job.workplace()
    from capsbench.trial.probe import probe

    return {key: probe(trial, place, job.share.workers) for key, trial in job.trials.items()}
