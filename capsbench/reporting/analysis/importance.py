"""How much each tuned setting mattered to the validation Dice."""

from collections.abc import Sequence

import numpy as np

from capsbench.reporting.grouping import grouped, unique
from capsbench.store.plan import Comparison, Range, Tried

# It keeps a fit to few candidates from explaining their noise.
RIDGE = 0.5


def scored_candidates(cell: Comparison, method: str) -> list[Tried]:
    return [each for each in cell.tried if each.method == method and each.first_dice is not None]


def importances(cell: Comparison, method: str) -> dict[str, float]:
    """Each setting's share of the variance within folds, by a fit of one curve for each.

    All candidates are taken at the same length of training. Empty if they are too few to tell.
    """
    folds = grouped(scored_candidates(cell, method), lambda each: each.fold).values()
    tried = [each for fold in folds for each in fold]
    if not tried:
        return {}
    scores = [np.array([each.first_dice for each in fold]) for fold in folds]
    dice, ranges = (
        np.concatenate([fold - fold.mean() for fold in scores]),
        cell.methods[method].searched,
    )
    terms = {
        key: _terms([t.values[key] for t in tried], ranges.get(key)) for key in tried[0].values
    }
    design = np.hstack(list(terms.values()))
    if len({each.name for each in tried}) <= len(terms) + 1 or not dice.var():
        return {}
    weights = np.linalg.solve(design.T @ design + RIDGE * np.eye(design.shape[1]), design.T @ dice)
    parts = np.split(weights, np.cumsum([each.shape[1] for each in terms.values()])[:-1])
    effects = np.array(
        [(each @ part).var() for each, part in zip(terms.values(), parts, strict=True)]
    )
    return dict(zip(terms, (effects / max(dice.var(), effects.sum())).tolist(), strict=True))


def _terms(values: Sequence[object], limits: Range | None) -> np.ndarray:
    """Standardised columns: a parabola's for a range, and else one for each value."""
    if limits:
        places = np.array([limits.share(float(str(value))) for value in values])
        columns = np.stack([places, (places - places.mean()) ** 2], 1)
    else:
        columns = np.array([[value == each for each in unique(values)] for value in values], float)
    return (columns - columns.mean(0)) / columns.std(0).clip(1e-9)
