"""Score a trial's stored masks. A new spacing or metric rescores them, and retrains nothing."""

from collections.abc import Sequence

import polars as pl

from capsbench.data.frames import Frame
from capsbench.files import digest
from capsbench.store import schemas
from capsbench.store.trials import TrialFolder

# Raise this when a metric is added or its definition changes.
METRICS_VERSION = 1


def trial_scores(folder: TrialFolder, test: Sequence[Frame]) -> pl.DataFrame:
    key = digest(METRICS_VERSION, [frame.spacing for frame in test])
    if (scores := folder.scores(key)) is not None:
        return scores
    from capsbench.metrics import score_region

    rows = []
    for number, (frame, predicted) in enumerate(zip(test, folder.masks(), strict=True)):
        true = frame.load()[1]
        for label in range(1, len(frame.mask_values)):
            region = score_region(predicted == label, true == label, frame.spacing or (1, 1))
            rows.append({"frame_number": number, "class_number": label, **region._asdict()})
    folder.write_scores(key, scores := pl.DataFrame(rows, schemas.SCORES))
    return scores
