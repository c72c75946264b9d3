"""A mask's values. A colour is a value too, so that the same colour is the same class."""

from collections.abc import Sequence

import numpy as np

from capsbench.errors import first_few

COLOUR = 1 << 24
"""Added to a colour's 24 bits. A grey's value is its level."""
MOST_VALUE = 65535
"""Negative values are read as this one."""
UNDRAWN = MOST_VALUE - 1
"""What the pixels of undrawn slices become, in a dataset that has no value to ignore."""


def value_name(value: int) -> str:
    return f"#{value - COLOUR:06x}" if value >= COLOUR else str(value)


def colour_values(colours: np.ndarray) -> np.ndarray:
    red, green, blue = np.moveaxis(colours.astype(np.uint32), -1, 0)
    packed = COLOUR | red << 16 | green << 8 | blue
    return np.where((red == green) & (red == blue), red, packed)


def value_colours(values: Sequence[int]) -> np.ndarray:
    """The inverse of `colour_values`."""
    return np.array(
        [[*(v - COLOUR).to_bytes(3)] if v >= COLOUR else [v] * 3 for v in values], np.uint8
    )


def count_values(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The values in rising order, and the pixels of each."""
    flat = mask.ravel()
    # Masks are long runs of one value, and counting runs is far quicker than counting pixels.
    starts = np.append(0, np.flatnonzero(flat[1:] != flat[:-1]) + 1)[: flat.size]
    values, runs = np.unique(flat[starts], return_inverse=True)
    return values, np.bincount(runs, np.diff(starts, append=flat.size)).astype(np.int64)


def class_numbers(mask: np.ndarray, values: Sequence[int]) -> np.ndarray:
    """Each pixel's place among `values`, as uint8."""
    if max(values) >= COLOUR:
        order = np.argsort(values)
        return order.astype(np.uint8)[np.searchsorted(values, mask, sorter=order)]
    classes = np.zeros(max(values) + 1, np.uint8)
    classes[list(values)] = range(len(values))
    # A slice at a time, since `take` first makes 8 bytes of each index.
    return classes.take(mask) if mask.ndim < 3 else np.stack([classes.take(each) for each in mask])


def listed(values: Sequence[int]) -> str:
    return first_few([value_name(value) for value in values], 8)
