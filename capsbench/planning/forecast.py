"""From a few measured trials to the time, memory and disk that all of them need."""

import heapq
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from statistics import fmean
from typing import NamedTuple

import numpy as np

from capsbench.planning.trials import Task
from capsbench.training.settings import Train

START_SECONDS, TRIAL_SECONDS = 6.0, 0.2
# What a stored trial takes besides its weights and masks; and the tables, for a frame and class.
FILES_BYTES, ROW_BYTES, ZIP_ENTRY_BYTES = 14_000, 110, 130
# Further frames wait on disk.
MOST_HELD_MB = 600


class Cost(NamedTuple):
    """Measured on one trial. Loading, validating and testing are for one frame or slice."""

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


def _families(tasks: Iterable[Task]) -> Iterable[list[Task]]:
    """Group tasks whose cost can be interpolated from their FLOP, cheapest step first."""
    families: dict[object, list[Task]] = {}
    for task in sorted(tasks, key=lambda task: (task.trial.step_work, task.trial.fold)):
        model, shape = task.trial.model, task.trial.training[0].geometry.plane
        key = model.name, model.values.get("kernel"), round(math.log2(math.prod(shape)))
        families.setdefault(key, []).append(task)
    return families.values()


def samples(tasks: Iterable[Task]) -> list[Task]:
    """The tasks to measure: of each family the cheapest, the middle and the dearest step."""
    chosen = []
    for family in _families(tasks):
        kinds = list({task.trial.step_work: task for task in family[::-1]}.values())[::-1]
        chosen += [kinds[index] for index in sorted({0, len(kinds) // 2, len(kinds) - 1})]
    return chosen


def finish_time(seconds: Iterable[float], slots: int) -> float:
    """When the last ends, if each trial in turn takes the first free slot."""
    ends = [0.0] * max(slots, 1)
    for each in seconds:
        heapq.heapreplace(ends, ends[0] + each)
    return max(ends)


def forecast(tasks: Sequence[Task], costs: Mapping[str, Cost], slots: int) -> Forecast:
    """Estimate all tasks' needs, by interpolating the measured `costs` of `samples(tasks)`."""
    needs = []
    for family in _families(tasks):
        known = [task.trial for task in family if task.trial.id in costs]
        work, known_work = [t.trial.step_work for t in family], [t.step_work for t in known]
        columns = zip(*(costs[trial.id] for trial in known), strict=True)
        rows = zip(*(np.interp(work, known_work, c).tolist() for c in columns), strict=True)
        needs += [_needs(task, Cost(*row)) for task, row in zip(family, rows, strict=True)]
    seconds, memory, disk = zip(*needs, strict=True)
    start = START_SECONDS + _loading_seconds(tasks, costs.values())
    return Forecast(
        start + finish_time(sorted(seconds, reverse=True), slots), max(memory), sum(disk)
    )


@cache
def _validations(train: Train, frames: int) -> int:
    return len(train.validation_steps(frames))


def _needs(task: Task, cost: Cost) -> Forecast:
    trial, test = task.trial, sum(evaluation.cases.slices for evaluation in task.evaluations)
    seconds = TRIAL_SECONDS + test * cost.test_seconds
    frame_bytes = cost.mask_bytes + ZIP_ENTRY_BYTES + ROW_BYTES * (trial.classes - 1)
    memory_mb, disk_bytes = cost.memory_mb, FILES_BYTES + test * frame_bytes
    if task.trains:
        pool = trial.training.slices + trial.validation.slices + trial.unlabelled.slices
        validated = trial.monitored.slices * _validations(trial.train, trial.inputs_a_pass)
        seconds += task.steps * cost.step_seconds + validated * cost.validate_seconds
        held_bytes = math.prod(trial.train.shape) * (4 * trial.model.channels + trial.classes)
        memory_mb += min(pool * held_bytes / 1e6, MOST_HELD_MB)
        disk_bytes += (16 if trial.lineage else 4) * (trial.params - trial.frozen_params)
    return Forecast(seconds, memory_mb, disk_bytes / 1e6)


def _loading_seconds(tasks: Sequence[Task], costs: Iterable[Cost]) -> float:
    """A case is prepared only once for each size, however many trials use it."""
    parts = {(id(part), t.trial.sampling): part for t in tasks for part in t.cases}
    cases = {(case, shape) for (_, shape), part in parts.items() for case in part}
    return fmean(cost.load_seconds for cost in costs) * sum(c.geometry.slices for c, _ in cases)
