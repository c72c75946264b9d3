"""What is done to a network's prediction. Changing it trains nothing again."""

from dataclasses import dataclass

import numpy as np

from capsbench.geometry import filled
from capsbench.training.settings import Auto, Flip


@dataclass(frozen=True)
class Evaluate:
    """Planning replaces each `auto`, which is the standard recipe's default, by a value."""

    mirror: Flip | Auto = False
    """Average the class scores over these mirror images."""
    largest_component: bool | Auto = False
    fill_holes: bool = False


def postprocessed(mask: np.ndarray, settings: Evaluate) -> np.ndarray:
    if not (settings.largest_component or settings.fill_holes):
        return mask
    from scipy.ndimage import label

    mask, classes = mask.copy(), range(1, int(mask.max()) + 1)
    for number in classes if settings.largest_component else ():
        parts, count = label(mask == number, np.ones((3,) * mask.ndim))
        if count > 1:
            largest = 1 + np.bincount(parts[parts > 0])[1:].argmax()
            mask[(parts > 0) & (parts != largest)] = 0
    if not settings.fill_holes:
        return mask
    sizes, result = {n: np.count_nonzero(filled(mask == n)) for n in classes}, mask.copy()
    # Only background is filled, and by the innermost class around it. So a ring keeps its centre.
    for number in sorted(sizes, key=sizes.__getitem__):
        result[filled(mask == number) & (result == 0)] = number
    return result
