"""Do one task: train a trial or load its weights, then predict and score. It needs no Ray."""

import hashlib
import random
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
import torch
from safetensors.torch import save

from capsbench.data.cases import Case, Cases, Loader
from capsbench.errors import InputError
from capsbench.execution.checkpoint import DamagedCheckpointError, read_checkpoint, write_checkpoint
from capsbench.execution.progress import Progress, StoppedError
from capsbench.kernels.numerics import kernel_threads
from capsbench.metrics.scoring import stored_scores
from capsbench.planning.trials import Evaluation, Task, Trial
from capsbench.plugins.running import running
from capsbench.prediction.ensemble import load_weights, stored_segmenter
from capsbench.prediction.inference import segment
from capsbench.store import formats, provenance, schemas
from capsbench.store.location import Location
from capsbench.store.trials import TrialStore
from capsbench.training.batches import draw_batches, extra_slices
from capsbench.training.cuda import graph_faults, repeatable_float32
from capsbench.training.distributed import ALONE, WorkerGroup
from capsbench.training.examples import Examples, Validation, prepare, prepare_validation
from capsbench.training.loop import Training
from capsbench.training.memory import MemoryMeter
from capsbench.training.segmenter import Segmenter
from capsbench.training.step import Step

if TYPE_CHECKING:
    from capsbench.execution.ray.shipping import SharedCases


@dataclass(frozen=True)
class Worker:
    """What the process that does a task has to work with."""

    device: torch.device
    scratch: Path
    """This run's folder on this node."""
    shared: "SharedCases | None" = None
    """Stands in for the files, on a cluster whose nodes may lack them."""
    group: WorkerGroup = ALONE

    def load(self, case: Case) -> tuple[np.ndarray, np.ndarray]:
        return self.shared.load(case) if self.shared else case.load()

    def examples(self, trial: Trial, cases: Sequence[Case]) -> Examples:
        frames, ignores = map(self.load, cases), cases[0].ignored_class is not None
        examples = prepare(frames, len(cases), trial.train, trial.classes, self.device, ignores)
        marked = [case.has_foreground for case in cases if case.volume]
        return examples._replace(extra=extra_slices(marked, trial.train.batch))

    def validation(self, trial: Trial, cases: Sequence[Case]) -> Validation:
        numbers = trial.classes + (cases[0].ignored_class is not None)
        depths = Cases(cases).depths
        return prepare_validation(map(self.load, cases), trial.train, numbers, self.device, depths)


@repeatable_float32()
def run_task(task: Task, store: TrialStore, worker: Worker, progress: Progress) -> None:
    """Train a trial or load it, then evaluate it. In a group, only the first worker writes."""

    def load(case: Case) -> tuple[np.ndarray, np.ndarray]:
        progress.note_activity()
        return worker.load(case)

    trial, watched = task.trial, worker
    torch.manual_seed(trial.seed)
    random.seed(trial.seed)
    np.random.seed(trial.seed % 2**32)
    with running(trial.plugins, worker.scratch):
        if (folder := store[trial.id]).finished:
            segmenter = stored_segmenter(
                trial.model, trial.classes, trial.train, folder, worker.device
            )
            progress.start(0)
        else:
            segmenter = _train(trial, store, watched, progress)
    for evaluation in task.evaluations if worker.group.rank == 0 else ():
        _evaluate(segmenter, evaluation, store, load, progress.must_stop)


