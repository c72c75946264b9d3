"""How many more draws or test patients would settle a comparison, if its difference stays."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from capsbench.reporting.analysis.statistics import LEVEL, Spread
from capsbench.reporting.analysis.study import Score
from capsbench.reporting.grouping import grouped
from capsbench.reporting.wording import FOLD_NOUNS, joined

GROWTHS = 1.1 ** np.arange(1, 50)
# More of one kind alone is advised only up to this many times as much.
MOST_OF_ONE = 8


class Need(NamedTuple):
    """0 where there are enough already."""

    folds: int = 0
    patients: int = 0


def need(score: Score, tested_once: bool) -> Need | None:
    """Find how many folds or patients would give a verdict. None if 100 times as many would not."""
    folds, patients = score["shared_folds"], score["patients"]
    spread = Spread(*(score[key] for key in Spread._fields))._replace(folds=folds)
    size, margin = abs(score["difference"]), score["equivalence_margin"] or 0

    def least_growth(grown: Spread, limit: float = math.inf) -> float | None:
        decides = (grown.margin(LEVEL / score["family"]) < size) | (grown.margin() + size < margin)
        return min(GROWTHS[decides & (limit >= GROWTHS)], default=None)

    more_patients = spread.grown(1, GROWTHS)
    if tested_once:
        growth = least_growth(more_patients._replace(fold_variance=spread.fold_variance / GROWTHS))
        return Need(patients=math.ceil(growth * patients)) if growth else None
    if growth := least_growth(spread.grown(GROWTHS, 1), MOST_OF_ONE):
        return Need(folds=math.ceil(growth * folds))
    if growth := least_growth(more_patients, MOST_OF_ONE):
        return Need(patients=math.ceil(growth * patients))
    growth = least_growth(spread.grown(GROWTHS, GROWTHS)._replace(overlap=np.zeros(1)))
    return Need(math.ceil(growth * folds), math.ceil(growth * patients)) if growth else None


def advice(unclear: Sequence[Score], design: str) -> str:
    """For each kind of remedy, what would settle half of the comparisons that need it."""
    noun = "draw" if design == "folds" else FOLD_NOUNS[design]
    needs = filter(None, (need(score, design == "cross_validation") for score in unclear))
    remedies = []
    for alike in grouped(needs, lambda each: (each.folds > 0, each.patients > 0)).values():
        folds, patients = sorted(alike)[len(alike) // 2]
        count = sum(each.folds <= folds and each.patients <= patients for each in alike)
        which = "them" if count > 1 else "it"
        if count < len(unclear):
            which = f"{count:,} of them"
        more = joined(_roughly(folds, noun), _roughly(patients, "test patient"), separator=" and ")
        remedies.append(f"about {more} would give a verdict for {which}")
    outlook = "; ".join(remedies) or "not even a hundred times as many would give a verdict"
    return (
        f"The study has {unclear[0]['shared_folds']} {FOLD_NOUNS[design]}s and "
        f"{unclear[0]['patients']:,} test patients. If the differences stay as they are, {outlook}."
    )


def _roughly(count: int, noun: str) -> str:
    return f"{float(f'{count:.2g}'):,.0f} {noun}s" if count else ""
