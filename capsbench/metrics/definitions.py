"""The registry of metrics: how each is computed, printed and ranked. See docs/reference/method.md.

A new entry in `METRICS` is scored from the stored masks, and reaches every table and report.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from capsbench.geometry import RegionPair, Spacing
from capsbench.ivus import measures as ivus

# Raise this when a metric's definition changes.
METRICS_VERSION = 3
DEFAULT_METRICS = ("dice", "hd", "ahd")
TOLERATED_PIXELS = 2
VESSEL = "vessel"


class MaskPair:
    """A frame's or volume's predicted and true class numbers. `lumen` is that class's in IVUS."""

    def __init__(
        self,
        predicted: np.ndarray,
        true: np.ndarray,
        spacing: Spacing,
        lumen: int | None = None,
        tolerance: float | None = None,
    ) -> None:
        self._masks, self._spacing, self.lumen = (predicted, true), spacing, lumen
        self._tolerance = TOLERATED_PIXELS * min(spacing) if tolerance is None else tolerance
        self._regions: dict[int, RegionPair] = {}

    def region(self, label: int) -> RegionPair:
        if label not in self._regions:
            # Only the lumen is asked for again, and many large regions would fill the memory.
            self._regions = {k: pair for k, pair in self._regions.items() if k == self.lumen}
            predicted, true = (mask == label for mask in self._masks)
            self._regions[label] = RegionPair(predicted, true, self._spacing, self._tolerance)
        return self._regions[label]

    @cached_property
    def vessel(self) -> RegionPair:
        predicted, true = map(ivus.vessel, self._masks)
        return RegionPair(predicted, true, self._spacing)


RegionScore = Callable[[RegionPair], float | None]
Score = Callable[[MaskPair, int], float | None]


class Metric(NamedTuple):
    title: str
    score: Score
    """Of one class, by its number. None leaves the frame out of the means."""
    meaning: str = ""
    is_distance: bool = False
    higher_is_better: bool = False
    needs_ivus: bool = False
    measures_vessel: bool = False
    """Whether the value that is stored under the wall is the whole vessel's."""

    def subjects(self, classes: Sequence[str]) -> dict[str, str]:
        """By class, what its value measures, where that is not the class itself."""
        if self.measures_vessel and (lumen := ivus.lumen_number(classes)):
            return {name: VESSEL for name in classes if name != classes[lumen - 1]}
        return {}

    def heading(self, unit: str) -> str:
        return f"{self.title} {unit if self.is_distance else '%'}"

    def difference_unit(self, unit: str) -> str:
        return unit if self.is_distance else "points"

    @property
    def scale(self) -> int:
        return 1 if self.is_distance else 100

    def number(self, value: float, unit: str, sign: str = "") -> str:
        decimals = 3 if self.is_distance and unit == "mm" else 2
        return f"{self.scale * value:{sign}z.{decimals}f}"

    def mean_and_sd(self, mean: float | None, sd: float | None, unit: str) -> str:
        return " ± ".join(self.number(v, unit) for v in (mean, sd) if v is not None) or "-"


def _unless_empty(score: RegionScore, missed: RegionScore) -> RegionScore:
    """Two empty regions have no score, and one gets `missed`."""

    def scored(pair: RegionPair) -> float | None:
        if pair.missed:
            return missed(pair)
        return score(pair) if all(pair.areas) else None

    return scored


def overlap(title: str, score: RegionScore, meaning: str = "") -> Metric:
    """A metric from 0 to 1, where a miss gets 0."""
    scored = _unless_empty(score, lambda pair: 0.0)
    return Metric(title, _of_class(scored), meaning, higher_is_better=True)


def distance(title: str, score: RegionScore, meaning: str) -> Metric:
    """A metric in millimetres or pixels, where a miss gets the image's diagonal."""
    scored = _unless_empty(score, lambda pair: pair.diagonal)
    return Metric(title, _of_class(scored), meaning, is_distance=True)


