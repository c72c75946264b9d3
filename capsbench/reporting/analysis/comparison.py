"""The report's arithmetic: each method's scores, and its gain over the baseline."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from capsbench.metrics.definitions import METRICS
from capsbench.reporting.analysis.statistics import (
    LEVEL,
    Spread,
    estimates,
    holm,
    patient_parts,
    pooled,
)

BETTER, WORSE, UNCLEAR, NO_INTERVAL = "better", "worse", "no clear difference", "no interval"
EQUIVALENT, NOT_LEARNED, STILL_IMPROVING = "equivalent", "not learned", "still improving"
MEAN = "mean of classes"
KEYS = ("cell", "method", "class", "metric")
TRIAL_KEYS = ("evaluation", "method", "fold", "seed", "test_set", "class")
CELL_SCHEMA: dict[str, Any] = {
    "cell": int,
    "table": int,
    "baseline": str,
    "overlap": float,
    "tested_once": bool,
    "regions": pl.List(pl.String),
}
RESAMPLES = 1000
_VALUES, _WEIGHTS = ("value", "residual", "patient_value"), ("share", "frames")


def fold_parts(
    frames: pl.DataFrame,
    folds: pl.DataFrame,
    cells: pl.DataFrame,
    metrics: Sequence[str],
    by_patient: bool = False,
) -> pl.DataFrame:
    """Each patient's part in each fold of each cell, with the seeds averaged.

    `cells` has the columns of `CELL_SCHEMA`.
    """
    parts = patient_parts(frames, TRIAL_KEYS, metrics, by_patient).join(
        folds.select(*TRIAL_KEYS, "cell"), on=TRIAL_KEYS
    )
    # Sorted, so that sums add in one order and a report is the same every time.
    by_class = (
        parts.sort("seed", "evaluation", "patient", "fold", "class")
        .group_by(*KEYS, "fold", "patient", maintain_order=True)
        .agg(pl.mean(*_VALUES, *_WEIGHTS))
    )
    means = (
        by_class.join(_regions(cells), on=["cell", "class"], how="anti", maintain_order="left")
        .filter(pl.col("class").n_unique().over("cell", "metric") > 1)
        .with_columns(pl.lit(MEAN).alias("class"))
        .group_by(*KEYS, "fold", "patient", maintain_order=True)
        .agg(pl.mean(*_VALUES, *_WEIGHTS))
    )
    return pl.concat([by_class, means]).join(
        cells.drop("regions"), on="cell", maintain_order="left"
    )


def _regions(cells: pl.DataFrame) -> pl.DataFrame:
    return cells.select("cell", pl.col("regions").alias("class")).explode("class").drop_nulls()


def paired(parts: pl.DataFrame) -> pl.DataFrame:
    """Each method's lead over its cell's baseline, on the folds that both finished."""
    is_baseline = pl.col("method") == pl.col("baseline")
    keys = ["cell", "class", "metric", "fold", "patient"]
    rising = [name for name, measure in METRICS.items() if measure.higher_is_better]
    sign = pl.when(pl.col("metric").is_in(rising)).then(1).otherwise(-1)
    pairs = parts.filter(~is_baseline).join(
        parts.filter(is_baseline), on=keys, maintain_order="left"
    )
    return pairs.select(
        *(*KEYS, "fold", "patient", "overlap", "tested_once"),
        **{c: sign * (pl.col(c) - pl.col(f"{c}_right")) for c in _VALUES},
        **{c: (pl.col(c) + pl.col(f"{c}_right")) / 2 for c in _WEIGHTS},
        baseline_value="value_right",
    )


def compare(
    parts: pl.DataFrame, folds: pl.DataFrame, cells: pl.DataFrame, margins: Mapping[str, float]
) -> pl.DataFrame:
    """A row for each cell, method, class and metric. `margins` holds some metrics' for equivalence.

    `gain` is null where a number would mislead, and `verdict` says why.
    """
    # One untrained class in one trial marks the method's whole cell.
    faults = folds.group_by("cell", "method").agg(
        fault=pl.when(pl.col("not_learned").any())
        .then(pl.lit(NOT_LEARNED))
        .when(pl.col("still_improving").any())
        .then(pl.lit(STILL_IMPROVING))
    )
    pairs = paired(parts)
    differences = estimates(pairs, KEYS)
    differences = differences.select(
        *KEYS,
        *("fold_variance", "overlap", "patient_variance", "even_patients"),
        p=pl.Series(Spread.of(differences).p(differences["mean"].to_numpy())).fill_nan(None),
        difference="mean",
        difference_margin="margin",
        shared_folds="folds",
    )
    bases, _ = pooled(pairs.with_columns(value="baseline_value"), KEYS)
    table = (
        estimates(parts, KEYS)
        .select(*KEYS, "mean", "sd", "margin", "folds", "patients")
        .join(cells.select("cell", "table", "baseline", "regions"), on="cell")
        .join(faults, on=["cell", "method"])
        .join(
            faults.rename({"method": "baseline", "fault": "base_fault"}),
            on=["cell", "baseline"],
            how="left",
        )
        .join(differences.join(bases.select(*KEYS, base="mean"), on=KEYS), on=KEYS, how="left")
        .sort(KEYS)
    )
    difference, margin, base = pl.col("difference"), pl.col("difference_margin"), pl.col("base")
    withheld = pl.coalesce(
        "fault",
        pl.lit("base ") + pl.col("base_fault"),
        pl.when(base == 0).then(pl.lit("base is 0")),
    )
    shown = pl.when(withheld.is_null())
    table = table.with_columns(
        gain=shown.then(difference / base),
        gain_low=shown.then((difference - margin) / base),
        gain_high=shown.then((difference + margin) / base),
        difference=shown.then(difference),
        difference_low=shown.then(difference - margin),
        difference_high=shown.then(difference + margin),
        p=shown.then("p"),
        equivalence_margin=pl.col("metric").replace_strict(
            margins, default=None, return_dtype=pl.Float64
        ),
    )
    # Means and regions repeat the classes' evidence, so they are families of their own.
    is_region = pl.col("regions").list.contains(pl.col("class")).alias("is_region")
    family = "table", "metric", pl.col("class") == MEAN, is_region
    table = table.with_columns(
        p_holm=holm(pl.col("p")).over(family), family=pl.count("p").over(family)
    )
    tested = (
        pl.when(difference.abs() + margin < pl.col("equivalence_margin"))
        .then(pl.lit(EQUIVALENT))
        .when(pl.col("p_holm") >= LEVEL)
        .then(pl.lit(UNCLEAR))
        .when(pl.col("p_holm") < LEVEL)
        .then(pl.when(difference > 0).then(pl.lit(BETTER)).otherwise(pl.lit(WORSE)))
        .when(difference.is_not_null())
        .then(pl.lit(NO_INTERVAL))
    )
    return table.with_columns(verdict=pl.coalesce(withheld, tested)).drop("regions")


def resampled_means(
    parts: pl.DataFrame, methods: Sequence[str], random: np.random.Generator
) -> np.ndarray:
    """A column for each method: its mean as it is, and then on each resample of the patients."""
    whole, patients = pooled(parts, KEYS)
    names = patients.select("patient").unique().sort("patient")
    resamples = random.multinomial(len(names), [1 / len(names)] * len(names), RESAMPLES)
    counts, means = np.vstack([np.ones(len(names)), resamples]), []
    for method in methods:
        rows = names.join(patients.filter(method=method), "patient", "left", maintain_order="left")
        residual, share = (counts @ rows.select("residual", "share").fill_null(0).to_numpy()).T
        means.append(whole.filter(method=method)["mean"].item() + residual / share.clip(1e-12))
    return np.stack(means, 1)
