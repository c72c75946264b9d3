"""What the choice of a resolution rests on: the scans' sizes, and their classes' widths."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from capsbench.data.cases import Case, Cases

# A class's width is that of its thinner cases, but not of the very thinnest.
THIN_QUANTILE = 0.25


class Measurements(NamedTuple):
    """Lengths are in mm, or in pixels for data without a spacing."""

    spacings: np.ndarray
    """(cases, axes)."""
    extents: np.ndarray
    """(cases, axes)."""
    widths: np.ndarray
    """(classes, axes): the mean length of a class's runs along an axis; infinite if absent."""


@lru_cache(maxsize=256)
def measure(cases: Cases) -> Measurements:
    spacings = np.array(
        [case.geometry.spacing or (1.0,) * len(case.geometry.shape) for case in cases]
    )
    shapes = np.array([case.geometry.shape for case in cases])
    pixels, runs = map(np.array, zip(*map(_class_counts, cases), strict=True))
    widths = []
    for number in range(pixels.shape[1]):
        holds = pixels[:, number] > 0
        lengths = pixels[holds, number, None] / runs[holds, number] * spacings[holds]
        widths.append(
            np.quantile(lengths, THIN_QUANTILE, 0) if holds.any() else np.inf + spacings[0]
        )
    return Measurements(spacings, shapes * spacings, np.array(widths))


def _class_counts(case: Case) -> tuple[list[int], list[tuple[int, ...]]]:
    """For each class but the background: its pixels, and its runs along each axis."""
    survey, classes = case.survey, case.labelling.values[1:]
    pixels = dict(zip(survey.values, survey.counts, strict=True))
    runs = dict(zip(survey.values, zip(*survey.runs, strict=True), strict=True))
    none = (0,) * len(survey.runs)
    return [pixels.get(value, 0) for value in classes], [runs.get(value, none) for value in classes]