def _of_class(score: RegionScore) -> Score:
    return lambda masks, label: score(masks.region(label))


def _of_lumen_and_vessel(title: str, score: RegionScore, meaning: str, **kind: bool) -> Metric:
    def scored(masks: MaskPair, label: int) -> float | None:
        return score(masks.region(label) if label == masks.lumen else masks.vessel)

    meaning += " of the lumen and of the vessel, which is the lumen and the wall together"
    return Metric(title, scored, meaning, needs_ivus=True, measures_vessel=True, **kind)


def _of_wall(score: Callable[[RegionPair, RegionPair, RegionPair], float | None]) -> Score:
    """`score` gets the wall, the lumen and the vessel."""
    return lambda masks, label: (
        score(masks.region(label), masks.region(masks.lumen), masks.vessel)
        if masks.lumen and label != masks.lumen
        else None
    )


def _jaccard(pair: RegionPair) -> float:
    return pair.shared_area / (sum(pair.areas) - pair.shared_area)


def _surface_dice(pair: RegionPair) -> float:
    # A distance of just the tolerance counts, however it was rounded.
    return float(np.mean(np.concatenate(pair.between_edges) <= pair.tolerance * (1 + 1e-9)))


def _contour_distance(pair: RegionPair) -> float:
    return max(distances.max() for distances in pair.between_edges)


METRICS = {
    "dice": overlap("Dice", lambda pair: 2 * pair.shared_area / sum(pair.areas)),
    "jaccard": overlap("Jaccard", _jaccard),
    "hd": distance(
        "HD",
        lambda pair: max(distances.max(initial=0) for distances in pair.outside),
        "the Hausdorff distance between filled regions",
    ),
    "ahd": distance(
        "AHD",
        lambda pair: max(d.sum() / n for d, n in zip(pair.outside, pair.areas, strict=True)),
        "the average Hausdorff distance between filled regions",
    ),
    "hd95": distance(
        "HD95",
        lambda pair: max(np.percentile(distances, 95) for distances in pair.between_edges),
        "the 95th-percentile distance between boundaries",
    ),
    "assd": distance(
        "ASSD",
        lambda pair: np.concatenate(pair.between_edges).mean(),
        "the mean distance between boundaries",
    ),
    "nsd": overlap(
        "NSD",
        _surface_dice,
        "normalised surface Dice: the share of both boundaries within a tolerance of the other",
    ),
    "ivus_jaccard": _of_lumen_and_vessel(
        "IVUS Jaccard",
        _unless_empty(_jaccard, lambda pair: 0.0),
        "the overlap",
        higher_is_better=True,
    ),
    "ivus_hd": _of_lumen_and_vessel(
        "IVUS HD",
        _unless_empty(_contour_distance, lambda pair: pair.diagonal),
        "the Hausdorff distance between contours",
        is_distance=True,
    ),
    "ivus_area_difference": _of_lumen_and_vessel(
        "Area difference", ivus.area_difference, "relative to the true area"
    ),
    "plaque_burden_error": Metric(
        "Plaque burden error",
        _of_wall(lambda _, lumen, vessel: ivus.plaque_burden_error(lumen, vessel)),
        "in percentage points",
        needs_ivus=True,
    ),
    "encloses_lumen": Metric(
        "Enclosure",
        _of_wall(ivus.encloses),
        "the share of frames whose wall encloses the lumen",
        higher_is_better=True,
        needs_ivus=True,
    ),
}


def metric_names(needs_ivus: bool) -> list[str]:
    return [name for name, metric in METRICS.items() if metric.needs_ivus == needs_ivus]


def score_class(masks: MaskPair, label: int) -> dict[str, float | None]:
    """Every metric that the data allows."""
    return {
        name: metric.score(masks, label)
        for name, metric in METRICS.items()
        if masks.lumen or not metric.needs_ivus
    }
