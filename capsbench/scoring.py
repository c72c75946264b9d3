"""Score stored masks. A new spacing or metric rescores them, and retrains nothing."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from capsbench.data.folders import MaskFolder
from capsbench.data.frames import Dataset, Frame, Loader
from capsbench.data.predictions import read_predictions
from capsbench.errors import InputError
from capsbench.files import Track, digest
from capsbench.store import schemas
from capsbench.store.trials import TrialFolder, TrialStore
from capsbench.study.trials import GivenTrial

# Raise this when a metric is added or its definition changes.
METRICS_VERSION = 2


def trial_scores(
    folder: TrialFolder, test: Sequence[Frame], load: Loader = Frame.load
) -> pl.DataFrame:
    key = digest(METRICS_VERSION, test[0].lumen, [frame.spacing for frame in test])
    if (scores := folder.scores(key)) is not None:
        return scores
    rows = [
        {"frame_number": number, **row}
        for number, (frame, predicted) in enumerate(zip(test, folder.masks(), strict=True))
        for row in score_frame(predicted, load(frame)[1], frame)
    ]
    folder.write_scores(key, scores := pl.DataFrame(rows, schemas.SCORES))
    return scores


def store_given(trial: GivenTrial, store: TrialStore) -> None:
    masks = list(read_predictions(trial.fold.test, trial.masks))
    with store.adding(trial.id) as folder:
        folder.write_history(schemas.HISTORY.to_frame())
        folder.write_masks(masks)
        facts = {"settings": trial.settings, "data": trial.fold.content, "origin": trial.origin}
        folder.write_record({}, **facts, versions={})


def score_folder(
    folder: Path, dataset: Dataset, track: Track, warn: Callable[[str], object]
) -> pl.DataFrame:
    """The rows of frames.parquet, less a trial's columns, for each frame that has a mask there."""
    masks = MaskFolder(folder)
    found = {frame: mask for frame in dataset.frames if (mask := masks.of_frame(frame))}
    if not found:
        raise InputError(
            f"{folder}: holds no mask named after an image, such as {dataset.frames[0].name}.png"
        )
    if unused := masks.unused():
        warn(f"{len(unused):,} mask(s), such as {unused[0]}, match no labelled frame")
    predictions = read_predictions(list(found), list(found.values()))
    rows = [
        row | {"frame": frame.name, "patient": frame.patient, "class": name}
        for frame, predicted in track(zip(found, predictions, strict=True), len(found), "Scoring")
        for name, row in zip(
            dataset.classes, score_frame(predicted, frame.load()[1], frame), strict=True
        )
    ]
    names = dict.fromkeys(["frame", "patient", "class"], pl.String)
    table = pl.DataFrame(rows, names | dict(schemas.SCORES))
    labels = {"unit": pl.lit(dataset.unit), "origin": pl.lit(dataset.origin)}
    return table.with_columns(**labels).select(*schemas.FRAME_COLUMNS, "origin")


def score_frame(predicted: np.ndarray, true: np.ndarray, frame: Frame) -> list[dict[str, Any]]:
    """A row for each class. For IVUS, the wall's row also speaks of the whole vessel."""
    from capsbench import metrics

    spacing = frame.spacing or (1, 1)
    rows = [
        {"class_number": label}
        | metrics.score_region(predicted == label, true == label, spacing)._asdict()
        for label in range(1, len(frame.mask_values))
    ]
    if frame.lumen is None:
        return rows
    lumen_row, wall_row = rows if frame.lumen == 1 else rows[::-1]
    lumens = predicted == frame.lumen, true == frame.lumen
    vessels = metrics.filled(predicted > 0), metrics.filled(true > 0)
    whole = metrics.score_region(*vessels, spacing)._asdict()
    for row, scores, regions in ((lumen_row, lumen_row, lumens), (wall_row, whole, vessels)):
        row["ivus_jaccard"], row["ivus_hd"] = scores["jaccard"], scores["contour_hd"]
        row["ivus_area_difference"] = metrics.area_difference(*regions)
    found, wanted = map(metrics.plaque_burden, lumens, vessels)
    if wanted is not None:
        wall_row["plaque_burden_error"] = 1.0 if found is None else abs(found - wanted)
        wall_row["encloses_lumen"] = float(
            metrics.encloses((predicted > 0) & ~lumens[0], lumens[0])
        )
    return rows
