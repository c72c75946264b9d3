"""How many more draws or test patients would settle a comparison, if its difference stays."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from capsbench.reporting.analysis.statistics import LEVEL, Spread
from capsbench.reporting.analysis.study import Analysis, Score
from capsbench.reporting.wording import FOLD_NOUNS, at_settings, counted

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


def advice(analysis: Analysis, unclear: Sequence[Score]) -> str:
    """What to change in the study, for the comparison that is nearest to a verdict."""
    design, first = analysis.cells[unclear[0]["cell"]].design, unclear[0]
    needs = [(n, score) for score in unclear if (n := need(score, design == "cross_validation"))]
    if not needs:
        return (
            f"If the differences stay as they are, not even a hundred times the study's "
            f"{first['patients']:,} test patients would give a verdict."
        )
    wanted, score = min(needs, key=lambda pair: _growth(*pair))
    changes = []
    if wanted.folds:
        now = counted(score["shared_folds"], FOLD_NOUNS[design])
        trials = analysis.cells[score["cell"]].trials
        pool = len(set(analysis.plan.splits[trials[-1].split].train.values()))
        # Each fold validates on patients of its own.
        key = (
            "draws" if design == "draws" or (design == "folds" and wanted.folds > pool) else "folds"
        )
        changes.append(f"split.{key} at about {_roughly(wanted.folds)} (now {now})")
    if wanted.patients:
        is_chosen = design != "cross_validation" and not analysis.cells[score["cell"]].further_test
        where = "split.test" if is_chosen else "the data"
        count = _roughly(wanted.patients)
        changes.append(f"about {count} patients in {where} (now {score['patients']:,})")
    base = analysis.name(score["cell"], score["baseline"])
    return (
        f"If its difference stays as it is, {score['name']} against {base} on {score['subject']}"
        f"{at_settings([score['setting']])} would get a verdict with {' and '.join(changes)}."
    )


def _growth(wanted: Need, score: Score) -> float:
    return max(1, wanted.folds / score["shared_folds"]) * max(
        1, wanted.patients / score["patients"]
    )


def _roughly(count: int) -> str:
    return f"{float(f'{count:.2g}'):,.0f}"
