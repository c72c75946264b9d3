"""The best Dice that is still possible, once masks have been resampled to a coarse grid."""

import numpy as np

from capsbench.data.cases import Case, Cases
from capsbench.geometry import bounding_box, dice
from capsbench.planning.measuring import measure
from capsbench.preparation.sampling import Sampling

# Only a class that is narrower than this on the new grid is tried, and on only a few cases.
SAFE_WIDTH, CASES_TRIED = 3, 5
LOST_BELOW = 0.9


def lost_classes(cases: Cases, sampling: Sampling) -> dict[int, float]:
    """For the classes that the grid cannot hold, by number, the Dice of their own true masks."""
    facts, axes = measure(cases), len(cases[0].geometry.shape)
    shapes = np.array([sampling.shape_for(case.geometry)[-axes:] for case in cases])
    sizes = np.median(facts.extents / shapes, 0)
    is_coarser = sizes > 1.01 * np.median(facts.spacings, 0)
    ceilings = {}
    for number, widths in enumerate(facts.widths, start=1):
        if (is_coarser & (widths < SAFE_WIDTH * sizes)).any():
            value = cases[0].labelling.values[number]
            holders = [case for case in cases if value in case.survey.values][:CASES_TRIED]
            ceilings[number] = float(
                np.mean([_best_dice(each, number, sampling) for each in holders])
            )
    return {number: best for number, best in ceilings.items() if best < LOST_BELOW}


def _best_dice(case: Case, number: int, sampling: Sampling) -> float:
    region = case.read_mask() == number
    shape, box = sampling.shape_for(case.geometry)[-region.ndim :], bounding_box(region)
    shares = region[box].astype(np.float32)
    for old, new, part in zip(region.shape, shape, box, strict=True):
        there_and_back = _resizing(new, old) @ _resizing(old, new)[:, part]
        # Each product moves the axis that it has resized to the end.
        shares = np.tensordot(shares, there_and_back, (0, 1))
    return dice(shares > 0.5, region)


def _resizing(old: int, new: int) -> np.ndarray:
    """The matrix (new, old) of linear resizing, which smooths where it shrinks."""
    distances = np.abs(np.arange(old) + 0.5 - (np.arange(new)[:, None] + 0.5) * old / new)
    weights = np.maximum(0, 1 - distances / max(1, old / new))
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)
