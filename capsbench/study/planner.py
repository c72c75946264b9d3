"""The one planner: from a study and the stored results to the trials that can run now.

Candidates and stage winners are chosen here, by validation Dice. No test score is read.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from statistics import fmean

from capsbench.data.builtin import simulated_folder
from capsbench.data.frames import Dataset
from capsbench.data.loading import load_dataset
from capsbench.errors import InputError
from capsbench.files import Track, silently
from capsbench.models.plugin import using
from capsbench.store.trials import TrialStore
from capsbench.store.work import Failure
from capsbench.study.cells import variant_cell
from capsbench.study.expansion import Expander, Slot
from capsbench.study.reader import trial_count
from capsbench.study.spec import Cell, Study
from capsbench.study.trials import GivenTrial, Trial


@dataclass(frozen=True)
class Choice:
    """A selection that has been made. `method` and `fold` are None for a stage."""

    cell: int
    method: str | None
    fold: int | None
    validation_dice: dict[str, float]
    chosen: str


@dataclass
class Plan:
    study: Study
    datasets: Mapping[str, Dataset]
    finished: set[str]
    failures: dict[str, Failure]
    cells: list[Cell] = field(default_factory=list)
    slots: list[Slot] = field(default_factory=list)
    reported: list[Slot] = field(default_factory=list)
    """The slots whose test scores count: no sources, and no candidates but the chosen."""
    choices: list[Choice] = field(default_factory=list)
    later_trials: int = 0
    """At most this many more follow, in stages whose base is not yet known."""

    @property
    def distinct(self) -> list[Slot]:
        """The first slot of each trial."""
        first: dict[str, Slot] = {}
        for slot in self.slots:
            first.setdefault(slot.trial.id, slot)
        return list(first.values())

    @property
    def unscored(self) -> list[GivenTrial]:
        trials = (slot.trial for slot in self.distinct if slot.trial.id not in self.finished)
        return [trial for trial in trials if isinstance(trial, GivenTrial)]

    @property
    def missing(self) -> list[Slot[Trial]]:
        """Those that a run would train."""
        lasting = {key for key, failure in self.failures.items() if failure.lasts}
        settled = self.finished | lasting
        return [
            slot
            for slot in self.distinct
            if slot.trial.id not in settled and isinstance(slot.trial, Trial)
        ]

    @property
    def ready(self) -> list[Slot[Trial]]:
        return [
            slot
            for slot in self.missing
            if slot.trial.source is None or slot.trial.source.id in self.finished
        ]


def load_datasets(study: Study, track: Track = silently) -> dict[str, Dataset]:
    datasets = {
        name: load_dataset(name, path, study.observer, track)
        if path
        else load_dataset(name, simulated_folder(name), None, track)
        for name, path in study.data.items()
    }
    for path in (dataset.path for dataset in datasets.values() if not dataset.knows_patients):
        raise InputError(
            f"{path}: does not say which cases share a patient; run capsbench init on it"
        )
    return datasets


def plan_study(
    study: Study, datasets: Mapping[str, Dataset], store: TrialStore, failures: dict[str, Failure]
) -> Plan:
    plan = Plan(study, datasets, store.finished(), dict(failures))
    planner = _Planner(plan, store)
    with using(study.finder):
        for chain in study.chains:
            planner.follow(chain)
    planned = {slot.trial.id for slot in plan.slots}
    plan.finished &= planned
    plan.failures = {
        key: plan.failures[key] for key in plan.failures.keys() & planned - plan.finished
    }
    return plan


class _Planner:
    def __init__(self, plan: Plan, store: TrialStore) -> None:
        self.plan, self._store, self._expander = (
            plan,
            store,
            Expander(plan.datasets, plan.study.predictions),
        )

    def follow(self, chain: list[Cell]) -> None:
        start = chain[0].document
        for position, cell in enumerate(chain):
            if cell.stage and position:
                cell = variant_cell(cell.stage.plain, "stages", cell.stage.name, start)
            number, (slots, reported) = len(self.plan.cells), self._add(cell)
            if not cell.stage:
                continue
            # Among equals the first wins, so the base stands first.
            methods = sorted(cell.methods, key=lambda method: method.name != cell.baseline)
            rivals = {m.name: [s for s in reported if s.method == m.name] for m in methods}
            winner = self._choose(number, None, None, rivals) if self._decided(slots) else None
            if winner is None:
                # Each later stage's base is an earlier winner, and already trained.
                later = chain[position + 1 :]
                self.plan.later_trials += sum(map(_most_new_trials, later))
                return
            start = next(method.document for method in methods if method.name == winner)

    def _add(self, cell: Cell) -> tuple[list[Slot], list[Slot]]:
        """Add a cell, and return all its slots and the reported ones."""
        number = len(self.plan.cells)
        slots = list(self._expander.slots(cell, number))
        contests: dict[tuple[str, int], dict[str, list[Slot]]] = {}
        for slot in slots:
            source = slot.trial.source
            if source and source.id not in self.plan.finished and source.id in self.plan.failures:
                kind = self.plan.failures[source.id].kind
                self.plan.failures[slot.trial.id] = Failure(kind, "its source trial failed")
            if not slot.is_source:
                rivals = contests.setdefault((slot.method, slot.trial.fold.index), {})
                rivals.setdefault(slot.candidate, []).append(slot)
        reported = []
        for (method, fold), rivals in contests.items():
            if len(rivals) == 1:
                reported += next(iter(rivals.values()))
            elif all(map(self._decided, rivals.values())):
                winner = self._choose(number, method, fold, rivals)
                reported += [] if winner is None else rivals[winner]
        self.plan.cells.append(cell)
        self.plan.slots += slots
        self.plan.reported += reported
        return slots, reported

    def _decided(self, slots: Iterable[Slot]) -> bool:
        """A diverged trial is a result; one that lacked memory, say, might yet have won."""
        open_ids = {slot.trial.id for slot in slots} - self.plan.finished
        failures = (self.plan.failures.get(key) for key in open_ids)
        return all(failure and failure.kind == "diverged" for failure in failures)

    def _choose(
        self, cell: int, method: str | None, fold: int | None, rivals: dict[str, list[Slot]]
    ) -> str | None:
        """The best of the rivals that finished every fold and seed."""
        whole = max(map(len, rivals.values()))
        dice = {
            name: fmean(self._store[slot.trial.id].outcome()["best_dice"] for slot in slots)
            for name, slots in rivals.items()
            if 0 < sum(slot.trial.id in self.plan.finished for slot in slots) == whole
        }
        if not dice:
            return None
        self.plan.choices.append(Choice(cell, method, fold, dice, max(dice, key=dice.__getitem__)))
        return self.plan.choices[-1].chosen


def _most_new_trials(cell: Cell) -> int:
    return trial_count(cell) * (2 if cell.source else 1)
