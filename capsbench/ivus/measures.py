"""The challenge's measures, which speak of the lumen and of the whole vessel."""

import re
from collections.abc import Iterable

import numpy as np

from capsbench.geometry import RegionPair, filled

VESSEL = "vessel"


def lumen_number(classes: Iterable[str]) -> int | None:
    """The lumen's class number, if the classes are `lumen` and a wall, plaque or media."""
    names = [name.lower() for name in classes]
    if len(names) == 2 and "lumen" in names and re.search("wall|plaque|media", " ".join(names)):
        return names.index("lumen") + 1
    return None


def vessel(mask: np.ndarray) -> np.ndarray:
    """The lumen and the wall together, with their holes."""
    return filled(mask > 0)


def area_difference(regions: RegionPair) -> float | None:
    """The difference in area as a share of the true area. A miss gets the maximum."""
    predicted, true = regions.areas
    if not true:
        return None
    return abs(predicted - true) / true if predicted else max(1, regions.true.size / true - 1)


def plaque_burden(lumen_area: float, vessel_area: float) -> float | None:
    """The share of the vessel that is not lumen; None unless both parts are there."""
    return 1 - lumen_area / vessel_area if 0 < lumen_area < vessel_area else None


def plaque_burden_error(lumens: RegionPair, vessels: RegionPair) -> float | None:
    predicted, true = map(plaque_burden, lumens.areas, vessels.areas)
    if true is None:
        return None
    return 1.0 if predicted is None else abs(predicted - true)


def encloses(walls: RegionPair, lumens: RegionPair, vessels: RegionPair) -> float | None:
    """1 if there is a predicted lumen, and no path leads from it to the edge past the wall."""
    if plaque_burden(lumens.areas[1], vessels.areas[1]) is None:
        return None
    return float(lumens.areas[0] > 0 and filled(walls.predicted)[lumens.predicted].all())
