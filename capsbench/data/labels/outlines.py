"""Tell outlines from regions, and fill them."""

import math
from pathlib import Path

import numpy as np

from capsbench.errors import InputError
from capsbench.geometry import bounding_box, filled
from capsbench.ivus.contours import fill_contour

# A line is at most this many pixels thick, or else encloses far more than its own area.
THICKEST_LINE, LEAST_GAIN, GAIN_OF_ANY_LINE = 6, 2, 8
# As a share of the outline's extent.
WIDEST_GAP, WIDEST_GAP_SEEN = 0.1, 0.25
SMALLEST_OUTLINE = 50
LEAST_DRAWN, LEAST_DIVIDING = 0.7, 0.8
COARSE_SIDE = 128


def is_hollow(region: np.ndarray) -> bool:
    """Whether a region is only lines around empty space, perhaps with gaps."""
    if not (area := np.count_nonzero(region)):
        return False
    boxed = region[bounding_box(region)]
    if LEAST_GAIN * area > boxed.size:
        return False
    gain = float(np.count_nonzero(filled(boxed)) / area)
    if gain < GAIN_OF_ANY_LINE and not _is_thin(boxed):
        return False
    return _divides(boxed) if gain >= LEAST_GAIN else _nearly_encloses(region)


def _divides(lines: np.ndarray) -> bool:
    """Whether most of the lines run between two spaces. A branch has one space on both sides."""
    from scipy.ndimage import label, maximum_filter, minimum_filter

    lines = np.pad(lines, 1)
    spaces, count = label(~lines)
    # Twice the area over the length of the edges is the lines' thickness.
    edges = sum(np.count_nonzero(np.diff(lines, axis=axis)) for axis in (0, 1))
    window = 2 * math.ceil(3 * np.count_nonzero(lines) / edges) + 1
    highest = maximum_filter(spaces, window)
    lowest = minimum_filter(np.where(lines, count + 1, spaces), window)
    return bool((highest != lowest)[lines].mean() > LEAST_DIVIDING)


def _is_thin(region: np.ndarray) -> bool:
    from scipy.ndimage import binary_erosion

    thickest = max(THICKEST_LINE, max(region.shape) // (4 * GAIN_OF_ANY_LINE))
    return binary_erosion(region, iterations=thickest // 2).sum() < 0.1 * region.sum()


def _nearly_encloses(lines: np.ndarray) -> bool:
    """Whether the lines are an outline with gaps, rather than branches or specks."""
    from scipy.ndimage import binary_dilation, binary_erosion

    # A coarse copy is quick to close, and keeps every line.
    step = max(1, max(lines[bounding_box(lines)].shape) // COARSE_SIDE)
    for axis, size in enumerate(lines.shape):
        lines = np.logical_or.reduceat(lines, np.arange(0, size, step), axis)
    whole = _closed(lines, WIDEST_GAP_SEEN)
    if whole is None or whole.sum() < LEAST_GAIN * lines.sum():
        return False
    rim = whole & ~binary_erosion(whole, border_value=1)
    return bool(rim.any() and binary_dilation(lines)[rim].mean() > LEAST_DRAWN)


def fill_outlines(path: Path, mask: np.ndarray, ignored: int | None) -> np.ndarray:
    """Fill each value's outlines. Where they are nested, the inner one wins."""
    result, regions = mask.copy(), {}
    for value in set(np.unique(mask).tolist()) - {0, ignored}:
        if (region := _closed(mask == value)) is None:
            raise InputError(
                f"{path}: its outline has too wide a gap to be closed; close it, or leave its "
                "image out"
            )
        if _is_nested(mask == value, region):
            raise InputError(
                f"{path}: has an outline within another of the same value, which filling would "
                "lose; give each its own value"
            )
        regions[value] = region
    for value in sorted(regions, key=lambda value: -np.count_nonzero(regions[value])):
        result[regions[value] & (mask == 0)] = value
    return result


def _is_nested(lines: np.ndarray, region: np.ndarray) -> bool:
    from scipy.ndimage import binary_erosion, binary_propagation

    lines, region = (each[bounding_box(region)] for each in (lines, region))
    rim = lines & ~binary_erosion(region, iterations=2)
    return is_hollow(lines & ~binary_propagation(rim, np.ones((3, 3)), lines))


def _hull(region: np.ndarray) -> np.ndarray:
    from scipy.spatial import ConvexHull

    points = np.argwhere(region)[:, ::-1] + 1.0
    if len(points) < 4:
        return region
    # Joggling lets points on one line have a hull too.
    return fill_contour(points[ConvexHull(points, qhull_options="QJ").vertices], region.shape)


def _has_open_line(region: np.ndarray) -> bool:
    from scipy.ndimage import find_objects, label

    parts = label(region, np.ones((3, 3)))[0]
    pieces = [parts[box] == number for number, box in enumerate(find_objects(parts), start=1)]
    # Dashes are each straight, and only curve together.
    for piece in [*pieces, *[region[bounding_box(region)]] * (len(pieces) > 4)]:
        least = max(LEAST_GAIN * int(piece.sum()), SMALLEST_OUTLINE)
        if piece.size > least and _is_thin(piece) and _hull(piece).sum() > least:
            return True
    return False


def _closed(outline: np.ndarray, gap: float = WIDEST_GAP) -> np.ndarray | None:
    """Fill an outline, bridging gaps and closing it along the image's edge. None on failure."""
    from scipy.ndimage import distance_transform_edt, label

    region = filled(outline)
    if not _has_open_line(region):
        return region
    hull, distance = _hull(outline), distance_transform_edt(~region)
    box = bounding_box(outline)
    widest = max(4, gap * max(outline[box].shape))
    for radius in [0, *np.geomspace(1, widest / 2 + 1, 6)]:
        parts, count = label(distance > radius)
        sizes, within = (
            np.bincount(each, minlength=count + 1) for each in (parts.ravel(), parts[hull])
        )
        boxed = np.bincount(parts[box].ravel(), minlength=count + 1)
        is_inside = (within > 0.5 * sizes) & (boxed > 0.95 * sizes)
        is_inside[0] = False
        if count > 1 and is_inside.any():
            grown = distance_transform_edt(~is_inside[parts]) <= radius + 1
            if not _has_open_line(whole := filled(region | (grown & (hull | is_inside[parts])))):
                return whole
    return None
