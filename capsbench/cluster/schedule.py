"""Schedule a round of trials with Ray Tune."""

import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray
from ray import tune

from capsbench.cluster.client import Brief
from capsbench.cluster.dispatch import Dispatcher, Outlook
from capsbench.cluster.events import Event
from capsbench.cluster.job import Job
from capsbench.cluster.preflight import live_nodes, node_check, on_node, preflight
from capsbench.cluster.shipping import Shipment
from capsbench.cluster.worker import Ticket, probe_trials
from capsbench.errors import InputError
from capsbench.store.work import Failure
from capsbench.study.forecast import Cost
from capsbench.study.trials import Trial

COUNT_NODES_SECONDS = 2
# Tickets that wait for room are what makes an autoscaler add nodes.
SPARE_TICKETS = 8
MOST_STILLBORN_TICKETS = 30
TUNE_SETTINGS = {
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_MAX_PENDING_TRIALS_PG": "256",
    # The store says what is done, so Tune's own state is never read.
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
}


class Scheduler:
    def __init__(
        self, brief: Brief, scratch: Path, emit: Callable[[Event], None], stopping: threading.Event
    ) -> None:
        os.environ.update(TUNE_SETTINGS)
        self.brief, self.emit, self.stopping, self._scratch = brief, emit, stopping, scratch
        self.share = preflight(brief)
        here = on_node(ray.get_runtime_context().get_node_id())
        self.dispatcher: Any = ray.remote(Dispatcher).options(**here).remote()
        self._shipment = Shipment() if brief.resources.address else None

    def slots(self) -> int:
        return self.share.slots(list(live_nodes(self.brief).values()))

    def _job(self, trials: Sequence[Trial]) -> Job:
        if self._shipment:
            folds = {trial.fold for trial in trials}
            self._shipment.add(f for fold in folds for part in fold.parts.values() for f in part)
        by_id = {trial.id: trial for trial in trials}
        check = node_check(self.brief)
        return Job(
            self.brief, self.share, by_id, self._shipment, self.dispatcher, check, self._scratch
        )

    def probe(self, trials: Sequence[Trial]) -> tuple[dict[str, Cost], int, str]:
        task = ray.remote(probe_trials).options(
            num_cpus=self.share.cores, num_gpus=self.share.gpus, max_retries=0
        )
        costs: dict[str, Cost] = {}
        # A trial that cannot even be probed says why when its turn comes.
        with suppress(ray.exceptions.RayError):
            costs = ray.get(task.remote(self._job(trials)))
        return costs, self.slots(), str(self.share)

    def run(self, trials: Sequence[Trial]) -> None:
        job = self._job(trials)
        ray.get(self.dispatcher.begin.remote([t.id for t in sorted(trials, key=lambda t: -t.work)]))
        # A team's ticket only waits for Ray Train, which places the workers.
        bundle = self.share.bundle if self.share.workers == 1 else {"memory": 1e6}
        trainable = tune.with_parameters(Ticket, job=job)
        tickets = _Tickets(self)
        tune.Tuner(
            tune.with_resources(trainable, tune.PlacementGroupFactory([bundle])),
            tune_config=tune.TuneConfig(search_alg=tickets, num_samples=-1, reuse_actors=True),
            run_config=tune.RunConfig(
                storage_path=str(self._scratch),
                verbose=0,
                stop=_UntilOver(tickets),
                callbacks=[_Losses(tickets)],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()


class _Unsaved:
    """Tune pickles its parts with its state. These hold live objects, and are never restored."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _Tickets(_Unsaved, tune.search.Searcher):
    """Issues a ticket for each open trial, and passes the workers' events on."""

    def __init__(self, scheduler: Scheduler) -> None:
        super().__init__(metric="done", mode="max")
        self._scheduler, self._live = scheduler, set[str]()
        self._slots, self._counted, self._stillborn = -1, 0.0, 0

    def outlook(self) -> Outlook:
        scheduler = self._scheduler
        if time.monotonic() - self._counted > COUNT_NODES_SECONDS:
            self._counted, slots = time.monotonic(), scheduler.slots()
            if slots != self._slots:
                self._slots = slots
                scheduler.emit(Event("slots", number=slots, text=str(scheduler.share)))
        outlook = ray.get(scheduler.dispatcher.outlook.remote(scheduler.stopping.is_set()))
        for event in outlook.events:
            self._stillborn *= event.kind != "started"
            scheduler.emit(event)
        return outlook

    def suggest(self, trial_id: str) -> Any:
        outlook, scheduler = self.outlook(), self._scheduler
        if outlook.is_over:
            return self.FINISHED
        spare = SPARE_TICKETS if scheduler.brief.resources.address else 1
        most = self._slots + spare if scheduler.share.workers == 1 else max(self._slots, 1)
        if len(self._live) >= min(outlook.tickets, most):
            return None
        self._live.add(trial_id)
        return {"ticket": trial_id}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        self._live.discard(trial_id)

    def lose(self, ticket: str, error: Exception | None) -> None:
        scheduler, short = self._scheduler, isinstance(error, ray.exceptions.OutOfMemoryError)
        cause = "its node ran out of memory" if short else "its worker was lost"
        event = ray.get(scheduler.dispatcher.lose.remote(ticket, cause, short))
        if event and event.kind == "failed":
            with suppress(InputError):
                failure = Failure("memory" if short else "error", event.text)
                scheduler.brief.store.work.fail(event.trial, failure)
        self._stillborn += event is None
        if self._stillborn > MOST_STILLBORN_TICKETS:
            last_words = str(error).strip().rpartition("\n")[2]
            raise RuntimeError(f"workers keep failing to start: {last_words}")

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()


class _UntilOver(_Unsaved, tune.Stopper):
    """Ends the round without waiting for tickets that never found a worker."""

    def __init__(self, tickets: _Tickets) -> None:
        self._tickets = tickets

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self._tickets.outlook().is_over


class _Losses(_Unsaved, tune.Callback):
    def __init__(self, tickets: _Tickets) -> None:
        self._tickets = tickets

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._tickets.lose(trial.trial_id, trial.get_error())
