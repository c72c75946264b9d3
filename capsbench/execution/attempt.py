"""One attempt at a task: claim it, do it, and say how it ended. It needs no Ray."""

from collections.abc import Callable
from contextlib import suppress

from capsbench.errors import DiskFullError, InputError
from capsbench.execution.events import Event
from capsbench.execution.failures import error_failure, full_card_failure
from capsbench.execution.progress import Progress, StoppedError
from capsbench.planning.trials import Task
from capsbench.store.trials import TrialStore
from capsbench.store.work import Claim


def attempt(
    task: Task,
    store: TrialStore,
    claim: Claim | None,
    progress: Progress,
    run: Callable[[], None],
    reraises: Callable[[BaseException], bool],
) -> Event:
    """An error of `run` fails the trial, unless `reraises` says so.

    A worker that only helps another one has no `claim`.
    """
    key = task.trial.id
    try:
        if claim and (ending := _claim_or_skip(task, store, claim)):
            return ending
        run()
        return Event("finished", key)
    except StoppedError:
        return Event("paused", key, text="it was told to stop, and saved its state")
    except (Exception, SystemExit) as error:
        if not isinstance(error, InputError) and reraises(error):
            raise
        steps_done = progress.step if progress.has_started else None
        full_card = full_card_failure(error, progress.place)
        failure = full_card or error_failure(error, task.trial, steps_done)
        with suppress(InputError, OSError):
            store.work.fail(key, failure)
        return Event(
            "failed",
            key,
            text=failure.cause,
            is_disk_full=isinstance(error, DiskFullError),
            is_card_full=bool(full_card),
        )


def _claim_or_skip(task: Task, store: TrialStore, claim: Claim) -> Event | None:
    """Another run that shares the store may have reached the task since it was planned."""
    key = task.trial.id
    if other := store.work.claim(key, claim):
        return Event("paused", key, text=f"another run is training it on {other.place}")
    masks = (store.evaluation(key, each.id).path for each in task.evaluations)
    if store[key].finished and all(path.exists() for path in masks):
        return Event("finished", key, text="found in the store")
    if (failure := store.work.failure(key)) and failure.lasts:
        return Event("failed", key, text=failure.cause)
    store.work.clear_failure(key)
    return None
