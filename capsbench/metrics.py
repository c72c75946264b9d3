"""Overlap and distances between a predicted and a true region. docs/method.md defines them."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import distance_transform_edt, label


class Scores(NamedTuple):
    """All are None when both regions are empty. `missed` says that exactly one is."""

    dice: float | None = None
    jaccard: float | None = None
    hd: float | None = None
    ahd: float | None = None
    hd95: float | None = None
    assd: float | None = None
    missed: bool = False
    contour_hd: float | None = None


def score_region(
    predicted: np.ndarray, true: np.ndarray, spacing: tuple[float, float] = (1, 1)
) -> Scores:
    """Score two boolean masks. `spacing` is the distance between rows, then between columns."""
    areas = np.count_nonzero(predicted), np.count_nonzero(true)
    if not any(areas):
        return Scores()
    if not all(areas):
        diagonal = float(np.hypot(*np.multiply(true.shape, spacing)))
        return Scores(0.0, 0.0, diagonal, diagonal, diagonal, diagonal, True, diagonal)

    box = _bounding_box(predicted | true)
    regions = predicted[box], true[box]
    edges = [_boundary(region) for region in regions]
    outside, between_edges = [], []
    for one, other in ((0, 1), (1, 0)):
        # From outside a region, its nearest pixel is on its boundary: one transform serves both.
        nearest = distance_transform_edt(
            ~edges[other], spacing, return_distances=False, return_indices=True
        )
        outside.append(_distances(regions[one] & ~regions[other], nearest, spacing))
        between_edges.append(_distances(edges[one], nearest, spacing))

    shared = areas[0] - len(outside[0])
    return Scores(
        dice=float(2 * shared / sum(areas)),
        jaccard=float(shared / (sum(areas) - shared)),
        hd=float(max(distances.max(initial=0) for distances in outside)),
        ahd=float(max(d.sum() / area for d, area in zip(outside, areas, strict=True))),
        hd95=float(max(np.percentile(distances, 95) for distances in between_edges)),
        assd=float(np.concatenate(between_edges).mean()),
        contour_hd=float(max(distances.max() for distances in between_edges)),
    )


def area_difference(predicted: np.ndarray, true: np.ndarray) -> float | None:
    """As a share of the true area. A miss gets the most that any prediction could."""
    found, wanted = np.count_nonzero(predicted), np.count_nonzero(true)
    if not wanted:
        return None
    return float(abs(found - wanted) / wanted if found else max(1, true.size / wanted - 1))


def filled(region: np.ndarray) -> np.ndarray:
    """The region with its holes."""
    whole = region.copy()
    if region.any():
        box = _bounding_box(region)
        parts = label(np.pad(~region[box], 1, constant_values=True))[0]
        whole[box] = (parts != parts[0, 0])[1:-1, 1:-1]
    return whole


def plaque_burden(lumen: np.ndarray, vessel: np.ndarray) -> float | None:
    """The share of the vessel that is not lumen; None unless both parts are there."""
    inner, outer = np.count_nonzero(lumen), np.count_nonzero(vessel)
    return float(1 - inner / outer) if 0 < inner < outer else None


def encloses(wall: np.ndarray, lumen: np.ndarray) -> bool:
    """Whether there is a lumen, and no path leads from it to the image's edge past the wall."""
    return bool(lumen.any() and filled(wall)[lumen].all())


def _bounding_box(mask: np.ndarray) -> tuple[slice, slice]:
    rows, columns = np.flatnonzero(mask.any(1)), np.flatnonzero(mask.any(0))
    return slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)


def _boundary(region: np.ndarray) -> np.ndarray:
    """The pixels with one of their four neighbours outside the region or the image."""
    edge = region.copy()
    edge[1:-1, 1:-1] &= ~(
        region[:-2, 1:-1] & region[2:, 1:-1] & region[1:-1, :-2] & region[1:-1, 2:]
    )
    return edge


def _distances(pixels: np.ndarray, nearest: np.ndarray, spacing: tuple[float, float]) -> np.ndarray:
    flat = np.flatnonzero(pixels)
    rows, columns = np.divmod(flat, pixels.shape[1])
    down, along = nearest[0].ravel()[flat] - rows, nearest[1].ravel()[flat] - columns
    return np.sqrt((down * spacing[0]) ** 2 + (along * spacing[1]) ** 2)
