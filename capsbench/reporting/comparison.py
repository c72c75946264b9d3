"""The report's arithmetic: means over folds, and gains over the baseline."""

import polars as pl

from capsbench.store.schemas import METRICS

OVERLAPS = ("dice", "jaccard")
NOT_LEARNED, STILL_IMPROVING = "not learned", "still improving"


def _long(folds: pl.DataFrame) -> pl.DataFrame:
    """A row for each fold and metric, with the seeds averaged.

    A fault in any class of any trial marks the method's whole cell.
    """
    faults = pl.col("not_learned", "still_improving").any().over("cell", "method")
    index = ["cell", "method", "is_baseline", "fold", "class", "not_learned", "still_improving"]
    by_fold = folds.with_columns(faults).group_by(index, maintain_order=True).agg(pl.mean(*METRICS))
    return by_fold.unpivot(list(METRICS), index=index, variable_name="metric")


def summarise(folds: pl.DataFrame) -> pl.DataFrame:
    """The mean and the sample standard deviation over folds."""
    value = pl.col("value")
    groups = _long(folds).group_by("cell", "method", "class", "metric", maintain_order=True)
    return groups.agg(mean=value.mean(), sd=value.std())


def gains(folds: pl.DataFrame) -> pl.DataFrame:
    """Each method's relative improvement, over the folds that it and the baseline both finished.

    `gain` is null, and `withheld` says why, where a number would mislead.
    """
    rows, is_baseline = _long(folds).drop_nulls("value"), pl.col("is_baseline")
    paired = rows.filter(~is_baseline).join(
        rows.filter(is_baseline), on=["cell", "fold", "class", "metric"], maintain_order="left"
    )
    cells = paired.group_by("cell", "method", "class", "metric", maintain_order=True).agg(
        (pl.col("not_learned") | pl.col("not_learned_right")).any(),
        (pl.col("still_improving") | pl.col("still_improving_right")).any(),
        ours=pl.col("value").mean(),
        theirs=pl.col("value_right").mean(),
    )
    withheld = (
        pl.when("not_learned")
        .then(pl.lit(NOT_LEARNED))
        .when("still_improving")
        .then(pl.lit(STILL_IMPROVING))
        .when(pl.col("theirs") == 0)
        .then(pl.lit("baseline is 0"))
    )
    sign = pl.when(pl.col("metric").is_in(OVERLAPS)).then(1).otherwise(-1)
    gain = sign * (pl.col("ours") - pl.col("theirs")) / pl.col("theirs")
    return cells.select(
        "cell",
        "method",
        "class",
        "metric",
        gain=pl.when(withheld.is_null()).then(gain),
        withheld=withheld,
    )
