"""Run a study: plan, do what is missing, and gather the results."""

import os
import secrets
import shlex
import time
import warnings
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from capsbench.config.command_line import Overrides
from capsbench.config.reader import read_study, trial_count
from capsbench.config.shipped import find_study, shipped_studies
from capsbench.config.spec import Profile
from capsbench.errors import InputError
from capsbench.execution.events import Event
from capsbench.execution.private import sweep_homes
from capsbench.execution.ray.client import Cluster, RunSettings
from capsbench.execution.resources import Resources
from capsbench.execution.tracking import Service, Tracking
from capsbench.files import PathName, Track, Warn, silently
from capsbench.metrics.outside import masks_for_study
from capsbench.planning.backlog import Backlog
from capsbench.planning.inventory import Inventory
from capsbench.planning.planner import load_datasets, plan_study
from capsbench.planning.trials import OutsideMasks, Task
from capsbench.reporting.collect import Collector
from capsbench.reporting.wording import trial_name
from capsbench.store.folders import held_results, outdated_notice, results_folder, set_preview_aside
from capsbench.store.location import Location, locate
from capsbench.store.plan import Plan
from capsbench.store.results import Results
from capsbench.store.trials import TrialStore
from capsbench.store.work import Failure

# While trials run, the tables are rebuilt for at most this share of the time.
REFRESH_SHARE = 0.02

Watcher = Callable[[Backlog, list[Task], Cluster], AbstractContextManager[Callable[[Event], None]]]
"""Opens a view of a round of tasks, which then receives their events."""


@dataclass(frozen=True)
class Request:
    """The arguments of `run` and `plan`."""

    study: Path
    out: Location
    data: Mapping[str, Path] = field(default_factory=dict)
    profile: Profile | None = None
    resources: Resources = field(default_factory=Resources)
    retry_failed: bool = False
    submitted_from: Path | None = None
    """For a job, where its study file lies on the machine that sent it."""
    track: Service | None = None
    overrides: Overrides = field(default_factory=Overrides)

    @staticmethod
    def of(
        study: PathName, data: Mapping[str, PathName], out: PathName, *rest: Any, **named: Any
    ) -> "Request":
        """From names as users write them."""
        bound = {name: Path(path).expanduser() for name, path in data.items()}
        return Request(find_study(str(study)), locate(out), bound, *rest, **named)


class TrialsFailedError(RuntimeError):
    """Some trials failed. `results` holds the others, and `causes` maps trial ids to reasons."""

    def __init__(self, results: Results, causes: Mapping[str, str]) -> None:
        first = next(iter(causes.values()))
        super().__init__(f"{len(causes)} trial(s) failed, the first with: {first}")
        self.results, self.causes = results, causes


