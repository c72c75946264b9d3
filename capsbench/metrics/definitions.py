"""The registry of metrics: how each is computed, printed and ranked. See docs/reference/method.md.

A new entry in `METRICS` is scored from the stored masks, and reaches every table and report.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from capsbench.data.cases import Labelling
from capsbench.geometry import RegionPair, Spacing, union, without_ignored
from capsbench.ivus import measures as ivus

# Raise this when a metric's definition changes.
METRICS_VERSION = 5
DEFAULT_METRICS = ("dice", "hd", "ahd")
TOLERATED_PIXELS = 2


Classes = tuple[int, ...]
"""What is scored: the number of one class, or those of a region's classes."""


class MaskPair:
    """A frame's or volume's predicted and true class numbers."""

    def __init__(
        self, predicted: np.ndarray, true: np.ndarray, spacing: Spacing, labelling: Labelling
    ) -> None:
        self._masks = without_ignored(predicted, true, labelling.classes)
        self._ignored = true == labelling.classes if true.max() == labelling.classes else None
        self._spacing, self._tolerance = spacing, labelling.surface_tolerance
        self.lumen = (labelling.lumen,) if labelling.lumen else ()
        self._regions: dict[Classes, RegionPair] = {}

    def region(self, classes: Classes) -> RegionPair:
        if classes not in self._regions:
            # Only the lumen is asked for again, and many large regions would fill the memory.
            self._regions = {k: pair for k, pair in self._regions.items() if k == self.lumen}
            self._regions[classes] = self._pair(*(union(mask, classes) for mask in self._masks))
        return self._regions[classes]

    @cached_property
    def vessel(self) -> RegionPair:
        return self._pair(*map(ivus.vessel, self._masks))

    def _pair(self, predicted: np.ndarray, true: np.ndarray) -> RegionPair:
        usual = TOLERATED_PIXELS * min(self._spacing)
        tolerance = usual if self._tolerance is None else self._tolerance
        return RegionPair(predicted, true, self._spacing, tolerance, self._ignored)


RegionScore = Callable[[RegionPair], float | None]
Score = Callable[[MaskPair, Classes], float | None]


class Metric(NamedTuple):
    title: str
    score: Score
    """None leaves the frame out of the means."""
    meaning: str = ""
    is_distance: bool = False
    higher_is_better: bool = False
    needs_ivus: bool = False
    measures_vessel: bool = False
    """Whether the value that is stored under the wall is the whole vessel's."""

    def subjects(self, classes: Sequence[str]) -> dict[str, str]:
        """By class, what its value measures, where that is not the class itself."""
        if self.measures_vessel and (lumen := ivus.lumen_number(classes)):
            return {name: ivus.VESSEL for name in classes if name != classes[lumen - 1]}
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


def _of_edges(score: RegionScore) -> RegionScore:
    """A region that ignored pixels surround has no boundary, and no such score."""
    return lambda pair: score(pair) if pair.has_edges else None


def overlap(title: str, score: RegionScore, meaning: str = "") -> Metric:
    """A metric from 0 to 1, where a miss gets 0."""
    scored = _unless_empty(score, lambda pair: 0.0)
    return Metric(title, _of_class(scored), meaning, higher_is_better=True)


def distance(title: str, score: RegionScore, meaning: str) -> Metric:
    """A metric in millimetres or pixels, where a miss gets the image's diagonal."""
    scored = _unless_empty(score, lambda pair: pair.diagonal)
    return Metric(title, _of_class(scored), meaning, is_distance=True)


def _of_class(score: RegionScore) -> Score:
    return lambda masks, classes: score(masks.region(classes))


def _of_lumen_and_vessel(title: str, score: RegionScore, meaning: str, **kind: bool) -> Metric:
    def scored(masks: MaskPair, classes: Classes) -> float | None:
        return score(masks.region(classes) if classes == masks.lumen else masks.vessel)

    meaning += " of the lumen and of the vessel, which is the lumen and the wall together"
    return Metric(title, scored, meaning, needs_ivus=True, measures_vessel=True, **kind)


def _of_wall(score: Callable[[RegionPair, RegionPair, RegionPair], float | None]) -> Score:
    """`score` gets the wall, the lumen and the vessel."""
    return lambda masks, classes: (
        score(masks.region(classes), masks.region(masks.lumen), masks.vessel)
        if masks.lumen and classes != masks.lumen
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
        _of_edges(lambda pair: max(np.percentile(each, 95) for each in pair.between_edges)),
        "the 95th-percentile distance between boundaries",
    ),
    "assd": distance(
        "ASSD",
        _of_edges(lambda pair: np.concatenate(pair.between_edges).mean()),
        "the mean distance between boundaries",
    ),
    "nsd": overlap(
        "NSD",
        _of_edges(_surface_dice),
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
        _unless_empty(_of_edges(_contour_distance), lambda pair: pair.diagonal),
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


def score_class(
    masks: MaskPair, classes: Classes, is_region: bool = False
) -> dict[str, float | None]:
    """Every metric that the data allows."""
    return {
        name: metric.score(masks, classes)
        for name, metric in METRICS.items()
        if not metric.needs_ivus or (masks.lumen and not is_region)
    }
