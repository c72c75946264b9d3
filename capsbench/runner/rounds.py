"""Run a study: plan, train what is missing, and gather the results."""

import shlex
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from capsbench.cluster.client import Cluster
from capsbench.cluster.events import Event
from capsbench.cluster.resources import Resources
from capsbench.errors import InputError
from capsbench.files import PathName, Track, silently
from capsbench.reporting.collect import collect
from capsbench.scoring import store_given
from capsbench.store.location import Location, locate
from capsbench.store.results import Results
from capsbench.store.trials import TrialStore
from capsbench.store.work import Failure
from capsbench.study.expansion import Slot
from capsbench.study.planner import Plan, load_datasets, plan_study
from capsbench.study.reader import read_study, trial_count
from capsbench.study.shipped import find_study, shipped_studies
from capsbench.study.spec import Profile

# While trials run, the tables are rebuilt for at most this share of the time.
REFRESH_SHARE = 0.02

Watcher = Callable[[Plan, list[Slot], Cluster], AbstractContextManager[Callable[[Event], None]]]
"""Opens a view of a round of trials, which then receives their events."""


@dataclass(frozen=True)
class Request:
    """The arguments of `run` and `plan`."""

    study: Path
    out: Location
    data: Mapping[str, Path] = field(default_factory=dict)
    profile: Profile | None = None
    resources: Resources = field(default_factory=Resources)
    retry_failed: bool = False

    @staticmethod
    def of(study: PathName, data: Mapping[str, PathName], out: PathName, *rest: Any) -> "Request":
        """From names as users write them."""
        bound = {name: Path(path).expanduser() for name, path in data.items()}
        return Request(find_study(str(study)), locate(out), bound, *rest)


class TrialsFailedError(RuntimeError):
    """Some trials failed. `results` holds the others, and `causes` maps trial ids to reasons."""

    def __init__(self, results: Results, causes: Mapping[str, str]) -> None:
        first = next(iter(causes.values()))
        super().__init__(f"{len(causes)} trial(s) failed, the first with: {first}")
        self.results, self.causes = results, causes


class Runner:
    def __init__(self, request: Request, track: Track = silently) -> None:
        """Read and check the study and its data. Nothing is written under `out` yet."""
        self._request = request
        self._study = read_study(request.study, request.data, request.profile)
        self._datasets = load_datasets(self._study, track)
        self._store = TrialStore(request.out)
        self._failed_now: dict[str, Failure] = {}
        self._refresh_due, self._is_stale = 0.0, False

    def plan(self) -> Plan:
        stored = self._store.work.failures()
        if self._request.retry_failed:
            stored = {key: stored[key] for key in stored.keys() & self._failed_now.keys()}
        # A full disk stores no failure.
        return plan_study(self._study, self._datasets, self._store, self._failed_now | stored)

    def cluster(self, marker: Location | None = None) -> Cluster:
        width = sum(trial_count(chain[0]) for chain in self._study.chains)
        return Cluster(self._store, marker, self._request.resources, width)

    def run(self, watch: Watcher = lambda *_: nullcontext(lambda event: None)) -> Results:
        plan = self.plan()
        _require_batch_for(self._request.resources.workers, plan)
        try:
            with self._store.work.marked() as marker, self.cluster(marker) as cluster:
                self._store.sweep()
                for given in plan.unscored:
                    store_given(given, self._store)
                    plan.finished.add(given.id)
                while ready := [s for s in plan.ready if s.trial.id not in self._failed_now]:
                    with watch(plan, ready, cluster) as show:
                        self._run_round(cluster, ready, show)
                    plan = self.plan()
        except KeyboardInterrupt:
            self._publish(self.plan())
            raise
        results = self._publish(plan)
        if plan.failures:
            raise TrialsFailedError(results, {k: each.cause for k, each in plan.failures.items()})
        return results

    def _run_round(
        self, cluster: Cluster, slots: list[Slot], show: Callable[[Event], None]
    ) -> None:
        def on_event(event: Event) -> None:
            if event.kind == "failed":
                self._failed_now[event.trial] = Failure("error", event.text)
            show(event)
            self._is_stale |= event.kind in ("slots", "finished", "failed")
            if self._is_stale and time.monotonic() > self._refresh_due:
                self._refresh()

        if self._request.retry_failed:
            for trial_id in self._store.work.failures().keys() & {s.trial.id for s in slots}:
                self._store.work.forgive(trial_id)
        cluster.run([slot.trial for slot in slots], on_event)

    def _refresh(self) -> None:
        """Keep the tables current for `report` and `status`. Their faults never stop a training."""
        started = time.monotonic()
        with suppress(InputError, OSError):
            self._publish(self.plan())
        self._refresh_due = started + (time.monotonic() - started) / REFRESH_SHARE
        self._is_stale = False

    def _command(self) -> str:
        request, shipped = self._request, self._request.study in shipped_studies().values()
        study = request.study.stem if shipped and request.study.is_absolute() else request.study
        data = (
            word for name, path in request.data.items() for word in ("--data", f"{name}={path}")
        )
        words = ["run", study, *data, "--out", request.out, "--profile", self._study.profile]
        return shlex.join(["capsbench", *map(str, words)])

    def _publish(self, plan: Plan) -> Results:
        results = collect(plan, self._store, self._request.out / self._study.name, self._command())
        results.write()
        return results


def _require_batch_for(workers: int, plan: Plan) -> None:
    batch = min(
        (slot.trial.train.batch for slot in plan.missing if slot.trial.steps), default=workers
    )
    if batch < workers:
        raise InputError(
            f"--workers {workers} share each batch, but train.batch is {batch}; raise it, or "
            "leave --workers out to run that many trials at once"
        )
