"""Do one task: train a trial unless it is stored, then predict and score. It needs no Ray."""

import hashlib
import random
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from statistics import median
from typing import Any

import numpy as np
import torch
from safetensors.torch import save
from torch import Tensor

from capsbench.data.cases import Case
from capsbench.data.intensities import scales_of
from capsbench.errors import InputError
from capsbench.execution.checkpoint import DamagedCheckpointError, read_checkpoint, write_checkpoint
from capsbench.execution.feeding import running_average, trial_batches
from capsbench.execution.nnunet.trial import run_tool
from capsbench.execution.progress import Progress, StoppedError
from capsbench.execution.storing import store_scores, store_trial
from capsbench.execution.working import Worker
from capsbench.models.tool import Tool
from capsbench.planning.trials import Evaluation, Task, Trial
from capsbench.plugins.running import running
from capsbench.prediction.ensemble import Ensemble, Member, PreparedScan
from capsbench.prediction.packed import PackedMask
from capsbench.prediction.trained import TrainedModel
from capsbench.preparation.cases import CaseFormat, PreparedCase, fit_preparation
from capsbench.store import formats
from capsbench.store.location import Location
from capsbench.store.trials import TrialStore
from capsbench.training.batches import training_examples
from capsbench.training.cuda import graph_faults, repeatable_float32
from capsbench.training.loop import Training
from capsbench.training.memory import MemoryMeter
from capsbench.training.segmenter import Segmenter
from capsbench.training.step import Step
from capsbench.training.validation import monitored_part, validation_dice


def case_format(trial: Trial, cases: Sequence[Case]) -> CaseFormat:
    # A whole volume would be too large with a plane for each class. Its patches get them instead.
    is_large = bool(trial.train.patch) and cases[0].geometry.is_volume
    planes, is_soft = (
        len(cases[0].labelling.all_values),
        trial.train.labels == "soft" and not is_large,
    )
    return CaseFormat(trial.view, trial.sampling, planes, trial.classes, is_soft)


@repeatable_float32()
def run_task(task: Task, store: TrialStore, worker: Worker, progress: Progress) -> None:
    """In a group of workers, only the first one writes and evaluates."""
    trial = task.trial
    if isinstance(trial.model, Tool):
        if worker.group.rank == 0:
            run_tool(task, trial.model, store, worker, progress)
        return
    with running(trial.plugins, worker.scratch):
        torch.manual_seed(trial.seed)
        random.seed(trial.seed)
        np.random.seed(trial.seed % 2**32)
        if store[trial.id].finished:
            progress.start(0)
        else:
            _train(trial, store, worker, progress)
        if worker.group.rank == 0 and task.evaluations:
            # What is tested is what was stored, so `predict` gives the same masks.
            trained = TrainedModel.load(store[trial.id].model(), trial.model, worker.device)
            trained.segmenter.register_forward_hook(lambda *_: progress.note_activity())
            for evaluation in task.evaluations:
                cases = worker.prepared(
                    evaluation.cases, case_format(trial, evaluation.cases), progress
                )
                _evaluate(trained, evaluation, cases, store, progress)


def _starting_segmenter(
    trial: Trial, cases: Sequence[PreparedCase], store: TrialStore, device: torch.device
) -> Segmenter:
    """A new network, or the parent's with its normalisation."""
    scales = scales_of([case.survey.intensities for case in trial.training], trial.normalisations)
    if trial.parent:
        parent = TrainedModel.load(store[trial.parent.id].model(), trial.model, device)
        network = parent.segmenter.network
        preparation = replace(parent.preparation, sampling=trial.sampling, scales=scales)
    else:
        network, form = trial.model.build(trial.classes), case_format(trial, trial.training)
        preparation = fit_preparation(cases, form, trial.normalisations, scales)
    return Segmenter(network, preparation, device, trial.train.precision)


