"""Measure what a trial costs, by running a few moments of each of its parts."""

import math
import time
import zlib
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from capsbench.data.scan import Scan
from capsbench.execution.feeding import running_average, trial_batches
from capsbench.execution.task import case_format
from capsbench.execution.working import Worker
from capsbench.metrics.scoring import score_case
from capsbench.planning.forecast import Cost
from capsbench.planning.trials import Task, Trial
from capsbench.plugins.running import running
from capsbench.prediction.ensemble import Ensemble, Member, PreparedScan
from capsbench.prediction.trained import TrainedModel
from capsbench.preparation.cases import fit_preparation, prepare_case
from capsbench.training.batches import training_examples
from capsbench.training.cuda import WARM_UP_CALLS, repeatable_float32
from capsbench.training.memory import MemoryMeter
from capsbench.training.segmenter import Segmenter
from capsbench.training.step import Step
from capsbench.training.validation import validation_dice

SLICES = 8


def _mean_seconds(action: Callable[[], object], device: torch.device, least: float) -> float:
    on_gpu = device.type == "cuda"
    for _ in range(1 + WARM_UP_CALLS if on_gpu else 1):
        action()
    calls, started = 0, time.perf_counter()
    while not calls or time.perf_counter() - started < least:
        action()
        calls += 1
        if on_gpu:
            torch.cuda.synchronize()
    return (time.perf_counter() - started) / calls


@repeatable_float32()
def probe(task: Task, worker: Worker, workers: int) -> Cost:
    with running(task.trial.plugins, worker.scratch):
        return _measure(task.trial, worker, workers)


def _measure(trial: Trial, worker: Worker, workers: int) -> Cost:
    device, memory = worker.device, MemoryMeter(worker.device)
    train = replace(trial.train, batch=-(-trial.train.batch_size // workers))
    case = max(trial.training, key=lambda case: case.has_foreground)
    form = case_format(trial, [case])
    read_seconds = _mean_seconds(lambda: worker.read(case, trial.view), device, 0.02)
    scan, mask = _few_slices(*worker.read(case, trial.view), trial)
    prepared, slices = prepare_case(scan, mask, form), scan.geometry.slices
    cases = [prepared] * max(train.batch_size, SLICES // slices)
    preparation = fit_preparation(cases, form, trial.normalisations)
    segmenter = Segmenter(trial.model.build(trial.classes), preparation, device, train.precision)
    examples = training_examples(cases, form, train, device)
    average = running_average(trial, segmenter)
    step = Step(segmenter, examples, train, trial.loss, trial.lr, average=average)
    # As in the second half of a long training, when any teacher is at work.
    endless = replace(trial, train=replace(train, steps=10**6, epochs=None))
    others = examples if trial.unlabelled else None
    batches = trial_batches(endless, examples, others, segmenter, average, endless.steps // 2)
    validation = cases[: max(1, SLICES // slices)]

    def test() -> None:
        scans = [PreparedScan({trial.sampling: prepared.images}, prepared.geometry)]
        list(Ensemble([Member(TrainedModel(trial.model, trial.classes, segmenter))]).segment(scans))
        # Scoring a true mask costs about as much as a trained network's.
        list(score_case(mask, mask, case))

    # First, since a network may remember the images that it sees while it trains.
    test_seconds = _mean_seconds(test, device, 0.05) / slices
    segmenter.train()
    uses = 1 if others else trial.model.batch_uses
    step_seconds = _mean_seconds(lambda: step(*next(batches)), device, 0.6) / uses
    prepare_seconds = _mean_seconds(lambda: prepare_case(scan, mask, form), device, 0.02)
    validate_seconds = _mean_seconds(
        lambda: validation_dice(segmenter, validation, trial.classes), device, 0.1
    )
    return Cost(
        step_seconds=step_seconds,
        load_seconds=read_seconds / case.geometry.slices + prepare_seconds / slices,
        validate_seconds=validate_seconds / (len(validation) * slices),
        test_seconds=test_seconds,
        memory_mb=memory.peak_mb(),
        mask_bytes=len(zlib.compress(mask.tobytes())) / slices,
    )


def _few_slices(scan: Scan, mask: np.ndarray, trial: Trial) -> tuple[Scan, np.ndarray]:
    """Of a volume, the slices with the most foreground, since empty ones cost nothing to score."""
    if not scan.geometry.is_volume:
        return scan, mask
    thinning = len(mask) / trial.sampling.shape_for(scan.geometry)[0]
    count = math.ceil(trial.train.shape[0] * thinning) if trial.model.is_3d else SLICES
    chosen = np.sort(np.count_nonzero(mask, (1, 2)).argsort()[-count:])
    geometry = replace(scan.geometry, shape=mask[chosen].shape)
    return Scan(scan.pixels[:, chosen], scan.grey[chosen], geometry), mask[chosen]
