"""Intervals that count both patients and trainings, and Holm's correction.

See docs/reference/method.md.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

LEVEL = 0.05
SLICE_ROWS = 100_000
SMALLEST_P = 1e-16


def patient_parts(
    frames: pl.DataFrame, keys: Sequence[str], metrics: Sequence[str], by_patient: bool = False
) -> pl.DataFrame:
    """For each metric, `keys` and patient: the `value` over all frames, and the patient's part.

    `residual` is the patient's `share` of the frames times its distance from `value`. Unlike a
    difference of frames, it stays defined where only one of two methods has a score.
    """
    total, count = pl.col("total"), pl.col("count")
    # In slices, since grouping by text takes several times the memory of its rows.
    counted = pl.col(metrics).sum(), pl.col(metrics).count().name.prefix("count of ")
    slices = [*frames.iter_slices(SLICE_ROWS)] or [frames]
    sums = pl.concat(each.group_by(*keys, "patient").agg(counted) for each in slices)
    sums = sums.group_by(*keys, "patient").sum()
    long = pl.concat(
        sums.select(*keys, "patient", metric=pl.lit(m), total=m, count=f"count of {m}")
        for m in metrics
    )
    if by_patient:
        long = long.with_columns(total / count.clip(1), count.clip(0, 1))
    value = total.sum().over(*keys, "metric") / pl.col("frames")
    return (
        long.sort("patient")
        .with_columns(frames=count.sum().over(*keys, "metric"))
        .filter(pl.col("frames") > 0)
        .with_columns(value=value)
        .select(
            *keys,
            *("metric", "patient", "value", "frames"),
            residual=(total - pl.col("value") * count) / pl.col("frames"),
            share=count / pl.col("frames"),
            patient_value=pl.when(count > 0).then(total / count),
        )
    )


def pooled(parts: pl.DataFrame, keys: Sequence[str]) -> tuple[pl.DataFrame, pl.DataFrame]:
    """From a row for each fold and patient, a row for all folds, and one for each patient.

    Where each patient is `tested_once`, folds count by their frames.
    """
    value, weight = pl.col("value"), pl.col("weight")
    size = pl.when("tested_once").then("frames").otherwise(1.0)
    folds = (
        parts.group_by(*keys, "fold", maintain_order=True)
        .agg(value.first(), size=size.first(), overlap=pl.first("overlap"))
        .with_columns(weight=pl.col("size") / pl.col("size").sum().over(keys))
    )
    whole = folds.group_by(keys, maintain_order=True).agg(
        pl.first("overlap"),
        mean=(weight * value).sum(),
        sd=value.std(),
        folds=pl.len().cast(pl.Int64),
    )
    residual = pl.col("residual") + pl.col("share") * (value - pl.col("mean"))
    patients = (
        parts.join(folds.select(*keys, "fold", "weight"), on=[*keys, "fold"], maintain_order="left")
        .join(whole.select(*keys, "mean"), on=keys, maintain_order="left")
        .group_by(*keys, "patient", maintain_order=True)
        .agg(residual=(weight * residual).sum(), share=(weight * pl.col("share")).sum())
    )
    return whole, patients.filter(pl.col("share") > 0)


class Spread(NamedTuple):
    """What an interval is made of, with an entry for each comparison."""

    fold_variance: np.ndarray
    folds: np.ndarray
    overlap: np.ndarray
    """What trainings that share patients add to the variance of their mean, as a share of one's."""
    patient_variance: np.ndarray
    """Of the mean."""
    even_patients: np.ndarray
    """The number of equally large patients that would tell as much."""

    @staticmethod
    def of(table: pl.DataFrame) -> "Spread":
        return Spread(*(table[name].cast(pl.Float64).to_numpy() for name in Spread._fields))

    def margin(self, level: np.ndarray | float = LEVEL) -> np.ndarray:
        """Half the width of Banerjee's interval."""
        # Slow to import, and `plan` needs no interval.
        from scipy.special import stdtrit

        by_folds = stdtrit(self.folds - 1, level / 2) ** 2 * self.fold_variance
        by_patients = stdtrit(np.maximum(1, self.even_patients - 1), level / 2) ** 2
        return np.sqrt(
            by_folds * (1 / self.folds + self.overlap) + by_patients * self.patient_variance
        )

    def p(self, mean: np.ndarray) -> np.ndarray:
        """The level at which the interval just reaches zero."""
        low, high = np.full(len(mean), np.log(SMALLEST_P)), np.zeros(len(mean))
        for _ in range(32):
            middle = (low + high) / 2
            excludes = self.margin(np.exp(middle)) < np.abs(mean)
            low, high = np.where(excludes, low, middle), np.where(excludes, middle, high)
        return np.where(np.isnan(self.margin()), np.nan, np.exp(high))

    def grown(self, folds: np.ndarray | float, patients: np.ndarray | float) -> "Spread":
        """With that many times the folds or draws, and the test patients."""
        return self._replace(
            folds=self.folds * folds,
            patient_variance=self.patient_variance / patients,
            even_patients=self.even_patients * patients,
        )


def estimates(parts: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    """From a row for each fold and patient: `mean`, `sd`, the 95% `margin`, and its `Spread`.

    The margin is null with one fold or one patient.
    """
    whole, patients = pooled(parts, keys)
    count, share = pl.len().cast(pl.Int64), pl.col("share")
    # The jackknife: how far the mean moves when one patient is left out.
    moves = (pl.col("residual") / (1 - share)) ** 2
    over_patients = patients.group_by(keys).agg(
        patients=count,
        patient_variance=pl.when(count > 1).then(moves.sum() * (count - 1) / count),
        even_patients=1 / (share**2).sum(),
    )
    table = whole.join(over_patients, on=keys).with_columns(fold_variance=pl.col("sd") ** 2)
    return table.with_columns(margin=pl.Series(Spread.of(table).margin()).fill_nan(None))


def holm(p: pl.Expr) -> pl.Expr:
    """Adjusted p-values, for use over a family. Nulls stay null and do not count."""
    order = p.arg_sort(nulls_last=True)
    remaining = p.count().cast(pl.Int64) - pl.int_range(pl.len())
    return (p.gather(order) * remaining).cum_max().clip(upper_bound=1).gather(order.arg_sort())
