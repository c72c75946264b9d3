"""Measure what a trial costs, by running a few moments of each of its parts."""

import time
import zlib
from collections.abc import Callable
from dataclasses import replace

import torch

from capsbench.models.build import build_model
from capsbench.scoring import score_frame
from capsbench.study.forecast import Cost
from capsbench.study.trials import Trial
from capsbench.training.augment import draw_batches
from capsbench.training.cuda import WARM_UP_CALLS, repeatable_float32
from capsbench.training.memory import peak_memory_mb, reset_peak_memory
from capsbench.training.segmenter import Segmenter
from capsbench.training.step import Step
from capsbench.trial.run import Workplace

FRAMES = 8


def _mean_seconds(action: Callable[[], object], device: torch.device, least: float) -> float:
    on_gpu = device.type == "cuda"
    for _ in range(1 + WARM_UP_CALLS * on_gpu):
        action()
    calls, started = 0, time.perf_counter()
    while not calls or time.perf_counter() - started < least:
        action()
        calls += 1
        if on_gpu:
            torch.cuda.synchronize()
    return (time.perf_counter() - started) / calls


@repeatable_float32()
def probe(trial: Trial, place: Workplace, workers: int) -> Cost:
    reset_peak_memory(device := place.device)
    train = replace(trial.train, batch=-(-min(trial.train.batch, len(trial.fold.train)) // workers))
    frames = trial.fold.train[: train.batch]
    examples = place.examples(trial, frames)
    validation = place.examples(trial, trial.fold.validation[:FRAMES])
    segmenter = Segmenter(build_model(trial.model, trial.classes), examples.images)
    step = Step(segmenter, examples, trial.classes, trial.loss, trial.lr, 1000)
    batches = draw_batches(train, len(frames), 0, device)

    def test() -> None:
        # Scoring a true mask costs about as much as a trained network's.
        segmenter.segment(place.load(frames[0])[0])
        score_frame(place.load(frames[0])[1], mask, frames[0])

    mask = place.load(frames[0])[1]
    return Cost(
        step_seconds=_mean_seconds(lambda: step(*next(batches)), device, 0.6),
        load_seconds=_mean_seconds(lambda: place.examples(trial, frames[:1]), device, 0.02),
        validate_seconds=_mean_seconds(lambda: segmenter.dice(validation), device, 0.1)
        / len(validation.images),
        test_seconds=_mean_seconds(test, device, 0.05),
        memory_mb=peak_memory_mb(device),
        mask_bytes=len(zlib.compress(mask.tobytes())),
    )
