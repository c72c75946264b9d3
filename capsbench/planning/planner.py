"""The one planner: from a study and the store to its plan, and to the work that is left.

Candidates and stage winners are chosen here, by validation Dice. No test score is read.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from statistics import fmean

from capsbench.config.cells import variant_cell
from capsbench.config.labels import value_words
from capsbench.config.reader import trial_count
from capsbench.config.spec import Cell, MethodSpec, Study
from capsbench.data.builtin import simulated_folder
from capsbench.data.cases import Dataset
from capsbench.data.loading import load_dataset
from capsbench.data.splits.folds import Fold
from capsbench.files import Track, silently
from capsbench.models.base import Shape
from capsbench.models.tool import Tool
from capsbench.planning.ceiling import lost_classes
from capsbench.planning.data_facts import data_summary, data_warnings
from capsbench.planning.expansion import Entry, Expander
from capsbench.planning.inventory import Inventory
from capsbench.planning.published import published_values
from capsbench.planning.trials import Evaluation, Task, Trial, switched_on
from capsbench.planning.trying import warnings_about
from capsbench.prediction.postprocess import Evaluate
from capsbench.store.plan import (
    Choice,
    Comparison,
    FoldFrames,
    Method,
    Plan,
    PlannedTrial,
)
from capsbench.store.work import Failure
from capsbench.training.settings import Train


@dataclass
class Backlog:
    """A plan, with what its ids and split numbers stand for, and the state of each."""

    plan: Plan
    finished: set[str] = field(default_factory=set)
    failures: dict[str, Failure] = field(default_factory=dict)
    trials: dict[str, Trial] = field(default_factory=dict)
    evaluations: dict[str, Evaluation] = field(default_factory=dict)
    folds: list[Fold] = field(default_factory=list)

    @property
    def open_evaluations(self) -> list[Evaluation]:
        return [each for key, each in self.evaluations.items() if key not in self.finished]

    @property
    def tasks(self) -> list[Task]:
        """The tasks that are still to do, without those whose failure would only repeat."""
        wanted: dict[str | None, list[Evaluation]] = {}
        for evaluation in self.open_evaluations:
            wanted.setdefault(evaluation.trial_id, []).append(evaluation)
        return [
            Task(trial, tuple(wanted.get(key, [])), trains=key not in self.finished)
            for key, trial in self.trials.items()
            if (key in wanted or key not in self.finished)
            and not (key in self.failures and self.failures[key].lasts)
        ]

    @property
    def ready(self) -> list[Task]:
        """The tasks that can start now, because they need no unfinished weights or masks."""

        def can_start(task: Task) -> bool:
            needed = {key for _, key in task.trial.needs} if task.trains else set()
            return needed <= self.finished

        return list(filter(can_start, self.tasks))


def load_datasets(study: Study, track: Track = silently) -> dict[str, Dataset]:
    return {
        name: load_dataset(name, path, study.observer, track)
        if path
        else load_dataset(name, simulated_folder(name), None, track)
        for name, path in study.data.items()
    }


def plan_study(
    study: Study,
    datasets: Mapping[str, Dataset],
    inventory: Inventory,
    failures: Mapping[str, Failure],
    workers: int = 1,
) -> Backlog:
    data = {name: data_summary(each, study.data[name] is None) for name, each in datasets.items()}
    file, folder = study.file.name, str(study.file.parent)
    plan = Plan(
        study.name, study.profile, study.note, file, study.digest, folder, study.observer, data
    )
    plan.reading, plan.warnings = study.chains[0][0].header.report, data_warnings(study, datasets)
    planner = _Planner(Backlog(plan), study, datasets, workers, inventory, failures)
    for chain in study.chains:
        planner.follow(chain)
    return planner.backlog


class _Planner:
    def __init__(
        self,
        backlog: Backlog,
        study: Study,
        datasets: Mapping[str, Dataset],
        workers: int,
        inventory: Inventory,
        failures: Mapping[str, Failure],
    ) -> None:
        self.backlog, self._plan = backlog, backlog.plan
        self._inventory, self._failures = inventory, failures
        self._expander = Expander(study, datasets, workers, self._choose_teacher)
        self._splits: dict[Fold, int] = {}
        self._teachers: dict[tuple[object, Evaluate], PlannedTrial] = {}
        self._undecided: set[object] = set()
        methods = (method for chain in study.chains for cell in chain for method in cell.methods)
        setups = [setup for method in methods for setup in method.candidates.values()]
        setups += [
            theirs for each in setups if each.teacher for _, theirs in each.teacher.candidates
        ]
        self._needs_one_truth = (
            len(
                {
                    _validated_by(s.train, s.evaluate)
                    for s in setups
                    if not isinstance(s.model, Tool)
                }
            )
            > 1
        )
        self._lost_classes = cache(lost_classes)
        self._validation_kinds: dict[PlannedTrial, object] = {}

    def follow(self, chain: list[Cell]) -> None:
        start = chain[0].document
        for position, cell in enumerate(chain):
            if cell.stage and position:
                cell = variant_cell(cell.stage.plain, "stages", cell.stage.name, start)
            comparison = self._add(cell)
            if not cell.stage:
                continue
            # Among equals the first wins, so the base stands first.
            methods = sorted(cell.methods, key=lambda method: not method.is_base)
            results = [trial for trial in comparison.trials if trial.role == "result"]
            rivals = {m.name: [t for t in results if t.method == m.name] for m in methods}
            decided = self._decided(comparison.trials)
            if not decided or (winner := self._choose(comparison, None, None, rivals, {})) is None:
                self._plan.later_trials += sum(map(_most_new_trials, chain[position + 1 :]))
                return
            start = next(method.document for method in methods if method.name == winner)

    def _add(self, cell: Cell) -> Comparison:
        test = cell.further_test
        comparison = Comparison(
            table=cell.table,
            setting=cell.setting,
            grid=cell.grid,
            data=test.data if test else cell.header.data,
            dataset=cell.dataset,
            further_test=test.name if test else "",
            source=cell.source.data if cell.source else None,
            has_seeds=bool(cell.header.seeds),
            varied=cell.varied,
            methods={m.name: Method(m.name, m.label, m.is_base) for m in cell.methods},
            baseline=cell.baseline,
        )
        self._plan.cells.append(comparison)
        contests: dict[tuple[str, int], dict[str, list[PlannedTrial]]] = {}
        for entry in self._expander.entries(cell):
            is_contested = bool(cell.stage or entry.is_contested)
            comparison.trials.append(planned := self._enter(entry, comparison, is_contested))
            self._note_resolution(entry, comparison)
            if entry.role == "teacher":
                self._teachers[entry.source, entry.evaluate] = planned
                continue
            dataset = entry.fold.dataset
            if entry.role == "source":
                withheld = len(dataset.whole.by_patient) - len(dataset.by_patient)
                comparison.withheld_patients = max(withheld, comparison.withheld_patients)
                continue
            comparison.design = entry.fold.design
            rivals = contests.setdefault((entry.method, entry.fold.index), {})
            rivals.setdefault(entry.candidate, []).append(planned)
            method = comparison.methods[entry.method]
            if cell.published and method.published is None and isinstance(entry.source, Trial):
                method.published = published_values(cell.published, entry.source, dataset)
        if test:
            splits = {trial.split for trial in comparison.trials if trial.evaluation}
            tested = {p for number in splits for p in self._plan.splits[number].test.values()}
            offered = self._expander.designs.offered(test).by_patient
            comparison.untested_patients = len(offered) - len(tested)
        for method_spec in cell.methods:
            self._warn_if_nothing_is_unlabelled(method_spec, cell, comparison)
        for (name, fold), rivals in contests.items():
            chosen: str | None = next(iter(rivals))
            if len(rivals) > 1:
                decided = all(map(self._decided, rivals.values()))
                edges = next(method.edges for method in cell.methods if method.name == name)
                chosen = self._choose(comparison, name, fold, rivals, edges) if decided else None
            for planned in [] if chosen is None else rivals[chosen]:
                planned.role = "result"
        return comparison

    def _enter(self, entry: Entry, comparison: Comparison, is_contested: bool) -> PlannedTrial:
        """Add an entry's trial and evaluations to the backlog, and say how far they are."""
        backlog, evaluation = self.backlog, entry.evaluation
        trial = entry.source if isinstance(entry.source, Trial) else None
        validation = None
        # A choice among patch networks rests on all the validation cases, scored as test cases are.
        is_compared = bool(evaluation) or (entry.role == "teacher" and entry.is_contested)
        is_rough = trial and is_contested and (trial.train.patch or isinstance(trial.model, Tool))
        if trial and is_compared and (self._needs_one_truth or is_rough):
            validation = Evaluation(trial, entry.fold.validation, entry.evaluate)
        self._inventory.check(trial.id if trial else None)
        evaluations = {each.id: each for each in (evaluation, validation) if each}
        needed = {*evaluations, *([trial.id] if trial else [])}
        done = needed & self._inventory.finished
        backlog.evaluations |= evaluations
        backlog.finished |= done
        origins = {self._plan.data[comparison.data].origin, trial.origin if trial else "real"}
        planned = PlannedTrial(
            id=trial.id if trial else next(iter(evaluations)),
            evaluation=evaluation.id if evaluation else None,
            method=entry.method,
            candidate=entry.candidate,
            role=entry.role,
            fold=entry.fold.index,
            seed=trial.train.seed if trial else 0,
            params=trial.params if trial and not isinstance(trial.model, Tool) else None,
            steps=trial.steps if trial else 0,
            size=trial.train.shape if trial else 0,
            split=self._split_number(entry.fold),
            train_set=entry.fold.dataset.name,
            origin="simulated" if "simulated" in origins else "real",
            settings=trial.settings if trial else {"predictions": entry.source.id},
            finished=done == needed,
            stored_under=trial.id if trial else None,
            evaluate=switched_on(vars(entry.evaluate)) if evaluation else {},
        )
        if trial:
            self._enter_trial(trial, planned, entry)
        if validation and planned.finished:
            planned.native_dice = self._inventory.native_dice(validation)
        return planned

    def _enter_trial(self, trial: Trial, planned: PlannedTrial, entry: Entry) -> None:
        backlog = self.backlog
        planned.frozen_params = trial.frozen_params if planned.params else 0
        planned.recipe, planned.lineage = trial.train.recipe, trial.lineage
        planned.teacher, planned.unlabelled = entry.teacher, len(trial.unlabelled)
        self._validation_kinds[planned] = _validated_by(trial.train, entry.asked)
        backlog.trials.setdefault(trial.id, trial)
        if trial.unlabelled and not (names := self._plan.splits[planned.split].unlabelled):
            names.update((case.name, case.patient) for case in trial.unlabelled)
        if isinstance(masks := trial.teaching, Evaluation):
            # It waits for them, so they are only made once its teacher is known.
            if masks.source in self._undecided:
                planned.finished = False
            elif masks.id in self._inventory.finished:
                backlog.finished.add(masks.id)
            elif trial.id not in self._inventory.finished:
                backlog.evaluations[masks.id] = masks
        for warning in warnings_about(trial):
            self._warn(warning)
        if not planned.finished and (failure := self._failure(trial)):
            backlog.failures[trial.id], planned.failure = failure, failure.cause

    def _choose_teacher(self, entries: Mapping[str, list[Entry]]) -> str:
        """As that method's own row chooses. Until then, its first candidate stands in."""
        rivals = {
            name: [self._teachers[each.source, each.evaluate] for each in own]
            for name, own in entries.items()
        }
        is_decided = all(map(self._decided, rivals.values()))
        if is_decided and (scores := self._validation_scores(rivals)):
            return max(scores, key=scores.__getitem__)
        first = next(iter(entries))
        self._undecided.update(each.source for each in entries[first])
        return first

    def _warn_if_nothing_is_unlabelled(
        self, method: MethodSpec, cell: Cell, comparison: Comparison
    ) -> None:
        own = [t for t in comparison.trials if t.method == method.name and t.evaluation]
        if cell.mode != "zero_shot" and any(t.teacher and not t.unlabelled for t in own):
            place = f" with {comparison.setting}" if comparison.setting else ""
            self._warn(
                f"There are no unlabelled images{place}, so {method.label} trains without its "
                "teacher. List some in the manifest, or train on fewer with split.images"
            )

    def _note_resolution(self, entry: Entry, comparison: Comparison) -> None:
        """Keep the first fold's choices for `plan`, and warn of a grid that loses a class."""
        method, trial = comparison.methods[entry.method], entry.source
        if not (isinstance(trial, Trial) and entry.role == "candidate" and trial.train.shape):
            return
        if method.chosen is None:
            method.chosen = dict(entry.reasons)
        if entry.fold.index != comparison.trials[0].fold:
            return
        for number, best in self._lost_classes(trial.training, trial.sampling).items():
            train, dataset = trial.train, entry.fold.dataset
            setting = (
                f"size {value_words(train.size)}"
                if train.size
                else f"spacing {value_words(train.spacing)}"
            )
            self._warn(
                f"With {setting}, the class {dataset.classes[number - 1]} of {dataset.name} is too "
                "thin to be kept: a network that learned its masks perfectly would score a Dice "
                f"of about {best:.0%}. Remove that setting, or choose a finer one"
            )

    def _warn(self, warning: str) -> None:
        if warning not in self._plan.warnings:
            self._plan.warnings.append(warning)

    def _failure(self, trial: Trial) -> Failure | None:
        for other, _ in trial.needs:
            if failure := self.backlog.failures.get(other.id):
                who = (
                    "the trial that it is fine-tuned from"
                    if other is trial.parent
                    else "its teacher"
                )
                return Failure(failure.kind, f"{who} failed")
        return self._failures.get(trial.id)

    def _split_number(self, fold: Fold) -> int:
        if fold not in self._splits:
            self._splits[fold] = len(self._splits)
            self.backlog.folds.append(fold)
            parts = ({case.name: case.patient for case in part} for part in fold.parts.values())
            self._plan.splits.append(FoldFrames(*parts))
        return self._splits[fold]

    def _decided(self, trials: Iterable[PlannedTrial]) -> bool:
        """Whether all have finished or diverged. One that failed otherwise might still win."""
        failures = (self.backlog.failures.get(trial.id) for trial in trials if not trial.finished)
        return all(failure and failure.kind == "diverged" for failure in failures)

    def _choose(
        self,
        comparison: Comparison,
        method: str | None,
        fold: int | None,
        rivals: dict[str, list[PlannedTrial]],
        edges: dict[str, list[str]],
    ) -> str | None:
        if not (scores := self._validation_scores(rivals)):
            return None
        best = max(scores, key=scores.__getitem__)
        comparison.choices.append(Choice(method, fold, scores, best, (*edges.get(best, ()),)))
        return best

    def _validation_scores(self, rivals: dict[str, list[PlannedTrial]]) -> dict[str, float]:
        """Of the rivals that finished every fold and seed."""
        whole = max(map(len, rivals.values()))
        everyone = [trial for trials in rivals.values() for trial in trials]
        has_patches = any(t.settings["train"]["patch"] or t.params is None for t in everyone)
        alike = len({self._validation_kinds[trial] for trial in everyone}) == 1 and not has_patches

        def dice(trial: PlannedTrial) -> float:
            return self._inventory.recorded_dice(trial.id) if alike else trial.native_dice or 0

        return {
            name: fmean(map(dice, trials))
            for name, trials in rivals.items()
            if 0 < sum(trial.finished for trial in trials) == whole
        }


def _validated_by(train: Train, evaluate: Evaluate | None) -> tuple[Shape | None, Evaluate | None]:
    """Return what two trials must share for their recorded validation Dice to be comparable."""
    return train.shape if train.validation == "resized" else None, evaluate


def _most_new_trials(cell: Cell) -> int:
    return trial_count(cell) * (2 if cell.source else 1)
