"""Which trainings count as untrained, from made-up validation curves."""

import numpy as np
import polars as pl
import pytest

from capsbench.reporting.analysis.convergence import judge
from capsbench.training.settings import Train

SCHEDULES = ["constant", "cosine", "late_decay"]


def judged(curves, steps=None, decays=False, trials_per_method=1):
    """`curves` has a Dice for each trial, validation and class. The best epoch is tested."""
    curves = np.array(curves, float)
    trial, epoch, label = np.indices(curves.shape).reshape(3, -1)
    step = epoch + 1 if steps is None else np.array(steps)[epoch]
    history = pl.DataFrame(
        {"trial": trial, "epoch": epoch, "step": step, "class_number": label + 1}
    ).with_columns(validation_dice=pl.Series(curves.ravel()).fill_nan(None))
    trials = pl.DataFrame(
        {"trial": np.arange(len(curves)), "best_epoch": np.nan_to_num(curves).mean(2).argmax(1)}
    ).with_columns(cell=0, method=pl.col("trial") // trials_per_method, decays=decays)
    return judge(history, trials).sort("trial", "class_number")


def flagged_share(curve, noise, schedule, steps=3000, trials_per_method=1):
    """Of 1,000 trainings whose true Dice is `curve` of their progress."""
    at = np.array(Train(steps=steps, schedule=schedule).validation_steps(frames=8))
    curves = curve(at / steps) + noise(np.random.default_rng(0), (1000, len(at)))
    verdicts = judged(curves[..., None], at, schedule != "constant", trials_per_method)
    return verdicts["still_improving"].mean()


def gaussian(sd):
    return lambda random, shape: random.normal(0, sd, shape)


def lucky_epochs(random, shape):
    return 0.3 * (random.random(shape) < 0.05) + random.normal(0, 0.01, shape)


def wandering(random, shape):
    noise = random.normal(0, 0.07, shape)
    for epoch in range(1, shape[1]):
        noise[:, epoch] += 0.5 * noise[:, epoch - 1]
    return noise


def plateau(progress):
    return np.minimum(0.6, 6 * progress)


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("noise", [gaussian(0.02), gaussian(0.1), lucky_epochs, wandering])
def test_a_noisy_plateau_is_rarely_still_improving(noise, schedule):
    assert flagged_share(plateau, noise, schedule) < 0.04


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("sd", [0, 0.02])
def test_a_rise_beyond_the_noise_is_still_improving(sd, schedule):
    share = flagged_share(lambda progress: 0.2 + 0.6 * progress, gaussian(sd), schedule, 3000, 5)
    assert share > 0.95


@pytest.mark.parametrize(
    ("wall", "not_learned", "improving"),
    [
        ([0.1, 0.5, 0.7, 0.7, 0.7, 0.71, 0.72, 0.73], False, False),
        ([0.1, 0.5, 0.6, 0.65, 0.7, 0.74, 0.77, 0.8], False, True),
        ([0.1, 0.5, 0.7, 0.7, 0.7, 0.7, 0.9, 0.7], False, False),
        ([0.1, 0.1, 0.1, 0.1, 0.1, 0.9, 0.1, 0.1], False, False),
        ([0.0, 0.19, 0.03, 0.03, 0.03, 0.03, 0.03, 0.03], True, False),
        ([0.5, 0.8], False, True),
        ([0.8, 0.8], False, False),
        ([0.8], False, True),
    ],
)
def test_the_two_rules_at_a_constant_rate(wall, not_learned, improving):
    verdicts = judged([[(0.9, dice) for dice in wall]]).select("not_learned", "still_improving")
    assert verdicts.rows() == [(False, improving), (not_learned, improving)]


@pytest.mark.parametrize(
    ("curve", "improving"),
    [
        ([0.3, 0.6, 0.7, 0.71, 0.69, 0.72, 0.76, 0.8], False),
        ([0.3, 0.6, 0.7, 0.65, 0.85, 0.68, 0.76, 0.8], False),
        ([0.3, 0.6, 0.6, 0.8, 0.6, 0.75, 0.76, 0.8], False),
        ([0.3, 0.4, 0.5, 0.55, 0.6, 0.65, 0.66, 0.66], True),
        ([0.3, 0.5, 0.7, 0.8], True),
        ([0.8], True),
    ],
)
def test_under_a_decaying_rate_only_a_steady_rise_before_the_end_counts(curve, improving):
    verdicts = judged([[[dice] for dice in curve]], decays=True)
    assert verdicts["still_improving"].item() == improving


def test_a_class_that_no_validation_frame_shows_is_not_judged():
    verdicts = judged([[(0.8, np.nan)] * 8])
    assert verdicts.select("not_learned", "still_improving").rows() == [(False, False)] * 2