def _train(trial: Trial, store: TrialStore, worker: Worker, progress: Progress) -> Segmenter:
    memory, device = MemoryMeter(worker.device), worker.device
    examples = worker.examples(trial, trial.training)
    network = trial.model.build(trial.classes)
    segmenter = Segmenter(network, trial.train, examples.images, examples.window)
    segmenter.register_forward_hook(lambda *_: progress.note_activity())
    if trial.parent:
        load_weights(segmenter, store[trial.parent.id])
        examples = examples._replace(window=segmenter.window)
    kernel, kernel_fault = segmenter.kernel_in_use()
    if kernel_fault:
        progress.warn(kernel_fault)
    step = Step(segmenter, examples, trial.train, trial.loss, trial.lr, worker.group)
    validation = worker.validation(trial, trial.validation)
    training = Training(
        segmenter, step, validation, trial.train.validation_steps(len(trial.training))
    )
    _restore(training, trial, store, progress)
    with graph_faults(progress.warn) as faults:
        _run_steps(training, trial, examples, store, progress, writes=worker.group.rank == 0)
    if worker.group.rank:
        return segmenter

    outcome = {
        "best_epoch": training.kept.number,
        "best_dice": training.kept.mean_dice,
        "seconds": training.seconds,
        "resumed": training.resumed,
        "peak_memory_mb": memory.peak_mb(),
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
        "threads": kernel_threads(),
        "workers": worker.group.size,
        "kernel": kernel,
        "kernel_fault": kernel_fault or next(iter(faults), None),
        "weights_hash": hashlib.sha256(save(tensors := segmenter.copy_weights())).hexdigest()[:16],
    }
    record: dict[str, Any] = {
        "settings": trial.settings,
        "data": {"train": trial.training.content, "validation": trial.validation.content},
        "origin": trial.origin,
        "seed": trial.seed,
        "versions": provenance.versions(),
        "hardware": provenance.hardware() | {"place": progress.place},
        "outcome": outcome,
    }
    rows = [
        (epoch.number, epoch.step, epoch.loss, label, dice)
        for epoch in training.history
        for label, dice in enumerate(epoch.dice, start=1)
    ]
    history = pl.DataFrame(rows, schemas.HISTORY, orient="row").fill_nan(None)
    weights = save(tensors, formats.LABELS | {"origin": trial.origin})
    with store.adding(trial.id) as folder:
        folder.write(weights, history, record)
    return segmenter


def _restore(training: Training, trial: Trial, store: TrialStore, progress: Progress) -> None:
    """Go on from the trial's checkpoint, or else from where a shorter training's rate fell."""
    last = trial.train.steps_before_decay(len(trial.training))
    shorter = store.earlier_states(trial.lineage, last) if trial.lineage else []
    for location in (store.work.checkpoint(trial.id), *shorter):
        try:
            if state := read_checkpoint(location):
                return training.restore(state)
        except DamagedCheckpointError:
            progress.warn(f"{location} is damaged, so its trial starts over")


def _run_steps(
    training: Training,
    trial: Trial,
    examples: Examples,
    store: TrialStore,
    progress: Progress,
    writes: bool,
) -> None:
    def save(location: Location) -> None:
        try:
            write_checkpoint(location, training.state())
        except InputError as error:
            progress.warn(f"a checkpoint was not saved: {error}")

    progress.start(training.done)
    saved, before_decay = time.monotonic(), trial.train.steps_before_decay(len(trial.training))
    for done in training.run(draw_batches(trial.train, examples, trial.seed, training.done)):
        progress.advance(done)
        if training.history and (epoch := training.history[-1]).step == done:
            progress.validated(epoch.loss, epoch.mean_dice)
        if writes and done == before_decay and trial.lineage:
            save(store.state(trial.lineage, done))
        stop, due = progress.must_stop(), time.monotonic() - saved >= trial.train.checkpoint_seconds
        if writes and (stop or due):
            save(store.work.checkpoint(trial.id))
            saved = time.monotonic()
            if stop:
                raise StoppedError


def _evaluate(
    segmenter: Segmenter,
    evaluation: Evaluation,
    store: TrialStore,
    load: Loader,
    must_stop: Callable[[], bool],
) -> None:
    files = store.evaluation(evaluation.trial_id, evaluation.id)
    truths: dict[Case, _Packed] = {}
    if not files.path.exists():
        masks: list[Any] = []
        seconds: list[float] = []

        def images(scan: Sequence[Case]) -> Iterator[np.ndarray]:
            """Yield a scan's images, and take the time to read them off the inference time."""
            for case in scan:
                if must_stop():
                    raise StoppedError
                started, (image, true) = time.perf_counter(), load(case)
                truths[case] = _Packed(true)
                seconds[-1] -= time.perf_counter() - started
                yield image

        for scan in evaluation.cases.scans:
            seconds.append(-time.perf_counter())
            mask = segment(images(scan), [(segmenter, evaluation.settings)])
            seconds[-1] += time.perf_counter()
            masks.append(_Packed(mask))
        files.write_masks(masks, inference_ms=1000 * median(seconds))
    stored_scores(
        files, evaluation.cases, lambda case: np.asarray(truths[case]) if truths else load(case)[1]
    )


class _Packed:
    """A mask that stays compressed until NumPy asks for it."""

    def __init__(self, mask: np.ndarray) -> None:
        self._shape, self._bytes = mask.shape, zlib.compress(mask.tobytes(), 1)

    def __array__(self, dtype: object = None, copy: object = None) -> np.ndarray:
        return np.frombuffer(zlib.decompress(self._bytes), np.uint8).reshape(self._shape)
