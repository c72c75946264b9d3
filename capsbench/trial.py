"""Run one trial: train, predict the test frames, score and store."""

import time
from collections.abc import Callable, Sequence
from statistics import median
from typing import Any

import numpy as np
import polars as pl
import torch
from safetensors.torch import load, save

from capsbench.data.frames import Frame
from capsbench.models.build import build_model, kernel_in_use
from capsbench.scoring import trial_scores
from capsbench.store import formats, provenance, schemas
from capsbench.store.trials import TrialStore
from capsbench.study.trials import Trial
from capsbench.training.augment import draw_batches
from capsbench.training.cuda import repeatable_float32
from capsbench.training.examples import Examples, prepare
from capsbench.training.loop import fit
from capsbench.training.memory import peak_memory_mb, reset_peak_memory
from capsbench.training.segmenter import Segmenter
from capsbench.training.step import Step


@repeatable_float32()
def run_trial(
    trial: Trial,
    store: TrialStore,
    device: torch.device,
    on_step: Callable[[int], None] = lambda step: None,
    on_warning: Callable[[str], None] = lambda text: None,
) -> None:
    reset_peak_memory(device)
    fold, source = trial.fold, trial.source and store[trial.source.id]
    training = _examples(trial, fold.train, device)
    torch.manual_seed(trial.seed)
    segmenter = Segmenter(build_model(trial.model, trial.classes), training.images)
    if source:
        segmenter.load_state_dict(load(source.weights.read_bytes()))
    kernel, kernel_fault = kernel_in_use(segmenter.network)
    if kernel_fault:
        on_warning(kernel_fault)

    if source and trial.zero_shot:
        # Whether these weights are trained is the source's to say.
        history, outcome = source.history(), source.outcome() | {"seconds": 0.0}
    else:
        history, outcome = _train(trial, segmenter, training, on_step)
    masks, inference_ms = _predict(segmenter, fold.test)
    outcome |= {
        "inference_ms": inference_ms,
        "peak_memory_mb": peak_memory_mb(device),
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
        "threads": torch.get_num_threads(),
        "kernel": kernel,
        "kernel_fault": kernel_fault,
        "resumed": 0,
    }

    with store.adding(trial.id) as folder:
        labels = {formats.FORMAT_KEY: str(formats.FORMAT), "origin": trial.origin}
        folder.weights.write_bytes(save(segmenter.state_dict(), labels))
        folder.write_history(history)
        folder.write_masks(masks)
        trial_scores(folder, fold.test)
        folder.write_record(
            outcome,
            settings=trial.settings,
            data=fold.content,
            origin=trial.origin,
            seed=trial.seed,
            versions=provenance.versions(),
            hardware=provenance.hardware(),
        )


def _predict(segmenter: Segmenter, frames: Sequence[Frame]) -> tuple[list[np.ndarray], float]:
    """The masks, and the median milliseconds from an image in memory to its mask."""
    masks, seconds = [], []
    for frame in frames:
        image, started = frame.load()[0], time.perf_counter()
        masks.append(segmenter.segment(image))
        seconds.append(time.perf_counter() - started)
    return masks, 1000 * median(seconds)


def _examples(trial: Trial, frames: Sequence[Frame], device: torch.device) -> Examples:
    return prepare((frame.load() for frame in frames), trial.train.size, trial.classes, device)


def _train(
    trial: Trial, segmenter: Segmenter, training: Examples, on_step: Callable[[int], None]
) -> tuple[pl.DataFrame, dict[str, Any]]:
    device, frames = training.images.device, len(training.images)
    validation = _examples(trial, trial.fold.validation, device)
    step = Step(segmenter, training, trial.classes, trial.loss, trial.lr, trial.steps)
    batches = draw_batches(trial.train, frames, trial.seed, device)
    started, validation_steps = time.perf_counter(), trial.train.validation_steps(frames)
    epochs, best = fit(segmenter, step, batches, validation, validation_steps, on_step)
    rows = [
        (epoch.number, epoch.step, epoch.loss, label, dice)
        for epoch in epochs
        for label, dice in enumerate(epoch.dice, start=1)
    ]
    seconds = time.perf_counter() - started
    outcome = {"best_epoch": best.number, "best_dice": best.mean_dice, "seconds": seconds}
    return pl.DataFrame(rows, schemas.HISTORY, orient="row").fill_nan(None), outcome
