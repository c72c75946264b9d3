"""Choose which of a study's trials `predict` and `export` use."""

from statistics import fmean
from typing import NamedTuple

import polars as pl

from capsbench.errors import InputError, first_few, suggest
from capsbench.store.plan import PlannedTrial
from capsbench.store.results import Results


class ChosenTrials(NamedTuple):
    """One method's finished trials in one comparison."""

    cell: int
    method: str
    trials: list[PlannedTrial]


def choose_trials(
    results: Results, method: str | None, cell: int | None, fold: int | None
) -> ChosenTrials:
    """By default, the largest training set, and there the method with the best validation Dice."""
    plan = results.plan
    rows = [
        (number, trial)
        for number, comparison in enumerate(plan.cells)
        for trial in comparison.trials
        if trial.role == "result" and trial.finished and trial.params is not None
        if number == cell or not comparison.further_test
    ]
    if not rows:
        raise InputError(f"{results.folder}: no network has finished training yet")

    def cell_choices() -> str:
        numbers = dict.fromkeys(number for number, _ in rows)
        titles = [f"{number} for {plan.cells[number].title or 'the study'}" for number in numbers]
        return f"choose --cell {first_few(titles, 30, '; ')}"

    for key, wanted in (("method", method), ("cell", cell), ("fold", fold)):
        values = [number if key == "cell" else getattr(trial, key) for number, trial in rows]
        if wanted is not None and wanted not in values:
            known = dict.fromkeys(map(str, values))
            remedy = cell_choices() if key == "cell" else suggest(str(wanted), known)
            raise InputError(f"--{key} {wanted}: has no trained network; {remedy}")
        rows = [row for row, value in zip(rows, values, strict=True) if wanted in (None, value)]

    if len({plan.cells[number].dataset for number, _ in rows}) > 1:
        raise InputError(f"the study has several datasets; {cell_choices()}")

    def frames_seen(number: int, trial: PlannedTrial) -> int:
        split = plan.splits[trial.split]
        is_zero_shot = trial.train_set != plan.cells[number].data
        return 0 if is_zero_shot else len(split.train) + len(split.validation)

    rivals: dict[tuple[int, str], list[PlannedTrial]] = {}
    for number, trial in rows:
        rivals.setdefault((number, trial.method), []).append(trial)
    seen = {
        key: max(frames_seen(key[0], trial) for trial in trials) for key, trials in rivals.items()
    }
    rivals = {key: trials for key, trials in rivals.items() if seen[key] == max(seen.values())}
    splits = {
        frozenset(trial.split for trial in plan.cells[number].trials if trial.evaluation)
        for number, _ in rivals
    }
    if len(splits) > 1:
        raise InputError(
            "the settings were validated on different frames, so none is the best; "
            + cell_choices()
        )
    best = _best(rivals, results.folds)
    return ChosenTrials(*best, rivals[best])


def _best(
    rivals: dict[tuple[int, str], list[PlannedTrial]], folds: pl.DataFrame
) -> tuple[int, str]:
    """Among those that finished the most trials, the best on the folds that all of them share."""
    most = max(map(len, rivals.values()))
    rivals = {key: trials for key, trials in rivals.items() if len(trials) == most}
    shared = set.intersection(*({trial.fold for trial in trials} for trials in rivals.values()))
    if not shared:
        raise InputError("no fold is finished by all the methods; choose one with --method")
    recorded = dict(folds.group_by("trial").agg(pl.mean("validation_dice")).rows())

    def dice(key: tuple[int, str]) -> float:
        trials = (trial for trial in rivals[key] if trial.fold in shared)
        return fmean(trial.native_dice or recorded[trial.id] or 0 for trial in trials)

    return max(rivals, key=dice)
