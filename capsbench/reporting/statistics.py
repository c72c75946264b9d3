"""Intervals that count both patients and folds, and Holm's correction. See docs/method.md."""

from collections.abc import Sequence

import polars as pl
from scipy.special import stdtr, stdtrit

LEVEL = 0.05
SLICE_ROWS = 100_000


def patient_parts(
    frames: pl.DataFrame, keys: Sequence[str], metrics: Sequence[str]
) -> pl.DataFrame:
    """For each metric, `keys` and patient: the `value` over all frames, and the patient's part.

    `residual` is the patient's share of the frames times its distance from `value`. Unlike a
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
    ).with_columns(frames=count.sum().over(*keys, "metric"))
    value = total.sum().over(*keys, "metric") / pl.col("frames")
    return (
        long.filter(pl.col("frames") > 0)
        .with_columns(value=value)
        .select(
            *keys,
            "metric",
            "patient",
            "value",
            residual=(total - pl.col("value") * count) / pl.col("frames"),
            patient_value=pl.when(count > 0).then(total / count),
            scored=count > 0,
        )
    )


def estimates(parts: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    """From a row for each fold and patient: `mean`, `sd`, the 95% `margin`, and `p` against 0.

    The last two are null with one fold or one patient.
    """
    value, folds, patients = pl.col("value"), pl.col("folds"), pl.col("patients")
    over_folds = (
        parts.group_by(*keys, "fold", maintain_order=True)
        .agg(value.first())
        .group_by(keys)
        .agg(mean=value.mean(), sd=value.std(), folds=pl.len().cast(pl.Int64))
    )
    over_patients = (
        parts.group_by(*keys, "patient", maintain_order=True)
        .agg(pl.mean("residual"), pl.any("scored"))
        .group_by(keys)
        .agg(squares=(pl.col("residual") ** 2).sum(), patients=pl.sum("scored").cast(pl.Int64))
    )
    a, b = pl.col("sd") ** 2 / folds, pl.col("squares") * patients / (patients - 1)
    freedom = ((a + b) ** 2 / (a**2 / (folds - 1) + b**2 / (patients - 1))).fill_nan(1)
    table = over_folds.join(over_patients, on=keys).with_columns(
        error=pl.when(folds > 1, patients > 1).then((a + b).sqrt()), freedom=freedom
    )
    t, freedoms = (table["mean"] / table["error"]).fill_nan(0), table["freedom"].to_numpy()
    return table.with_columns(
        margin=(table["error"] * stdtrit(freedoms, 1 - LEVEL / 2)).fill_nan(None),
        p=pl.Series(2 * stdtr(freedoms, -t.abs().to_numpy())).fill_nan(None),
    ).drop("squares", "error", "freedom")


def holm(p: pl.Expr) -> pl.Expr:
    """Adjusted p-values, for use over a family. Nulls stay null and do not count."""
    order = p.arg_sort(nulls_last=True)
    remaining = p.count().cast(pl.Int64) - pl.int_range(pl.len())
    return (p.gather(order) * remaining).cum_max().clip(upper_bound=1).gather(order.arg_sort())
