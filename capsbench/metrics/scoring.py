"""Score masks. A new spacing, metric or true mask scores them again, and predicts nothing."""

import math
from collections.abc import Callable, Iterable, Iterator
from statistics import fmean
from typing import Any

import numpy as np
import polars as pl

from capsbench.data.cases import Case, Cases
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

SIZES = ("predicted_size", "true_size", "predicted_vessel_size", "true_vessel_size")
"""Areas or volumes. The vessel's stand in the row of an IVUS lumen."""


def score_schema() -> pl.Schema:
    numbers = dict.fromkeys(["frame_number", "class_number"], pl.Int64())
    scores = dict.fromkeys([*METRICS, *SIZES, "inference_ms"], pl.Float64())
    return pl.Schema({**numbers, **scores, "missed": pl.Boolean()})


def frame_columns() -> list[str]:
    """Of frames.parquet, from the frame's name to its sizes."""
    return [
        "frame",
        "patient",
        "class",
        *metric_names(False),
        "unit",
        "missed",
        *metric_names(True),
        *SIZES,
    ]


def score_case(predicted: np.ndarray, true: np.ndarray, case: Case) -> Iterator[dict[str, Any]]:
    """A row for each class, and then for each region."""
    geometry, labelling = case.geometry, case.labelling
    masks = MaskPair(predicted, true, geometry.spacing or (geometry.aspect, 1), labelling)
    pixel = math.prod(geometry.spacing or (1.0,))
    for number, (_, classes) in enumerate(labelling.scored, start=1):
        scores = score_class(masks, classes, is_region=number >= labelling.classes)
        region, is_lumen = masks.region(classes), number == labelling.lumen
        pixels = (*region.areas, *masks.vessel.areas) if is_lumen else region.areas
        sizes = {key: pixel * count for key, count in zip(SIZES, pixels, strict=False)}
        yield {"class_number": number, "missed": region.missed, **scores, **sizes}


def stored_scores(
    files: EvaluationFiles,
    cases: Cases,
    true_masks: Iterable[np.ndarray] | None = None,
    on_progress: Callable[[], object] = lambda: None,
    keep: bool = True,
) -> pl.DataFrame:
    """An evaluation's scores. Missing ones are computed, by default from the cases' own files."""
    key = digest(METRICS_VERSION, list(METRICS), cases.truth_digest)
    if (path := files.scores_path(key)).exists():
        return formats.read_table(path, REMEDY)
    (masks, inference_ms), rows = files.masks(), []
    triples = zip(masks, true_masks or map(Case.read_mask, cases), cases, strict=True)
    for number, triple in enumerate(triples):
        for row in score_case(*triple):
            rows.append({"frame_number": number, "inference_ms": inference_ms, **row})
            on_progress()
    scores = pl.DataFrame(rows, score_schema())
    if keep:
        formats.write_table(path, scores)
    return scores


def mean_dice(scores: pl.DataFrame, classes: int) -> float:
    """Over frames and then classes, as training's validation takes it. Regions do not count."""
    scores = scores.filter(pl.col("class_number") < classes)
    by_class = scores.group_by("class_number", maintain_order=True).agg(pl.mean("dice"))
    return fmean(by_class["dice"].drop_nulls().to_list() or [0])
