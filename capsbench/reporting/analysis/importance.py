"""How much each tuned setting mattered to the validation Dice."""

from collections.abc import Sequence

import numpy as np

from capsbench.reporting.grouping import unique
from capsbench.store.plan import Comparison, Range, Tried

# It steadies the fit where two settings happened to vary together.
RIDGE = 0.5


def scored_candidates(cell: Comparison, method: str) -> list[Tried]:
    return [each for each in cell.tried if each.method == method and each.first_dice is not None]


def importances(cell: Comparison, method: str) -> dict[str, float]:
    """Each setting's share of the variance within folds, by a fit of one curve for each.

    All candidates are taken at the same length of training. Empty if they are too few to tell.
    """
    tried, ranges = scored_candidates(cell, method), cell.methods[method].searched
    if not tried or len({each.name for each in tried}) <= len(tried[0].values) + 1:
        return {}
    folds = np.array([each.fold for each in tried])
    dice = _centred(np.array([each.first_dice for each in tried]), folds)
    terms = {
        key: _centred(_terms([each.values[key] for each in tried], ranges.get(key)), folds)
        for key in tried[0].values
    }
    design = np.hstack(list(terms.values()))
    freedom = len(tried) - len(set(folds)) - np.linalg.matrix_rank(design)
    if freedom < 1 or not dice.any():
        return {}
    residuals = dice - design @ np.linalg.lstsq(design, dice, rcond=None)[0]
    noise = residuals @ residuals / freedom
    to_weights = np.linalg.solve(design.T @ design + RIDGE * np.eye(design.shape[1]), design.T)
    effects, start = {}, 0
    for key, columns in terms.items():
        own = to_weights[start : start + columns.shape[1]]
        start += columns.shape[1]
        # A curve also fits some of the noise, even for a setting that does nothing.
        by_chance = noise * np.sum((columns.T @ columns) * (own @ own.T))
        effects[key] = max(0.0, np.sum((columns @ (own @ dice)) ** 2) - by_chance)
    total = max(dice @ dice, sum(effects.values()))
    return {key: float(effect / total) for key, effect in effects.items()}


def _centred(values: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Less the mean of each one's fold."""
    means = {fold: values[folds == fold].mean(0) for fold in set(folds)}
    return values - np.array([means[fold] for fold in folds])


def _terms(values: Sequence[object], limits: Range | None) -> np.ndarray:
    """Standardised columns: a parabola's for a range, and else one for each value."""
    if limits:
        places = np.array([limits.share(float(str(value))) for value in values])
        columns = np.stack([places, (places - places.mean()) ** 2], 1)
    else:
        columns = np.array([[value == each for each in unique(values)] for value in values], float)
    return (columns - columns.mean(0)) / columns.std(0).clip(1e-9)