class Runner:
    def __init__(
        self, request: Request, track: Track = silently, warn: Warn = warnings.warn
    ) -> None:
        """Read and check the study and its data. Nothing is written under `out` yet."""
        self._request, self._warn, self._id = request, warn, secrets.token_hex(8)
        self._study = read_study(
            request.study, request.data, request.profile, overrides=request.overrides
        )
        self._datasets = load_datasets(self._study, track)
        self._store = TrialStore(request.out)
        self.tracking = request.track and Tracking.of(request.track, self._study.name, request.out)
        self._inventory, self._collector = Inventory(self._store), Collector(self._store)
        self._failed_now: dict[str, Failure] = {}
        self._refresh_due, self._is_stale = 0.0, False
        self._has_planned = False

    def plan(self) -> Backlog:
        stored = self._store.work.failures()
        if self._request.retry_failed:
            stored = {key: stored[key] for key in stored.keys() & self._failed_now.keys()}
        self._inventory.refresh()
        # A full disk stores no failure.
        failures = self._failed_now | stored
        workers = self._request.resources.workers
        backlog = plan_study(self._study, self._datasets, self._inventory, failures, workers)
        backlog.plan.overrides = self._request.overrides.options
        if not self._has_planned:
            self._has_planned = True
            notice = outdated_notice(self._request.out, self._stored_plan(backlog))
            if notice and backlog.tasks:
                self._warn(notice)
        return backlog

    def cluster(self, marker: Location | None = None, kind: type[Cluster] = Cluster) -> Cluster:
        width = sum(trial_count(chain[0]) for chain in self._study.chains)
        return kind(
            RunSettings(
                self._id, self._store, marker, self._request.resources, width, self.tracking
            )
        )

    def run(
        self,
        watch: Watcher = lambda *_: nullcontext(lambda event: None),
        kind: type[Cluster] = Cluster,
        on_start: Callable[[Location], object] = lambda folder: None,
    ) -> Results:
        """`on_start` gets the results folder, as soon as `status` shows this run there."""
        self._inventory = Inventory(self._store, self._warn)
        backlog = self.plan()
        for warning in backlog.plan.warnings:
            self._warn(warning)
        _require_batch_for(self._request.resources.workers, backlog)
        folder = self._folder(backlog)
        with self._store.work.running(self._id, folder.name, held_results(folder)[1]) as marker:
            try:
                self._store.sweep()
                sweep_homes()
                on_start(folder)
                with self.cluster(marker, kind) as cluster:
                    backlog = self._run_rounds(backlog, cluster, watch)
            except KeyboardInterrupt:
                self.publish(self.plan())
                raise
            results = self.publish(backlog)
        if causes := {
            trial.id: trial.failure for _, trial in backlog.plan.entries() if trial.failure
        }:
            raise TrialsFailedError(results, causes)
        return results

    def _run_rounds(self, backlog: Backlog, cluster: Cluster, watch: Watcher) -> Backlog:
        if self._store_outside_masks(backlog):
            backlog = self.plan()
        while ready := self._ready(backlog):
            with watch(backlog, ready, cluster) as show:
                self._run_round(cluster, ready, show)
            backlog = self.plan()
            if self._ready(backlog):
                # So that `status` knows of the next round's trials.
                self._refresh()
        return backlog

    def debug(self, watch: Watcher) -> bool:
        """Run one trial in this process: a failed one, or else one with the user's own code.

        Returns whether any was left to run.
        """
        from capsbench.execution.in_process import Debugging

        self._inventory = Inventory(self._store, self._warn)
        failed, backlog = self._store.work.failures(), self.plan()
        ready = self._ready(backlog)
        ready.sort(key=lambda task: (task.trial.id not in failed, not task.trial.plugins))
        if not ready:
            return False
        # The study's results stay as they are, since it may have been cut down for this.
        with (
            self._store.work.running(self._id),
            self.cluster(None, Debugging) as cluster,
            watch(backlog, ready[:1], cluster) as show,
        ):
            self._store.work.clear_failure(ready[0].trial.id)
            cluster.run(ready[:1], show)
        return True

    def _ready(self, backlog: Backlog) -> list[Task]:
        entries = backlog.plan.distinct()
        tasks = (task for task in backlog.ready if task.trial.id not in self._failed_now)
        return [replace(task, name=trial_name(*entries[task.trial.id])) for task in tasks]

    def _store_outside_masks(self, backlog: Backlog) -> bool:
        """Copy other tools' masks into the store. Returns whether any were new."""
        stored = False
        for evaluation in backlog.open_evaluations:
            if isinstance(evaluation.source, OutsideMasks):
                masks = masks_for_study(evaluation.cases, evaluation.source.masks)
                self._store.evaluation(None, evaluation.id).write_masks(masks)
                stored = True
        return stored

    def _run_round(
        self, cluster: Cluster, tasks: list[Task], show: Callable[[Event], None]
    ) -> None:
        def on_event(event: Event) -> None:
            if event.kind == "failed":
                self._failed_now[event.trial] = Failure("error", event.text)
            show(event)
            self._is_stale |= event.kind in ("slots", "finished", "failed")
            if self._is_stale and time.monotonic() > self._refresh_due:
                self._refresh()

        if self._request.retry_failed:
            for trial_id in self._store.work.failures().keys() & {t.trial.id for t in tasks}:
                self._store.work.clear_failure(trial_id)
        cluster.run(tasks, on_event)

    def _refresh(self) -> None:
        """Keep the tables current for `report` and `status`. Their faults never stop a training."""
        started = time.monotonic()
        with suppress(InputError, OSError):
            self.publish(self.plan())
        self._refresh_due = started + (time.monotonic() - started) / REFRESH_SHARE
        self._is_stale = False

    def _command(self) -> str:
        request, shipped = self._request, self._request.study in shipped_studies().values()
        study = request.study.stem if shipped and request.study.is_absolute() else request.study
        data = (
            word for name, path in request.data.items() for word in ("--data", f"{name}={path}")
        )
        words = ["run", study, *data, "--out", request.out, "--profile", self._study.profile]
        return shlex.join(["capsbench", *map(str, words), *request.overrides.options])

    def _stored_plan(self, backlog: Backlog) -> Plan:
        """The plan with where it came from, which decides whose results it may replace."""
        out, folder = self._request.out, (self._request.submitted_from or self._study.file).parent
        way = os.path.relpath(folder, out) if isinstance(out, Path) else None
        return replace(backlog.plan, command=self._command(), folder=str(folder), from_results=way)

    def _folder(self, backlog: Backlog) -> Location:
        return results_folder(self._request.out, self._stored_plan(backlog))

    def publish(self, backlog: Backlog) -> Results:
        """Write the study's results folder."""
        plan, folder = self._stored_plan(backlog), self._folder(backlog)
        set_preview_aside(folder, plan)
        results = self._collector.collect(replace(backlog, plan=plan), folder)
        results.write()
        return results


def _require_batch_for(workers: int, backlog: Backlog) -> None:
    own = (task.trial for task in backlog.tasks if task.trains and task.trial.train.shape)
    batch = min((trial.train.batch_size for trial in own), default=workers)
    if batch < workers:
        raise InputError(
            f"--workers {workers} splits each batch among {workers} workers, but train.batch is "
            f"only {batch}; raise train.batch, or leave out --workers to run different trials in "
            "parallel"
        )
