"""Volumes and films of which only some slices are drawn."""

from typing import NamedTuple

import numpy as np

# A drawn slice, or a pair of them, has this many times the area of the slices on both sides.
STANDS_OUT = 4
NEARLY_ALL = 0.95


class Sparse(NamedTuple):
    """How a mask is drawn that lies on single slices or pairs. All are 0 for any other mask."""

    singles: int = 0
    pairs: int = 0


def standing_out(areas: np.ndarray) -> tuple[np.ndarray, Sparse]:
    """Which slices of a row stand out alone or in pairs, by their drawn areas."""
    before, own, after, next_after = (np.pad(areas, (1, 2))[n:][: len(areas)] for n in range(4))
    is_single = own > STANDS_OUT * np.maximum(before, after)
    begins_pair = np.minimum(own, after) > STANDS_OUT * np.maximum(before, next_after)
    is_out = is_single | begins_pair | np.roll(begins_pair, 1)
    return is_out, Sparse(int(is_single.sum()), int(begins_pair.sum()))


def drawn_slices(is_marked: np.ndarray) -> tuple[np.ndarray, Sparse]:
    """Where a volume's mask was drawn: on slices across one axis, across several, or everywhere."""
    candidates = []
    for axis in range(3):
        areas = np.count_nonzero(is_marked, tuple({0, 1, 2} - {axis}), keepdims=True)
        is_out, sparse = standing_out(areas.ravel())
        if is_out.any():
            candidates.append((is_out.reshape(areas.shape), sparse))
    candidates.sort(key=lambda each: -sum(each[1]))
    if len(candidates) > 1:
        anywhere = np.logical_or.reduce(np.broadcast_arrays(*(each for each, _ in candidates)))
        candidates.append(
            (anywhere, Sparse(*map(sum, zip(*(s for _, s in candidates), strict=True))))
        )
    for is_drawn, sparse in candidates:
        if np.count_nonzero(is_marked & is_drawn) >= NEARLY_ALL * np.count_nonzero(is_marked):
            return is_drawn, sparse
    return np.array(True), Sparse()


def without_undrawn(values: np.ndarray, ignored: int) -> np.ndarray:
    """Give the slices that were not drawn the value to ignore."""
    is_drawn, _ = drawn_slices((values > 0) & (values != ignored))
    return np.where(is_drawn, values, np.min_scalar_type(ignored).type(ignored))


def slice_filler(values: np.ndarray) -> int:
    """A value above 0 that fills a whole slice, across any axis, or else 0."""
    for axis in range(3):
        planes = np.moveaxis(values, axis, 0)
        first, last = planes[:, 0, 0], planes[:, -1, -1]
        for number in np.flatnonzero((first > 0) & (first == last)):
            if not np.ptp(planes[number]):
                return int(first[number])
    return 0
