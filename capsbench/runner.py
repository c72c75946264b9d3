"""Run a study: plan, train what is missing, and gather the results."""

import tempfile
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from os import PathLike
from pathlib import Path

from capsbench.cluster.events import Event
from capsbench.cluster.local import run_locally
from capsbench.errors import InputError
from capsbench.reporting.collect import collect
from capsbench.store.results import Results
from capsbench.store.trials import TrialStore
from capsbench.study.expansion import Slot
from capsbench.study.planner import Plan, load_datasets, plan_study
from capsbench.study.reader import read_study
from capsbench.study.spec import Profile

PathName = str | PathLike[str]
Watcher = Callable[[Plan, list[Slot]], AbstractContextManager[Callable[[Event], None]]]
"""Opens a view of a round of trials, which then receives their events."""


class TrialsFailedError(RuntimeError):
    """Some trials failed. `results` holds the others, and `causes` maps trial ids to reasons."""

    def __init__(self, results: Results, causes: Mapping[str, str]) -> None:
        first = next(iter(causes.values()))
        super().__init__(f"{len(causes)} trial(s) failed, the first with {first}")
        self.results, self.causes = results, causes


class Runner:
    def __init__(
        self, study: PathName, data: Mapping[str, PathName], out: PathName, profile: Profile | None
    ) -> None:
        """Read and check the study and its data. Nothing is written under `out` yet."""
        bound = {name: Path(path).expanduser() for name, path in data.items()}
        self._study = read_study(Path(study).expanduser(), bound, profile)
        self._datasets = load_datasets(self._study)
        self._store = TrialStore(Path(out).expanduser())
        self._folder = Path(out).expanduser() / self._study.name
        self._failures: dict[str, str] = {}

    def plan(self) -> Plan:
        return plan_study(self._study, self._datasets, self._store)

    def run(self, watch: Watcher = lambda plan, slots: nullcontext(lambda event: None)) -> Results:
        plan, attempted = self.plan(), set()
        for folder in (self._store.path, self._folder):
            _require_writable(folder)
        try:
            while ready := [slot for slot in plan.ready if slot.trial.id not in attempted]:
                attempted |= {slot.trial.id for slot in ready}
                with watch(plan, ready) as show:
                    self._run_round(ready, show)
                plan = self.plan()
        except KeyboardInterrupt:
            collect(self.plan(), self._store, self._folder, self._failures)
            raise
        failures = {key: cause for key, cause in self._failures.items() if key not in plan.finished}
        results = collect(plan, self._store, self._folder, failures)
        if failures:
            raise TrialsFailedError(results, failures)
        return results

    def _run_round(self, slots: list[Slot], show: Callable[[Event], None]) -> None:
        def on_event(event: Event) -> None:
            if event.kind == "failed":
                self._failures[event.trial] = event.text
            show(event)

        run_locally([slot.trial for slot in slots], self._store, on_event)


def _require_writable(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"{folder}: cannot write here ({error.strerror}); change --out") from None


def run(
    study: PathName,
    *,
    data: Mapping[str, PathName] | None = None,
    out: PathName = "runs",
    profile: Profile | None = None,
) -> Results:
    """Train the study's missing trials, and return its `frames`, `folds` and `history`.

    The arguments are those of `capsbench run`. Bad input raises `InputError` before any training;
    failed trials raise `TrialsFailedError` once the others have finished.
    """
    return Runner(study, data or {}, out, profile).run()
