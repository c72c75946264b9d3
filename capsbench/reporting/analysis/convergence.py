"""The rules, on validation data only, that keep an untrained method out of a comparison."""

import polars as pl

from capsbench.training.settings import DECAY_SHARE

LEARNED_DICE = 0.2
LATE_GAIN, STEADY_GAIN = 0.02, 0.03
# A slope of up to this many standard errors is noise.
STANDARD_ERRORS = 3


def judge(history: pl.DataFrame, trials: pl.DataFrame) -> pl.DataFrame:
    """For each trial and class: the tested epoch's Dice, `not_learned` and `still_improving`.

    `trials` gives each its `cell`, `method` and `best_epoch`, and says whether its rate `decays`.
    """
    dice, progress, decays = pl.col("validation_dice"), pl.col("progress"), pl.col("decays")
    # A falling rate always gains at the end, so there only the steps before that count.
    end = pl.when(decays).then(1 - DECAY_SHARE).otherwise(1)
    curves = (
        history.group_by("trial", "step")
        .agg(dice.mean())
        .with_columns(progress=pl.col("step") / pl.col("step").max().over("trial"))
        .join(trials.select("trial", "decays").unique(), on="trial")
        .drop_nulls("validation_dice")
        .filter(progress <= end)
    )
    last_quarter, second_half = progress > 1 - DECAY_SHARE, progress > end / 2
    gains = curves.group_by("trial").agg(
        late_gain=dice.filter(last_quarter).max() - dice.filter(~last_quarter).max(),
        steady_gain=dice.filter(second_half).median() - dice.filter(~second_half).max(),
    )
    trials = trials.join(gains, on="trial", how="left").join(
        _slopes(curves.filter(second_half)), on="trial", how="left"
    )

    # With fewer than three points, the noise is unknown and the gain alone decides.
    slope, variance = pl.col("slope"), pl.col("slope_variance")
    rises = (slope > STANDARD_ERRORS * variance.sqrt()).fill_null(True)
    all_rise = (slope.sum() > STANDARD_ERRORS * variance.sum().sqrt()) | (slope.count() == 0)
    # One trial's curve is too noisy at the full rate, so a method's trials are judged together.
    steady = ((pl.col("steady_gain").mean() > STEADY_GAIN) & all_rise).over("cell", "method")
    late = (pl.col("late_gain") > LATE_GAIN) & rises
    # With no earlier epoch to compare with, nothing shows a plateau.
    improving = pl.when(decays).then(steady).otherwise(late).fill_null(True)
    tested = history.join(
        trials.with_columns(still_improving=improving),
        left_on=["trial", "epoch"],
        right_on=["trial", "best_epoch"],
    )
    not_learned = (dice < LEARNED_DICE).fill_null(False).alias("not_learned")
    return tested.select(
        "cell", "method", "trial", "class_number", dice, not_learned, "still_improving"
    )


def _slopes(curves: pl.DataFrame) -> pl.DataFrame:
    """Fit a line by least squares to each trial's curve, if it has three points or more."""
    x, y = pl.col("progress"), pl.col("validation_dice")
    slope = pl.cov(x, y) / x.var()
    variance = (y.var() / x.var() - slope**2).clip(0) / (pl.len() - 2)
    curves = curves.filter(pl.len().over("trial") > 2)
    return curves.group_by("trial").agg(slope=slope, slope_variance=variance)
