"""Score masks. A new spacing, metric or true mask scores them again, and predicts nothing."""

from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import polars as pl

from capsbench.data.cases import Case, Cases, Dataset
from capsbench.data.folders import MaskFolder
from capsbench.data.labels.outside import read_predictions
from capsbench.errors import InputError
from capsbench.files import Track, Warn
from capsbench.hashing import digest
from capsbench.metrics.definitions import (
    METRICS,
    METRICS_VERSION,
    MaskPair,
    metric_names,
    score_class,
)
from capsbench.store import formats
from capsbench.store.trials import REMEDY, EvaluationFiles

TURNS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "transposed": lambda mask: mask.swapaxes(-1, -2),
    "upside down": lambda mask: mask[..., ::-1, :],
    "mirrored": lambda mask: mask[..., ::-1],
    "turned by 180 degrees": lambda mask: mask[..., ::-1, ::-1],
    "turned left": lambda mask: np.rot90(mask, 1, (-2, -1)),
    "turned right": lambda mask: np.rot90(mask, -1, (-2, -1)),
}
CLEARLY_BETTER = 0.05

MaskReader = Callable[[Case], np.ndarray]


def score_schema() -> pl.Schema:
    numbers = dict.fromkeys(["frame_number", "class_number"], pl.Int64())
    scores = dict.fromkeys([*METRICS, "inference_ms"], pl.Float64())
    return pl.Schema({**numbers, **scores, "missed": pl.Boolean()})


def frame_columns() -> list[str]:
    """Of frames.parquet, from the frame's name to its last metric."""
    return [
        "frame",
        "patient",
        "class",
        *metric_names(False),
        "unit",
        "missed",
        *metric_names(True),
    ]


def _read_mask(case: Case) -> np.ndarray:
    return case.load()[1]


def true_mask(scan: Sequence[Case], mask_of: MaskReader = _read_mask) -> np.ndarray:
    return np.stack(list(map(mask_of, scan))) if scan[0].volume else mask_of(scan[0])


def score_frame(predicted: np.ndarray, true: np.ndarray, case: Case) -> list[dict[str, Any]]:
    """A row for each class, of a frame or of the volume that `case` is a slice of."""
    spacing = case.spacing or (case.aspect, 1)
    if true.ndim == 3 and case.volume:
        spacing = (case.volume.slice_spacing, *spacing)
    # Ignored pixels have the number after the last class, and count as background in both.
    if (is_ignored := true > len(case.mask_values) - 1).any():
        predicted, true = predicted * ~is_ignored, true * ~is_ignored
    masks = MaskPair(predicted, true, spacing, case.lumen, case.surface_tolerance)
    return [
        {"class_number": label, "missed": masks.region(label).missed, **score_class(masks, label)}
        for label in range(1, len(case.mask_values))
    ]


def stored_scores(
    files: EvaluationFiles, cases: Cases, mask_of: MaskReader = _read_mask, keep: bool = True
) -> pl.DataFrame:
    """An evaluation's scores against these cases' masks. Missing ones are computed and kept."""
    key = digest(METRICS_VERSION, list(METRICS), cases.truth)
    if (path := files.scores_path(key)).exists():
        return formats.read_table(path, REMEDY)
    masks, inference_ms = files.masks()
    rows = [
        {"frame_number": number, "inference_ms": inference_ms, **row}
        for number, (scan, predicted) in enumerate(zip(cases.scans, masks, strict=True))
        for row in score_frame(predicted, true_mask(scan, mask_of), scan[0])
    ]
    scores = pl.DataFrame(rows, score_schema())
    if keep:
        formats.write_table(path, scores)
    return scores


def mean_dice(scores: pl.DataFrame) -> float:
    """Over frames and then classes, as training's validation takes it."""
    by_class = scores.group_by("class_number", maintain_order=True).agg(pl.mean("dice"))
    return fmean(by_class["dice"].drop_nulls().to_list() or [0])


def _dice(predicted: np.ndarray, true: np.ndarray) -> float:
    """Of all classes together."""
    if predicted.shape != true.shape:
        return 0
    shared = np.count_nonzero((predicted == true) & (true > 0))
    return 2 * shared / (np.count_nonzero(predicted) + np.count_nonzero(true))


def score_folder(folder: Path, dataset: Dataset, track: Track, warn: Warn) -> pl.DataFrame:
    """The rows of frames.parquet, less a trial's columns, for each frame that has a mask there."""
    masks = MaskFolder(folder)
    found = {scan: mask for scan in dataset.scans if (mask := masks.of_frame(scan[0]))}
    if not found:
        example = dataset.cases[0].scan_name + (".nii.gz" if dataset.cases[0].volume else ".png")
        raise InputError(f"{folder}: holds no mask named after an image, such as {example}")
    if unused := masks.unused():
        warn(f"{len(unused):,} mask(s), such as {unused[0]}, match no labelled frame")
    predictions = read_predictions(list(chain(*found)), list(found.values()))
    rows, overlaps = [], []
    for scan, predicted in track(zip(found, predictions, strict=True), len(found), "Scoring"):
        case, true = scan[0], true_mask(scan)
        rows += [
            row | {"frame": case.scan_name, "patient": case.patient, "class": name}
            for name, row in zip(dataset.classes, score_frame(predicted, true, case), strict=True)
        ]
        if true.any():
            turned = (turn(predicted) for turn in TURNS.values())
            overlaps.append([_dice(mask, true) for mask in (predicted, *turned)])
    as_given, *others = np.mean(overlaps or [[1, 0]], 0)
    if 1 - max(others) < 0.5 * (1 - as_given) and max(others) > as_given + CLEARLY_BETTER:
        warn(
            f"the masks fit far better {list(TURNS)[np.argmax(others)]}, with a Dice of "
            f"{max(others):.0%} against {as_given:.0%}; see how their tool orders its axes"
        )
    names = dict.fromkeys(["frame", "patient", "class"], pl.String)
    table = pl.DataFrame(rows, names | dict(score_schema()))
    labels = {"unit": pl.lit(dataset.unit), "origin": pl.lit(dataset.origin)}
    return table.with_columns(**labels).select(*frame_columns(), "origin")
