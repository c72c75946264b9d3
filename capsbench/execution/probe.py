"""Measure what a trial costs, by running a few moments of each of its parts."""

import time
import zlib
from collections.abc import Callable
from dataclasses import replace

import torch

from capsbench.execution.task import Worker
from capsbench.metrics.scoring import score_frame
from capsbench.planning.forecast import Cost
from capsbench.planning.trials import Task
from capsbench.plugins.running import running
from capsbench.prediction.inference import segment
from capsbench.prediction.postprocess import Evaluate
from capsbench.training.batches import draw_batches
from capsbench.training.cuda import WARM_UP_CALLS, repeatable_float32
from capsbench.training.memory import MemoryMeter
from capsbench.training.segmenter import Segmenter
from capsbench.training.step import Step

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
def probe(task: Task, worker: Worker, workers: int) -> Cost:
    with running(task.trial.plugins, worker.scratch):
        return _measure(task, worker, workers)


def _measure(task: Task, worker: Worker, workers: int) -> Cost:
    trial, device, memory = task.trial, worker.device, MemoryMeter(worker.device)
    train = replace(trial.train, batch=-(-trial.train.batch // workers))
    # A volume's first slices are empty, and cost nothing to score.
    frames = sorted(trial.training, key=lambda case: not case.has_foreground)[: train.batch]
    examples = worker.examples(trial, frames)
    validation = worker.validation(trial, trial.validation[:FRAMES])
    segmenter = Segmenter(trial.model.build(trial.classes), train, examples.images, examples.window)
    step = Step(segmenter, examples, train, trial.loss, trial.lr)
    batches = draw_batches(train, examples, 0)

    def test() -> None:
        # Scoring a true mask costs about as much as a trained network's.
        image, true = worker.load(frames[0])
        segment([image], [(segmenter, Evaluate())])
        score_frame(true, mask, frames[0])

    mask = worker.load(frames[0])[1]
    return Cost(
        step_seconds=_mean_seconds(lambda: step(*next(batches)), device, 0.6),
        load_seconds=_mean_seconds(lambda: worker.examples(trial, frames[:1]), device, 0.02),
        validate_seconds=_mean_seconds(lambda: segmenter.dice(validation), device, 0.1)
        / len(validation.images),
        test_seconds=_mean_seconds(test, device, 0.05),
        memory_mb=memory.peak_mb(),
        mask_bytes=len(zlib.compress(mask.tobytes())),
    )
