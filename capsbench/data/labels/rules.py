"""A mask as it was read, and the choices that change how it is read."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np


@dataclass(frozen=True)
class MaskRules:
    """They come from dataset.yaml, whose keys docs/reference/data.md lists."""

    threshold: bool = False
    fill: bool = False
    palette: Literal["indices", "colours"] | None = None
    ignore: int | None = None
    invert: bool = False
    segments: tuple[tuple[str, int], ...] = ()
    """The value of each named segment, in lower case. Those not listed are background."""
    wins: tuple[int, ...] = ()
    """Where classes overlap, the first of these values wins."""
    ignores_undrawn: bool = False
    copy_geometry: bool = False
    copy_origin: bool = False
    resample: bool = False
    resize: bool = False


class Mask(NamedTuple):
    values: np.ndarray
    palette: np.ndarray | None = None
    """The colour of each value, if the values are a palette's indices."""
    contours_cross: bool = False
    shade: tuple[float, ...] = ()
    """The colour that it had before a threshold, at full brightness."""
    overlapping: tuple[tuple[int, int], ...] = ()
    """The value and the size of each class that overlaps another, with no rule for who wins."""