def _train(trial: Trial, store: TrialStore, worker: Worker, progress: Progress) -> None:
    memory, train, form = (
        MemoryMeter(worker.device),
        trial.train,
        case_format(trial, trial.training),
    )
    training_cases = worker.prepared(trial.training, form, progress)
    segmenter = _starting_segmenter(trial, training_cases, store, worker.device)
    segmenter.register_forward_hook(lambda *_: progress.note_activity())
    kernel, kernel_fault = segmenter.kernel_in_use()
    if kernel_fault:
        progress.warn(kernel_fault)

    examples = training_examples(training_cases, form, train, worker.device)
    average = running_average(trial, segmenter)
    step = Step(segmenter, examples, train, trial.loss, trial.lr, worker.group, average)
    tested = average.segmenter if average and train.ema else segmenter
    tested.register_forward_hook(lambda *_: progress.note_activity())
    taught = trial.teaching if isinstance(trial.teaching, Evaluation) else None
    masks = store.evaluation(taught.trial_id, taught.id) if taught else None
    unlabelled = worker.prepared(trial.unlabelled, form, progress, masks)
    others = training_examples(unlabelled, form, train, worker.device) if unlabelled else None

    is_resized = train.validation == "resized" and not train.patch
    form = form._replace(soft_labels=False) if is_resized else form
    cases: Sequence[PreparedCase] = worker.prepared(trial.monitored, form, progress)
    if train.patch:
        cases = list(map(monitored_part, cases))
    validate = partial(validation_dice, tested, cases, trial.classes, is_resized)
    stops = train.validation_steps(trial.inputs_a_pass)
    training = Training(segmenter, step, validate, stops, train.weights == "best", tested)
    _restore(training, trial, store, progress)
    batches = trial_batches(trial, examples, others, segmenter, average, training.done)
    with graph_faults(progress.warn) as faults:
        _run_steps(training, trial, batches, store, progress, writes=worker.group.rank == 0)
    if worker.group.rank:
        return
    outcome = {
        "best_epoch": training.tested_epoch.number,
        "best_dice": training.tested_epoch.mean_dice,
        "seconds": training.seconds,
        "resumed": training.resumed,
        "peak_memory_mb": memory.peak_mb(),
        "workers": worker.group.size,
        "kernel": kernel,
        "kernel_fault": kernel_fault or next(iter(faults), None),
        "weights_hash": hashlib.sha256(save(segmenter.copy_weights())).hexdigest()[:16],
    }
    if train.precision == "auto":
        # Predictions are then the same on every machine.
        segmenter.precision = "float32"
    trained = TrainedModel(trial.model, trial.classes, segmenter)
    weights = trained.as_bytes(formats.LABELS | {"origin": trial.origin})
    store_trial(trial, weights, training.history, outcome, store, worker.device, progress)


def _restore(training: Training, trial: Trial, store: TrialStore, progress: Progress) -> None:
    """Go on from the trial's checkpoint, or else from where a shorter training's rate fell."""
    last = trial.train.steps_before_decay(trial.inputs_a_pass)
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
    batches: Iterator[tuple[Tensor, ...]],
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
    saved, before_decay = time.monotonic(), trial.train.steps_before_decay(trial.inputs_a_pass)
    for done in training.run(batches):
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
    trained: TrainedModel,
    evaluation: Evaluation,
    cases: Sequence[PreparedCase],
    store: TrialStore,
    progress: Progress,
) -> None:
    files = store.evaluation(evaluation.trial_id, evaluation.id)
    if not files.path.exists():
        ensemble, masks, seconds = Ensemble([Member(trained, evaluation.settings)]), list[Any](), []
        for case in cases:
            if progress.must_stop():
                raise StoppedError
            started = time.perf_counter()
            (mask,) = ensemble.segment(
                [PreparedScan({trained.preparation.sampling: case.images}, case.geometry)]
            )
            seconds.append(time.perf_counter() - started)
            masks.append(PackedMask(mask))
        files.write_masks(masks, inference_ms=1000 * median(seconds))
    store_scores(evaluation, map(PreparedCase.mask, cases), store, progress)
