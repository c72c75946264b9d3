"""Run one trial: train or resume, predict the test frames, score and store."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

import numpy as np
import polars as pl
import torch
from safetensors.torch import load, save

from capsbench.data.frames import Frame, Loader
from capsbench.errors import InputError
from capsbench.models.build import build_model, kernel_in_use
from capsbench.scoring import trial_scores
from capsbench.store import formats, provenance, schemas
from capsbench.store.location import Location
from capsbench.store.trials import TrialStore
from capsbench.study.trials import Trial
from capsbench.training.augment import draw_batches
from capsbench.training.cuda import repeatable_float32
from capsbench.training.examples import Examples, prepare
from capsbench.training.loop import Training
from capsbench.training.memory import peak_memory_mb, reset_peak_memory
from capsbench.training.segmenter import Segmenter
from capsbench.training.step import Step
from capsbench.training.team import ALONE, Team
from capsbench.trial.checkpoint import DamagedCheckpointError, read_checkpoint, write_checkpoint


class StoppedError(Exception):
    """The trial was asked to stop, and has written its checkpoint."""


@dataclass(frozen=True)
class Workplace:
    """What a trial gets from the worker that runs it."""

    device: torch.device
    load: Loader = Frame.load
    team: Team = ALONE
    name: str = ""
    on_step: Callable[[int], object] = lambda step: None
    on_warning: Callable[[str], object] = lambda text: None
    must_stop: Callable[[], bool] = lambda: False

    def examples(self, trial: Trial, frames: Sequence[Frame]) -> Examples:
        pairs = map(self.load, frames)
        return prepare(pairs, len(frames), trial.train.size, trial.classes, self.device)


@repeatable_float32()
def run_trial(trial: Trial, store: TrialStore, place: Workplace) -> None:
    """Every worker of a team calls this, and the first one writes."""
    reset_peak_memory(device := place.device)
    fold, source = trial.fold, trial.source and store[trial.source.id]
    examples = place.examples(trial, fold.train)
    torch.manual_seed(trial.seed)
    segmenter = Segmenter(build_model(trial.model, trial.classes), examples.images)
    if source:
        segmenter.load_state_dict(load(source.weights.read_bytes()))
    kernel, kernel_fault = kernel_in_use(segmenter.network)
    if kernel_fault:
        place.on_warning(kernel_fault)

    if source and trial.zero_shot:
        # Whether these weights are trained is the source's to say.
        history, outcome = source.history(), source.outcome() | {"seconds": 0.0, "resumed": 0}
    else:
        history, outcome = _train(trial, segmenter, examples, store, place)
    if place.team.rank:
        return
    masks, inference_ms = predict_masks(segmenter, fold.test, place.load)
    outcome |= {
        "inference_ms": inference_ms,
        "peak_memory_mb": peak_memory_mb(device),
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
        "threads": torch.get_num_threads(),
        "workers": place.team.size,
        "kernel": kernel,
        "kernel_fault": kernel_fault,
    }

    with store.adding(trial.id) as folder:
        labels = {formats.FORMAT_KEY: str(formats.FORMAT), "origin": trial.origin}
        folder.weights.write_bytes(save(segmenter.copy_weights(), labels))
        folder.write_history(history)
        folder.write_masks(masks)
        trial_scores(folder, fold.test, place.load)
        folder.write_record(
            outcome,
            settings=trial.settings,
            data=fold.content,
            origin=trial.origin,
            seed=trial.seed,
            versions=provenance.versions(),
            hardware=provenance.hardware() | {"place": place.name},
        )


def predict_masks(
    segmenter: Segmenter, frames: Sequence[Frame], load_frame: Loader
) -> tuple[list[np.ndarray], float]:
    """The masks, and the median milliseconds from an image in memory to its mask."""
    masks, seconds = [], []
    for frame in frames:
        image, started = load_frame(frame)[0], time.perf_counter()
        masks.append(segmenter.segment(image))
        seconds.append(time.perf_counter() - started)
    return masks, 1000 * median(seconds)


def _train(
    trial: Trial, segmenter: Segmenter, examples: Examples, store: TrialStore, place: Workplace
) -> tuple[pl.DataFrame, dict[str, Any]]:
    frames, checkpoint = len(examples.images), store.work.checkpoint(trial.id)
    step = Step(segmenter, examples, trial.classes, trial.loss, trial.lr, trial.steps, place.team)
    validation = place.examples(trial, trial.fold.validation)
    training = Training(segmenter, step, validation, trial.train.validation_steps(frames))
    try:
        if state := read_checkpoint(checkpoint):
            training.restore(state)
    except DamagedCheckpointError:
        place.on_warning(f"{checkpoint} is damaged, so its trial starts over")
    place.on_step(training.done)

    saved = time.monotonic()
    for done in training.run(
        draw_batches(trial.train, frames, trial.seed, place.device, training.done)
    ):
        place.on_step(done)
        stop, due = place.must_stop(), time.monotonic() - saved >= trial.train.checkpoint_seconds
        if place.team.rank == 0 and (stop or due):
            _save(checkpoint, training, place)
            saved = time.monotonic()
            if stop:
                raise StoppedError
    rows = [
        (epoch.number, epoch.step, epoch.loss, label, dice)
        for epoch in training.history
        for label, dice in enumerate(epoch.dice, start=1)
    ]
    return pl.DataFrame(rows, schemas.HISTORY, orient="row").fill_nan(None), {
        "best_epoch": training.best.number,
        "best_dice": training.best.mean_dice,
        "seconds": training.seconds,
        "resumed": training.resumed,
    }


def _save(checkpoint: Location, training: Training, place: Workplace) -> None:
    try:
        write_checkpoint(checkpoint, training.state())
    except InputError as error:
        place.on_warning(f"a checkpoint was not saved: {error}")
