"""How far a design's training sets overlap, which widens its intervals."""

from itertools import combinations
from statistics import fmean
from typing import NamedTuple

from capsbench.store.plan import Comparison, Plan

# Draws that share more than this are folds of one pool.
MOST_SHARED = 0.8
MOST_COMPARED = 30


class Design(NamedTuple):
    kind: str
    """The design that the intervals are true to."""
    planned_folds: int
    overlap: float
    tested_once: bool


def shared_training(plan: Plan, cell: Comparison) -> float:
    """The mean share of its training patients that one fold has in common with another."""
    splits = list({t.fold: t.split for t in cell.trials if t.evaluation}.values())[:MOST_COMPARED]
    pools = [set(plan.splits[number].train.values()) for number in splits]
    shares = [len(a & b) / (len(a) * len(b)) ** 0.5 for a, b in combinations(pools, 2)]
    return fmean(shares) if shares else 0


def overlap(design: str, folds: int, shared: float) -> float:
    """What training sets that share patients add to the variance; see `Spread.overlap`."""
    if design == "cross_validation":
        # Nadeau and Bengio (2003): the ratio of test patients to the others.
        return 1 / max(1, folds - 1)
    # The last factor allows for some pairs of draws sharing more than others.
    return shared / (1 - shared) * folds / max(1, folds - 1) if design == "draws" else 0.0


def cell_design(plan: Plan, cell: Comparison) -> Design:
    shared = shared_training(plan, cell) if cell.design == "draws" else 0
    kind = cell.design if shared <= MOST_SHARED else "folds"
    folds = {trial.fold for trial in cell.trials}
    widening = overlap(kind, 1 + max(folds), shared)
    return Design(kind, len(folds), widening, tested_once=kind == "cross_validation")
