"""The two rules, on validation data only, that keep an untrained method out of a comparison."""

import polars as pl

LEARNED_DICE = 0.2
LATE_GAIN = 0.02
LATE_SHARE = 0.25


def judge(history: pl.DataFrame, best_epochs: pl.DataFrame) -> pl.DataFrame:
    """For each trial and class: the best epoch's Dice, `not_learned` and `still_improving`."""
    dice, step = pl.col("validation_dice"), pl.col("step")
    late = step > (1 - LATE_SHARE) * step.max()
    gain = dice.filter(late).max() - dice.filter(~late).max()
    improving = (
        history.group_by("trial", "step")
        .agg(dice.mean())
        .group_by("trial")
        # With no earlier epoch to compare with, nothing shows a plateau.
        .agg(still_improving=(gain > LATE_GAIN).fill_null(True))
    )
    best = history.join(best_epochs, left_on=["trial", "epoch"], right_on=["trial", "best_epoch"])
    return best.join(improving, on="trial").select(
        "trial",
        "class_number",
        dice,
        not_learned=(dice < LEARNED_DICE).fill_null(False),
        still_improving="still_improving",
    )
