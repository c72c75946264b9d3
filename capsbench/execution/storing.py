"""Put a finished training, and the scores of its masks, into the store."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import polars as pl
import torch

from capsbench.execution.progress import Progress
from capsbench.kernels.numerics import kernel_threads
from capsbench.metrics.scoring import stored_scores
from capsbench.planning.trials import Evaluation, Trial
from capsbench.store import provenance, schemas
from capsbench.store.trials import TrialStore
from capsbench.training.loop import Epoch


def store_trial(
    trial: Trial,
    weights: bytes,
    history: Sequence[Epoch],
    outcome: dict[str, Any],
    store: TrialStore,
    device: torch.device,
    progress: Progress,
) -> None:
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu"
    record = {
        "settings": trial.settings,
        "data": trial.data_digests,
        "origin": trial.origin,
        "seed": trial.seed,
        "versions": provenance.versions(),
        "hardware": provenance.hardware() | {"place": progress.place},
        "outcome": outcome | {"device": name, "threads": kernel_threads()},
    }
    rows = [
        (epoch.number, epoch.step, epoch.loss, label, dice)
        for epoch in history
        for label, dice in enumerate(epoch.dice, start=1)
    ]
    with store.adding(trial.id) as folder:
        folder.write(
            weights, pl.DataFrame(rows, schemas.HISTORY, orient="row").fill_nan(None), record
        )


def store_scores(
    evaluation: Evaluation, true_masks: Iterable[np.ndarray], store: TrialStore, progress: Progress
) -> None:
    """A teacher's masks for unlabelled cases have none."""
    if evaluation.cases[0].is_labelled:
        files = store.evaluation(evaluation.trial_id, evaluation.id)
        stored_scores(files, evaluation.cases, true_masks, progress.note_activity)
