"""Score masks. A new spacing, metric or true mask scores them again, and predicts nothing."""

from collections.abc import Callable, Iterable, Iterator
from statistics import fmean
from typing import Any

import numpy as np
import polars as pl

from capsbench.data.cases import Case, Cases
from capsbench.geometry import without_ignored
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


def score_case(predicted: np.ndarray, true: np.ndarray, case: Case) -> Iterator[dict[str, Any]]:
    """A row for each class."""
    geometry, labelling = case.geometry, case.labelling
    predicted, true = without_ignored(predicted, true, labelling.classes)
    spacing = geometry.spacing or (geometry.aspect, 1)
    masks = MaskPair(predicted, true, spacing, labelling.lumen, labelling.surface_tolerance)
    for label in range(1, labelling.classes):
        missed = masks.region(label).missed
        yield {"class_number": label, "missed": missed, **score_class(masks, label)}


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


def mean_dice(scores: pl.DataFrame) -> float:
    """Over frames and then classes, as training's validation takes it."""
    by_class = scores.group_by("class_number", maintain_order=True).agg(pl.mean("dice"))
    return fmean(by_class["dice"].drop_nulls().to_list() or [0])
