"""Sizes of regions in two or three dimensions, and distances between them."""

import math
from collections.abc import Sequence
from functools import cached_property, reduce
from itertools import product

import numpy as np

PIXELS_AT_ONCE = 2**20

Spacing = tuple[float, ...]
"""The distance between a volume's slices, if it is one, then between rows and between columns."""


class RegionPair:
    """A predicted and a true region as boolean masks. Each pair of values is in that order."""

    def __init__(
        self,
        predicted: np.ndarray,
        true: np.ndarray,
        spacing: Spacing = (1, 1),
        tolerance: float = 0,
        ignored: np.ndarray | None = None,
    ) -> None:
        """Where a region meets `ignored` pixels, it may go on, so it has no boundary there."""
        self._ignored = ignored
        self.predicted, self.true, self.spacing = predicted, true, spacing
        self.tolerance = tolerance
        """Boundaries this near count as one."""
        self.areas = int(np.count_nonzero(predicted)), int(np.count_nonzero(true))
        self.missed = any(self.areas) and not all(self.areas)
        self.diagonal = float(np.hypot.reduce(np.multiply(true.shape, spacing)))

    @property
    def shared_area(self) -> int:
        return self.areas[0] - len(self.outside[0])

    @property
    def outside(self) -> list[np.ndarray]:
        """For each region's pixels outside the other region, their distances to it."""
        return self._distances[0]

    @property
    def between_edges(self) -> list[np.ndarray]:
        """For each region's boundary pixels, their distances to the other boundary."""
        return self._distances[1]

    @property
    def has_edges(self) -> bool:
        return all(map(len, self.between_edges))

    @cached_property
    def _distances(self) -> tuple[list[np.ndarray], list[np.ndarray]]:
        box, spacing = bounding_box(self.predicted | self.true), self.spacing
        # With a margin, which shows whether the pixels around the regions are ignored.
        box = tuple(slice(max(side.start - 1, 0), side.stop + 1) for side in box)
        regions = self.predicted[box], self.true[box]
        ignored = None if self._ignored is None else self._ignored[box]
        edges = [_boundary(each if ignored is None else each | ignored) & each for each in regions]
        outside, between_edges = [], []
        for one, other in ((0, 1), (1, 0)):
            # With nothing ignored, a region's nearest pixel is on its edge, so this serves twice.
            nearest = _nearest(edges[other], spacing)
            found = _distances(edges[one], nearest, spacing) if edges[other].any() else np.empty(0)
            between_edges.append(found)
            if ignored is not None:
                nearest = _nearest(regions[other], spacing)
            outside.append(_distances(regions[one] & ~regions[other], nearest, spacing))
            del nearest
        return outside, between_edges


def _nearest(region: np.ndarray, spacing: Spacing) -> np.ndarray:
    """For each pixel, the place of the region's nearest."""
    from scipy.ndimage import distance_transform_edt

    return distance_transform_edt(~region, spacing, return_distances=False, return_indices=True)


def without_ignored(
    predicted: np.ndarray, true: np.ndarray, classes: int
) -> tuple[np.ndarray, np.ndarray]:
    """Make the ignored pixels, which have the number after the last class, background in both."""
    if true.max() <= classes - 1:
        return predicted, true
    counts = true <= classes - 1
    return predicted * counts, true * counts


def union(mask: np.ndarray, classes: Sequence[int]) -> np.ndarray:
    """Where a mask of class numbers has any of these."""
    return reduce(np.logical_or, (mask == number for number in classes))


def dice(predicted: np.ndarray, true: np.ndarray) -> float:
    """Of two boolean masks. NaN if both are empty."""
    size = np.count_nonzero(predicted) + np.count_nonzero(true)
    return 2 * np.count_nonzero(predicted & true) / size if size else math.nan


def class_dice(predicted: np.ndarray, true: np.ndarray, classes: int) -> list[float]:
    """The Dice of each class but the background, from masks of class numbers."""
    predicted, true = without_ignored(predicted, true, classes)
    return [dice(predicted == number, true == number) for number in range(1, classes)]


def filled(region: np.ndarray) -> np.ndarray:
    """The region with its holes."""
    from scipy.ndimage import label

    whole = region.copy()
    if region.any():
        box = bounding_box(region)
        parts = label(np.pad(~region[box], 1, constant_values=True))[0]
        whole[box] = (parts != parts.flat[0])[_inner(region.ndim)]
    return whole


def bounding_box(mask: np.ndarray) -> tuple[slice, ...]:
    axes = set(range(mask.ndim))
    held = (np.flatnonzero(mask.any(tuple(axes - {axis}))) for axis in range(mask.ndim))
    return tuple(slice(places[0], places[-1] + 1) for places in held)


def _inner(axes: int) -> tuple[slice, ...]:
    return (slice(1, -1),) * axes


def _boundary(region: np.ndarray) -> np.ndarray:
    """The pixels with a side on the outside of the region or of the image."""
    inner = _inner(region.ndim)
    surrounded = np.ones_like(region[inner])
    for axis, side in product(range(region.ndim), (slice(None, -2), slice(2, None))):
        surrounded &= region[(*inner[:axis], side, *inner[axis + 1 :])]
    edge = region.copy()
    edge[inner] &= ~surrounded
    return edge


def _distances(pixels: np.ndarray, nearest: np.ndarray, spacing: Spacing) -> np.ndarray:
    """A few pixels at a time, since their coordinates take many times the result's memory."""
    distances, done = np.empty(np.count_nonzero(pixels)), 0
    is_wanted = pixels.ravel()
    for start in range(0, pixels.size, PIXELS_AT_ONCE):
        flat = start + np.flatnonzero(is_wanted[start : start + PIXELS_AT_ONCE])
        axes = zip(nearest, np.unravel_index(flat, pixels.shape), spacing, strict=True)
        squares = sum(((near.ravel()[flat] - at) * size) ** 2 for near, at, size in axes)
        distances[done : done + len(flat)] = np.sqrt(squares)
        done += len(flat)
    return distances
