"""How often the report's verdicts are wrong, on simulated scores.

python scripts/interval_rates.py [COMPARISONS]

docs/reference/method.md has the result.
"""

import sys
from collections.abc import Iterator
from itertools import combinations, islice, product

import numpy as np
import polars as pl

from capsbench.data.splits.folds import draw_orders
from capsbench.reporting.analysis.designs import overlap
from capsbench.reporting.analysis.statistics import estimates

DESIGNS = ("folds", "draws", "overlapping draws", "cross_validation")
# The standard deviation of the difference between test patients; between trainings, by their seed;
# and between the effects that single patients have when they train.
SOURCES = ((1, 0.1, 0), (0.1, 1, 0), (1, 1, 1), (1, 0, 1))


def trainings(design: str, folds: int, patients: int) -> np.ndarray:
    """For each fold, which patients it trains on."""
    if design == "cross_validation":
        return np.arange(patients) % folds != np.arange(folds)[:, None]
    if design == "folds":
        return ~np.eye(folds, dtype=bool)
    names = [str(number) for number in range(4 * folds if design == "draws" else 7)]
    return np.array([np.isin(names, order[:4]) for order in islice(draw_orders(names, 0), folds)])


def wrong_share(
    design: str, folds: int, sizes: np.ndarray, sources: tuple, is_skewed: bool, count: int
) -> tuple[float, float]:
    """The shares of equal methods called different, and of those at the margin called equivalent.

    The second is the worst over all margins.
    """
    random, patients = np.random.default_rng(0), len(sizes)
    trains = trainings(design, folds, patients)
    effects = random.normal(0, sources[2], (count, trains.shape[1]))
    if design == "folds":
        # The interval is about this pool.
        effects -= effects.mean(1, keepdims=True)
    by_fold = effects @ trains.T / trains.sum(1) + random.normal(0, sources[1], (count, folds))
    shape = count, 1, patients
    by_patient = random.exponential(1, shape) - 1 if is_skewed else random.normal(0, 1, shape)
    noise = random.normal(0, 0.3, (count, folds, patients)) / np.sqrt(sizes)
    scores = by_fold[..., None] + sources[0] * (by_patient + noise)

    frames = sizes * (~trains if design == "cross_validation" else np.ones((folds, 1)))
    shares = frames / frames.sum(1, keepdims=True)
    values = (scores * shares).sum(2, keepdims=True)
    columns = dict(zip(("cell", "fold", "patient"), np.indices(scores.shape), strict=True)) | {
        "value": values,
        "share": shares,
        "residual": shares * (scores - values),
        "frames": frames.sum(1, keepdims=True),
    }
    shared = np.mean([(a & b).sum() / a.sum() for a, b in combinations(trains, 2)])
    parts = pl.DataFrame({k: np.broadcast_to(v, scores.shape).ravel() for k, v in columns.items()})
    parts = parts.filter(pl.col("share") > 0).with_columns(
        tested_once=design == "cross_validation", overlap=overlap(design.split()[-1], folds, shared)
    )
    mean, margin = estimates(parts, ["cell"]).select("mean", "margin").to_numpy().T
    return (abs(mean) > margin).mean(), max((mean > margin).mean(), (mean < -margin).mean())


def settings(design: str) -> Iterator[tuple[int, np.ndarray, tuple]]:
    for folds, patients, sources in product((2, 3, 5, 10), (5, 30, 100), SOURCES):
        dominant = np.r_[7 * (patients - 1), [3] * (patients - 1)]
        for sizes in (np.ones(patients), np.arange(1, patients + 1), dominant):
            if design != "cross_validation" or folds <= patients:
                yield folds, sizes.astype(float), sources


if __name__ == "__main__":
    comparisons = int(sys.argv[1]) if sys.argv[1:] else 4000
    for name, skewed in product(DESIGNS, (False, True)):
        rates = [wrong_share(name, *each, skewed, comparisons) for each in settings(name)]
        different, equivalent = np.max(rates, 0)
        kind = "skewed" if skewed else "Gaussian"
        print(f"{name}, {kind}: different {different:.1%}, equivalent {equivalent:.1%}", flush=True)
