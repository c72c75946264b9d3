"""The one planner: from a study and the store to its plan, and to the work that is left."""

from collections.abc import Mapping

from capsbench.config.cells import variant_cell
from capsbench.config.reader import trial_count
from capsbench.config.spec import Cell, MethodSpec, Study
from capsbench.data.builtin import simulated_folder
from capsbench.data.cases import Dataset
from capsbench.data.loading import load_dataset
from capsbench.data.splits.folds import Fold
from capsbench.files import Track, silently
from capsbench.models.tool import Tool
from capsbench.planning.backlog import Backlog
from capsbench.planning.contests import Judge
from capsbench.planning.data_facts import data_summary, data_warnings
from capsbench.planning.entries import Entry
from capsbench.planning.expansion import Expander
from capsbench.planning.inventory import Inventory
from capsbench.planning.notes import Notes
from capsbench.planning.published import published_values
from capsbench.planning.trials import Evaluation, Trial, switched_on
from capsbench.planning.trying import warnings_about
from capsbench.store.plan import (
    Comparison,
    FoldFrames,
    Method,
    Plan,
    PlannedTrial,
    Range,
)
from capsbench.store.work import Failure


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
        self._judge = Judge(study, inventory, backlog.failures)
        self._notes = Notes(backlog.plan.warnings)
        self._expander = Expander(study, datasets, workers, self._judge)
        self._splits: dict[Fold, int] = {}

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
            if (winner := self._judge.choose_variant(comparison, rivals)) is None:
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
            methods={m.name: _method(m) for m in cell.methods},
            baseline=cell.baseline,
        )
        self._plan.cells.append(comparison)
        contests: dict[tuple[str, int], list[Entry]] = {}
        for entry in self._expander.entries(cell):
            is_contested = bool(cell.stage or entry.is_contested)
            comparison.trials.append(planned := self._enter(entry, comparison, is_contested))
            self._notes.on_resolution(entry, comparison)
            if entry.role == "teacher":
                continue
            dataset = entry.fold.dataset
            if entry.role == "source":
                withheld = len(dataset.whole.by_patient) - len(dataset.by_patient)
                comparison.withheld_patients = max(withheld, comparison.withheld_patients)
                continue
            comparison.design = entry.fold.design
            if entry.is_contested:
                contests.setdefault((entry.method, entry.fold.index), []).append(entry)
            else:
                self._make_result(planned)
            method = comparison.methods[entry.method]
            if cell.published and method.published is None and isinstance(entry.source, Trial):
                method.published = published_values(cell.published, entry.source, dataset)
        if test:
            splits = {trial.split for trial in comparison.trials if trial.evaluation}
            tested = {p for number in splits for p in self._plan.splits[number].test.values()}
            offered = self._expander.designs.offered(test).by_patient
            comparison.untested_patients = len(offered) - len(tested)
        for method_spec in cell.methods:
            self._notes.on_teacher(method_spec, cell, comparison)
        for (name, _), entries in contests.items():
            for planned in (winner := self._judge.choose_candidate(comparison, entries)):
                self._make_result(planned)
            if not (winner or test):
                most = next(m.tuning.trial_count for m in cell.methods if m.name == name)
                self._plan.later_trials += most * len(cell.header.seeds or [0]) - len(entries)
        return comparison

    def _make_result(self, planned: PlannedTrial) -> None:
        planned.role = "result"
        if planned.finished and planned.params is not None:
            planned.flop = self.backlog.trials[planned.id].flop(
                self.backlog.folds[planned.split].test
            )

    def _enter(self, entry: Entry, comparison: Comparison, is_contested: bool) -> PlannedTrial:
        """Add an entry's trial and evaluations to the backlog, and say how far they are."""
        backlog, evaluation = self.backlog, entry.evaluation
        trial = entry.source if isinstance(entry.source, Trial) else None
        validation = self._judge.validation_for(entry, is_contested)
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
        if validation and planned.finished and done == needed:
            planned.native_dice = self._inventory.native_dice(validation)
        return planned

    def _enter_trial(self, trial: Trial, planned: PlannedTrial, entry: Entry) -> None:
        backlog = self.backlog
        planned.frozen_params = trial.frozen_params if planned.params else 0
        planned.recipe, planned.lineage = trial.train.recipe, trial.lineage
        planned.teacher, planned.unlabelled = entry.teacher, len(trial.unlabelled)
        self._judge.enter(entry, trial, planned)
        backlog.trials.setdefault(trial.id, trial)
        if trial.unlabelled and not (names := self._plan.splits[planned.split].unlabelled):
            names.update((case.name, case.patient) for case in trial.unlabelled)
        if isinstance(masks := trial.teaching, Evaluation):
            # It waits for them, so they are only made once its teacher is known.
            if masks.source in self._judge.stand_ins:
                planned.finished = False
            elif masks.id in self._inventory.finished:
                backlog.finished.add(masks.id)
            elif trial.id not in self._inventory.finished:
                backlog.evaluations[masks.id] = masks
        for warning in warnings_about(trial):
            self._notes.warn(warning)
        if not planned.finished and (failure := self._failure(trial)):
            backlog.failures[trial.id] = failure
            if entry.is_sampled and failure.kind == "diverged":
                planned.finished = True
            else:
                planned.failure = failure.cause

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


def _method(spec: MethodSpec) -> Method:
    method = Method(spec.name, spec.label, spec.is_base)
    if space := spec.tuning.space:
        method.searched = {
            k: s if isinstance(s, Range) else None for k, s in space.settings.items()
        }
        method.search_counts = space.trials, space.finalists
    return method


def _most_new_trials(cell: Cell) -> int:
    return trial_count(cell) * (2 if cell.source else 1)
