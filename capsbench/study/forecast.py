"""From a few measured trials to the time, memory and disk that all of them need."""

import heapq
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from capsbench.study.trials import Trial

START_SECONDS, TRIAL_SECONDS = 6.0, 0.2
# What a stored trial takes besides its weights and masks; and the tables, for a frame and class.
FILES_BYTES, ROW_BYTES, ZIP_ENTRY_BYTES = 14_000, 110, 130


class Cost(NamedTuple):
    """Measured on one trial. Loading, validating and testing are for one frame."""

    step_seconds: float
    load_seconds: float
    validate_seconds: float
    test_seconds: float
    memory_mb: float
    mask_bytes: float


class Forecast(NamedTuple):
    seconds: float
    memory_mb: float
    """The most that one trial needs."""
    disk_mb: float


def _families(trials: Iterable[Trial]) -> Iterable[list[Trial]]:
    """Trials whose cost follows their arithmetic, cheapest step first."""
    families: dict[object, list[Trial]] = {}
    for trial in sorted(trials, key=lambda trial: (trial.step_work, trial.fold.index)):
        key = trial.model.name, getattr(trial.model, "kernel", None), trial.fold.test[0].entry
        families.setdefault(key, []).append(trial)
    return families.values()


def samples(trials: Iterable[Trial]) -> list[Trial]:
    """The trials to measure: of each family the cheapest, the middle and the dearest step."""
    chosen = []
    for family in _families(trials):
        kinds = list({trial.step_work: trial for trial in reversed(family)}.values())[::-1]
        chosen += [kinds[index] for index in sorted({0, len(kinds) // 2, len(kinds) - 1})]
    return chosen


def finish_time(seconds: Iterable[float], slots: int) -> float:
    """When the last ends, if each trial in turn takes the first free slot."""
    ends = [0.0] * max(slots, 1)
    for each in seconds:
        heapq.heapreplace(ends, ends[0] + each)
    return max(ends)


def forecast(trials: Sequence[Trial], costs: Mapping[str, Cost], slots: int) -> Forecast:
    """`costs` holds those of `samples(trials)` by id. The others' lie on lines between them."""
    needs = []
    for family in _families(trials):
        known = [trial for trial in family if trial.id in costs]
        work, known_work = ([trial.step_work for trial in each] for each in (family, known))
        columns = zip(*(costs[trial.id] for trial in known), strict=True)
        rows = zip(*(np.interp(work, known_work, c).tolist() for c in columns), strict=True)
        needs += [_needs(trial, Cost(*row)) for trial, row in zip(family, rows, strict=True)]
    seconds, memory, disk = zip(*needs, strict=True)
    return Forecast(
        START_SECONDS + finish_time(sorted(seconds, reverse=True), slots), max(memory), sum(disk)
    )


def _needs(trial: Trial, cost: Cost) -> Forecast:
    train, validation, test = map(len, trial.fold.parts.values())
    epochs = min(trial.train.epoch_count, trial.steps)
    return Forecast(
        TRIAL_SECONDS
        + trial.steps * cost.step_seconds
        + (train + validation) * cost.load_seconds
        + epochs * validation * cost.validate_seconds
        + test * cost.test_seconds,
        cost.memory_mb + (train + validation) * trial.train.size**2 * 5 / 1e6,
        (
            FILES_BYTES
            + 4 * trial.params
            + test * (cost.mask_bytes + ZIP_ENTRY_BYTES + ROW_BYTES * (trial.classes - 1))
        )
        / 1e6,
    )
