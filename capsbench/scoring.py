"""Score a trial's stored masks. A new spacing or metric rescores them, and retrains nothing."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from capsbench.data.frames import Frame, Loader
from capsbench.files import digest
from capsbench.store import schemas
from capsbench.store.trials import TrialFolder

# Raise this when a metric is added or its definition changes.
METRICS_VERSION = 1


def trial_scores(
    folder: TrialFolder, test: Sequence[Frame], load: Loader = Frame.load
) -> pl.DataFrame:
    key = digest(METRICS_VERSION, [frame.spacing for frame in test])
    if (scores := folder.scores(key)) is not None:
        return scores
    rows = [
        {"frame_number": number, **row}
        for number, (frame, predicted) in enumerate(zip(test, folder.masks(), strict=True))
        for row in score_frame(predicted, load(frame)[1], frame)
    ]
    folder.write_scores(key, scores := pl.DataFrame(rows, schemas.SCORES))
    return scores


def score_frame(predicted: np.ndarray, true: np.ndarray, frame: Frame) -> list[dict[str, Any]]:
    from capsbench.metrics import score_region

    return [
        {"class_number": label}
        | score_region(predicted == label, true == label, frame.spacing or (1, 1))._asdict()
        for label in range(1, len(frame.mask_values))
    ]
