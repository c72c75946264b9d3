"""Volumes of which only some slices are drawn."""

import numpy as np


def lone_slices(is_drawn: np.ndarray) -> tuple[int, int]:
    """The axis across which most drawn slices have empty ones on both sides, and their number.

    That number is 0 if there is no such axis.
    """
    counts = []
    for axis in range(3):
        drawn = np.pad(is_drawn.any(tuple({0, 1, 2} - {axis})), 1)
        lone = np.count_nonzero(drawn[1:-1] & ~drawn[:-2] & ~drawn[2:])
        counts.append(int(lone) if 2 * lone > drawn.sum() else 0)
    return int(np.argmax(counts)), max(counts)


def without_undrawn(values: np.ndarray, ignored: int) -> np.ndarray:
    """Give each empty slice the value to ignore."""
    is_drawn = (values > 0) & (values != ignored)
    across = tuple({0, 1, 2} - {lone_slices(is_drawn)[0]})
    return np.where(
        is_drawn.any(across, keepdims=True), values, np.min_scalar_type(ignored).type(ignored)
    )


def slice_filler(values: np.ndarray) -> int:
    """A value above 0 that fills a whole slice, across any axis, or else 0."""
    for axis in range(3):
        planes = np.moveaxis(values, axis, 0)
        for number in np.flatnonzero(
            (planes[:, 0, 0] > 0) & (planes[:, 0, 0] == planes[:, -1, -1])
        ):
            if not np.ptp(planes[number]):
                return int(planes[number, 0, 0])
    return 0
